"""Move elements between arrays, which may have any strides, and vectors.

The last pass of a loop may have fewer rows than lanes. Its spare lanes then repeat the last row, so
they raise no error of their own, and storing them writes that row's result again. So no
mask is needed, which some processors would have to emulate.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from pytensor_bcast.accelerate.link.numba.builder import BYTES, I32, I64, counting, moved, variable
from pytensor_bcast.accelerate.link.numba.scalars import Lanes, Scalars, stored_type
from pytensor_bcast.accelerate.link.numba.transposition import transpose_dense, transposer


class Array(NamedTuple):
    """An array in memory. Its strides count bytes."""

    data: ir.Value
    strides: Sequence[ir.Value]
    dtype: str


class Memory:
    """Emits loads and stores of vectors of one width."""

    def __init__(self, scalars: Scalars, features: Sequence[str]) -> None:
        #: The smallest elements that the processor can load and store under a mask.
        self.masked_size = 1 if "+avx512bw" in features else 4 if "+avx" in features else 16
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

    def _each(self, vector: ir.Value) -> Iterator[ir.Value]:
        return (self.builder.extract_element(vector, I32(lane)) for lane in range(self.width))

    def gather(self, pointer: ir.Value, offsets: ir.Value, dtype: str) -> Lanes:
        """Load each lane from its own offset. The instruction for it is no quicker."""
        builder, vector = self.builder, self.vector_type(dtype)(ir.Undefined)
        for lane, offset in enumerate(self._each(offsets)):
            item = builder.load(moved(builder, pointer, offset, stored_type(dtype)), align=1)
            vector = builder.insert_element(vector, item, I32(lane))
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
                for offset, item in zip(self._each(offsets), self._each(stored), strict=True):
                    target = moved(builder, pointer, offset, kind)
                    builder.store(add(builder.load(target), item), target)
            with together:  # Rows are often sorted by group, and each add would wait for the last.
                self.combine("add", moved(self.builder, pointer, first, kind), x)

    def load(self, pointer: ir.Value, stride: ir.Value, count: ir.Value, dtype: str) -> Lanes:
        """Load `count` elements."""
        builder, kind = self.builder, self.vector_type(dtype)
        direct, result = builder.bitcast(pointer, kind.as_pointer()), variable(builder, kind)
        for way in self._ways(stride, count, dtype):
            if way == "whole":
                vector = builder.load(direct, align=1)
            elif way == "masked":
                last = builder.load(builder.gep(pointer, [builder.sub(count, I64(1))]), align=1)
                rest = self.scalars.splat(last)
                vector = self._masked("load", kind, direct, I32(1), self.first(count).vector, rest)
            else:
                spare = variable(builder, kind)
                self._strided(Array(pointer, [stride], dtype), count, I64(1), spare, inward=True)
                vector = builder.load(spare)
            builder.store(vector, result)
        return self.scalars.loaded(builder.load(result), dtype)

    def store(self, pointer: ir.Value, stride: ir.Value, count: ir.Value, x: Lanes) -> None:
        """Store `count` elements."""
        builder, vector = self.builder, self.scalars.stored(x)
        direct = builder.bitcast(pointer, vector.type.as_pointer())
        for way in self._ways(stride, count, x.dtype):
            if way == "whole":
                builder.store(vector, direct, align=1)
            elif way == "masked":
                self._masked("store", vector.type, vector, direct, I32(1), self.first(count).vector)
            else:
                builder.store(vector, spare := variable(builder, vector.type))
                self._strided(Array(pointer, [stride], x.dtype), count, I64(1), spare, inward=False)

    def first(self, count: ir.Value) -> Lanes:
        """Return which lanes are among the first `count`."""
        lanes = ir.Constant(self.scalars.type("int32"), list(range(self.width)))
        bound = self.scalars.splat(self.builder.trunc(count, I32))
        return Lanes(self.builder.icmp_signed("<", lanes, bound), "bool")

    def _ways(self, stride: ir.Value, count: ir.Value, dtype: str) -> Iterator[str]:
        """Enter the branch for each way to move a vector, and yield its name."""
        builder, size = self.builder, np.dtype(dtype).itemsize
        is_next = builder.icmp_signed("==", stride, I64(size))
        is_whole = builder.and_(is_next, builder.icmp_signed("==", count, I64(self.width)))
        tests = {"whole": is_whole, **({"masked": is_next} if size >= self.masked_size else {})}
        with ExitStack() as branches:
            for way, test in tests.items():
                then, otherwise = branches.enter_context(builder.if_else(test, likely=True))
                with then:
                    yield way
                branches.enter_context(otherwise)
            yield "strided"

    def _masked(self, verb: str, kind: ir.VectorType, *arguments: ir.Value) -> ir.Value:
        result = kind if verb == "load" else ir.VoidType()
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        name = f"llvm.masked.{verb}.v{self.width}{kind.element.intrinsic_name}.p0"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments)

    def transpose(
        self,
        rows: Array,
        count: ir.Value,
        shape: Sequence[ir.Value],
        vectors: ir.Value,
        inward: bool,
    ) -> None:
        """Copy `count` rows of some shape to one vector for each element of a row, or back."""
        builder, (stride, *strides) = self.builder, rows.strides
        with ExitStack() as stack:
            if all(isinstance(length, ir.Constant) and length.constant for length in shape):
                is_dense, size = builder.icmp_signed("==", count, I64(self.width)), 1
                for found, length in zip(rows.strides[::-1], [*shape[::-1], I64(1)], strict=True):
                    wanted = I64(size * np.dtype(rows.dtype).itemsize)
                    is_dense = builder.and_(is_dense, builder.icmp_signed("==", found, wanted))
                    size *= length.constant
                dense, otherwise = stack.enter_context(builder.if_else(is_dense, likely=True))
                with dense:
                    transpose_dense(builder, rows.data, vectors, size, inward)
                stack.enter_context(otherwise)
            pointer, index = rows.data, I64(0)
            for length, step in zip(shape[:-1], strides, strict=False):
                counter = stack.enter_context(counting(builder, length))
                pointer = moved(builder, pointer, builder.mul(counter, step), BYTES.pointee)
                index = builder.add(builder.mul(index, length), counter)
            vectors = builder.gep(vectors, [builder.mul(index, shape[-1])])
            matrix = Array(pointer, [stride, strides[-1]], rows.dtype)
            self._strided(matrix, count, shape[-1], vectors, inward)

    def _strided(
        self, array: Array, rows: ir.Value, columns: ir.Value, vectors: ir.Value, inward: bool
    ) -> None:
        """Copy each column of a matrix, or a vector as its one column, to or from `vectors`."""
        size, is_matrix = np.dtype(array.dtype).itemsize, len(array.strides) == 2
        function = transposer(self.builder.module, size, self.width, inward, is_matrix)
        pointers = (self.builder.bitcast(each, BYTES) for each in (array.data, vectors))
        self.builder.call(function, [*pointers, array.strides[0], array.strides[-1], rows, columns])
