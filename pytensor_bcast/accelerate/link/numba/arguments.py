"""Read the inputs of a vector loop, check their lengths, and make its outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.np.arrayobj import _empty_nd_impl

from pytensor_bcast.accelerate.link.numba.builder import I32, I64, ZERO, counting, larger
from pytensor_bcast.accelerate.link.numba.memory import Array, Memory
from pytensor_bcast.accelerate.plan import Plan
from pytensor_bcast.accelerate.program import Program
from pytensor_bcast.link.numba.errors import emit_raise

MISMATCH = (
    "Two axes that must be equally long have the lengths {} and {}. "
    "Compile without accelerate=True to see which operation needs that."
)


def _conversion(dtype: str) -> Callable:
    wanted = np.dtype(dtype)
    return lambda x: x.astype(wanted)


class Arguments:
    """The arrays and the lengths of one call."""

    def __init__(self, program: Program, context: BaseContext, memory: Memory) -> None:
        self.program, self.context, self.memory = program, context, memory
        self.builder, self.scalars = memory.builder, memory.scalars
        self.lengths: list[Any] = [None if n is None else I64(n) for n in program.lengths]
        self.arrays: dict[int, Array] = {}
        #: The arrays that were made only to be read, which the caller must release.
        self.copies: list[tuple[types.Array, ir.Value]] = []

    def read(self, given: Sequence[tuple[types.Type, ir.Value]]) -> None:
        """Read the arrays and the lengths, and raise an error unless those agree."""
        builder, program, count = self.builder, self.program, len(self.program.inputs)
        exact: list[tuple[int, ir.Value]] = []
        loose: list[tuple[int, ir.Value]] = []  # These may also be 1.
        for position, pair in zip(program.inputs, given, strict=False):
            value = program.values[position]
            array, shape = self._opened(*pair, value.dtype)
            self.arrays[position] = self._stretched(array, shape, value.stretched)
            for axis, found in enumerate(zip(value.shape, shape, strict=True)):
                (loose if axis in value.stretched else exact).append(found)
        for length, (kind, number) in zip(program.given, given[count:], strict=True):
            if isinstance(kind, types.Array):
                data = self.context.make_array(kind)(self.context, builder, number).data
                kind, number = kind.dtype, builder.load(data)
            exact.append((length, self.context.cast(builder, number, kind, types.int64)))
        for length, found in exact:
            self.lengths[length] = found if self.lengths[length] is None else self.lengths[length]
        for step in program.steps:
            for axis in step.target.stretched:
                own = program.values[step.target.value].shape[axis]
                loose.append((step.lengths[step.target.indices[axis].axis], self.lengths[own]))  # type: ignore[index]
        is_wrong, culprits = cgutils.false_bit, [ZERO, ZERO]
        for pairs, may_be_one in [(exact, False), (loose, True)]:
            for length, found in pairs:
                wanted = larger(builder, self.lengths[length], ZERO)
                differs = builder.icmp_signed("!=", found, wanted)
                if may_be_one:
                    differs = builder.and_(differs, builder.icmp_signed("!=", found, I64(1)))
                is_wrong = builder.or_(is_wrong, differs)
                culprits = [
                    builder.select(differs, *n) for n in zip((wanted, found), culprits, strict=True)
                ]
        with builder.if_then(is_wrong, likely=False):
            emit_raise(self.context, builder, MISMATCH, culprits)

    def output(
        self, position: int, kind: types.Array, spare: tuple[types.Type, ir.Value] | None
    ) -> ir.Value:
        """Make an output, or take an input's memory for it. Start it off if the loop adds to it."""
        builder, value = self.builder, self.program.values[position]
        shape = [self.lengths[length] for length in value.shape]
        is_reused = spare is not None and spare[0] == kind
        if spare is not None and is_reused:
            output = spare[1]
            self.context.nrt.incref(builder, kind, output)
        else:
            output = _empty_nd_impl(self.context, builder, kind, shape)._getvalue()
        array, _ = self._opened(kind, output, value.dtype)
        plan = Plan(self.program, next(iter(self.program.choices), None))
        step = plan.writers[position][0]
        self.arrays[position] = self._stretched(array, shape, step.target.stretched)
        if plan.grows(step) and not is_reused:
            with ExitStack() as loops:
                at = [loops.enter_context(counting(builder, length)) for length in shape]
                if (table := step.table()) is not None:
                    start = builder.load(self.memory.address(self.arrays[table.value], at), align=1)
                else:
                    identity = self.scalars.identity(step.reduce or "add", value.dtype)
                    start = builder.extract_element(self.scalars.stored(identity), I32(0))
                builder.store(start, self.memory.address(array, at))
        return output

    def _opened(
        self, kind: types.Type, value: ir.Value, dtype: str
    ) -> tuple[Array, list[ir.Value]]:
        """Return an array and its shape. Strides that its type fixes are given as such."""
        builder = self.builder
        if not isinstance(kind, types.Array):  # Numba passes some arrays of rank 0 as numbers.
            wanted = from_dtype(np.dtype(dtype))
            number = self.context.cast(builder, value, kind, wanted)
            data = cgutils.alloca_once_value(
                builder, self.context.get_value_as_data(builder, wanted, number)
            )
            return Array(data, [], dtype), []
        if kind.dtype != (wanted := from_dtype(np.dtype(dtype))):
            # With `trust_input`, stock's loops take any type.
            signature = kind.copy(
                wanted, layout="F" if kind.layout == "F" else "C", readonly=False
            )(kind)
            value = self.context.compile_internal(builder, _conversion(dtype), signature, [value])
            kind = signature.return_type
            self.copies.append((kind, value))
        array = self.context.make_array(kind)(self.context, builder, value)
        strides = cgutils.unpack_tuple(builder, array.strides)
        if kind.ndim and kind.layout == "C":
            strides[-1] = I64(np.dtype(dtype).itemsize)
        return Array(array.data, strides, dtype), cgutils.unpack_tuple(builder, array.shape)

    def _stretched(self, array: Array, shape: Sequence[ir.Value], axes: Sequence[int]) -> Array:
        strides = list(array.strides)
        for axis in axes:
            is_one = self.builder.icmp_signed("==", shape[axis], I64(1))
            strides[axis] = self.builder.select(is_one, ZERO, strides[axis])
        return array._replace(strides=strides)
