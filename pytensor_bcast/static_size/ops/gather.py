"""Gather and scatter-add with per-example indices. Each Op is the other's gradient.

Under `vectorize_graph`, PyTensor's own indexing falls back to `Blockwise` for such indices.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pytensor.graph.basic import Variable

from pytensor_bcast.static_size.ops.arrays import Array, add_at, take
from pytensor_bcast.static_size.ops.batched import LinearOp, Requirements, Shape, symbolic_shape


class _Indexed(LinearOp):
    """An Op whose flat indices run over `ndim` axes, and select items of rank `item_ndim`."""

    __props__ = ("ndim", "item_ndim")
    c_files = ("gather",)

    def __init__(self, ndim: int, item_ndim: int) -> None:
        self.ndim = ndim
        self.item_ndim = item_ndim


class Gather(_Indexed):
    """`Gather(...)(x, index)` reads items. An index that is negative or too large reads zeros."""

    kernel = "gather"

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.ndim + self.item_ndim, 1)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [shapes[1] + shapes[0][self.ndim :]]

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        x, (size,) = shapes
        return (*operands, size, prod(x[: self.ndim]), prod(x[self.ndim :]))

    def compute(self, *inputs: Any) -> Sequence[Array]:
        x, index = inputs
        batch, core = index.shape[:-1], x.shape[index.ndim - 1 :]
        return [take(x.reshape(*batch, prod(core[: self.ndim]), *core[self.ndim :]), index)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        x, index = inputs
        shape = symbolic_shape(x)[x.type.ndim - self.core_ndims[0] :]
        return ScatterAdd(self.ndim, self.item_ndim)(cotangent, index, *shape[: self.ndim])


class ScatterAdd(_Indexed):
    """`ScatterAdd(...)(items, index, *shape)` adds items to zeros, and drops those out of range."""

    kernel = "scatter_add"

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (1 + self.item_ndim, 1)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [lengths + shapes[0][1:]]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        yield shapes[0][0] == shapes[1][0], "`weights` must have one entry for each index in `x`."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        size, *item = shapes[0]
        return (*operands, size, prod(lengths), prod(item))

    def compute(self, *inputs: Any) -> Sequence[Array]:
        items, index, *shape = inputs
        return [add_at(items, index, prod(shape))]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return Gather(self.ndim, self.item_ndim)(cotangent, inputs[1])
