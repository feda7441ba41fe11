"""A batched function gives the stack of its results on each example, gradients included."""

from functools import partial
from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from pytensor.graph.traversal import toposort

from pytensor_bcast import vmap
from pytensor_bcast.batching.ops.examplewise import RowLoop
from tests.batching.helpers import (
    SWEEP,
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    normal,
    stack,
    symbols,
)
from tests.modes import BACKENDS

N = 3
VECTOR, OTHER, MATRIX, CUBE = (
    normal(N, 4),
    normal(N, 4, seed=1),
    normal(N, 4, 2),
    normal(N, 4, 2, 3),
)
SCALAR, SQUARE = normal(N), normal(N, 4, 4) + 4 * np.eye(4)
INDEX, INDICES = np.array([0, -1, 2]), np.array([[0, 3, 3], [1, -2, 0], [2, 2, 2]])
DISTINCT, BITS = np.array([[0, 3], [1, -2], [2, 1]]), np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0]])


def put(x, index, value, add=False):
    """`x[index] = value` or `+=`, on a copy, for an array or a variable."""
    if isinstance(x, pt.TensorVariable):
        return x[index].inc(value) if add else x[index].set(value)
    x = x.copy()
    np.add.at(x, index, value) if add else x.__setitem__(index, value)
    return x


def recurrence(xp, xs, w):
    if xp is pt:
        return pytensor.scan(
            lambda x, h: pt.tanh(h * w + x), [xs], [pt.zeros_like(xs[0])], return_updates=False
        )
    states = [np.zeros_like(xs[0])]
    for x in xs:
        states.append(np.tanh(states[-1] * w + x))
    return np.stack(states[1:])


def two_taps(xp, a, w):
    if xp is pt:
        initial = {"initial": a[:2], "taps": [-2, -1]}
        return pytensor.scan(
            lambda p, q: p * w + q, None, [initial], n_steps=3, return_updates=False
        )
    states = list(a[:2])
    for _ in range(3):
        states.append(states[-2] * w + states[-1])
    return np.array(states[2:])


def special(xp):
    return pt.special if xp is pt else scipy.special


def xlogy(xp, a, b):
    """In recent releases, an `OpFromGraph` with a pullback of its own."""
    return special(xp).xlogy(a, b) if hasattr(special(xp), "xlogy") else a * xp.log(b)


def either(xp, v, i):
    if xp is pt:
        return pytensor.ifelse(i > 0, v[i] * v, pt.sin(v))
    return v[i] * v if i > 0 else np.sin(v)


