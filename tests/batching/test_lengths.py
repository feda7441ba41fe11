"""Lengths in which the examples' values cancel out, and those of an empty batch."""

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.signal
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor.signal import convolve1d
from pytensor.tensor.signal.conv import Convolve1d

from pytensor_bcast import cond, vmap
from pytensor_bcast.batching.ops.examplewise import RowLoop
from tests.batching.helpers import assert_close, compile_for, evaluate, normal, symbols
from tests.batching.test_random import draw, generator
from tests.batching.test_rules import INDEX, MATRIX, VECTOR, N, check
from tests.modes import BACKENDS

LONG, START, SHIFT = normal(N, 6), np.array([1, 3, 2]), np.array([0, -5, 9])


def convolve(xp, signals, kernel):
    if xp is pt:
        return convolve1d(signals, kernel, mode="valid")
    return scipy.signal.convolve(signals, kernel[None], mode="valid")


#: These need no loop over the examples.
BATCHED = {
    "roll": (lambda xp, v, k: xp.roll(v, k), VECTOR, SHIFT),
    "roll_axis": (lambda xp, m, k: xp.roll(m**2, k, axis=0) * m, MATRIX, SHIFT),
    "roll_flat": (lambda xp, m, k: xp.roll(m, k), MATRIX, SHIFT),
    "roll_to_largest": (lambda xp, v: xp.roll(v, -v.argmax()), VECTOR),
    "rotate": (lambda xp, v, k: xp.concatenate([v[k:], v[:k]]), VECTOR, SHIFT),
    "range": (lambda xp, v, k: v[xp.arange(k - 1, k + 3, 2)], LONG, START),
    "triangle": (lambda xp, m, k: xp.tril(m, k), MATRIX, INDEX),
    "stack_times_matrix": (lambda xp, a, b: a @ b, normal(N, 2, 2, 4), MATRIX),
    "matrix_times_stack": (lambda xp, a, b: a @ b, MATRIX, normal(N, 3, 2, 2)),
    "stretched_stack": (lambda xp, a, b: a @ b, normal(N, 2, 3, 2), normal(N, 1, 2, 2)),
    "deep_stacks": (lambda xp, a, b: a @ b, normal(N, 2, 2, 3, 2), normal(N, 2, 2, 2, 2)),
    "convolve": (convolve, normal(N, 2, 5), normal(N, 3)),
}
CASES = BATCHED | {
    "window": (lambda xp, v, k: v[k + 1 : k + 3], LONG, START),
    "window_with_step": (lambda xp, v, k: v[k - 1 : k + 2 : 2], LONG, START),
    "window_of_rows": (lambda xp, m, k: m[k - 1 : k + 1] * m[:2], MATRIX, START),
    "slice_of_slice": (lambda xp, v, k: v[k:][:2], LONG, START),
    "leave_one_out": (lambda xp, v, k: xp.concatenate([v[:k], v[k + 1 :]]), VECTOR, START),
    "insert": (lambda xp, v, k: xp.concatenate([v[:k], 2 * v[:2], v[k:]]), VECTOR, SHIFT),
    "step": (lambda xp, v, k: xp.concatenate([xp.zeros(k), xp.ones(4 - k)]) * v, VECTOR, START),
}
MORE = [
    *((name, (0, 0), "jax") for name in ["roll", "window", "stack_times_matrix", "convolve"]),
    ("roll", (None, 0), "py"),
    ("window", (None, 0), "py"),
    ("convolve", (None, 0), "py"),
    ("deep_stacks", (None, 0), "py"),
]


@pytest.mark.parametrize(
    "name, axes, backend", [*((n, (0,) * len(c[1:]), "py") for n, c in CASES.items()), *MORE]
)
def test_vmap_equals_stacked_loop_when_lengths_cancel(name, axes, backend):
    check(CASES[name], axes, BACKENDS[backend])


@pytest.mark.parametrize("name", BATCHED)
def test_rolls_ranges_and_products_need_no_loop(name):
    fn, *batches = BATCHED[name]

    def gradient(x, *others):
        return pt.grad(pt.sin(fn(pt, x, *others)).sum(), x)

    outputs = [vmap(gradient)(*symbols(*batches))]
    assert not any(isinstance(node.op, RowLoop) for node in toposort(outputs))


@pytest.mark.parametrize(
    "fn",
    [
        lambda xp, v, k: v[k % 2 :: 2],
        lambda xp, v, k: v[abs(xp.arange(6) - k) > 0],
        lambda xp, v, k: v[abs(xp.arange(6) % 3 + 1 - k) < 1],
        lambda xp, v, k: v[v > xp.median(v)],
        lambda xp, v, k: xp.concatenate([v[v > 0], v[v <= 0]]),
        lambda xp, v, k: xp.repeat(v[:2], xp.stack([k, 4 - k])),
        lambda xp, v, k: xp.pad(v, xp.stack([k, 3 - k])),
        lambda xp, v, k: v.reshape((k, -1)).T.ravel(),
    ],
)
def test_data_dependent_lengths_that_agree_are_stacked(fn):
    expected = [fn(np, v, k) for v, k in zip(LONG, START, strict=True)]
    assert_close(evaluate(vmap(lambda v, k: fn(pt, v, k)), LONG, START), expected)


