"""Run an algorithm as loops. An element is a SIMD vector that spans part of one batch axis."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array, Shape, likely_size
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Code, Value
from pytensor_bcast.compiler.llvm.lanes import Lanes
from pytensor_bcast.compiler.lower.builder import Builder

#: A shorter batch axis runs as scalar code.
FEWEST_LANES = 3
#: With a shared matrix, so many vectors are in flight, which hides the latency of each sum.
_CHAINS = 4


class Looped:
    """A `Machine` whose loops run in native code."""

    def __init__(self, code: Code) -> None:
        self.code, self.select, self.variable = code, code.select, code.variable

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterator[Value]:
        with self.code.range(stop, start, step) as counter:
            yield counter

    def if_any(self, condition: Value) -> Iterator[None]:
        with self.code.when(condition.any()):
            yield

    def apply(self, function: str, x: Value) -> Value:
        return functions.apply(function, [x], x.dtype)


class _Strided:
    """The matrices or vectors in memory that one pass of the lanes covers."""

    def __init__(self, memory: Memory, at: Sequence[Any], axis: int, lanes: Lanes) -> None:
        self.memory, self.at, self.lanes = memory, at, lanes
        self.stride = memory.array.strides[axis]
        # Spare lanes repeat the last one in use, so they stay inside the array.
        rows = range(0 if self.stride in (0, 1) else lanes.width)
        self.offsets = [lanes.code.minimum(i, lanes.count - 1) * memory.strides[axis] for i in rows]

    def _address(self, key: Any) -> Value:
        return self.memory.address(*self.at, *(key if isinstance(key, tuple) else [key]))

    def __getitem__(self, key: Any) -> Value:
        address, dtype = self._address(key), self.memory.dtype
        if self.stride == 0:
            return address.load(dtype)
        if self.stride == 1:
            return self.lanes.load(address, dtype)
        return self.lanes.gather(address, self.offsets.__getitem__, dtype)

    def __setitem__(self, key: Any, x: Value) -> None:
        address = self._address(key)
        if self.stride == 1:
            self.lanes.store(address, x)
        for lane, offset in reversed(list(enumerate(self.offsets))):  # Spare lanes go first.
            address.moved(offset, x.dtype).store(x.lane(lane))


class _Scalars:
    """One matrix or vector in memory."""

    def __init__(self, memory: Memory, at: Sequence[Any]) -> None:
        self.memory, self.at = memory, at

    def __getitem__(self, key: Any) -> Value:
        return self.memory[*self.at, *(key if isinstance(key, tuple) else [key])]

    def __setitem__(self, key: Any, x: Any) -> None:
        self.memory[*self.at, *(key if isinstance(key, tuple) else [key])] = x


class Scratch:
    """A matrix or a vector in the workspace, whose elements are SIMD vectors."""

    def __init__(self, callee: Callee, dtype: str, shape: Shape, width: int) -> None:
        self.code, self.dtype, self.width = callee.code, dtype, width
        self.shape = list(map(callee.length, shape))
        self.pointer = callee.scratch(dtype, [*shape, width])

    def _address(self, key: Any) -> Value:
        *row, column = key if isinstance(key, tuple) else [key]
        flat = column + row[0] * self.shape[-1] if row else column
        return self.pointer.moved(flat * self.width, self.dtype)

    def __getitem__(self, key: Any) -> Value:
        return self._address(key).load(self.dtype, self.width)

    def __setitem__(self, key: Any, x: Any) -> None:
        self._address(key).store(self.code.number(x, self.dtype).splat(self.width))


def run(
    b: Builder,
    algorithm: Callable[..., None],
    batch: Shape,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> list[Array]:
    """Fill `outputs` with the results of an algorithm, and return them."""
    axis = lane_axis(batch)
    emit = _one_by_one if axis is None else partial(_in_lanes, axis, len(inputs))
    b.call(partial(emit, algorithm, len(batch)), inputs, outputs)
    return list(outputs)


def lane_axis(batch: Shape) -> int | None:
    """Return the batch axis that the lanes run along, if one is long enough."""
    sizes = [likely_size([n]) for n in batch]
    return sizes.index(max(sizes)) if max(sizes, default=0) >= FEWEST_LANES else None


def _one_by_one(
    algorithm: Callable[..., None], count: int, callee: Callee, *arrays: Memory
) -> None:
    with callee.code.nest(arrays[0].shape[:count]) as at:
        algorithm(Looped(callee.code), arrays[0].shape[-1], *(_Scalars(x, at) for x in arrays))


def _width(code: Code, matrix: Array, axis: int) -> int:
    width = code.target.vector_bytes // ITEMSIZE[matrix.dtype]
    width *= 1 if axis in matrix.used_axes else _CHAINS
    while width > 2 and width >= 2 * likely_size([matrix.shape[axis]]):
        width //= 2
    return width


def _in_lanes(
    axis: int,
    given: int,
    algorithm: Callable[..., None],
    count: int,
    callee: Callee,
    *arrays: Memory,
) -> None:
    """Emit the loops over a batch. Those along which the matrix is the same are innermost."""
    code, matrix, shape = callee.code, arrays[0].array, arrays[0].shape
    width = _width(code, matrix, axis)
    others = [a for a in range(count) if a != axis and matrix.shape[a] != 1]
    outer = [a for a in others if a in matrix.used_axes]
    inner = [a for a in others if a not in outer]
    at: list[Any] = [0] * count

    def scratch_for(x: Memory) -> Scratch:
        return Scratch(callee, x.dtype, x.array.shape[count:], width)

    def copy(target: Any, source: Any, x: Memory) -> None:
        with code.nest(x.shape[count:]) as index:
            target[index] = source[index]

    def enter(axes: Sequence[int], counters: Sequence[Value]) -> None:
        for a, counter in zip(axes, counters, strict=True):
            at[a] = counter

    with (
        code.nest([shape[a] for a in outer]) as counters,
        code.range(shape[axis], 0, width) as start,
    ):
        enter([*outer, axis], [*counters, start])
        lanes = Lanes(code, width, shape[axis] - start)
        operands: list[Any] = [_Strided(x, at, axis, lanes) for x in arrays]
        if inner and matrix.strides[axis] not in (0, 1):  # Gather it once for all inner passes.
            copy(gathered := scratch_for(arrays[0]), operands[0], arrays[0])
            operands[0] = gathered
        with code.nest([shape[a] for a in inner]) as counters:
            enter(inner, counters)
            results = list(map(scratch_for, arrays[given:]))
            algorithm(Looped(code), shape[-1], *operands[:given], *results)
            for parts in zip(operands[given:], results, arrays[given:], strict=True):
                copy(*parts)
