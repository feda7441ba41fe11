"""The buffers in which a Scan keeps the values of its steps.

Rows are numbered from the oldest initial one. A buffer may be too short for all of them, and then
ends up with the last ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.scalars import Length, maximum, minimum, select
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.lower.builder import TINY
from pytensor_bcast.compiler.lower.recurrence import (
    Recurrence,
    fits_registers,
    loaded,
    new_rows,
    put,
)
from pytensor_bcast.compiler.lower.states import field_of, hand_on

#: The most elements of past rows that stay in registers. Moving more costs more than loading them.
WINDOW = 24


def _fits_window(buffer: Array, count: int) -> bool:
    row = buffer.at(0)
    return fits_registers(row) and count * (row.size or 0) <= WINDOW


class Ring:
    """Where the rows of a trace lie. Step `i` reads from row `i` on, and writes row `i + reach`.

    If the number of steps is known, the ring starts so that the rows to keep end up at its front.
    """

    def __init__(
        self, loop: Recurrence, length: Length, reach: int, least: int, may_stop: bool
    ) -> None:
        b, total = loop.b, loop.count + reach
        self.loop, self.b, self.reach, self.may_stop = loop, b, reach, may_stop
        self.is_full = b.is_same(length, total)
        self.length = length = b.length(length)
        self.size = length if self.is_full else maximum(length, least)
        is_known = not (self.is_full or may_stop)
        self.first = minimum(length - total, 0) % self.size if is_known else 0
        self._head = None if self.is_full or self.size == 1 else loop.carry(self.first)
        if self._head is not None:
            self._head.following = self.position(1)

    def _wrapped(self, position: Length) -> Length:
        return select(position >= self.size, position - self.size, position)

    def position(self, offset: int) -> Length:
        """Return the position of the row that is so many after this step's oldest."""
        if self._head is None:
            return self.loop.counter + offset if self.is_full else 0
        return self._wrapped(self._head.value + offset) if offset else self._head.value

    def _runs(self, first: Length, count: Length) -> list[tuple[Length, Length, Length]]:
        """Split some rows where they wrap: the position, the number before, and their number."""
        if first == 0:
            return [(0, 0, count)]
        ahead = minimum(count, self.size - first)
        return [(first, 0, ahead), (0, ahead, count - ahead)]

    def fill(self, rows: Array, initial: Array) -> None:
        """Write the initial rows."""
        if self.reach <= TINY:
            for i in range(self.reach):
                position = i if self.first == 0 else self._wrapped(self.first + i)
                put(self.b, rows.at(position), initial.at(i))
            return
        for position, before, count in self._runs(self.first, self.reach):
            put(self.b, rows.sliced(0, position, count), initial.sliced(0, before, count))

    def result(self, rows: Array) -> Array:
        """Return the rows that are kept, in order. Unused ones are 0, or cut off after `until`."""
        b, total = self.b, self.loop.iterations + self.reach
        if self.is_full:
            return rows.sliced(0, 0, total) if self.may_stop else rows
        kept = minimum(self.length, total)
        if not self.may_stop:
            if not (isinstance(self.length, int) and self.length <= self.reach):
                unused = rows.sliced(0, kept, self.length - kept)
                b.write(unused, b.filled(0, unused.shape, rows.dtype))
            return rows if self.size == self.length else rows.sliced(0, 0, self.length)
        out = b.empty(rows.dtype, [kept, *rows.shape[1:]])
        for position, before, count in self._runs((total - kept) % self.size, kept):
            put(b, out.sliced(0, before, count), rows.sliced(0, position, count))
        return out


class Trace:
    """A recurrent output, of which each step reads some past rows and writes the next."""

    def __init__(
        self, loop: Recurrence, buffer: Array, taps: Sequence[int], may_stop: bool
    ) -> None:
        b, reach = loop.b, -min(taps)
        self.b, self.offsets = b, [reach + tap for tap in taps]
        in_registers = _fits_window(buffer, reach)
        self.window = loop.carry_cells(buffer.sliced(0, 0, reach)) if in_registers else None
        # With a spare row, a step never overwrites what it reads.
        self.ring = Ring(loop, buffer.shape[0], reach, reach + (not in_registers), may_stop)
        self.rows = new_rows(b, buffer.dtype, self.ring.size, b.resolved(buffer).shape[1:])
        self.ring.fill(self.rows, buffer)

    def read(self) -> list[Array]:
        b = self.b
        if self.window is None:
            return [loaded(b, self.rows.at(self.ring.position(i))) for i in self.offsets]
        window = field_of(b, self.window, "value", self.rows.dtype)
        return [window.at(i) for i in self.offsets]

    def write(self, x: Array) -> None:
        if self.window is not None:
            for older, newer in zip(self.window[:-1].flat, self.window[1:].flat, strict=True):
                older.following = newer.value
            hand_on(self.b, self.window[-1, ...], x)
        put(self.b, self.rows.at(self.ring.position(self.ring.reach)), x)

    def final(self) -> Array:
        return self.ring.result(self.rows)


class Collection:
    """An output that no step reads."""

    def __init__(self, loop: Recurrence, length: Length, may_stop: bool) -> None:
        self.loop, self.ring = loop, Ring(loop, length, 0, 1, may_stop)
        self._rows: Callable[[], Array]

    def row(self, x: Array, failure: Failure) -> Array:
        """Return the place for this step's value."""
        rows, self._rows = self.loop.collected(x, self.ring.size, [0] * x.ndim, failure)
        return rows.at(self.ring.position(0))

    def final(self) -> Array:
        return self.ring.result(self._rows())


class Accumulation:
    """A buffer of which each step reads some rows and writes some, as a derivative does."""

    def __init__(
        self, loop: Recurrence, buffer: Array, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        b, first = loop.b, min(0, *reads)
        self.loop, self.b, self.given = loop, b, b.in_memory(buffer)
        self.reads, self.writes = ([tap - first for tap in taps] for taps in (reads, writes))
        #: The offset of the newest row, which no earlier step has written.
        self.newest = max(*self.reads, *self.writes)
        self.rows = new_rows(b, buffer.dtype, buffer.shape[0], buffer.shape[1:])
        b.write(self.rows, buffer)
        self.window: np.ndarray | None = None
        if _fits_window(buffer, self.newest):
            self.window = loop.carry_cells(buffer.sliced(0, 0, self.newest))
        elif self._overwrites(self.writes):
            loop.overwritten.add(self.rows.tensor.buffer)

    def _overwrites(self, offsets: Sequence[int]) -> bool:
        """Whether writing some rows of `rows` may change what the same step reads."""
        return self.window is None and any(i in self.reads and i < self.newest for i in offsets)

    def _row(self, offset: int) -> Array:
        if self.window is not None and offset < self.newest:
            return field_of(self.b, self.window[offset, ...], "value", self.rows.dtype)
        source = self.given if offset == self.newest else self.rows
        return loaded(self.b, source.at(self.loop.counter + offset))

    def read(self) -> list[Array]:
        return list(map(self._row, self.reads))

    def write(self, values: Sequence[Array]) -> None:
        new = dict(zip(self.writes, values, strict=True))
        for i in range(0 if self.window is None else self.newest):
            hand_on(self.b, self.window[i, ...], new.get(i + 1) or self._row(i + 1))  # type: ignore[index]
        for offset, x in new.items():
            store = partial(put, self.b, self.rows.at(self.loop.counter + offset))
            self.loop.finally_(store, x) if self._overwrites([offset]) else store(x)

    def final(self) -> Array:
        return self.rows
