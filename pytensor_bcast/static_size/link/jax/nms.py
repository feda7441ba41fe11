"""Non-maximum suppression as a JAX scan."""

import jax
import jax.numpy as jnp
from jax import Array

from pytensor_bcast.static_size.link.jax.batched import compute_example
from pytensor_bcast.static_size.ops.nms import NonMaxSuppression, intersection_over_union


@compute_example.register
def nms(op: NonMaxSuppression, boxes: Array, scores: Array, threshold: Array) -> list[Array]:
    if scores.size == 0:
        return [jnp.full(op.size, -1, int)]
    order = jnp.argsort(scores, descending=True, stable=True).astype(int)
    boxes = jax.lax.stop_gradient(boxes)[order].astype(float)

    def keep_best(alive: Array, _: None) -> tuple[Array, Array]:
        best = jnp.argmax(alive)
        overlaps = intersection_over_union(boxes[best], boxes) > threshold
        return (alive & ~overlaps).at[best].set(False), jnp.where(alive[best], order[best], -1)

    return [jax.lax.scan(keep_best, (scores == scores)[order], length=op.size)[1]]
