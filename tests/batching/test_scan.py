"""Batched Scans, and the products and functions that are common in their steps."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from scipy.special import expit

import pytensor_bcast as pb
from pytensor_bcast.compat import pushforward
from tests.batching.helpers import on, symbols
from tests.modes import JAX, PY, UNREWRITTEN

rng = np.random.default_rng(0)


def states(xp, step, start, xs):
    if xp is pt:
        return pytensor.scan(step, [xs], [start], return_updates=False)
    return np.array([start := step(x, start) for x in xs])


def slope(function, value, direction):
    return (function(value + 1e-6 * direction) - function(value - 1e-6 * direction)) / 2e-6


STEPS = {
    "vector": (lambda xp, x, s, h: xp.tanh(s @ h) + x, (3,)),
    "right": (lambda xp, x, s, h: xp.tanh(s @ h) + x, (2, 3)),
    "both sides": (lambda xp, x, s, h: h @ s @ h.T + x, (3, 3)),
    "identity": (lambda xp, x, s, h: (xp.eye(h.shape[0]) - s @ h) @ s + x, (3, 3)),
    "reshaped": (lambda xp, x, s, h: (s.reshape((-1, h.shape[0])) @ h).ravel() + x, (6,)),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_mapped_scan_with_a_shared_matrix_of_unknown_shape_runs_on_jax(name):
    step, shape = STEPS[name]
    starts, xs, h = (rng.normal(size=s) / 3 for s in [(4, *shape), (4, 5, *shape), (3, 3)])

    def last(xp, start, xs, h):
        return states(xp, lambda x, s: step(xp, x, s, h), start, xs)[-1]

    def expected(h):
        return np.array([last(np, *example, h) for example in zip(starts, xs, strict=True)])

    inputs = symbols(starts, xs, h)
    out = pb.vmap(last, (None, 0, 0, None))(pt, *inputs)
    function = pytensor.function(inputs, [out, pt.grad(out.sum(), inputs[2])], mode=JAX)
    value, gradient = function(starts, xs, h)
    assert_allclose(value, expected(h))
    direction = rng.normal(size=h.shape)
    assert_allclose((gradient * direction).sum(), slope(expected, h, direction).sum(), rtol=1e-6)


@pytest.mark.parametrize("axes", [[(0, 0)], [(None, 0)], [(0, None)], [(0, 0), (0, 0)]])
def test_unused_steps_of_a_mapped_scan_are_not_stored(axes):
    def last(start, xs):
        return states(pt, lambda x, s: pt.sin(s) + x, start, xs)[-1]

    start, xs = np.ones(2), np.ones((50, 2))
    expected = states(np, lambda x, s: np.sin(s) + x, start, xs)[-1]
    for pair in axes:
        last = pb.vmap(last, pair)
        start, xs = (
            v if a is None else np.stack([v] * 3) for v, a in zip((start, xs), pair, strict=True)
        )
    inputs = symbols(start, xs)
    function = pytensor.function(inputs, last(*inputs), mode=PY.excluding("inplace"))
    assert_allclose(function(start, xs), np.broadcast_to(expected, (*[3] * len(axes), 2)))
    fgraph = function.maker.fgraph
    [scan] = (node for node in fgraph.apply_nodes if isinstance(node.op, Scan))
    before = [v for node in toposort(scan.inputs) for v in node.outputs]
    made = [v for v in before if v.owner.op.view_map == {} and getattr(v.type, "ndim", 0)]
    sizes = pytensor.function(
        fgraph.inputs, made, mode=UNREWRITTEN, on_unused_input="ignore", accept_inplace=True
    )
    assert all(v.size <= 2 * 2 * 3 ** len(axes) for v in sizes(start, xs))


def sandwich(xp, left, x, right):
    return xp.sin(left @ x @ right)


@on("jax")
def test_products_with_shared_matrices_match_numpy(mode):
    left, xs, right = (rng.normal(size=shape) for shape in [(2, 3), (6, 3, 4), (4, 5)])
    inputs = symbols(left, xs, right)
    out = pb.vmap(sandwich, (None, None, 0, None))(pt, *inputs)
    function = pytensor.function(inputs, out, mode=mode)
    assert_allclose(function(left, xs, right), sandwich(np, left, xs, right))
    assert function(left, xs[:0], right).shape == (0, 2, 5)
    assert_allclose(function(left[:, :0], xs[:, :0], right), np.zeros((6, 2, 5)))


@pytest.mark.parametrize("position", range(3))
def test_products_with_shared_matrices_have_derivatives(position):
    values = [rng.normal(size=shape) for shape in [(2, 3), (6, 3, 4), (4, 5)]]
    inputs, direction = symbols(*values), rng.normal(size=values[position].shape)
    out = pb.vmap(sandwich, (None, None, 0, None))(pt, *inputs)
    wrt = inputs[position]
    tangent = pushforward(out, wrt, wrt.type.filter_variable(pt.constant(direction)))
    function = pytensor.function(inputs, [tangent, pt.grad(out.sum(), wrt)], mode=PY)
    expected = slope(
        lambda v: sandwich(np, *values[:position], v, *values[position + 1 :]),
        values[position],
        direction,
    )
    forward, gradient = function(*values)
    assert_allclose(forward, expected, atol=1e-7)
    assert_allclose((gradient * direction).sum(), expected.sum(), rtol=1e-6)


@pytest.mark.parametrize("axes", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_products_with_shared_matrices_can_be_batched_again(axes):
    shapes = [(2, 3), (6, 3, 4), (4, 5)]
    values = [
        rng.normal(size=s if a is None else (7, *s)) for s, a in zip(shapes, axes, strict=True)
    ]
    inputs = symbols(*values)
    inner = pb.vmap(lambda *args: sandwich(pt, *args), (None, 0, None))
    single = symbols(*map(np.ones, shapes))
    vectorized = vectorize_graph(inner(*single), dict(zip(single, inputs, strict=True)))
    function = pytensor.function(inputs, [pb.vmap(inner, axes)(*inputs), vectorized], mode=PY)
    expected = sandwich(np, values[0][..., None, :, :], values[1], values[2][..., None, :, :])
    for result in function(*values):
        assert_allclose(result, expected)


@on("jax")
def test_logarithms_of_mapped_determinants(mode):
    matrices = rng.normal(size=(6, 3, 3))
    [x] = symbols(matrices)
    outputs = pb.vmap(lambda m: [*pt.linalg.slogdet(m), pt.log(pt.linalg.det(m))])(x)
    sign, logarithm = np.linalg.slogdet(matrices)
    expected = [sign, logarithm, np.where(sign > 0, logarithm, np.nan)]
    assert_allclose(pytensor.function([x], outputs, mode=mode)(matrices), expected)


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_derivatives_of_a_mapped_logaddexp(shape, dtype):
    rows = np.array([[-30, -1, 0.5], [0, 2, 30]])
    shared = np.full(shape, 0.5, dtype)
    x, y = symbols(rows, shared)
    dx, dy = pb.vmap(lambda x: pt.grad(pt.logaddexp(x, y).sum(), [x, y]))(x)
    results = pytensor.function([x, y], [dx, dy, pt.grad(dx.sum(), x)], mode=PY)(rows, shared)
    first, other = expit(rows - 0.5), expit(0.5 - rows)
    summed = other if shape == (3,) else other.sum(1).reshape(2, *shape)
    assert dy.dtype == pt.grad(pt.logaddexp(x[0], y).sum(), y).dtype
    for result, expected in zip(results, [first, summed, first * other], strict=True):
        assert result.shape == expected.shape
        assert_allclose(result, expected, atol=1e-6)
