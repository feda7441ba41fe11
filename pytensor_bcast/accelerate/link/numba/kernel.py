"""Numba's code for a `VectorLoop`: check the lengths, make the arrays, and run the loops.

It is one intrinsic, so Numba types no Python for it, and compiles it in a fraction of the time of
the nodes that it replaces.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from math import prod

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor import config
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.accelerate.functions import COSTLY
from pytensor_bcast.accelerate.link.numba.arguments import Arguments
from pytensor_bcast.accelerate.link.numba.builder import (
    I64,
    larger,
    smaller,
)
from pytensor_bcast.accelerate.link.numba.loops import Loops
from pytensor_bcast.accelerate.link.numba.memory import Memory
from pytensor_bcast.accelerate.link.numba.scalars import Scalars
from pytensor_bcast.accelerate.link.numba.scratch import Scratch
from pytensor_bcast.accelerate.op import VectorLoop
from pytensor_bcast.accelerate.plan import Plan
from pytensor_bcast.accelerate.program import Program
from pytensor_bcast.link.numba.source import Compiled, cache_key

OUT_OF_RANGE = "An index is out of bounds for the axis that it indexes."
#: With more partial sums than this, vectors of two registers leave no room for them.
MOST_TOTALS = 12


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
            # In a function of its own, which only borrows the inputs. Around the loops' many exits,
            # Numba would count a reference to each, with atomic instructions.
            convention, module = context.call_conv, builder.module
            kind = convention.get_function_type(result, inputs)
            function = ir.Function(module, kind, module.get_unique_name("bcast.vector_loop"))
            function.linkage = "internal"
            function.attributes.add("noinline")
            inner = ir.IRBuilder(function.append_basic_block())
            given = list(
                zip(inputs, convention.decode_arguments(inner, inputs, function), strict=True)
            )
            outputs = _emit(op, context, _memory(op, context, inner, is_fast), given, kinds)
            value = context.make_tuple(inner, result, outputs) if kinds[1:] else outputs[0]
            convention.return_value(inner, context.get_return_value(inner, result, value))

            arguments = cgutils.unpack_tuple(builder, args[0])
            status, value = convention.call_function(builder, function, result, inputs, arguments)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        result = types.Tuple(kinds) if kinds[1:] else kinds[0]
        return result(types.StarArgTuple.from_types(inputs)), codegen

    return vector_loop, cache_key(op.program, op.reused, is_fast)


def _registers(program: Program) -> int:
    """Return the registers to a vector. A second gives work while the first waits for a result."""
    plan = Plan(program, next(iter(program.choices), None))
    if program.choices or not any(map(plan.core, plan.steps)):
        return 2
    totals = (program.values[step.target.value] for step in plan.steps if plan.is_total(step))
    count = sum(prod(program.lengths[length] or 4 for length in total.shape) for total in totals)
    waits = any(step.function in COSTLY.values() or step.table() for step in plan.steps)
    return 2 if waits and count <= MOST_TOTALS else 1


def _memory(op: VectorLoop, context: BaseContext, builder: ir.IRBuilder, is_fast: bool) -> Memory:
    """Choose the vectors for the processor. Numba's cache is keyed by the same features."""
    features = context.codegen().magic_tuple()[-1].split(",")
    size = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
    floats = [np.dtype(v.dtype).itemsize for v in op.program.values if v.dtype.startswith("float")]
    width = min(_registers(op.program) * size // max(floats, default=8), 16)
    return Memory(Scalars(builder, width, is_fast), features)


def _emit(
    op: VectorLoop,
    context: BaseContext,
    memory: Memory,
    given: Sequence[tuple[types.Type, ir.Value]],
    kinds: Sequence[types.Array],
) -> list[ir.Value]:
    """Emit one call, and return the output arrays."""
    builder, program = memory.builder, op.program
    arguments = Arguments(program, context, memory)
    arguments.read(given)
    reused = {output: given[source] for output, source in op.reused}
    outputs = [
        arguments.output(value, kind, reused.get(position))
        for position, (value, kind) in enumerate(zip(program.outputs, kinds, strict=True))
    ]
    scratch = Scratch(context, memory, arguments.lengths)
    failed = builder.append_basic_block("out_of_range")

    def fail(condition: ir.Value) -> None:
        with builder.if_then(condition, likely=False):
            builder.branch(failed)

    for plan in _plans(program, memory, arguments.lengths):
        Loops(plan, memory, arguments.arrays, arguments.lengths, scratch.places(plan), fail).emit()

    def release(*arrays: tuple[types.Array, ir.Value]) -> None:
        scratch.free()
        for kind, array in (*arguments.copies, *arrays):
            context.nrt.decref(builder, kind, array)

    release()
    with builder.goto_block(failed):
        release(*zip(kinds, outputs, strict=True))
        context.call_conv.return_user_exc(builder, IndexError, (OUT_OF_RANGE,))
    return outputs


def _plans(program: Program, memory: Memory, lengths: Sequence[ir.Value]) -> Iterator[Plan]:
    """Enter the branch for each choice of the lanes' axis, and yield its plan.

    A choice runs if it fills the lanes, or if none of the later ones is longer.
    """
    builder = memory.builder
    sizes = [lengths[program.steps[0].lengths[choice]] for choice in program.choices]
    with ExitStack() as branches:
        for i, choice in enumerate(program.choices[:-1]):
            rival = reduce(partial(larger, builder), sizes[i + 1 :])
            is_enough = builder.icmp_signed(
                ">=", sizes[i], smaller(builder, rival, I64(memory.width))
            )
            then, otherwise = branches.enter_context(builder.if_else(is_enough))
            with then:
                yield Plan(program, choice)
            branches.enter_context(otherwise)
        yield Plan(program, program.choices[-1] if program.choices else None)
