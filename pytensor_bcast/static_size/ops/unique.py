"""Where the smallest distinct elements are."""

from collections.abc import Sequence
from math import prod

import numpy as np

from pytensor_bcast.static_size.ops.batched import IndexOp, Requirements, Shape, flatten_core


class StaticUnique(IndexOp):
    """The `index`, `inverse` and `counts` of `numpy.unique`, for an example of rank `ndim`.

    `index` and `counts` are cut or padded to `size`: the first with the position of the minimum,
    the second with 0. NaNs count as one value, the largest. An empty example has no minimum; it
    gives an `index` of 0 if `allow_empty`, and is refused otherwise.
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

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        x = flatten_core(inputs[0], self.ndim)
        *batch, n = x.shape
        order = np.argsort(x, axis=-1, kind="stable")
        ordered = np.take_along_axis(x, order, -1)
        is_first = np.ones(x.shape, bool)
        before, after = ordered[..., :-1], ordered[..., 1:]
        is_first[..., 1:] = (before != after) & (before == before)
        rank = is_first.cumsum(-1) - 1

        inverse = np.empty_like(rank)
        np.put_along_axis(inverse, order, rank, -1)
        index, counts = np.zeros((2, *batch, self.size), np.int64)
        if n:
            index[...] = order[..., :1]
        firsts = np.nonzero(is_first & (rank < self.size))
        index[(*firsts[:-1], rank[firsts])] = order[firsts]
        kept = np.nonzero(rank < self.size)
        np.add.at(counts, (*kept[:-1], rank[kept]), 1)
        return [index, inverse, counts]
