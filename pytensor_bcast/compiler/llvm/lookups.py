"""Make gathers and scatters quick: offsets in scalar registers, and a table for each lane."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor, likely_size
from pytensor_bcast.compiler.ir.scalars import product
from pytensor_bcast.compiler.ir.statements import Kernel, Step
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.lanes import Lanes

#: The most copies of a table, and the most elements of a table that is copied.
COPIES, LARGEST_COPIED = 8, 4096


class ScalarOffsets:
    """Computes offsets again from the indices in memory, one lane at a time.

    That takes half as long as moving them out of a vector. A spare lane reads the index 0, and only
    those functions are followed that then give it the offset 0.
    """

    def __init__(self, callee: Callee, kernel: Kernel) -> None:
        self._callee, self._lane = callee, kernel.steps[0].lane
        self._writers = Counter(step.target.tensor.buffer for step in kernel.steps)
        self._sources = {step.target.tensor: step for step in kernel.steps}

    def covers(self, x: Operand) -> bool:
        if not isinstance(x, Array) or max(x.used_axes) != self._lane or x.dtype[0] == "f":
            return False
        if not (count := self._writers[x.tensor.buffer]):
            return x.strides[self._lane] == 1
        step = self._sources.get(x.tensor)
        if count > 1 or step is None or step.core or step.reduce:
            return False
        varying = [each for each in step.operands if isinstance(each, Array)]
        is_kept = step.function in ("identity", "mul") and all(
            each.dtype[0] != "f" for each in step.operands
        )
        is_kept |= (step.function, len(varying)) in (("wrap", 1), ("add", 2))
        return is_kept and x.positions == step.target.positions and all(map(self.covers, varying))

    def each(self, x: Operand, rows: Sequence[Any], lanes: Lanes) -> list[Value]:
        """Return the lanes of an operand that is covered, or of a scalar."""
        code = self._callee.code
        if not isinstance(x, Array):
            return [self._callee.scalar(x)] * lanes.width
        if (key := (self, x.tensor, x.positions)) in code.known:
            return code.known[key]
        if (step := self._sources.get(x.tensor)) is None:
            pointer = lanes.padded(Memory(self._callee, x).address(*rows), x.dtype)
            found = [pointer.moved(lane, x.dtype).load(x.dtype) for lane in range(lanes.width)]
        else:
            operands = zip(*(self.each(each, rows, lanes) for each in step.operands), strict=True)
            found = [_applied(step, lane) for lane in operands]
        code.known[key] = found
        return found


def _applied(step: Step, operands: Sequence[Value]) -> Value:
    if step.function != "wrap":
        return functions.apply(step.function, operands, step.dtype)
    index = operands[0].to("int64")  # Its vector has been checked.
    return index + ((index >> 63) & operands[1]) if operands[0].dtype[0] == "i" else index


class LaneTables:
    """Copies of the small tables that a kernel adds many rows to, interleaved, one for each lane.

    Rows are often sorted by group. In one table, each add would wait for the one before it.
    """

    def __init__(self, callee: Callee, steps: Sequence[Step], width: int) -> None:
        self._callee, self.count = callee, min(width, COPIES)
        self._copies: dict[Buffer, Value] = {}
        for step in steps:
            buffer = step.target.tensor.buffer
            if buffer.shape is not None and buffer not in self._copies:
                size = likely_size(buffer.shape)
                if size <= min(LARGEST_COPIED, likely_size(step.shape) // COPIES):
                    self._copies[buffer] = callee.scratch(step.dtype, [*buffer.shape, self.count])

    def _whole(self, buffer: Buffer) -> Memory:
        size = product(buffer.shape or ())
        return Memory(self._callee, Tensor(buffer.dtype, (size,), buffer, (1,)).whole())

    def address(self, table: Memory, at: Sequence[Any]) -> Value | None:
        """Return the address of the first copy of an element, if its table has copies."""
        if (copies := self._copies.get(table.array.tensor.buffer)) is None:
            return None
        terms = (i * stride for i, stride in zip(at, table.strides, strict=True))
        index = sum(terms, self._callee.length(table.array.offset))
        return copies.moved(index * self.count, table.dtype)

    def clear(self) -> None:
        code = self._callee.code
        for buffer, copies in self._copies.items():
            with code.range(self._whole(buffer).shape[0]) as i:
                zeros = code.number(0, buffer.dtype).splat(self.count)
                copies.moved(i * self.count, buffer.dtype).store(zeros)

    def flush(self) -> None:
        for buffer, copies in self._copies.items():
            table, dtype = self._whole(buffer), buffer.dtype
            with self._callee.code.range(table.shape[0]) as i:
                parts = copies.moved(i * self.count, dtype).load(dtype, self.count)
                table[i] = functions.apply("add", [table[i], functions.across("add", parts)], dtype)
