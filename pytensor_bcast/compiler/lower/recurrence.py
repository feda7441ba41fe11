"""Loops that carry arrays and objects, and the arrays that their bodies read and fill."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, as_scalar, equal, maximum
from pytensor_bcast.compiler.ir.statements import Failure, Pin
from pytensor_bcast.compiler.lower.blocks import OpenLoop, Unreachable
from pytensor_bcast.compiler.lower.builder import SMALL
from pytensor_bcast.compiler.lower.graph import GraphBuilder
from pytensor_bcast.compiler.passes.axes import arranged, memory_order


def fits_registers(x: Array) -> bool:
    return all(isinstance(n, int) for n in x.shape) and 0 < (x.size or 0) <= SMALL


def loaded(b: GraphBuilder, x: Array) -> Array:
    """Return a small array as cells. A loop that needs it in memory still reads it in place."""
    if not fits_registers(x) or x.tensor.is_constant:
        return x
    if x.tensor.cells is not None:
        b.in_memory(x)
        return x
    cells = b.from_cells(b.cells(x), x.dtype)
    b.memo[cells.tensor] = Tensor(x.dtype, x.shape, x.tensor.buffer, x.strides, x.offset)
    return cells


def invariant(b: GraphBuilder, x: Operand) -> Operand:
    """Prepare a value that every iteration reads: in registers, or laid out for the lanes."""
    if isinstance(x, Scalar) or x.tensor.is_constant or fits_registers(x) or x.size == 0:
        return x if isinstance(x, Scalar) else loaded(b, x)
    x = b.in_memory(x)
    axes, lane = arranged(x.shape, [x])
    if x.used_axes != set(axes) or x.strides[axes[lane]] == 1:
        return x
    return b.copy(x, memory_order(x.shape, axes, lane))


def new_rows(b: GraphBuilder, dtype: str, count: Length, shape: Sequence[Length]) -> Array:
    """Return room for so many arrays, each laid out for the loops that compute it."""
    order = memory_order(shape, *arranged(shape))
    return b.empty(dtype, [count, *shape], [0, *(axis + 1 for axis in order)])


def with_shape(
    b: GraphBuilder,
    x: Array,
    shape: Sequence[Length],
    failure: Failure,
    numbers: Sequence[Length] = (),
) -> Array:
    """Check an array's shape. By default, the failure gets the wanted shape and then its own."""
    try:
        for own, n in zip(x.shape, shape, strict=True):
            b.check(equal(b.length(own), b.length(n)), failure, *(numbers or [*shape, *x.shape]))
    except Unreachable:
        return b.filled(0, list(map(b.length, shape)), x.dtype)
    return b.resolved(x)


def put(b: GraphBuilder, target: Array, x: Array) -> None:
    """Write an array to a view whose shape checks have shown to be the same."""
    b.write(b.resolved(target), b.resolved(x))


def lengths_outside(b: GraphBuilder, outer: Any, shape: Sequence[Length]) -> list[Length] | None:
    """Return a shape as a block further out can allocate it, if it is known there.

    The checks on a computed length do not run if the inner block does not, so it may be negative.
    """
    if not all(b.is_known_in(outer, n) for n in shape):
        return None
    known = {n for n in shape if b.is_length(n)}
    return [n if n in known else maximum(n, 0) for n in shape]


class Growing:
    """Memory that a loop's body allocates, and that lasts into later iterations and beyond."""

    def __init__(self, loop: OpenLoop, dtype: str) -> None:
        self.buffer = Buffer(dtype, block=loop.outer, is_shared=True)

    def allocate(self, b: GraphBuilder, like: Array) -> Array:
        """Make a new array's memory take the place of what was there, which is lost."""
        like.tensor.buffer.merged = self.buffer
        self.buffer.writers.append(b.add(Pin(operands=[like])))
        return like

    def view(self, like: Array) -> Array:
        """Return the memory as an array with the shape and the layout of another."""
        return Tensor(like.dtype, like.shape, self.buffer, like.tensor.strides).whole()


class Recurrence(OpenLoop):
    """A loop whose iterations end by overwriting memory that they have read."""

    b: GraphBuilder

    def __init__(self, b: GraphBuilder, count: Length) -> None:
        super().__init__(b, count)
        #: The buffers that the end of an iteration overwrites.
        self.overwritten: set[Buffer] = set()
        self._needed: list[Operand] = []
        self._last: list[Callable[[], object]] = []

    def finally_(self, write: Callable[..., object], *arrays: Array) -> None:
        """Call ``write(*arrays)`` once the iteration has read everything, those arrays included."""
        kept = list(map(self._kept, arrays))
        self._last.append(lambda: write(*kept))

    def _kept(self, x: Array) -> Array:
        if (cells := x.tensor.cells) is not None:
            self._needed += [*cells.flat, *x.scalars()]
            return x._replace(tensor=Tensor(x.dtype, x.tensor.shape, cells=cells))
        x = self.b.copy(x) if x.tensor.buffer in self.overwritten else x
        self._needed.append(x)
        return x

    def carry_cells(self, x: Array) -> np.ndarray:
        """Carry each element of a small array."""
        return np.asarray(np.frompyfunc(self.carry, 1, 1)(self.b.cells(x)), dtype=object)

    def collected(
        self, x: Array, count: Length, unknown: Sequence[Length], failure: Failure
    ) -> tuple[Array, Callable[[], Array]]:
        """From the body, make room outside for so many arrays like `x`, whose shape is checked.

        Returns that room, and a function that gives it after the loop. If only an iteration can
        tell the shape, the first one allocates, and without any the shape is `unknown`.
        """
        b = self.b
        if (shape := lengths_outside(b, self.outer, x.shape)) is not None:
            with b.before(self.block):
                rows = new_rows(b, x.dtype, count, shape)
            return rows, lambda: rows
        memory, is_first = Growing(self, x.dtype), as_scalar(equal(self.counter, 0))
        pairs = zip(x.shape, unknown, strict=True)
        carried = [self.carry(own if isinstance(own, int) else n) for own, n in pairs]
        with b.before(self.block):
            memory.allocate(b, b.empty(x.dtype, [count, *(each.start for each in carried)]))

        def allocate() -> list[Operand]:
            b.pin([memory.allocate(b, b.empty(x.dtype, [count, *x.shape]))])
            return []

        b.choose(is_first, [allocate, list])
        for each, n in zip(carried, x.shape, strict=True):
            each.following = n
            b.check(is_first | equal(n, each.value), failure, *(c.value for c in carried), *x.shape)
        b.pin([])
        final = [
            n if isinstance(n, int) else c.final for n, c in zip(x.shape, carried, strict=True)
        ]
        rows, after = (memory.view(b.empty(x.dtype, [count, *s])) for s in (x.shape, final))
        return rows, lambda: after

    @contextmanager
    def body(self) -> Iterator[None]:
        with super().body():
            yield
            if self._last:
                self.b.pin([*self._needed, *self.given()])
            for write in self._last:
                write()
