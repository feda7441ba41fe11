"""The memory in which a vector loop keeps the rows of one pass."""

from collections.abc import Sequence
from math import prod

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext

from pytensor_bcast.accelerate.link.numba.builder import BYTES, I64, ZERO, moved, variable
from pytensor_bcast.accelerate.link.numba.memory import Memory
from pytensor_bcast.accelerate.plan import Plan

#: The bytes that may lie on the stack, which is small in a sampler's threads.
STACK = 64 * 1024
#: The size of the largest vector.
ALIGNMENT = 128


class Scratch:
    """Rows of known length go on the stack while there is room, and the others in one block."""

    def __init__(self, context: BaseContext, memory: Memory, lengths: Sequence[ir.Value]) -> None:
        self.context, self.memory, self.builder = context, memory, memory.builder
        self.lengths = lengths
        self.block = cgutils.alloca_once_value(self.builder, BYTES(None))

    def places(self, plan: Plan) -> dict[int, ir.Value]:
        """Return, for each value that a plan keeps, room for a vector for each element of a row."""
        builder, program = self.builder, plan.program
        places, offsets, room, end = {}, {}, STACK, ZERO
        for position in plan.in_scratch():
            value = program.values[position]
            kind = self.memory.vector_type(value.dtype)
            size = np.dtype(value.dtype).itemsize * kind.count
            row = [value.shape[axis] for axis in plan.row_axes(position)]
            count = prod(program.lengths[length] or STACK for length in row)
            if count * size <= room or not row:
                places[position], room = variable(builder, kind, count), room - count * size
                continue
            offsets[position], needed = (end, kind), I64(size)
            for length in row:
                needed = builder.mul(needed, self.lengths[length])
            end = builder.add(end, needed)
            end = builder.add(end, self._gap(end))
        if offsets:
            block = self.context.nrt.allocate(builder, builder.add(end, I64(ALIGNMENT)))
            builder.store(block, self.block)
            gap = self._gap(builder.ptrtoint(block, I64))
            for position, (offset, kind) in offsets.items():
                places[position] = moved(builder, block, builder.add(gap, offset), kind)
        return places

    def _gap(self, offset: ir.Value) -> ir.Value:
        """Return the distance to the next aligned place."""
        return self.builder.and_(self.builder.neg(offset), I64(ALIGNMENT - 1))

    def free(self) -> None:
        block = self.builder.load(self.block)
        with self.builder.if_then(cgutils.is_not_null(self.builder, block)):
            self.context.nrt.free(self.builder, block)
