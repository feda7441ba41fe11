"""Buffers, the tensors that lie in them, and the views through which statements access those."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pytensor_bcast.compiler.ir.scalars import Length, Scalar, hint_of

Shape: TypeAlias = tuple[Length, ...]


@dataclass(eq=False)
class Buffer:
    """Memory. It belongs to the workspace unless it is an input, an output or a constant."""

    dtype: str
    #: The lengths whose product is its size, or None if it needs no allocation of its own.
    shape: Shape | None = None
    #: The block that allocates it, just before the first statement that touches it.
    block: Any = None
    data: np.ndarray | None = None
    #: For an output, its position and the shape that the caller sees.
    output: tuple[int, Shape] | None = None
    #: The statements that have written it so far, while the graph is lowered.
    writers: list[Any] = field(default_factory=list)
    #: For a buffer that one branch fills, the buffer by which it is known after the branch.
    merged: Buffer | None = None
    #: Whether anything has read it, or more than one variable may stand for it.
    is_shared: bool = False


@dataclass(eq=False)
class Tensor:
    """Elements with a shape: in a buffer, or as scalars in `cells`. Strides count elements."""

    dtype: str
    shape: Shape
    buffer: Any = None
    strides: Shape = ()
    offset: Length = 0
    #: An object array of scalars. Such a tensor takes no memory until a loop reads it.
    cells: np.ndarray | None = None
    #: The values of a constant, or the likely values of an integer input.
    example: np.ndarray | None = None

    @property
    def is_constant(self) -> bool:
        return self.buffer is not None and self.buffer.data is not None

    def whole(self) -> Array:
        positions = (along(axis) if n != 1 else Position() for axis, n in enumerate(self.shape))
        return Array(self, self.shape, tuple(positions))


class Position(NamedTuple):
    """An index as ``offset + sum(step * counter[axis])``, over a view's axes."""

    offset: Length = 0
    terms: tuple[tuple[int, Length], ...] = ()


def along(axis: int, start: Length = 0, step: Length = 1) -> Position:
    return Position(start, ((axis, step),))


class Array(NamedTuple):
    """A view of a tensor. Transposes, slices, diagonals, windows and broadcasts are all views."""

    tensor: Tensor
    shape: Shape
    #: The index on each axis of the tensor.
    positions: tuple[Position, ...]

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        """The number of elements, if that is known at compile time."""
        return static_size(self.shape)

    @property
    def used_axes(self) -> set[int]:
        """The axes along which the elements differ. The others are broadcast."""
        return {axis for position in self.positions for axis, _ in position.terms}

    @property
    def offset(self) -> Length:
        """The distance of the first element from the start of the buffer."""
        pairs = zip(self.positions, self.tensor.strides, strict=True)
        return sum((p.offset * stride for p, stride in pairs), self.tensor.offset)

    @property
    def strides(self) -> Shape:
        strides: list[Length] = [0] * self.ndim
        for position, stride in zip(self.positions, self.tensor.strides, strict=True):
            for axis, step in position.terms:
                strides[axis] = strides[axis] + step * stride
        return tuple(strides)

    def scalars(self) -> Iterator[Scalar]:
        """Yield the scalars that an access needs."""
        tensor = self.tensor
        lengths = [*self.shape, *tensor.shape, *tensor.strides, tensor.offset]
        for offset, terms in self.positions:
            lengths += [offset, *(step for _, step in terms)]
        return (n for n in lengths if isinstance(n, Scalar))

    def is_whole(self) -> bool:
        """Whether this is all of its tensor, in order, but for axes of length 1."""
        own = [(along(axis), n) for axis, n in enumerate(self.shape) if n != 1]
        pairs = list(zip(self.positions, self.tensor.shape, strict=True))
        return own == [pair for pair in pairs if pair != (Position(), 1)]

    def is_contiguous(self) -> bool:
        """Whether the elements are known to lie side by side, in row-major order."""
        found = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(n == 1 or stride == wanted for n, stride, wanted in found)

    def view(self, shape: Sequence[Length], indices: Sequence[Position]) -> Array:
        """Return a view of `shape`. `indices` gives the index on each of this view's axes."""
        positions = []
        for offset, terms in self.positions:
            steps: dict[int, Length] = {}
            for axis, step in terms:
                offset = offset + step * indices[axis].offset
                for new, factor in indices[axis].terms:
                    steps[new] = steps.get(new, 0) + step * factor
            kept = ((a, steps[a]) for a in sorted(steps) if shape[a] != 1 and steps[a] != 0)
            positions.append(Position(offset, tuple(kept)))
        return Array(self.tensor, tuple(shape), tuple(positions))

    def transposed(self, order: Iterable[int | None]) -> Array:
        """Reorder the axes. None adds one of length 1, and one that is left out is read at 0."""
        order = list(order)
        indices = [along(order.index(a)) if a in order else Position() for a in range(self.ndim)]
        return self.view([1 if axis is None else self.shape[axis] for axis in order], indices)

    def broadcast(self, shape: Sequence[Length]) -> Array:
        """Stretch the axes of static length 1. The caller has checked the other lengths."""
        pairs = enumerate(self.shape, len(shape) - self.ndim)
        return self.view(shape, [Position() if n == 1 else along(axis) for axis, n in pairs])

    def sliced(self, axis: int, start: Length, length: Length, step: Length = 1) -> Array:
        indices = [along(a, start, step) if a == axis else along(a) for a in range(self.ndim)]
        return self.view([*self.shape[:axis], length, *self.shape[axis + 1 :]], indices)

    def at(self, *indices: Length) -> Array:
        """Index the leading axes. The caller has checked the indices."""
        rest = self.shape[len(indices) :]
        return self.view(rest, [*map(Position, indices), *map(along, range(len(rest)))])


#: What a variable is lowered to: an array, or a scalar that points to a Python object.
Operand: TypeAlias = Array | Scalar


def static_size(shape: Iterable[Length]) -> int | None:
    lengths = list(shape)
    known = [n for n in lengths if isinstance(n, int)]
    return prod(known) if len(known) == len(lengths) or 0 in known else None


def likely_size(shape: Iterable[Length], unknown: int = 1000) -> int:
    return prod(unknown if (hint := hint_of(n)) is None else hint for n in shape)


def dense_strides(shape: Sequence[Length], order: Sequence[int] | None = None) -> Shape:
    """Return the strides of a dense tensor whose axes lie in `order`, the slowest first."""
    strides: list[Length] = [0] * len(shape)
    stride: Length = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * shape[axis]
    return tuple(strides)
