"""Strided reading and its adjoint, the overlap-add: each is the other's gradient.

Both take `(x, offset, *strides, *shape)`, where `shape` is that of one example of the result. The
offset and the strides count elements in an example's C order, and may differ between examples.
The result is a new array, so an in-place Op downstream cannot write through overlapping elements.
"""

from collections.abc import Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from pytensor_bcast.static_size.ops.batched import (
    LinearOp,
    Requirements,
    Shape,
    flatten_core,
    symbolic_shape,
)

_OUTSIDE = "as_strided: `shape`, `strides` and `offset` reach outside `x`."


def check_bounds(size: int, shape: Shape, offset: ArrayLike, *strides: ArrayLike) -> None:
    """Raise if a view reaches outside an example of `size` elements."""
    if 0 in shape:
        return
    for layout in np.broadcast(offset, *strides, 0):
        # Python's integers cannot overflow.
        start, *steps, _ = map(int, layout)
        spans = [(n - 1) * step for n, step in zip(shape, steps, strict=True)]
        low, high = start + sum(min(s, 0) for s in spans), start + sum(max(s, 0) for s in spans)
        if low < 0 or high >= size:
            raise ValueError(f"{_OUTSIDE} They span elements {low} to {high} of {size}.")


def positions(xp: ModuleType, shape: Shape, offset: ArrayLike, *strides: ArrayLike) -> Any:
    """Return where each element of a view lies, with `xp` NumPy or `jax.numpy`."""
    result = xp.asarray(offset)[..., None]
    for n, stride in zip(shape, strides, strict=True):
        steps = xp.asarray(stride)[..., None] * xp.arange(n)
        grid = result[..., None] + steps[..., None, :]
        result = grid.reshape(*grid.shape[:-2], grid.shape[-2] * n)
    return result


class _Strided(LinearOp):
    """A map between a base of rank `base_ndim` and a view of it of rank `view_ndim`."""

    __props__ = ("base_ndim", "view_ndim")
    c_files = ("as_strided",)
    refusal = _OUTSIDE

    def __init__(self, base_ndim: int, view_ndim: int) -> None:
        self.base_ndim = base_ndim
        self.view_ndim = view_ndim

    def base_and_view(self, given: Shape, result: Shape) -> tuple[Shape, Shape]:
        """Say which of the first operand's and the result's shapes is the base's."""
        raise NotImplementedError

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [lengths]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        for n in lengths:
            yield n >= 0, "as_strided: `shape` must not be negative."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        offset, *strides = (scalar.item() for scalar in operands[1:])
        base, view = self.base_and_view(shapes[0], lengths)
        return (operands[0], prod(base), view or (1,), tuple(strides) or (0,), offset)

    def _locate(self, x: np.ndarray, *inputs: Any) -> tuple[int, np.ndarray]:
        """Return the size of the base and the checked positions of the view in it."""
        layout, lengths = inputs[: 1 + self.view_ndim], inputs[1 + self.view_ndim :]
        batch = layout[0].shape
        base, view = self.base_and_view(x.shape[len(batch) :], lengths)
        # Visit a layout that examples share only once.
        layout = tuple(v[tuple(slice(None if s else 1) for s in v.strides)] for v in layout)
        check_bounds(prod(base), view, *layout)
        return prod(base), np.broadcast_to(positions(np, view, *layout), (*batch, prod(view)))

    def _transpose_with(self, op: "_Strided", cotangent: Variable, *inputs: Variable) -> Variable:
        x = inputs[0]
        shape = symbolic_shape(x)[x.type.ndim - self.core_ndims[0] :]
        return op(cotangent, *inputs[1 : 2 + self.view_ndim], *shape)


class AsStrided(_Strided):
    """Copy a strided view out of its base."""

    kernel = "as_strided"

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.base_ndim, 0) + (0,) * self.view_ndim

    def base_and_view(self, given: Shape, result: Shape) -> tuple[Shape, Shape]:
        return given, result

    def compute(self, *inputs: Any) -> Sequence[np.ndarray]:
        _, where = self._locate(*inputs)
        return [np.take_along_axis(flatten_core(inputs[0], self.base_ndim), where, -1)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return self._transpose_with(OverlapAdd(self.base_ndim, self.view_ndim), cotangent, *inputs)


class OverlapAdd(_Strided):
    """Add each element of a strided view to its place in a base of zeros."""

    kernel = "overlap_add"

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.view_ndim, 0) + (0,) * self.view_ndim

    def base_and_view(self, given: Shape, result: Shape) -> tuple[Shape, Shape]:
        return result, given

    def compute(self, *inputs: Any) -> Sequence[np.ndarray]:
        size, where = self._locate(*inputs)
        out = np.zeros((*where.shape[:-1], size), inputs[0].dtype)
        examples = np.indices(where.shape, sparse=True)[:-1]
        np.add.at(out, (*examples, where), flatten_core(inputs[0], self.view_ndim))
        return [out]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return self._transpose_with(AsStrided(self.base_ndim, self.view_ndim), cotangent, *inputs)
