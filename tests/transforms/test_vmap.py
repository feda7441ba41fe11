"""`vmap`: its arguments, axes and errors."""

from collections import namedtuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import Assert
from pytensor.scan import until
from scipy.sparse import csr_matrix

from pytensor_bcast import vmap
from pytensor_bcast.compat import with_pullback
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    evaluate,
    normal,
    on,
    symbols,
)
from tests.modes import NUMBA, PY

ROWS = np.array([[1.0, 0, 2, 0], [0, 3, 0, 0]])


@pytest.mark.parametrize("in_axis, out_axis", [(0, 0), (1, 2), (-1, -2), (2, -3)])
def test_any_axis_can_be_mapped_and_placed(in_axis, out_axis):
    x = normal(2, 3, 4)
    expected = np.stack([m.cumsum(0).T for m in np.moveaxis(x, in_axis, 0)], out_axis)
    assert_close(evaluate(vmap(lambda m: m.cumsum(0).T, in_axis, out_axis), x), expected)


def test_arguments_can_be_trees_keywords_and_python_values():
    Pair = namedtuple("Pair", "first second")

    def example(params, power, *, shift):
        scaled = params["w"] * params["x"][0] ** len(range(power))
        return {"pair": Pair(scaled + shift, 2 * params["w"]), "none": None}

    def outputs(w, x, shift):
        in_axes, out_axes = ({"w": None, "x": 1}, None), {"pair": (-1, None), "none": 0}
        result = vmap(example, in_axes, out_axes)({"x": [x], "w": w}, 2, shift=shift)
        assert result["none"] is None
        return [result["pair"].first, result["pair"].second]

    w, x, shift = normal(2), normal(2, 3), normal(3)
    assert_all_close(evaluate(outputs, w, x, shift), [w[:, None] * x**2 + shift, 2 * w])


def test_outputs_that_ignore_the_mapped_inputs_get_a_batch_axis():
    def outputs(x, w):
        return vmap(lambda v: [w, 1.5, v.shape[0]])(x)

    assert_all_close(evaluate(outputs, ROWS, np.ones(3)), [np.ones((2, 3)), [1.5, 1.5], [4, 4]])


def test_axis_size_sets_the_length_of_the_batch():
    n, x = pt.lscalar("n"), pt.vector("x")
    fn = compile_for([n, x], [vmap(lambda: 2.0, axis_size=n)(), vmap(pt.neg, axis_size=n)(x)])
    assert_close(fn(3, [1.0]), [[2, 2, 2], [-1, -1, -1]])
    assert_close(fn(0, [1.0]), [[], []])
    with pytest.raises(ValueError, match=r"axis_size is 1; .* is 2"):
        fn(1, [1.0, 2.0])


@on("jax")
def test_length_one_stretches_and_other_lengths_raise(mode):
    x, y = pt.vector("x"), pt.vector("y{0}")
    z = vmap(lambda left, right: left * right)(x, y)
    fn = compile_for([x, y], [z, pt.grad(z.sum(), x)], mode)
    assert_all_close(fn([2.0], [3.0, 5.0, 7.0]), [[6, 10, 14], [15]])
    assert_all_close(fn([2.0], []), [[], [0]])
    with pytest.raises(ValueError, match=r"0 \(left\).* is 2; .*1 \(right\).*'y\{0\}', is 3"):
        fn([1.0, 2.0], [3.0, 5.0, 7.0])


def test_an_unused_argument_still_sets_and_checks_the_length():
    first = vmap(lambda a, b: a)
    assert_close(evaluate(first, np.ones(1), np.ones(3)), np.ones(3))
    with pytest.raises(ValueError, match="mapped axes differ"):
        evaluate(first, np.ones(2), np.ones(3))


def test_static_lengths_are_propagated_and_checked():
    one, three, unknown = (pt.tensor(shape=(n, 2)) for n in (1, 3, None))
    for arguments, length in [((one, three), 3), ((unknown, three), 3), ((one, unknown), None)]:
        assert vmap(pt.add)(*arguments).type.shape == (length, 2)
    assert_close(compile_for([one], vmap(pt.outer)(one, one))([[1.0, 2.0]]), [[[1, 2], [2, 4]]])
    with pytest.raises(ValueError, match=r"is 3; .* is 2"):
        vmap(pt.add, (0, 1))(three, unknown)


def test_a_shared_argument_is_never_copied():
    x, w = pt.tensor(shape=(7, 2, 3)), pt.tensor(shape=(3, 5))
    y = vmap(lambda m, w: (m @ w) @ (w.T @ m[0]) + w[m.argmax() % 3].sum(), (0, None))(x, w)
    shapes = [getattr(v.type, "shape", ()) for v in ancestors([y, pt.grad(y.sum(), w)])]
    assert not any({7, 3, 5} <= set(shape) for shape in shapes)


def test_a_variable_passed_twice_is_two_arguments():
    def slopes(x, w):
        return vmap(lambda a, b, c: pt.grad(a * b * c**2, b), (0, None, None))(x, w, w)

    assert_close(evaluate(slopes, np.array([1.0, 2.0]), np.array(3.0)), [9, 18])


def test_a_sparse_matrix_can_be_shared():
    sparse = pytest.importorskip("pytensor.sparse")
    matrix, x = sparse.csr_matrix("matrix"), pt.tensor3("x")
    fn = compile_for([matrix, x], vmap(sparse.dot, (None, 0))(matrix, x))
    assert_close(fn(csr_matrix(ROWS), normal(3, 4, 2)), ROWS @ normal(3, 4, 2))


