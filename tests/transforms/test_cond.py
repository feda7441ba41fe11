"""`cond`, alone and under `vmap`: values, derivatives and errors."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import hessian, jacobian
from pytensor.graph.replace import vectorize_graph
from pytensor.raise_op import Assert

from pytensor_bcast import cond, vmap
from pytensor_bcast.batching.ops.examplewise import RowCond
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    evaluate,
    normal,
    on,
    symbols,
)
from tests.modes import PY, UNREWRITTEN


def root_or_double(v):
    return cond(v > 0, pt.sqrt, lambda v: 2 * v, v)


def test_cond_picks_a_branch_without_vmap():
    v = pt.scalar("v")
    slope = pt.grad(root_or_double(v), v)
    fn = compile_for([v], [root_or_double(v), slope, pt.grad(slope, v)])
    assert_close(fn(4.0), [2, 0.25, -1 / 32])
    assert_close(fn(-1.0), [-2, 2, 0])


@pytest.mark.parametrize("mode", [PY, UNREWRITTEN], ids=["rewritten", "unrewritten"])
def test_gradient_is_right_inside_and_outside_vmap(mode):
    def outputs(x):
        y = vmap(root_or_double)(x)
        return [y, vmap(lambda v: pt.grad(root_or_double(v), v))(x), pt.grad(y.sum(), x)]

    found = evaluate(outputs, np.array([-1.0, 0.0, 4.0]), mode=mode)
    assert_close(found, [[-2, 0, 2], [2, 2, 0.25], [2, 2, 0.25]])


@on("numba", "jax")
def test_closed_over_weight_gets_no_nan(mode):
    """Each branch is NaN on the other's rows, and the first on all rows when `w` is negative."""
    x, w = pt.matrix("x"), pt.vector("w")

    def example(v):
        return cond(v[0] > 0, lambda: pt.log(w) * pt.sqrt(v[0]), lambda: w * pt.sqrt(-v[0]))

    y = vmap(example)(x)
    inside = vmap(lambda v: pt.grad(example(v).sum(), w))(x)
    fn = compile_for([x, w], [y, inside, pt.grad(y.sum(), w)], mode)

    weight = np.array([2.0, 4.0])
    values = [2 * np.log(weight), 3 * weight, np.log(weight)]
    slopes = np.array([2 / weight, [3, 3], 1 / weight])
    assert_all_close(fn([[4.0], [-9.0], [1.0]], weight), [values, slopes, slopes.sum(0)])
    assert_all_close(fn([[-9.0]], -weight), [[-3 * weight], [[3, 3]], [3, 3]])
    assert_all_close(fn(np.empty((0, 1)), -weight), [np.empty((0, 2)), np.empty((0, 2)), [0, 0]])


def test_untaken_branch_does_not_raise():
    table, index = pt.vector("table"), pt.lvector("index")

    def look_up(i):
        checked = lambda: Assert("too short")(table, table.shape[0] > 2)[i]  # noqa: E731
        return cond(i < table.shape[0], checked, lambda: -1.0)

    fn = compile_for([table, index], vmap(look_up)(index))
    assert_close(fn([5.0, 6.0, 7.0], [2, 9, 0]), [7, -1, 5])
    assert_close(fn([5.0], [3, 9]), [-1, -1])
    with pytest.raises(AssertionError, match="too short"):
        fn([5.0], [0, 9])


def test_untaken_branch_may_hold_lengths_that_do_not_broadcast():
    def guarded(a, b):
        return cond(pt.eq(a.shape[0], b.shape[0]), lambda: b * a, lambda: a)

    assert_close(evaluate(guarded, np.array([1.0, 2.0]), np.ones(3)), [1, 2])


def test_ifelse_stays_lazy():
    def look_up(table, index):
        return vmap(lambda i: pytensor.ifelse(i < table.shape[0], table[i], table[0] - 1))(index)

    assert_close(evaluate(look_up, np.array([5.0, 6.0]), np.array([1, 9])), [6, 4])


