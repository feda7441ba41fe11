"""The Op behind the fixed-size `unique`."""

from collections.abc import Sequence
from math import prod

from pytensor_bcast.static_size.ops.arrays import Array, add_at, flatten_core, take
from pytensor_bcast.static_size.ops.batched import IndexOp, Requirements, Shape


class StaticUnique(IndexOp):
    """The `index`, `inverse` and `counts` of `numpy.unique`, for an example of rank `ndim`.

    `index` and `counts` are cut or padded to `size`: the first with the position of the minimum,
    the second with 0. NaNs count as one value, the largest. An empty example has no minimum; it
    gives an `index` of 0 if `allow_empty`, and raises otherwise.
    """

    __props__ = ("size", "ndim", "allow_empty")
    c_files = ("sort", "unique")
    kernel = "unique"

    def __init__(self, size: int, ndim: int, allow_empty: bool) -> None:
        self.size = size
        self.ndim = ndim
        self.allow_empty = allow_empty

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.ndim,)

    def output_dtypes(self, *dtypes: str) -> list[str]:
        return ["int64"] * 3

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [(self.size,), shapes[0], (self.size,)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        if not self.allow_empty:
            message = "unique: `x` is empty, so it has no minimum to pad with. Give a `fill_value`."
            yield prod(shapes[0]) >= 1, message

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, prod(shapes[0]), self.size)

    def compute(self, *inputs: Array) -> Sequence[Array]:
        x = flatten_core(inputs[0], self.ndim)
        xp = x.__array_namespace__()
        order = xp.argsort(x, axis=-1, stable=True)
        ordered = xp.take_along_axis(x, order, -1)
        previous = xp.concatenate([ordered[..., :1], ordered[..., :-1]], -1)
        rank = ((previous != ordered) & (previous == previous)).cumsum(-1)
        counts = add_at(xp.ones_like(rank), rank, self.size)
        index = take(order, xp.where(counts > 0, counts.cumsum(-1) - counts, 0))
        return [index, add_at(rank, order, x.shape[-1]), counts]
