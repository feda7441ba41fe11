"""Numba's code for a `VectorLoop`: check the lengths, make the arrays, and run the loops.

It is one intrinsic, so Numba types no Python for it, and compiles it in a fraction of the time of
the nodes that it replaces.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from math import prod

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from numba.np.arrayobj import _empty_nd_impl
from pytensor import config
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.accelerate.link.numba.builder import (
    BYTES,
    I32,
    I64,
    ZERO,
    counting,
    larger,
    moved,
    variable,
)
from pytensor_bcast.accelerate.link.numba.loops import Loops
from pytensor_bcast.accelerate.link.numba.memory import Array, Memory
from pytensor_bcast.accelerate.link.numba.scalars import Scalars
from pytensor_bcast.accelerate.op import VectorLoop
from pytensor_bcast.accelerate.plan import Plan
from pytensor_bcast.link.numba.errors import emit_raise
from pytensor_bcast.link.numba.source import Compiled, cache_key

MISMATCH = (
    "Two axes that must be equally long have the lengths {} and {}. "
    "Compile without accelerate=True to see which operation needs that."
)
OUT_OF_RANGE = "An index is out of bounds for the axis that it indexes."
#: The bytes of scratch memory that may lie on the stack.
STACK = 96 * 1024
#: Independent work for a processor, while one register waits for a result.
REGISTERS = 2


@register_funcify_and_cache_key(VectorLoop)
def _vector_loop(op: VectorLoop, node: Apply, **kwargs: object) -> Compiled:
    is_fast = bool(config.numba__fastmath)

    @intrinsic
    def vector_loop(typing_context: object, *inputs: types.Type) -> tuple[Signature, Callable]:
        values = (op.program.values[value] for value in op.program.outputs)
        kinds = [types.Array(from_dtype(np.dtype(v.dtype)), len(v.shape), "C") for v in values]

        def codegen(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            args: Sequence[ir.Value],
        ) -> ir.Value:
            given = list(zip(inputs, cgutils.unpack_tuple(builder, args[0]), strict=True))
            outputs = Kernel(op, context, builder, is_fast).emit(given, kinds)
            return context.make_tuple(builder, result, outputs) if kinds[1:] else outputs[0]

        result = types.Tuple(kinds) if kinds[1:] else kinds[0]
        return result(types.StarArgTuple.from_types(inputs)), codegen

    return vector_loop, cache_key(op.program, op.reused, is_fast)


def _width(op: VectorLoop, features: Sequence[str]) -> int:
    """Return the number of lanes."""
    size = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
    floats = [np.dtype(v.dtype).itemsize for v in op.program.values if v.dtype.startswith("float")]
    return min(REGISTERS * size // max(floats, default=8), 16)


class Kernel:
    """Emits one call of a `VectorLoop`."""

    def __init__(
        self, op: VectorLoop, context: BaseContext, builder: ir.IRBuilder, is_fast: bool
    ) -> None:
        self.op, self.program, self.context, self.builder = op, op.program, context, builder
        features = context.codegen().magic_tuple()[-1].split(",")  # Numba's cache is keyed by them.
        self.scalars = Scalars(builder, _width(op, features), is_fast)
        self.memory = Memory(self.scalars, features)
        self.lengths = [None if n is None else I64(n) for n in op.program.lengths]
        self.arrays: dict[int, Array] = {}

    def emit(
        self, given: Sequence[tuple[types.Type, ir.Value]], kinds: Sequence[types.Array]
    ) -> list[ir.Value]:
        """Return the output arrays."""
        builder, program = self.builder, self.program
        self._check(given)
        reused = {output: given[source] for output, source in self.op.reused}
        outputs = [
            self._output(value, kind, reused.get(position))
            for position, (value, kind) in enumerate(zip(program.outputs, kinds, strict=True))
        ]
        heap = cgutils.alloca_once_value(builder, BYTES(None))
        failed = builder.append_basic_block("out_of_range")

        def fail(condition: ir.Value) -> None:
            with builder.if_then(condition, likely=False):
                builder.branch(failed)

        with ExitStack() as others:
            chosen = self._chosen()
            for choice in program.choices or [None]:
                with ExitStack() as branch:
                    if choice in program.choices[:-1]:
                        is_chosen = builder.icmp_signed("==", chosen, I64(choice))
                        then, otherwise = others.enter_context(builder.if_else(is_chosen))
                        branch.enter_context(then)
                    plan = Plan(program, choice)
                    scratch = self._scratch(plan, heap)
                    Loops(plan, self.memory, self.arrays, self.lengths, scratch, fail).emit()
                if choice in program.choices[:-1]:
                    others.enter_context(otherwise)
        self._free(heap)
        with builder.goto_block(failed):
            self._free(heap)
            for kind, output in zip(kinds, outputs, strict=True):
                self.context.nrt.decref(builder, kind, output)
            self.context.call_conv.return_user_exc(builder, IndexError, (OUT_OF_RANGE,))
        return outputs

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
        if kind.dtype != from_dtype(np.dtype(dtype)):
            raise TypeError(f"An input has the type {kind.dtype}, where the graph says {dtype}.")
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

    def _check(self, given: Sequence[tuple[types.Type, ir.Value]]) -> None:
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

    def _output(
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

    def _chosen(self) -> ir.Value | None:
        """Return the first of the choices that fills the lanes, or else the longest."""
        builder, lengths = self.builder, self.program.steps[0].lengths
        chosen = best = None
        for choice in self.program.choices:
            length = self.lengths[lengths[choice]]
            if best is None:
                chosen, best = I64(choice), length
                continue
            is_short = builder.icmp_signed("<", best, I64(self.scalars.width))
            is_better = builder.and_(is_short, builder.icmp_signed(">", length, best))
            chosen, best = (
                builder.select(is_better, I64(choice), chosen),
                builder.select(is_better, length, best),
            )
        return chosen

    def _scratch(self, plan: Plan, heap: ir.Value) -> dict[int, ir.Value]:
        """Return room for a vector for each element of the rows that a plan keeps."""
        builder, program = self.builder, self.program
        places, offsets, room, end = {}, {}, STACK, ZERO
        for position in plan.in_scratch():
            value = program.values[position]
            kind = self.memory.vector_type(value.dtype)
            size = np.dtype(value.dtype).itemsize * kind.count
            row = [value.shape[axis] for axis in plan.row_axes(position)]
            count = prod(program.lengths[length] or room for length in row)
            if count * size <= room or not row:
                places[position], room = variable(builder, kind, count), max(1, room - count * size)
                continue
            offsets[position], needed = (end, kind), I64(size)
            for length in row:
                needed = builder.mul(needed, self.lengths[length])
            end = builder.and_(builder.add(builder.add(end, needed), I64(127)), I64(-128))
        if offsets:
            start = self.context.nrt.allocate(builder, builder.add(end, I64(128)))
            builder.store(start, heap)
            gap = builder.and_(builder.neg(builder.ptrtoint(start, I64)), I64(127))
            for position, (offset, kind) in offsets.items():
                places[position] = moved(builder, start, builder.add(gap, offset), kind)
        return places

    def _free(self, heap: ir.Value) -> None:
        start = self.builder.load(heap)
        with self.builder.if_then(cgutils.is_not_null(self.builder, start)):
            self.context.nrt.free(self.builder, start)