@on()
@pytest.mark.parametrize("decider", ["inner", "outer", "both"])
def test_cond_works_under_nested_vmap(decider, mode):
    def gap(a, b):
        return {"inner": b[0], "outer": a[0], "both": a[0] - b[0]}[decider]

    def example(a, b):
        return cond(gap(a, b) > 0, lambda: pt.log(gap(a, b)) * a * b, lambda: a + b**2)

    def reference(x, y):
        pair = lambda a, b: np.log(gap(a, b)) * a * b if gap(a, b) > 0 else a + b**2  # noqa: E731
        return np.array([[pair(a, b) for b in y] for a in x])

    values = [np.array([[1.0, 2], [-2, 1]]), np.array([[0.5, 1], [-3, 2], [2, -1]])]
    inputs = symbols(*values)
    pairs = vmap(vmap(example, (None, 0)), (0, None))(*inputs)
    fn = compile_for(inputs, [pairs, *pt.grad((pairs**2).sum(), inputs)], mode)
    gradients = [differences(lambda *x: (reference(*x) ** 2).sum(), values, i) for i in (0, 1)]
    assert_all_close(fn(*values), [reference(*values), *gradients], 1e-5)
    assert fn(values[0][:0], values[1])[0].shape == (0, 3, 2)


def test_cond_works_inside_a_branch_of_another():
    def piecewise(v):
        negative = lambda v: cond(v < -1, lambda: pt.log(-v - 1), lambda: v**2)  # noqa: E731
        return cond(v > 0, pt.sqrt, negative, v)

    def outputs(x):
        y = vmap(piecewise)(x)
        return [y, pt.grad(y.sum(), x)]

    found = evaluate(outputs, np.array([4.0, -3.0, -0.5]))
    assert_close(found, [[2, np.log(2), 0.25], [0.25, -0.5, -1]])


def test_the_examples_can_share_the_predicate():
    def outputs(p, x):
        return vmap(lambda v: cond(p, lambda: (v, x[0]), lambda: (x[1], x[1])))(x)

    x = normal(3, 2)
    assert_all_close(evaluate(outputs, np.array(True), x), [x, x[[0, 0, 0]]])
    assert_all_close(evaluate(outputs, np.array(False), x), [x[[1, 1, 1]]] * 2)


@pytest.mark.parametrize("vectorize", [False, True])
def test_cond_has_a_jacobian_and_a_hessian(vectorize):
    def outputs(x):
        y = vmap(root_or_double)(x)
        gradient = pt.grad(y.sum(), x)
        return [jacobian(f, x, vectorize=vectorize) for f in (y, gradient)] + [hessian(y.sum(), x)]

    curvature = np.diag([0, -1 / 32])
    assert_close(
        evaluate(outputs, np.array([-1.0, 4.0])), [np.diag([2, 0.25]), curvature, curvature]
    )


def test_cond_has_a_forward_derivative():
    x = pt.vector("x")
    y = vmap(root_or_double)(x)
    node = y.owner
    tangents = [pytensor.gradient.disconnected_type() for _ in node.inputs]
    tangents[node.inputs.index(x)] = 3 * pt.ones_like(x)
    [tangent] = node.op.pushforward(node.inputs, node.outputs, tangents)
    assert_close(compile_for([x], tangent)([-1.0, 4.0]), [6, 0.75])


def test_vectorize_graph_batches_cond():
    v, x = pt.scalar("v"), pt.matrix("x")
    fn = compile_for([x], vectorize_graph(root_or_double(v), {v: x}))
    assert_close(fn([[4.0, -1.0], [0.0, 9.0]]), [[2, -2], [0, 3]])


def test_vectorize_graph_broadcasts_the_batch_axes_of_cond():
    a, b = pt.scalars("a", "b")
    x, y = pt.matrix("x"), pt.vector("y")
    fn = compile_for([x, y], vectorize_graph(cond(a > 0, lambda: a * b, lambda: b), {a: x, b: y}))
    for rows, row in [(normal(2, 3), normal(3)), (normal(2, 1), normal(3))]:
        assert_close(fn(rows, row), np.where(rows > 0, rows * row, row))
    with pytest.raises(ValueError, match="mapped axes differ in length"):
        fn(normal(2, 3), normal(2))


