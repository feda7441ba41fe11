"""The Op behind the fixed-size `nonzero`."""

from collections.abc import Sequence
from math import prod

from pytensor_bcast.static_size.ops.arrays import Array, add_at, flatten_core
from pytensor_bcast.static_size.ops.batched import IndexOp, Shape


class StaticNonzero(IndexOp):
    """Find the first `size` nonzero elements of an example of rank `ndim`, as rows of indices.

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

    def compute(self, *inputs: Array) -> Sequence[Array]:
        [x] = inputs
        xp, mask = x.__array_namespace__(), flatten_core(x, self.ndim) != 0
        # Positions count from 1 here, so that 0 marks the padding.
        positions = xp.broadcast_to(xp.arange(1, mask.shape[-1] + 1), mask.shape)
        flat = add_at(positions, mask * mask.cumsum(-1) - 1, self.size) - 1
        shape = [max(n, 1) for n in self.indexed_shape(x.shape[x.ndim - self.ndim :])]
        rows = xp.stack([flat // prod(shape[i + 1 :]) % n for i, n in enumerate(shape)], -1)
        return [xp.where(flat[..., None] < 0, -1, rows)]
