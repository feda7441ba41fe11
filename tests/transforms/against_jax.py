"""Run the same program on this package and on JAX, and compare the results."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import optree
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import disconnected_grad

import pytensor_bcast as pb
from tests.batching.helpers import assert_close, compile_for, normal
from tests.modes import PY

jax = pytest.importorskip("jax")
jax.config.update("jax_enable_x64", True)

VERBS = ["grad", "value_and_grad", "jacrev", "jacfwd", "hessian", "vmap"]


def _jax_loop(test, step, state, max_steps):
    """Build a bounded loop in JAX, whose own `while_loop` has no reverse derivative."""
    guarded = lambda _, state: jax.lax.cond(test(state), step, lambda s: s, state)  # noqa: E731
    return jax.lax.fori_loop(0, max_steps, guarded, state)


OURS = SimpleNamespace(
    **{name: getattr(pb, name) for name in [*VERBS, "cond", "while_loop", "tree_map"]},
    tree_leaves=optree.tree_leaves,
    np=pt,
    stop_gradient=disconnected_grad,
    states=lambda step, init, xs: pytensor.scan(step, [xs], [init], return_updates=False),
)
THEIRS = SimpleNamespace(
    **{name: getattr(jax, name) for name in VERBS},
    cond=jax.lax.cond,
    while_loop=_jax_loop,
    tree_map=jax.tree.map,
    tree_leaves=jax.tree.leaves,
    np=jax.numpy,
    stop_gradient=jax.lax.stop_gradient,
    states=lambda step, init, xs: jax.lax.scan(lambda s, x: (step(x, s),) * 2, init, xs)[1],
)


def agrees(program, *values, mode=PY, static=False, tolerance=1e-9):
    """Compare `program(library, *values)` in structure, dtypes, shapes and values."""

    def symbol(value):
        value = np.asarray(value)
        shape = value.shape if static else (None,) * value.ndim
        return pt.tensor(dtype=value.dtype.name, shape=shape)

    inputs = jax.tree.map(symbol, values)
    outputs, structure = jax.tree.flatten(program(OURS, *inputs))
    expected, wanted = jax.tree.flatten(jax.jit(lambda *x: program(THEIRS, *x))(*values))
    assert structure == wanted
    fn = compile_for(jax.tree.leaves(inputs), outputs, mode)
    found = fn(*map(np.asarray, jax.tree.leaves(values)))
    for output, got, want in zip(outputs, found, expected, strict=True):
        assert output.dtype == want.dtype
        assert not static or output.type.shape == want.shape
        assert_close(got, want, tolerance)
    return fn


def loops(fn):
    names = (type(node.op).__name__ for node in fn.maker.fgraph.apply_nodes)
    return [name for name in names if name in ("Scan", "RowLoop")]


def network(lib, params, x):
    for w, b in params[:-1]:
        x = lib.np.tanh(x @ w + b)
    return (x @ params[-1][0] + params[-1][1])[0]


def layers(*widths):
    return [(normal(m, n), normal(n)) for m, n in pairwise(widths)]
