"""Make gathers and scatters quick: offsets in scalar registers, and a table for each lane."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor, likely_size
from pytensor_bcast.compiler.ir.scalars import Scalar, is_constant, product
from pytensor_bcast.compiler.ir.statements import Kernel, Step
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.lanes import Lanes, Offsets, either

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

    def locate(self, x: Operand, rows: Sequence[Any], lanes: Lanes) -> Offsets:
        """Return the lanes of an operand that is covered, or of a scalar."""
        code = self._callee.code
        if not isinstance(x, Array):
            return lambda lane: self._callee.scalar(x)
        if (key := (self, x.tensor, x.positions)) not in code.known:
            code.known[key] = self._located(x, rows, lanes)
        return code.known[key]

    def _located(self, x: Array, rows: Sequence[Any], lanes: Lanes) -> Offsets:
        if (step := self._sources.get(x.tensor)) is None:
            return _loader(lanes.padded(Memory(self._callee, x).address(*rows), x.dtype), x.dtype)
        if self._wraps_in_memory(step):
            return self._wrapped(step, rows, lanes)
        operands = [self.locate(each, rows, lanes) for each in step.operands]
        return lambda lane: _applied(step, [operand(lane) for operand in operands])

    def _wraps_in_memory(self, step: Step) -> bool:
        """Whether a step wraps indices that lie in memory, in a dtype that the results fit."""
        if step.function != "wrap":
            return False
        index, length = step.operands
        assert isinstance(index, Array) and isinstance(length, Scalar)
        if index.tensor in self._sources or index.dtype[0] != "i":
            return False
        largest = np.iinfo(index.dtype).max
        return index.dtype == "int64" or (is_constant(length) and length.value <= largest)

    def _wrapped(self, step: Step, rows: Sequence[Any], lanes: Lanes) -> Offsets:
        """Read indices where they lie, unless one is negative. Then read a wrapped copy."""
        index, length = map(self._callee.operand, step.operands)
        code, dtype = self._callee.code, index.dtype
        pointer = lanes.padded(index.address(*rows), dtype)
        given, spare = pointer.load(dtype, lanes.width), code.stack(dtype, lanes.width)
        with code.when(is_negative := (given < 0).any(), is_rare=True):
            spare.store(code.select(given < 0, given + length.to(dtype), given))
        return _loader(either(is_negative, spare, pointer), dtype)


def _loader(pointer: Value, dtype: str) -> Offsets:
    return lambda lane: pointer.moved(lane, dtype).load(dtype)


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
