"""The Op behind the fixed-size `repeat`."""

from collections.abc import Sequence
from math import prod
from typing import Any

from pytensor_bcast.static_size.ops.arrays import Array, add_at
from pytensor_bcast.static_size.ops.batched import IndexOp, Requirements, Shape


class RepeatIndex(IndexOp):
    """`RepeatIndex(size)(repeats, *shape)` is `arange(prod(shape)).repeat(repeats)`.

    The result is cut to `size`, or padded with the last index. A graph of stock Ops could compute
    it, but could not reject a negative count: an `Assert` loops when batched, and JAX drops it.
    """

    __props__ = ("size",)
    c_files = ("repeat",)
    kernel = "repeat_index"
    refusal = "repeat: `repeats` must not be negative."
    core_ndims = (1,)

    def __init__(self, size: int) -> None:
        self.size = size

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

    def accepts(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> Array:
        return (values[0] >= 0).all()

    def check_values(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> None:
        if not self.accepts(shapes, lengths, *values):
            raise ValueError(f"{self.refusal} Got {values[0].min()}.")

    def compute(self, *inputs: Any) -> Sequence[Array]:
        repeats, *shape = inputs
        xp, batch = repeats.__array_namespace__(), repeats.shape[:-1]
        # Clipping keeps the sums from overflowing, and does not change the first `size` results.
        counts = xp.broadcast_to(xp.minimum(repeats, self.size), (*batch, prod(shape)))
        ends = counts.cumsum(-1)[..., :-1]
        return [add_at(xp.ones_like(ends), ends, self.size).cumsum(-1)]
