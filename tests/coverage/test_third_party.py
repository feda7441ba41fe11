"""`register_broadcasting`, on Ops that are right only for equal lengths."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace

import pytensor_bcast
from pytensor_bcast import register_broadcasting
from pytensor_bcast.compat import PortableOp, is_disconnected
from tests.coverage.checks import check_derivatives, check_values, compiled, pushforward
from tests.coverage.table import NUMPY, Case
from tests.graphs import OUR_OPS, last_variant, op_classes, stock
from tests.modes import LAZY


class Strict(PortableOp, Op):
    """The inner products of the rows of two matrices."""

    __props__ = ()
    gufunc_signature = "(n),(n)->()"

    def make_node(self, x, y):
        return Apply(self, [x, y], [pt.tensor(shape=x.type.shape[:-1])])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array([a @ b for a, b in zip(*inputs, strict=True)])

    def output_shapes(self, node, shapes):
        return [shapes[0][:-1]]

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0][:, None] * other for other in inputs[::-1]]

    def pushforward(self, inputs, outputs, tangents):
        pairs = zip(tangents, inputs[::-1], strict=True)
        return [sum(self(t, other) for t, other in pairs if not is_disconnected(t))]


@register_broadcasting
class RowDot(Strict):
    pass


class Overriding(RowDot):
    def pullback(self, inputs, outputs, cotangents):
        return [other * cotangents[0][:, None] for other in inputs[::-1]]


def case_of(op):
    return Case("a2 b2", lambda m, x, y: (x * y).sum(-1) if m is NUMPY else op(x, y))


CASE = case_of(RowDot())
x, y = pt.matrices("x", "y")
ROW, TALL = np.array([[1.0, 2.0]]), np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize("op", [RowDot(), Overriding()], ids=str)
def test_registered_op_has_the_right_value_shape_and_derivatives(op, specialize):
    case = case_of(op)
    check_values(case, compiled([x, y], op(x, y), LAZY), case.patterns())
    check_values(case, compiled([x, y], op(x, y).shape, LAZY), case.patterns(), view=np.shape)
    check_derivatives(case, LAZY, case.patterns((0, 1, 3)))


def test_ops_own_forward_derivative_broadcasts(specialize):
    tangent = pushforward(RowDot()(x, y), x, pt.ones_like(x), use_op_rop_implementation=True)
    np.testing.assert_allclose(compiled([x, y], tangent, LAZY)(ROW, TALL), TALL.sum(1))


def test_guard_picks_a_variant():
    function = compiled([x, y], RowDot()(x, y), LAZY)
    assert op_classes(function.maker.fgraph) == {"RowDot"}
    np.testing.assert_allclose(function(ROW, TALL), TALL @ ROW[0])
    assert not op_classes(last_variant(function)) & OUR_OPS
    with pytest.raises(ValueError, match="rowdot, axis 0: `x` has length 2 and `y` has length 3"):
        function(TALL[:2], TALL)


def test_registered_op_broadcasts_static_ones():
    row, three = pt.row("row"), pt.matrix("three", shape=(3, 2))
    assert pt.zeros(RowDot()(x, three).shape).type.shape in [(3,), (None,)]
    for out in (RowDot()(row, y), graph_replace(RowDot()(x, y), {x: row})):
        np.testing.assert_allclose(compiled([row, y], out, LAZY)(ROW, TALL), TALL @ ROW[0])


def test_registration_survives_disable_and_enable():
    with stock():

        class Late(Strict):
            pass

        register_broadcasting(Late, [1, 1])
        for op in (RowDot(), Late()):
            with pytest.raises(ValueError, match="zip"):
                compiled([x, y], op(x, y), LAZY)(ROW, TALL)
    for op in (RowDot(), Late()):
        gradient = pt.grad(op(x, y).sum(), x)
        np.testing.assert_allclose(compiled([x, y], gradient, LAZY)(ROW, TALL), [[6, 9]])


def test_copy_false_leaves_a_static_one_uncopied():
    class Scaled(Op):
        def make_node(self, x, y, scale):
            return Apply(self, [x, y, scale], [(x * y).type()])

        def perform(self, node, inputs, outputs):
            seen.append(inputs[0].shape)
            outputs[0][0] = inputs[0] * inputs[1] * inputs[2].sum()

    seen, scale = [], pt.vector("scale")
    register_broadcasting(Scaled, [0, 0, None], copy=False)
    pytensor_bcast.enable()
    result = compiled([x, y, scale], Scaled()(x, y, scale), LAZY)(ROW, TALL, np.ones(5))
    np.testing.assert_allclose(result, 5 * ROW * TALL)
    assert seen == [(1, 2)]


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ((RowDot(),), TypeError, "subclass of Op"),
        ((Op,), TypeError, "subclass of Op"),
        ((pt.elemwise.Elemwise,), ValueError, "rule of its own"),
        ((RowDot, "(n),(n)->()"), TypeError, "core_ndims must list"),
        ((RowDot, [1, -1]), TypeError, "core_ndims must list"),
    ],
)
def test_bad_registration_raises(arguments, error, message):
    with pytest.raises(error, match=message):
        register_broadcasting(*arguments)


@pytest.mark.parametrize(
    "core_ndims, message",
    [([1], "has 2 inputs"), ([3, 1], "its input 0 has"), ([0, 0], "Every output must begin")],
)
def test_registration_that_does_not_fit_the_op_raises(core_ndims, message):
    op = register_broadcasting(type("Misfit", (Strict,), {}), core_ndims)()
    with pytest.raises(ValueError, match=message):
        op(x, y)