def test_assertions_hold_for_every_example():
    checked = vmap(lambda v: Assert("out of range")(v, v > 0, v < 5))
    assert_close(evaluate(checked, np.array([1.0, 2.0])), [1, 2])
    with pytest.raises(AssertionError, match="out of range"):
        evaluate(checked, np.array([1.0, 7.0]))


def test_a_hand_written_pullback_is_kept():
    a, b = pt.scalars("a", "b")
    pullback = with_pullback(lambda inputs, outputs, g: [10 * g[0], inputs[0] * g[0]])
    op = OpFromGraph([a, b], [pt.round(a) * b], **pullback)

    def gradients(x, w):
        return pt.grad(vmap(op, (0, None))(x, w).sum(), [x, w])

    assert_all_close(evaluate(gradients, np.array([1.25, 2.25]), np.array(3.0)), [[10, 10], 3.5])


@on("jax")
def test_an_intermediate_can_be_ragged(mode):
    fn = compile_for(inputs := symbols(ROWS), vmap(lambda v: v[v > 0].sum())(*inputs), mode)
    assert_close(fn(ROWS), [3, 3])
    assert_close(fn(ROWS[:0]), [])


def test_an_intermediate_in_an_inner_graph_can_be_ragged():
    v = pt.vector("v")
    positives = OpFromGraph([v], [v[v > 0]])
    assert_close(evaluate(vmap(lambda v: positives(v).mean()), ROWS), [1.5, 3])


@pytest.mark.parametrize(
    "fn, message",
    [
        (pt.nonzero, r"Nonzero.*nonzero\(x, size="),
        (lambda v: pt.exp(v[v > 0]), r"AdvancedSubtensor.*compress\(mask, x, size="),
        (pt.unique, r"Unique.*unique\(x, size="),
        (lambda v: v[: v.argmax()], "Subtensor.*sliding_window_view"),
        (lambda v: pt.arange(v[0]), "ARange.*fixed `size`"),
        (lambda v: pt.zeros(v.argmax()), "Alloc"),
        (lambda v: vmap(lambda e: e + 1)(v[v > 0]), "AdvancedSubtensor"),
    ],
)
def test_a_ragged_result_is_refused_with_advice(fn, message):
    with pytest.raises(ValueError, match=f"ragged.*{message}"):
        vmap(fn)(pt.matrix())


class Positives(Op):
    """An Op that does not say what its shape depends on."""

    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0][inputs[0] > 0]


def test_unknown_shapes_are_checked_and_never_stretched():
    assert_close(evaluate(vmap(lambda v: Positives()(v).sum()), ROWS), [3, 3])
    assert_close(evaluate(vmap(Positives()), ROWS + 1), ROWS + 1)
    with pytest.raises(ValueError, match=r"ragged.*Positives.* \(2,\) for one and \(1,\)"):
        evaluate(vmap(Positives()), ROWS)


@pytest.mark.parametrize("mode", [PY, NUMBA], ids=["py", "numba"])
def test_a_window_that_runs_off_the_end_is_ragged(mode):
    x, starts = pt.vector("x"), pt.lvector("starts")
    fn = compile_for([x, starts], vmap(lambda i: x[i : i + 2])(starts), mode)
    assert_close(fn(np.arange(4.0), [2, 0]), [[2, 3], [0, 1]])
    with pytest.raises(ValueError, match=r"ragged.*Subtensor.* \(2,\) for one and \(1,\)"):
        fn(np.arange(4.0), [0, 3])


def test_scan_that_stops_at_a_different_step_for_each_example():
    def doubled(v):
        step = lambda v: (2 * v, until(2 * v > 10))  # noqa: E731
        return pytensor.scan(step, None, [v], n_steps=9, return_updates=False)

    assert_close(evaluate(vmap(lambda v: doubled(v)[-1]), np.array([1.0, 3.0])), [16, 12])
    with pytest.raises(ValueError, match=r"ragged.*Scan.*while_loop"):
        evaluate(vmap(doubled), np.array([1.0, 3.0]))


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: vmap(x), TypeError, "fn must be a function"),
        (lambda x: vmap(pt.sin, "rows"), TypeError, "in_axes must be an int"),
        (lambda x: vmap(pt.sin, 0, 1.0), TypeError, "out_axes must be an int"),
        (lambda x: vmap(pt.sin, axis_size=2.0), TypeError, "axis_size must be an integer"),
        (lambda x: vmap(pt.sin, axis_size=-1), ValueError, "must not be negative"),
        (lambda x: vmap(pt.sin, (0, 0))(x), ValueError, r"in_axes gives \(0, 0\) for args"),
        (lambda x: vmap(pt.sin, 1)(x), ValueError, "'x', has 1 dimensions.*axis 1"),
        (lambda x: vmap(pt.sin)(1.0), ValueError, "pass None in in_axes"),
        (lambda x: vmap(pt.sin, None)(x), ValueError, "no argument is mapped"),
        (lambda x: vmap(pt.sin, 0, 1)(x), ValueError, "out_axes is 1 for result"),
        (lambda x: vmap(pt.sin, 0, None)(x), ValueError, "differs between the examples"),
        (lambda x: vmap(lambda v: [v, "v"])(x), TypeError, r"result\[1\] must be a dense tensor"),
    ],
)
def test_vmap_refuses_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pt.vector("x"))