def test_branches_can_return_trees_and_numbers():
    def example(v):
        first = lambda d: {"a": d["v"] * 2, "b": [1]}  # noqa: E731
        result = cond(v, first, lambda d: {"b": [d["v"]], "a": 0}, {"v": v})
        return [result["a"], *result["b"]]

    a, b = evaluate(vmap(example), np.array([0, 3], "float32"))
    assert (a.dtype, b.dtype) == ("float32", "float32")
    assert_close([a, b], [[0, 6], [0, 1]])


def test_gradient_reaches_a_closed_over_intermediate():
    x = pt.scalar("x")
    square = x**2
    y = cond(x > 0, lambda: 3 * square, lambda: -square)
    assert_close(compile_for([x], pt.grad(y, [square, x]))(2.0), [3, 12])


def test_constant_branches_have_zero_gradient():
    x = pt.scalar("x")
    assert compile_for([x], pt.grad(cond(x > 0, lambda x: 1.0, lambda x: 0.0, x), x))(2.0) == 0


def test_predicate_passes_no_nan_back():
    def slope(v):
        return pt.grad(cond(pt.sqrt(v) > 1, pt.log, lambda v: 2 * v, v), v)

    assert_close(evaluate(vmap(slope), np.array([0.0, 4.0])), [2, 0.25])


def test_unused_gradients_are_not_computed():
    x, w = pt.matrix("x"), pt.matrix("w")
    slopes = vmap(lambda v: pt.grad(cond(v[0] > 0, lambda: v @ w, lambda: v).sum(), v))(x)
    nodes = compile_for([x, w], slopes).maker.fgraph.apply_nodes
    assert {v.type.ndim for n in nodes if isinstance(n.op, RowCond) for v in n.outputs} == {2}


def test_result_does_not_alias_an_operand():
    x = np.ones(2)
    result = evaluate(lambda x: cond(x[0] > 0, lambda: x, lambda: -x), x)
    assert not np.shares_memory(result, x)


def test_cond_survives_pickling():
    x = pt.vector("x")
    fn = compile_for([x], vmap(root_or_double)(x))
    fn([1.0])
    assert_close(pickle.loads(pickle.dumps(fn))([-1.0, 4.0]), [-2, 2])


@on("jax")
def test_shapes_that_disagree_raise_at_run_time(mode):
    x = pt.matrix("x")
    fn = compile_for([x], vmap(lambda v: cond(v[0] > 0, lambda: v, lambda: v[1:]))(x), mode)
    for rows in ([[1.0, 2.0], [-1.0, 2.0]], [[1.0, 2.0]]):
        with pytest.raises(ValueError, match=r"true_fn gives \(2,\), and false_fn gives \(1,\)"):
            fn(rows)


def test_data_dependent_shapes_that_disagree_raise():
    def example(v):
        return cond(
            v[0] > 0, lambda: v, lambda: pt.unique(pt.as_tensor([1.0, 1.0]) + 0 * v.shape[0])
        )

    with pytest.raises(ValueError, match=r"true_fn gives \(2,\), and false_fn gives \(1,\)"):
        evaluate(vmap(example), np.array([[1.0, 2.0], [-1.0, 2.0]]))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((True, lambda: pt.dscalar(), lambda: pt.fscalar()), "float64 .* false_fn gives float32"),
        ((True, lambda: pt.lscalar(), lambda: 0.5), "int64 .* false_fn gives float"),
        ((True, lambda: pt.vector(), lambda: pt.scalar()), r"shape \(\?,\), .* shape \(\)"),
        ((True, lambda: pt.ones(2), lambda: pt.ones(1)), r"shape \(2,\), .* shape \(1,\)"),
        ((True, lambda: (1.0, 2.0), lambda: 1.0), "same structure"),
        ((pt.vector() > 0, pt.sin, pt.cos, 1.0), "pred must be a scalar"),
        ((True, pt.scalar(), pt.cos, 1.0), "true_fn must be a function"),
        ((True, pt.sin, pt.cos, "one"), r"operands\[0\] must be a dense tensor"),
    ],
)
def test_cond_refuses_bad_input(arguments, message):
    with pytest.raises(TypeError, match=message):
        cond(*arguments)