def test_mapped_bounds_are_compared_at_run_time():
    inputs = symbols(LONG, START, START)
    fn = compile_for(inputs, vmap(lambda v, start, stop: v[start:stop])(*inputs))
    assert_close(fn(LONG, START, START + 1), LONG[np.arange(N), START, None])
    with pytest.raises(ValueError, match=r"ragged.*Subtensor.* \(1,\) for one and \(3,\)"):
        fn(LONG, START, 2 * START)


def test_each_example_draws_its_own_shift_and_noise():
    def augmented(v):
        shift = draw(generator(), 0, 50, distribution=pt.random.integers)[1]
        return draw(generator(), pt.roll(v, shift), 1e-3)[1]

    rows = np.tile(np.arange(50.0), (4, 1))
    shifts = np.random.default_rng(7).integers(0, 50, size=4)
    expected = np.random.default_rng(7).normal([np.roll(rows[0], k) for k in shifts], 1e-3)
    assert_close(evaluate(vmap(augmented), rows), expected)


def test_nested_windows_keep_their_length_in_an_empty_batch():
    starts = np.array([[0, 1, 3], [2, 2, 0]])
    inputs = symbols(LONG[0], starts)
    windows = vmap(vmap(lambda k: inputs[0][k : k + 2]))(inputs[1])
    fn = compile_for(inputs, windows)
    for k in (starts, starts[:0], starts[:, :0]):
        assert_close(fn(LONG[0], k), LONG[0][k[..., None] + np.arange(2)])


#: A guard, a branch that is valid only where it holds, and the other branch's length.
GUARDED = {
    "window": (lambda x, n: n + 2 <= x.shape[0], lambda x, n: x[n : n + 2], 2),
    "division": (lambda x, n: pt.neq(n, 9), lambda x, n: x[: 2 // (9 - n)], 2),
    "broadcast": (lambda x, n: pt.eq(n, 2), lambda x, n: pt.ones(n) * x[:2], 2),
    "assertion": (lambda x, n: n < 3, lambda x, n: pt.ones(Assert()(n, n < 3)), 2),
}


@pytest.mark.parametrize("guard, branch, length", GUARDED.values(), ids=GUARDED)
def test_an_untaken_branch_with_invalid_lengths_does_not_raise(guard, branch, length):
    def chosen(x, n):
        return cond(guard(x, n), lambda: branch(x, n), lambda: pt.zeros(length))

    assert_close(evaluate(chosen, LONG[0], np.array(9)), np.zeros(length))


DERIVED = {
    "rounded": lambda xp, v: v[: xp.ceil(v.shape[0] / 4).astype("int64")],
    "float_range": lambda xp, v: xp.arange(0, v.shape[0] / 2, 0.5),
    "int32": lambda xp, v: v[: xp.abs(v.shape[0]).astype("int32") - np.int32(2)],
    "reshape": lambda xp, v: v.reshape((2, -1)),
    "nested_reshape": lambda xp, v: (
        vmap(lambda m: m.reshape((-1, 2)))(v[None]) if xp is pt else v.reshape(1, -1, 2)
    ),
}


@pytest.mark.parametrize("fn", DERIVED.values(), ids=DERIVED)
def test_an_empty_batch_gets_the_lengths_that_a_branch_computes(fn):
    chosen = vmap(lambda v: cond(v[0] > 0, lambda: fn(pt, v), lambda: -fn(pt, v)))
    assert evaluate(chosen, LONG[:0]).shape == (0, *fn(np, LONG[0]).shape)


@pytest.mark.parametrize("full", [True, False])
def test_a_shared_flag_sets_a_length_of_an_empty_batch(full):
    def outputs(x, flag):
        convolved = lambda v: Convolve1d()(v, v[:2], flag)  # noqa: E731
        return vmap(lambda v: cond(v[0] > 0, convolved, lambda v: -convolved(v), v))(x)

    expected = np.convolve(LONG[0], LONG[0, :2], "full" if full else "valid")
    assert evaluate(outputs, LONG[:0], np.array(full)).shape == (0, len(expected))


def test_a_shared_mask_needs_no_loop():
    rows, mask = symbols(LONG, LONG[0] > 0)
    outputs = [vmap(lambda v: pt.grad((v[mask] ** 2).sum(), v))(rows)]
    assert not any(isinstance(node.op, RowLoop) for node in toposort(outputs))