CASES = {
    "elementwise": (lambda xp, a, b: xp.sin(a) * b, VECTOR, SCALAR),
    "reductions": (lambda xp, m: m.mean(0) + m.max() + m.cumsum(0)[m.argmax() // 2], MATRIX),
    "vector_matrix": (lambda xp, v, m: v @ m, VECTOR, MATRIX),
    "matrix_matrix": (lambda xp, s, m: xp.dot(s, m), SQUARE, MATRIX),
    "inner_outer": (lambda xp, a, b: xp.outer(a, b) * xp.dot(a, b), VECTOR, OTHER),
    "einsum": (lambda xp, c, m: xp.einsum("ijk,ij->k", c, m), CUBE, MATRIX),
    "solve": (lambda xp, s, v: xp.linalg.solve(s, v), SQUARE, VECTOR),
    "cholesky": (lambda xp, s: xp.linalg.cholesky(s @ s.T), SQUARE),
    "slogdet": (lambda xp, s: xp.linalg.slogdet(s)[1], SQUARE),
    "diagonals": (lambda xp, s, v: xp.diag(v) * xp.trace(s) + xp.tril(s), SQUARE, VECTOR),
    "reshape": (lambda xp, c: c.reshape((-1, c.shape[0])).T.ravel(), CUBE),
    "shapes": (lambda xp, v: v * xp.arange(v.shape[0]) + xp.ones(v.shape) / v.size, VECTOR),
    "join": (lambda xp, a, b: xp.concatenate([a, b[1:], xp.stack([a[0], b[0]])]), VECTOR, OTHER),
    "repeat_tile": (lambda xp, m: xp.repeat(m, 2, axis=0) * xp.tile(m, (2, 1)), MATRIX),
    "sort": (lambda xp, m: xp.sort(m, axis=0) * xp.argsort(m, axis=-1), MATRIX),
    "pad_roll": (lambda xp, v: xp.roll(xp.pad(v, 1), 2), VECTOR),
    "softmax": (lambda xp, m: special(xp).softmax(m, axis=0) * xp.logaddexp(m, 1.0), MATRIX),
    "own_pullback": (lambda xp, a, b: xlogy(xp, a, b**2), VECTOR, SCALAR),
    "read_scalar": (lambda xp, c, i: c[i, ::-1, 1], CUBE, INDEX),
    "read_array": (lambda xp, m, i: m.T[:, i], MATRIX, INDICES),
    "read_apart": (lambda xp, c, i, j: c[i, :, j], CUBE, INDICES, BITS),
    "read_mixed": (lambda xp, c, i, j: c[1:, j[:, None], i], CUBE, INDEX, BITS),
    "read_constant_mask": (lambda xp, m: m[np.array([True, False, True, True])], MATRIX),
    "set_slice": (lambda xp, m, y: put(m, np.s_[1:3], y), MATRIX, SCALAR),
    "set_all": (lambda xp, m, v: put(m.T, np.s_[:], v), MATRIX, VECTOR),
    "set_scalar": (lambda xp, m, i, v: put(m, i, v[:2]), MATRIX, INDEX, VECTOR),
    "set_array": (lambda xp, m, i, y: put(m.T, np.s_[:, i], y), MATRIX, DISTINCT, SCALAR),
    "add_repeated": (lambda xp, v, i, y: put(v, i, y[:3], add=True), VECTOR, INDICES, OTHER),
    "add_apart": (
        lambda xp, c, i, v: put(c, np.s_[i, :, i % 3], v[:2], True),
        CUBE,
        INDICES,
        VECTOR,
    ),
    "set_mask": (lambda xp, m, v, y: put(m, v > 0, y), MATRIX, VECTOR, SCALAR),
    "ragged_sum": (lambda xp, a, b: (a[b > 0] ** 2).sum(), VECTOR, OTHER),
    "ragged_rows": (lambda xp, m, v: m[v > 0].T @ m[v > 0], MATRIX, VECTOR),
    "ragged_written": (lambda xp, v: put(v, v > 0, xp.log(v[v > 0])), VECTOR),
    "ragged_twice": (lambda xp, v: v[v > v[v > -1].mean()].sum() * v, VECTOR),
    "ragged_slice": (lambda xp, v, i: v[:i].sum() + xp.arange(i + 1).sum(), VECTOR, INDEX),
    "ragged_unique": (lambda xp, v, i: v * xp.unique(i).shape[0], VECTOR, INDICES),
    "window": (lambda xp, v, i: (lambda i: v[i : i + 2])(abs(i)), VECTOR, INDEX),
    "scan": (recurrence, MATRIX, SCALAR),
    "scan_taps": (two_taps, VECTOR, SCALAR),
    "ifelse": (either, VECTOR, INDEX),
}


def check(case, axes, mode):
    fn, *batches = case
    values = [batch if axis == 0 else batch[1] for batch, axis in zip(batches, axes, strict=True)]
    real = [index for index, value in enumerate(values) if value.dtype == float]
    inputs = symbols(*values)

    def with_gradients(*example):
        out = fn(pt, *example)
        wrt = [example[index] for index in real]
        return [out, *pt.grad(pt.sin(out).sum(), wrt, disconnected_inputs="ignore")]

    outputs = vmap(with_gradients, axes)(*inputs)
    wrt = [inputs[index] for index in real]
    outputs += pt.grad(pt.sin(outputs[0]).sum(), wrt, disconnected_inputs="ignore")
    compiled = compile_for(inputs, outputs, mode)

    def cost(*example):
        return np.sin(fn(np, *example)).sum()

    inside = [stack(lambda *x, i=i: differences(cost, x, i), values, axes) for i in real]
    outside = [g if axes[i] == 0 else g.sum(0) for i, g in zip(real, inside, strict=True)]
    expected = [stack(lambda *x: fn(np, *x), values, axes), *inside]
    assert_all_close(compiled(*values), [*expected, *outside], 1e-5)

    empty = compiled(*(v[:0] if axis == 0 else v for v, axis in zip(values, axes, strict=True)))
    none = [g[:0] if axes[i] == 0 else 0 * g for i, g in zip(real, outside, strict=True)]
    assert_all_close(empty, [*(value[:0] for value in expected), *none])


#: JAX cannot run these even on one example: a length depends on values, and not through a mask.
NOT_ON_JAX = {"ragged_slice", "ragged_unique"}
#: The cases whose rules have a separate path for a shared operand.
SHARING = {"matrix_matrix", "join", "read_apart", "set_array", "set_mask", "scan", "own_pullback"}
ON_BACKENDS = {"c": {"read_array"}, "jax": {"reshape", "join", "ragged_rows", "ragged_written"}}


def settings():
    for name, (backend, mode) in product(CASES, BACKENDS.items()):
        count = len(CASES[name]) - 1
        for axes in product([0, None], repeat=count):
            if axes.count(0) == count:
                wanted = SWEEP or backend == "py" or name in ON_BACKENDS.get(backend, ())
            else:
                wanted = axes.count(0) == 1 and backend == "py" and (SWEEP or name in SHARING)
            if wanted and not (backend == "jax" and name in NOT_ON_JAX):
                yield pytest.param(name, axes, mode, id=f"{name}-{axes}-{backend}")


@pytest.mark.parametrize("name, axes, mode", list(settings()))
def test_vmap_equals_stacked_loop(name, axes, mode):
    check(CASES[name], axes, mode)


def test_only_ragged_cases_loop_over_the_examples():
    def loops(fn, *batches):
        outputs = [vmap(partial(fn, pt))(*symbols(*batches))]
        return any(isinstance(node.op, RowLoop) for node in toposort(outputs))

    looping = {name for name, case in CASES.items() if loops(*case)}
    assert looping == {name for name in CASES if name.startswith(("ragged", "window"))}


@pytest.mark.parametrize("name", ["matrix_matrix", "read_array", "ragged_sum"])
def test_nested_vmap_gives_every_pair(name):
    fn, first, second = CASES[name]
    first, inputs = first[:2], symbols(first, second)
    pairs = vmap(vmap(lambda a, b: fn(pt, a, b), (None, 0)), (0, None))(*inputs)
    compiled = compile_for(inputs, [pairs, pt.grad(pt.sin(pairs).sum(), inputs[0])])

    def reference(first, second):
        return np.array([[fn(np, a, b) for b in second] for a in first])

    gradient = differences(lambda *x: np.sin(reference(*x)).sum(), [first, second], 0)
    assert_all_close(compiled(first, second), [reference(first, second), gradient], 1e-5)
    assert_close(compiled(first[:0], second)[0], reference(first, second)[:0])
    assert_close(compiled(first, second[:0])[0], reference(first, second)[:, :0])
