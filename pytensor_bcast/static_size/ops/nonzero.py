"""The positions of the first nonzero elements."""

from collections.abc import Sequence
from math import prod

import numpy as np

from pytensor_bcast.static_size.ops.batched import IndexOp, Shape, flatten_core


class StaticNonzero(IndexOp):
    """The first `size` nonzero elements of an example of rank `ndim`, one row of indices each.

    Rows past the last nonzero element hold -1. If `flat`, a row holds one index, in C order.
    """

    __props__ = ("size", "ndim", "flat")
    c_files = ("nonzero",)
    kernel = "nonzero"

    def __init__(self, size: int, ndim: int, flat: bool) -> None:
        self.size = size
        self.ndim = ndim
        self.flat = flat

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.ndim,)

    def indexed_shape(self, shape: Shape) -> Shape:
        """Return the shape that the indices refer to, given that of an example."""
        return (prod(shape),) if self.flat else shape

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [(self.size, 1 if self.flat else self.ndim)]

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, self.indexed_shape(shapes[0]), self.size)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        [x] = inputs
        shape = self.indexed_shape(x.shape[x.ndim - self.ndim :])
        mask = flatten_core(x != 0, self.ndim)
        rank = mask.cumsum(-1) - 1
        *example, position = found = np.nonzero(mask & (rank < self.size))
        out = np.full((*mask.shape[:-1], self.size, len(shape)), -1)
        if position.size:
            out[(*example, rank[found])] = np.stack(np.unravel_index(position, shape), -1)
        return [out]
