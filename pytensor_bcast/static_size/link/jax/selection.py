"""Finding positions and moving the elements at them."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array

from pytensor_bcast.link.jax.errors import checked, is_traced
from pytensor_bcast.static_size.link.jax.batched import example_of
from pytensor_bcast.static_size.ops.gather import Gather, ScatterAdd
from pytensor_bcast.static_size.ops.nonzero import StaticNonzero
from pytensor_bcast.static_size.ops.repeat import RepeatIndex


@example_of(StaticNonzero)
def nonzero(op: StaticNonzero, x: Array) -> Array:
    shape = op.indexed_shape(x.shape)
    if x.size == 0 or op.size == 0:
        return jnp.full((op.size, len(shape)), -1, int)
    mask = x.ravel() != 0
    slots = jnp.where(mask, jnp.cumsum(mask) - 1, op.size)
    flat = jnp.full(op.size, -1, int).at[slots].set(jnp.arange(x.size), mode="drop")
    return jnp.where(flat[:, None] < 0, -1, jnp.stack(jnp.unravel_index(flat, shape), -1))


def _check_repeats(op: RepeatIndex, operands: list[Array], *_: object) -> list[Array]:
    [repeats] = operands
    if is_traced(repeats):
        return [checked(repeats, jnp.all(repeats >= 0), op.check_repeats, repeats)]
    op.check_repeats(np.asarray(repeats))
    return operands


@example_of(RepeatIndex, guard=_check_repeats)
def repeat_index(op: RepeatIndex, repeats: Array, *shape: int) -> Array:
    steps = jnp.zeros(op.size, int)
    if op.size == 0:
        return steps
    ends = jnp.cumsum(jnp.broadcast_to(jnp.minimum(repeats, op.size), (prod(shape),)))
    return jnp.cumsum(steps.at[ends[:-1]].add(1, mode="drop"))


def _or_past_end(index: Array, n: int) -> Array:
    """Return `n` for each index that is out of range. JAX would wrap a large one to 32 bits."""
    return jnp.where((index < 0) | (index > n), n, index)


@example_of(Gather)
def gather(op: Gather, x: Array, index: Array) -> Array:
    n, item = prod(x.shape[: op.ndim]), x.shape[op.ndim :]
    if x.size == 0:
        return jnp.zeros(index.shape + item, x.dtype)
    return x.reshape(n, *item).at[_or_past_end(index, n)].get(mode="fill", fill_value=0)


@example_of(ScatterAdd)
def scatter_add(op: ScatterAdd, items: Array, index: Array, *shape: int) -> Array:
    n, item = prod(shape), items.shape[1:]
    out = jnp.zeros((n, *item), items.dtype)
    if out.size:
        out = out.at[_or_past_end(index, n)].add(items, mode="drop")
    return out.reshape(shape + item)
