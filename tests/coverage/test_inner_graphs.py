"""Scan, OpFromGraph and the optimisers: facts about lengths cross the boundary both ways."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import clone_replace, graph_replace, vectorize_graph
from pytensor.scan.utils import until
from pytensor.tensor.optimize import minimize, minimize_scalar, root

from tests.coverage.checks import assert_same, check_derivatives, compiled, pushforward
from tests.coverage.table import CASES, NUMPY, TENSOR, tensor_call
from tests.graphs import OUR_OPS, finite_differences, last_variant, op_classes, op_counts, stock
from tests.modes import JAX, LAZY, NUMBA, C

x, y = pt.vectors("x", "y")
X, Y = np.array([0.5]), np.array([0.3, 0.5, 0.7])
rows = pt.matrix("rows")
ROWS = np.array([[0.2], [0.4], [0.9]])


def recurrence(m, rows, x, y):
    return m.scan(lambda row, h, c: m.tanh(h * c + row), [rows], y, [x])


def with_gradients(*inputs):
    cost = recurrence(TENSOR, *inputs)[-1].sum()
    return [cost, *pt.grad(cost, list(inputs))]


@pytest.mark.parametrize("build", [lambda *v: recurrence(TENSOR, *v), with_gradients])
def test_scan_compiles_to_stocks_graph_or_the_static_one(build):
    function = compiled([rows, x, y], build(rows, x, y), LAZY)
    function(ROWS, X, Y)
    declared = [pt.col("rows"), pt.vector("x", shape=(1,)), y]
    for ours, inputs in [(function.maker.fgraph, [rows, x, y]), (last_variant(function), declared)]:
        with stock():
            theirs = compiled(inputs, build(*inputs), LAZY).maker.fgraph
        assert op_counts(ours) == op_counts(theirs)


@pytest.mark.parametrize("mode", [C, NUMBA, JAX], ids=["c", "numba", "jax"])
def test_scan_gradient_is_right_on_each_backend(mode, specialize):
    check_derivatives(CASES["scan, state"], mode, [{"a": 3, "b": 1}], second_order=False)


REPLACE = {
    "graph_replace": graph_replace,
    "clone_replace": clone_replace,
    "rebuilt": lambda out, pairs: clone_replace(out, pairs, rebuild_strict=False),
}


@pytest.mark.parametrize("how", REPLACE)
def test_scan_accepts_an_input_that_later_becomes_static(how, specialize):
    declared = [pt.col("rows"), pt.vector("x", shape=(1,)), y]
    pairs = {rows: declared[0], x: declared[1]}
    cost, *before = REPLACE[how](with_gradients(rows, x, y), pairs)
    function = compiled(declared, [*before, *pt.grad(cost, declared)], LAZY)
    values = [ROWS, X, Y]
    expected = [
        finite_differences(lambda *v: recurrence(NUMPY, *v)[-1].sum(), values, i) for i in range(3)
    ]
    for result, wanted in zip(function(*values), 2 * expected, strict=True):
        assert_same(result, wanted, how)


@pytest.mark.parametrize("how", REPLACE)
def test_scan_accepts_a_state_that_later_becomes_static(how):
    one = pt.vector("y", shape=(1,))
    out = REPLACE[how](recurrence(TENSOR, rows, x, y), {y: one})
    assert_same(compiled([rows, x, one], out, LAZY)(ROWS, X, X), recurrence(NUMPY, ROWS, X, X), how)


def test_vectorised_scan_broadcasts(specialize):
    batch = pt.matrix("batch")
    out = vectorize_graph(recurrence(TENSOR, rows, x, y), {x: batch})
    expected = [recurrence(NUMPY, ROWS, each, Y) for each in ROWS]
    assert_same(compiled([rows, batch, y], out, LAZY)(ROWS, ROWS, Y), expected, None)


def test_nested_and_while_scans_broadcast(specialize):
    def outer(h, c):
        h = TENSOR.scan(lambda g, d: g * d + 1, (), h, [c])[-1]
        return h, until(h.sum() > 5)

    last = pytensor.scan(outer, None, [y], [x], n_steps=9, return_updates=False)[-1]
    value, gradient = compiled([x, y], [last, pt.grad(last.sum(), x)], LAZY)(X, Y)
    assert_same(value, Y / 16 + 1.875, None)
    assert_same(gradient, [(4 * Y / 8 + 3 / 4 + 1 + 1).sum()], None)


def test_output_lengths_are_inferred_through_inner_graphs():
    out = tensor_call(pt.exp, x) * TENSOR.scan(lambda h: h * 2, (), y)[-1]
    function = compiled([x, y], out, LAZY)
    assert_same(function(X, Y), np.exp(X) * Y * 4, None)
    assert not op_classes(last_variant(function)) & OUR_OPS


def test_mismatch_inside_a_dropped_node_raises(specialize):
    out = tensor_call(lambda a, b: (a * b).sum() + a, x, y)
    with pytest.raises(ValueError, match="`x` has length 2 and `y` has length 3"):
        compiled([x, y], out.shape, LAZY)(Y[:2], Y)


def test_ops_own_forward_derivatives_broadcast(specialize):
    builds = {
        "scan": (lambda: TENSOR.scan(lambda h, c: h * c, (), y, [x])[-1], 2 * X * Y),
        "OpFromGraph": (lambda: tensor_call(lambda a, b: a + b, x, y), np.ones(3)),
        "set": (lambda: y[1:].set(x), [0, 1, 1]),
        "inc": (lambda: y[[0, 2]].inc(x), [1, 0, 1]),
        "einsum": (lambda: pt.einsum("i,i->i", x, y), Y),
        "alloc": (lambda: pt.broadcast_to(x, y.shape), np.ones(3)),
        "logaddexp": (lambda: pt.logaddexp(x, y), 1 / (1 + np.exp(Y - X))),
    }
    for name, (build, expected) in builds.items():
        tangents = [pt.ones_like(x), pt.zeros_like(y)]
        out = pushforward(build(), [x, y], tangents, use_op_rop_implementation=True)
        assert_same(compiled([x, y], out, LAZY)(X, Y), expected, name)


z, s = pt.vector("z"), pt.scalar("s")
SOLVERS = {
    "minimize": (lambda: minimize(((z - x * y) ** 2).sum(), z)[0], np.zeros(3), X * Y),
    "root": (lambda: root(z - x * y, z)[0], np.zeros(3), X * Y),
    "stretched unknown": (lambda: minimize(((z - x * y) ** 2).sum(), z)[0], [0.0], X * Y.mean()),
    "scalar": (lambda: minimize_scalar(((s - x * y) ** 2).sum(), s)[0], [0.0], X[0] * Y.mean()),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_objectives_of_optimisers_broadcast(name, specialize):
    build, start, expected = SOLVERS[name]
    solution = build()
    function = compiled([x, y, z, s], [solution, *pt.grad(solution.sum(), [x, y])], LAZY)
    share = np.size(expected) / 3
    wanted = [expected, [share * Y.sum()], np.full(3, share * X[0])]
    for result, each in zip(function(X, Y, start, 0.0), wanted, strict=True):
        assert_same(result, each, name, 1e-4)
    with pytest.raises(ValueError, match="length 2"):
        function(Y[:2], Y, start, 0.0)
