"""Run an algorithm as straight-line code. An element is an array that spans the batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Array, Position, Shape, along, static_size
from pytensor_bcast.compiler.ir.scalars import PREDICATES, as_scalar
from pytensor_bcast.compiler.lower.builder import SMALL, Builder


def _operator(function: str, reflected: bool = False) -> Callable[[_Element, Any], _Element]:
    def method(self: _Element, other: Any) -> _Element:
        return self.machine.apply(function, *((other, self) if reflected else (self, other)))

    return method


class _Element:
    def __init__(self, machine: _Unrolled, array: Array) -> None:
        self.machine, self.array = machine, array

    __sub__, __mul__, __or__ = map(_operator, ("sub", "mul", "or"))
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __le__, __gt__, equals = map(_operator, ("<=", ">", "=="))


class _Unrolled:
    """A `Machine` whose loops run at compile time."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def range(self, start: int, stop: int, step: int = 1) -> Iterable[int]:
        return range(start, stop, step)

    def if_any(self, condition: _Element) -> Iterable[None]:
        return [None]

    def variable(self, start: _Element) -> Any:
        return SimpleNamespace(value=start)

    def select(self, condition: _Element, x: Any, y: Any) -> _Element:
        return self.apply("switch", condition, x, y)

    def apply(self, function: str, *operands: Any) -> _Element:
        dtype = [x.array.dtype for x in operands if isinstance(x, _Element)][-1]
        given = [x.array if isinstance(x, _Element) else as_scalar(x, dtype) for x in operands]
        return _Element(
            self, self.b.map(function, given, "bool" if function in PREDICATES else dtype)
        )


class _Matrix:
    """The elements of a matrix or a vector: those that were set, or else those of an array."""

    def __init__(self, machine: _Unrolled, array: Array, count: int) -> None:
        self.machine, self.array, self.batch = machine, array, array.shape[:count]
        self.elements: dict[tuple[int, ...], _Element] = {}

    def part(self, index: tuple[int, ...]) -> Array:
        positions = [*map(along, range(len(self.batch))), *map(Position, index)]
        return self.array.view(self.batch, positions)

    def __getitem__(self, key: Any) -> _Element:
        index = key if isinstance(key, tuple) else (key,)
        return self.elements.get(index) or _Element(self.machine, self.part(index))

    def __setitem__(self, key: Any, x: Any) -> None:
        if not isinstance(x, _Element):
            x = _Element(self.machine, self.machine.b.filled(x, self.batch, self.array.dtype))
        self.elements[key if isinstance(key, tuple) else (key,)] = x

    def assembled(self) -> Array:
        """Return the array of the elements, all of which have been set."""
        b, shape = self.machine.b, self.array.shape
        parts = {index: x.array for index, x in self.elements.items()}
        if 0 < (static_size(shape) or 0) <= SMALL and b.are_small(*parts.values()):
            cells: Any = np.empty(cast("tuple[int, ...]", shape), dtype=object)
            for index, x in parts.items():
                cells[..., *index] = b.cells(x)
            return b.from_cells(cells, self.array.dtype)
        for index, x in parts.items():
            b.write(self.part(index), x, is_disjoint=True)
        return self.array


def run(
    b: Builder,
    algorithm: Callable[..., None],
    batch: Shape,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
) -> list[Array]:
    """Return the results of an algorithm, for which the empty arrays in `outputs` may be used."""
    machine = _Unrolled(b)
    matrices = [_Matrix(machine, x, len(batch)) for x in (*inputs, *outputs)]
    algorithm(machine, inputs[0].shape[-1], *matrices)
    return [x.assembled() for x in matrices[len(inputs) :]]
