"""Greedy non-maximum suppression."""

from collections.abc import Sequence

import numpy as np

from pytensor_bcast.static_size.ops.arrays import Array
from pytensor_bcast.static_size.ops.batched import IndexOp, Requirements, Shape


def intersection_over_union(a: Array, b: Array) -> Array:
    """Return the intersection over union of boxes. It is 0 for a box without an area."""
    xp = a.__array_namespace__()
    sides = xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2])
    shared = sides.prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - shared
    return xp.where((sides > 0).all(-1), shared / union, 0)


class NonMaxSuppression(IndexOp):
    """`NonMaxSuppression(size)(boxes, scores, threshold)` gives the kept indices, padded with -1.

    Overlaps are computed in float64, whatever the dtype of the boxes.
    """

    __props__ = ("size",)
    c_files = ("sort", "nms")
    kernel = "nms"
    core_ndims = (2, 1, 0)

    def __init__(self, size: int) -> None:
        self.size = size

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [(self.size,)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        (n, columns), (count,), _ = shapes
        yield columns == 4, "nms: `boxes` must have the four columns (x1, y1, x2, y2)."
        yield count == n, "nms: `scores` must have one entry for each row of `boxes`."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        boxes, scores, threshold = operands
        return (boxes, scores, threshold.item(), shapes[1][0], self.size)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        boxes, scores, threshold = inputs
        # Negating would overflow integers, so sort the reversed scores and reverse again.
        n = scores.shape[-1]
        order = n - 1 - np.argsort(scores[..., ::-1], axis=-1, kind="stable")[..., ::-1]
        boxes = np.take_along_axis(boxes, order[..., None], -2).astype("float64")
        alive = np.take_along_axis(scores == scores, order, -1)
        out = np.full((*threshold.shape, self.size), -1)
        for slot in range(self.size):
            if not alive.any():
                break
            best = alive.argmax(-1, keepdims=True)
            out[..., slot] = np.where(
                alive.any(-1), np.take_along_axis(order, best, -1)[..., 0], -1
            )
            box = np.take_along_axis(boxes, best[..., None], -2)
            alive &= ~(intersection_over_union(box, boxes) > threshold[..., None])
            np.put_along_axis(alive, best, False, -1)
        return [out]
