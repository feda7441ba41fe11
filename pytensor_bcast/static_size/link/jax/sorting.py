"""Ops that visit the elements in sorted order."""

import jax
import jax.numpy as jnp
from jax import Array

from pytensor_bcast.static_size.link.jax.batched import example_of
from pytensor_bcast.static_size.ops.nms import NonMaxSuppression, intersection_over_union
from pytensor_bcast.static_size.ops.unique import StaticUnique


@example_of(StaticUnique)
def unique(op: StaticUnique, x: Array) -> tuple[Array, ...]:
    if x.size == 0:
        return jnp.zeros(op.size, int), jnp.zeros(x.shape, int), jnp.zeros(op.size, int)
    _, index, inverse, counts = jnp.unique(x, True, True, True, size=max(op.size, 1))
    return index[: op.size].astype(int), inverse.astype(int), counts[: op.size].astype(int)


@example_of(NonMaxSuppression)
def nms(op: NonMaxSuppression, boxes: Array, scores: Array, threshold: Array) -> Array:
    if scores.size == 0:
        return jnp.full(op.size, -1, int)
    order = jnp.argsort(scores, descending=True, stable=True).astype(int)
    boxes = jax.lax.stop_gradient(boxes)[order].astype(float)

    def keep_best(alive: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmax(alive)
        overlaps = intersection_over_union(jnp, boxes[best], boxes) > threshold
        return (alive & ~overlaps).at[best].set(False), jnp.where(alive[best], order[best], -1)

    return jax.lax.scan(keep_best, (scores == scores)[order], length=op.size)[1]
