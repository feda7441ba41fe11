"""A strided read and its adjoint, the overlap-add. Each Op is the other's gradient.

Both take `(x, offset, *strides, *shape)`, where `shape` is that of one example of the result. The
offset and the strides count elements in an example's C order, and may differ between examples.
The result is a new array, so an in-place Op downstream cannot write through overlapping elements.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, ClassVar

import numpy as np
from pytensor.graph.basic import Variable

from pytensor_bcast.static_size.ops.arrays import Array, add_at, flatten_core, take
from pytensor_bcast.static_size.ops.batched import LinearOp, Requirements, Shape, symbolic_shape


def is_inside(size: int, shape: Shape, strides: Shape, offset: Array) -> Array:
    """Whether a non-empty view lies within `size` elements. Numba and JAX both compile this."""
    inside = (offset >= 0) & (offset < size)
    below, above = offset, size - 1 - offset
    for axis in range(len(shape)):
        moves, step = shape[axis] - 1, strides[axis]
        if moves:
            # Divide the remaining distance, since multiplying the stride could overflow.
            inside = inside & (step <= above // moves) & (step >= -(below // moves))
            above, below = above - moves * step * (step > 0), below + moves * step * (step < 0)
    return inside


class _Strided(LinearOp):
    """A linear map between a base of rank `base_ndim` and a view of it of rank `view_ndim`."""

    __props__ = ("base_ndim", "view_ndim")
    c_files = ("as_strided",)
    kernel = "strided"
    refusal = "as_strided: `shape`, `strides` and `offset` reach outside `x`."
    first_checked = 1
    #: Whether the input is the view and the output is the base.
    is_adjoint: ClassVar[bool]

    def __init__(self, base_ndim: int, view_ndim: int) -> None:
        self.base_ndim = base_ndim
        self.view_ndim = view_ndim

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (self.view_ndim if self.is_adjoint else self.base_ndim, 0) + (0,) * self.view_ndim

    def _size_and_view(self, given: Shape, result: Shape) -> tuple[Any, Shape]:
        """Return the base's size and the view's shape, from the input and output shapes."""
        return (prod(result), given) if self.is_adjoint else (prod(given), result)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [lengths]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        for n in lengths:
            yield n >= 0, "as_strided: `shape` must not be negative."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        offset, *strides = (scalar.item() for scalar in operands[1:])
        size, view = self._size_and_view(shapes[0], lengths)
        return (operands[0], size, view or (1,), tuple(strides) or (0,), offset, self.is_adjoint)

    def accepts(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> Array:
        size, view = self._size_and_view(shapes[0], lengths)
        return 0 in view or is_inside(size, view, values[1:], values[0]).all()

    def check_values(self, shapes: Sequence[Shape], lengths: Shape, *values: Array) -> None:
        size, view = self._size_and_view(shapes[0], lengths)
        if 0 in view:
            return
        for layout in np.broadcast(*values, 0):
            # Python's integers cannot overflow.
            start, *steps, _ = map(int, layout)
            spans = [(n - 1) * step for n, step in zip(view, steps, strict=True)]
            low, high = start + sum(min(s, 0) for s in spans), start + sum(max(s, 0) for s in spans)
            if low < 0 or high >= size:
                raise ValueError(f"{self.refusal} They span elements {low} to {high} of {size}.")

    def compute(self, *inputs: Any) -> Sequence[Array]:
        x, offset, *strides = inputs[: len(self.core_ndims)]
        size, view = self._size_and_view(x.shape[offset.ndim :], inputs[len(self.core_ndims) :])
        positions = offset[..., None]
        for n, stride in zip(view, strides, strict=True):
            steps = stride[..., None, None] * x.__array_namespace__().arange(n)
            positions = flatten_core(positions[..., None] + steps, 2)
        x = flatten_core(x, self.core_ndims[0])
        return [add_at(x, positions, size) if self.is_adjoint else take(x, positions)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        op = (AsStrided if self.is_adjoint else OverlapAdd)(self.base_ndim, self.view_ndim)
        shape = symbolic_shape(inputs[0])[inputs[0].type.ndim - self.core_ndims[0] :]
        return op(cotangent, *inputs[1 : len(self.core_ndims)], *shape)


class AsStrided(_Strided):
    """Copy a strided view out of its base."""

    is_adjoint = False


class OverlapAdd(_Strided):
    """Add each element of a strided view to its position in a base of zeros."""

    is_adjoint = True
