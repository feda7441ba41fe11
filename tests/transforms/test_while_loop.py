"""`while_loop`, alone and under `vmap`: values, derivatives and errors."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_type
from pytensor.graph.traversal import toposort

from pytensor_bcast import cond, vmap, while_loop
from pytensor_bcast.batching.ops.examplewise import RowLoop
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    evaluate,
    on,
    symbols,
)
from tests.modes import JAX


def collatz(n, max_steps=10**9):
    def step(n, count):
        return pt.where(n % 2, 3 * n + 1, n // 2), count + 1

    return while_loop(lambda n, count: n > 1, step, (n, 0), max_steps=max_steps)[1]


def descend(v, w):
    """One step too many takes the logarithm of a negative number."""
    return while_loop(lambda v: v > 0, lambda v: (w * pt.log(v),), (v,), max_steps=10)[0]


@np.vectorize
def descend_reference(v, w):
    while v > 0:
        v = w * np.log(v)
    return v


@on("c", "numba", "jax")
def test_each_example_stops_on_its_own(mode):
    n = pt.lvector("n")
    fn = compile_for([n], vmap(collatz)(n), mode)
    assert_close(fn([6, 7, 27, 1]), [8, 16, 111, 0])
    assert_close(fn(np.empty(0, "int64")), [])


def test_while_loop_runs_without_vmap():
    assert evaluate(collatz, np.array(7)) == 16


@pytest.mark.parametrize("max_steps, expected", [(0, [0, 0]), (8, [8, 8]), (10, [8, 10])])
def test_the_loop_stops_at_max_steps(max_steps, expected):
    assert_close(evaluate(vmap(lambda n: collatz(n, max_steps)), np.array([6, 7])), expected)


def test_max_steps_can_be_mapped_under_nested_vmap():
    counts = vmap(vmap(collatz, (0, None)), (None, 0))
    assert_close(evaluate(counts, np.array([6, 7]), np.array([3, 12])), [[3, 3], [8, 12]])


@on("jax")
def test_gradient_taken_outside_vmap(mode):
    values = [np.array([-1.0, 0.5, 30.0]), np.array(0.9)]
    inputs = symbols(*values)
    y = vmap(descend, (0, None))(*inputs)
    fn = compile_for(inputs, [y, *pt.grad(y.sum(), inputs)], mode)
    slopes = [differences(lambda *x: descend_reference(*x).sum(), values, i) for i in (0, 1)]
    assert_all_close(fn(*values), [descend_reference(*values), *slopes], 1e-5)
    assert_all_close(fn(np.empty(0), 0.9), [[], [], 0])


@on()
def test_gradient_taken_inside_vmap(mode):
    values = [np.array([-1.0, 0.5, 30.0]), np.array(0.9)]
    slopes = vmap(lambda v, w: pt.grad(descend(v, w), [v, w]), (0, None))
    expected = [
        np.diag(differences(descend_reference, values, 0)),
        differences(descend_reference, values, 1),
    ]
    assert_all_close(evaluate(slopes, *values, mode=mode), expected, 1e-5)


def test_jax_can_differentiate_the_compiled_loop():
    jax = pytest.importorskip("jax")
    values = [np.array([-1.0, 30.0]), np.array(0.9)]
    inputs = symbols(*values)
    fn = compile_for(inputs, vmap(descend, (0, None))(*inputs).sum(), JAX).vm.jit_fn
    slopes = [differences(lambda *x: descend_reference(*x).sum(), values, i) for i in (0, 1)]
    assert_all_close(jax.grad(lambda *x: fn(*x)[0], (0, 1))(*values), slopes, 1e-5)


def square_until_large(x):
    return while_loop(lambda v: v < 10, lambda v: (v**2,), (x,), max_steps=5)[0]


def test_while_loop_has_a_second_derivative():
    x = pt.scalar("x")
    slope = pt.grad(square_until_large(x), x)
    fn = compile_for([x], [slope, pt.grad(slope, x)])
    assert_close(fn(2.0), [4 * 2**3, 12 * 2**2])
    assert_close(fn(11.0), [1, 0])


def test_while_loop_has_a_forward_derivative():
    x = pt.scalar("x")
    node = square_until_large(x).owner
    tangents = [pt.ones_like(x) if v is x else disconnected_type() for v in node.inputs]
    tangent = node.op.pushforward(node.inputs, node.outputs, tangents)[-1]
    assert_close(compile_for([x], tangent)(2.0), 4 * 2**3)


def test_vector_state_with_a_shared_count():
    def power(v, m):
        step = lambda i, v: (i + 1, m @ v)  # noqa: E731
        return while_loop(lambda i, v: i < 3, step, (0, v), max_steps=9)

    def outputs(x, m):
        steps, y = vmap(power, (0, None), (None, 0))(x, m)
        return [steps, y, pt.grad(y.sum(), x)]

    x, m = np.arange(6.0).reshape(3, 2), np.array([[1.0, 2.0], [0.0, 1.0]])
    cube = np.linalg.matrix_power(m, 3)
    assert_all_close(evaluate(outputs, x, m), [3, x @ cube.T, np.ones((3, 2)) @ cube])


def test_the_condition_backpropagates_no_nan():
    def slope(x):
        halved = while_loop(lambda v: pt.sqrt(v) > 1, lambda v: (v / 2,), (x,), max_steps=5)
        return pt.grad(halved[0], x)

    assert_close(evaluate(vmap(slope), np.array([0.0, 3.0])), [1, 0.25])


def test_state_that_changes_shape_is_refused():
    def grow(x):
        return while_loop(lambda v: v.sum() < 9, lambda v: (pt.tile(v, 2),), (x,), max_steps=3)[0]

    with pytest.raises(
        ValueError, match=r"init\[0\] the shape \(2,\), but it had the shape \(1,\)"
    ):
        evaluate(grow, np.ones(1))


@pytest.mark.parametrize(
    "changes, error, message",
    [
        ({"init": pt.scalar()}, TypeError, "init must be a tuple"),
        ({"max_steps": 2.5}, TypeError, "max_steps must be an integer"),
        ({"max_steps": -1}, ValueError, "max_steps must not be negative"),
        ({"body_fn": lambda v: (v, v)}, TypeError, "init has 1 items, but body_fn returns 2"),
        ({"init": (1,)}, TypeError, r"init\[0\] is int64 .* returns float64"),
        ({"cond_fn": lambda v: pt.stack([v, v])}, TypeError, "cond_fn must be a scalar"),
        ({"cond_fn": True}, TypeError, "cond_fn must be a function"),
    ],
)
def test_while_loop_refuses_bad_input(changes, error, message):
    good = {
        "cond_fn": lambda v: v > 0,
        "body_fn": lambda v: (v / 2,),
        "init": (1.0,),
        "max_steps": 3,
    }
    with pytest.raises(error, match=message):
        while_loop(**good | changes)


@on("jax")
def test_nested_vmaps_of_a_loop_make_one_batch(mode):
    def escape(a, b, scale):
        def step(x, k):
            return cond(x < b, lambda: x * scale + a, lambda: x + b), k + 1

        return while_loop(lambda x, k: x < 9, step, (a, 0), max_steps=7)

    def reference(a, b, scale):
        x, k = a, 0
        while x < 9 and k < 7:
            x, k = x * scale + a if x < b else x + b, k + 1
        return x, k

    values = [np.array([0.5, 1.1, 10.0]), np.array([2.0, 5.0]), np.array(1.5)]
    a, b, scale = inputs = symbols(*values)
    grid = vmap(lambda a: vmap(lambda b: escape(a, b, scale))(b))(a)
    assert not any(isinstance(node.op, RowLoop) for node in toposort(grid))
    fn = compile_for(inputs, [*grid, *pt.grad(grid[0].sum(), inputs)], mode)

    def table(a, b, scale):
        return np.array([[reference(i, j, scale) for j in b] for i in a]).transpose(2, 0, 1)

    slopes = [differences(lambda *x: table(*x)[0].sum(), values, i) for i in range(3)]
    assert_all_close(fn(*values), [*table(*values), *slopes], 1e-5)
    assert fn(values[0], values[1][:0], 1.5)[0].shape == (3, 0)
