"""The source of each element of a repetition."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from pytensor_bcast.static_size.ops.batched import IndexOp, Requirements, Shape


class RepeatIndex(IndexOp):
    """`RepeatIndex(size)(repeats, *shape)` is `arange(prod(shape)).repeat(repeats)`.

    The result is cut to `size`, or padded with the last index. Cumulative sums could compute it,
    but not refuse a negative count: an `Assert` loops when batched, and JAX drops it.
    """

    __props__ = ("size",)
    c_files = ("repeat",)
    kernel = "repeat_index"
    refusal = "repeat: `repeats` must not be negative."

    def __init__(self, size: int) -> None:
        self.size = size

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (1,)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [(self.size,)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        [(count,)], n = shapes, prod(lengths)
        yield (
            (count == 1) + (count == n) >= 1,
            "repeat: `repeats` must have one entry, or one for each element along `axis`.",
        )
        if self.size:
            yield n >= 1, "repeat: `x` is empty along `axis`, so `total_repeat_length` must be 0."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, shapes[0][0], prod(lengths), self.size)

    def check_repeats(self, repeats: np.ndarray) -> None:
        """Raise if a count is negative."""
        if np.any(repeats < 0):
            raise ValueError(f"{self.refusal} Got {np.min(repeats)}.")

    def compute(self, *inputs: Any) -> Sequence[np.ndarray]:
        repeats, *shape = inputs
        self.check_repeats(repeats)
        batch = repeats.shape[:-1]
        # Clipping changes nothing that is kept, and the sums cannot overflow.
        counts = np.broadcast_to(np.minimum(repeats, self.size), (*batch, prod(shape)))
        ends = counts.cumsum(-1)[..., :-1]
        inside = np.nonzero(ends < self.size)
        steps = np.zeros((*batch, self.size), np.int64)
        np.add.at(steps, (*inside[:-1], ends[inside]), 1)
        return [steps.cumsum(-1)]
