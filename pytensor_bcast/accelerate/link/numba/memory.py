"""Move elements between arrays, which may have any strides, and vectors.

The last pass of a loop may have fewer rows than lanes. Its spare lanes then repeat the last row, so
they raise no error of their own, and storing them writes that row's result again. No mask is
needed, which most processors would have to emulate.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from pytensor_bcast.accelerate.link.numba.builder import BYTES, I32, I64, moved, variable
from pytensor_bcast.accelerate.link.numba.scalars import Lanes, Scalars, stored_type
from pytensor_bcast.accelerate.link.numba.transposition import transposer


class Array(NamedTuple):
    """An array in memory. Its strides count bytes."""

    data: ir.Value
    strides: Sequence[ir.Value]
    dtype: str


class Memory:
    """Emits loads and stores of vectors of one width."""

    def __init__(self, scalars: Scalars) -> None:
        self.scalars, self.builder, self.width = scalars, scalars.builder, scalars.width

    def vector_type(self, dtype: str) -> ir.VectorType:
        return ir.VectorType(stored_type(dtype), self.width)

    def address(self, array: Array, positions: Sequence[ir.Value]) -> ir.Value:
        offset = I64(0)
        for position, stride in zip(positions, array.strides, strict=True):
            offset = self.builder.add(offset, self.builder.mul(position, stride))
        return moved(self.builder, array.data, offset, stored_type(array.dtype))

    def repeated(self, pointer: ir.Value, dtype: str) -> Lanes:
        """Load one element into every lane."""
        return self.scalars.loaded(self.scalars.splat(self.builder.load(pointer, align=1)), dtype)

    def gather(self, pointer: ir.Value, offsets: ir.Value, dtype: str) -> Lanes:
        """Load each lane from its own offset."""
        builder, vector = self.builder, self.vector_type(dtype)(ir.Undefined)
        for lane in map(I32, range(self.width)):
            source = moved(
                self.builder, pointer, builder.extract_element(offsets, lane), stored_type(dtype)
            )
            vector = builder.insert_element(vector, builder.load(source, align=1), lane)
        return self.scalars.loaded(vector, dtype)

    def combine(self, name: str, pointer: ir.Value, x: Lanes) -> None:
        """Reduce all lanes into one element."""
        scalars = self.scalars
        old = self.repeated(pointer, x.dtype)
        new = scalars.stored(scalars.apply(name, [old, scalars.across(name, x)], x.dtype))
        self.builder.store(self.builder.extract_element(new, I32(0)), pointer, align=1)

    def scatter(self, pointer: ir.Value, offsets: ir.Value, x: Lanes) -> None:
        """Add each lane at its own offset, one after another."""
        builder, scalars = self.builder, self.scalars
        first = builder.extract_element(offsets, I32(0))
        differ = scalars.any(builder.icmp_signed("!=", offsets, scalars.splat(first)))
        add = {"f": builder.fadd, "b": builder.or_}.get(np.dtype(x.dtype).kind, builder.add)
        kind, stored = stored_type(x.dtype), scalars.stored(x)
        with builder.if_else(differ) as (apart, together):
            with apart:
                for lane in map(I32, range(self.width)):
                    target = moved(
                        self.builder, pointer, builder.extract_element(offsets, lane), kind
                    )
                    total = add(builder.load(target), builder.extract_element(stored, lane))
                    builder.store(total, target)
            with together:  # Rows are often sorted by group, and each add would wait for the last.
                self.combine("add", moved(self.builder, pointer, first, kind), x)

    def _is_dense(self, stride: ir.Value, count: ir.Value, dtype: str) -> ir.Value:
        """Whether a whole vector lies in one piece. As one test, LLVM does not copy the loop."""
        builder = self.builder
        is_next = builder.icmp_signed("==", stride, I64(np.dtype(dtype).itemsize))
        return builder.icmp_signed("==", count, builder.select(is_next, I64(self.width), I64(-1)))

    def load(self, pointer: ir.Value, stride: ir.Value, count: ir.Value, dtype: str) -> Lanes:
        """Load `count` elements."""
        builder, kind = self.builder, self.vector_type(dtype)
        direct, spare = builder.bitcast(pointer, kind.as_pointer()), variable(builder, kind)
        is_dense = self._is_dense(stride, count, dtype)
        with builder.if_then(builder.not_(is_dense), likely=False):
            self.transpose(Array(pointer, [stride], dtype), count, I64(1), spare, inward=True)
        vector = builder.load(builder.select(is_dense, direct, spare), align=1)
        return self.scalars.loaded(vector, dtype)

    def store(self, pointer: ir.Value, stride: ir.Value, count: ir.Value, x: Lanes) -> None:
        """Store `count` elements."""
        builder, kind = self.builder, self.vector_type(x.dtype)
        direct, spare = builder.bitcast(pointer, kind.as_pointer()), variable(builder, kind)
        is_dense = self._is_dense(stride, count, x.dtype)
        builder.store(self.scalars.stored(x), builder.select(is_dense, direct, spare), align=1)
        with builder.if_then(builder.not_(is_dense), likely=False):
            self.transpose(Array(pointer, [stride], x.dtype), count, I64(1), spare, inward=False)

    def transpose(
        self, array: Array, rows: ir.Value, columns: ir.Value, vectors: ir.Value, inward: bool
    ) -> None:
        """Copy each column of a matrix, or a vector as its one column, to or from `vectors`."""
        size, is_matrix = np.dtype(array.dtype).itemsize, len(array.strides) == 2
        function = transposer(self.builder.module, size, self.width, inward, is_matrix)
        pointers = (self.builder.bitcast(each, BYTES) for each in (array.data, vectors))
        self.builder.call(function, [*pointers, array.strides[0], array.strides[-1], rows, columns])
