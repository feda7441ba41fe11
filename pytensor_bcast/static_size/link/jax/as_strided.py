"""Strided reading and the overlap-add."""

from functools import partial
from math import prod
from typing import Any

import jax.numpy as jnp
from jax import Array

from pytensor_bcast.link.jax.errors import checked, is_traced
from pytensor_bcast.static_size.link.jax.batched import example_of
from pytensor_bcast.static_size.ops.as_strided import AsStrided, OverlapAdd, check_bounds, positions
from pytensor_bcast.static_size.ops.batched import Shape


def _is_inside(size: int, shape: Shape, offset: Array, *strides: Array) -> Array:
    inside = (offset >= 0) & (offset < size)
    below, above = offset, size - 1 - offset
    for n, step in zip(shape, map(jnp.asarray, strides), strict=True):
        if moves := n - 1:
            # Divide the room that is left: multiplying the stride could overflow.
            inside &= (step <= above // moves) & (step >= -(below // moves))
            above, below = above - moves * step.clip(min=0), below + moves * step.clip(max=0)
    return jnp.all(inside)


def _check_layout(
    op: AsStrided | OverlapAdd, operands: list[Array], shapes: list[Shape], lengths: Shape
) -> list[Array]:
    x, offset, *strides = operands
    base, view = op.base_and_view(shapes[0], lengths)
    check = partial(check_bounds, prod(base), view)
    if not any(map(is_traced, operands[1:])):
        check(offset, *strides)
    elif 0 not in view:
        inside = _is_inside(prod(base), view, jnp.asarray(offset), *strides)
        offset = checked(offset, inside, check, offset, *strides)
    return [x, offset, *strides]


@example_of(AsStrided, guard=_check_layout)
def as_strided(op: AsStrided, x: Array, *inputs: Any) -> Array:
    layout, shape = inputs[: 1 + op.view_ndim], inputs[1 + op.view_ndim :]
    if 0 in shape:
        return jnp.zeros(shape, x.dtype)
    return x.ravel()[positions(jnp, shape, *layout)].reshape(shape)


@example_of(OverlapAdd, guard=_check_layout)
def overlap_add(op: OverlapAdd, view: Array, *inputs: Any) -> Array:
    layout, shape = inputs[: 1 + op.view_ndim], inputs[1 + op.view_ndim :]
    base = jnp.zeros(prod(shape), view.dtype)
    if view.size:
        base = base.at[positions(jnp, view.shape, *layout)].add(view.ravel())
    return base.reshape(shape)
