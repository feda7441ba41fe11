"""Plan the workspace: when each buffer is allocated, and which buffers take turns in one slot."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Buffer, likely_size, static_size
from pytensor_bcast.compiler.ir.statements import Block, Loop, Statement, buffers_of, walk

#: Buffers of up to so many bytes lie on the stack, while they add up to less than the second.
SMALL, STACK = 1024, 32 * 1024


@dataclass
class MemoryPlan:
    #: The buffers to allocate just before each statement.
    allocated: dict[Statement, list[Buffer]] = field(default_factory=lambda: defaultdict(list))
    #: The slot of each buffer in the workspace. A slot grows to the largest size asked of it.
    slots: dict[Buffer, int] = field(default_factory=dict)
    count: int = 0


def plan_memory(body: Block) -> MemoryPlan:
    """Give buffers the same slot if their lifetimes do not overlap, preferring equal sizes."""
    plan = MemoryPlan()
    order = list(walk(body))
    position = {statement: i for i, statement in enumerate(order)}
    ends = {s: position[s] + len(list(walk(Block([s])))) - 1 for s in order if s.blocks}
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = defaultdict(int)
    serial: dict[Buffer, int] = {}
    for statement in order:
        # Sets have no order, and the plan must be the same in every process.
        for x in statement.arrays():
            serial.setdefault(x.tensor.buffer, len(serial))
        touched = (b for b in buffers_of(statement) if b.block is not None)
        for buffer in sorted(touched, key=lambda b: serial.get(b, -1)):
            end, outer = position[statement], statement
            while outer.block is not buffer.block:
                outer = outer.block.owner
                end = ends[outer] if isinstance(outer, Loop) else end
            if buffer not in first:
                first[buffer] = position[outer]
                plan.allocated[outer] += [buffer] * (buffer.shape is not None)
            last[buffer] = max(last[buffer], end)
    # The buffers that branches fill live on as the one that they merge into.
    for buffer in list(first):
        if (whole := _merged(buffer)) is not buffer:
            first[whole] = min(first.get(whole, len(order)), first[buffer])
            last[whole] = max(last[whole], last[buffer])

    room = STACK
    sizes: list[int] = []
    free_from: list[int] = []
    for buffer in sorted(first, key=first.__getitem__):
        if buffer.output is not None or buffer.merged is not None:
            continue
        itemsize = np.dtype(buffer.dtype).itemsize
        count = None if buffer.shape is None else static_size(buffer.shape)
        if count is not None and count * itemsize <= min(SMALL, room):
            room -= max(count * itemsize, 64)
            continue
        size = likely_size(buffer.shape or [1000]) * itemsize
        free = [slot for slot, start in enumerate(free_from) if start <= first[buffer]]
        slot = min(free, key=lambda slot: _waste(sizes[slot], size), default=len(sizes))
        if slot == len(sizes):
            sizes.append(size)
            free_from.append(0)
        sizes[slot], free_from[slot] = max(sizes[slot], size), last[buffer] + 1
        plan.slots[buffer] = slot
    plan.slots |= {b: plan.slots[_merged(b)] for b in first if _merged(b) in plan.slots}
    plan.count = len(sizes)
    return plan


def _merged(buffer: Buffer) -> Buffer:
    while buffer.merged is not None:
        buffer = buffer.merged
    return buffer


def _waste(capacity: int, size: int) -> tuple[bool, int]:
    """Rank a free slot for a buffer: the smallest that fits, or else the largest."""
    return capacity < size, abs(capacity - size)
