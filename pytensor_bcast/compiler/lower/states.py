"""The values that a loop carries from one iteration to the next, with no history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.random.type import RandomGeneratorType

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor
from pytensor_bcast.compiler.ir.scalars import Scalar
from pytensor_bcast.compiler.ir.statements import Pin
from pytensor_bcast.compiler.lower.graph import GraphBuilder
from pytensor_bcast.compiler.lower.recurrence import (
    Recurrence,
    fits_registers,
    new_rows,
    put,
)
from pytensor_bcast.compiler.lower.rules.draws import copied_generator, own_generator
from pytensor_bcast.compiler.lower.types import is_native


class State(Protocol):
    """Something that each iteration reads and replaces."""

    def read(self) -> Any: ...
    def write(self, x: Any) -> None: ...
    def final(self) -> Any: ...


def field_of(b: GraphBuilder, carried: np.ndarray, name: str, dtype: str) -> Array:
    """Return the "value" or the "final" of each carried element, as an array."""
    return b.from_cells(np.frompyfunc(lambda x: getattr(x, name), 1, 1)(carried), dtype)


def hand_on(b: GraphBuilder, carried: np.ndarray, x: Array) -> None:
    """Make an array's elements the next values of some carried ones."""
    for each, cell in zip(carried.flat, b.cells(x._replace(shape=carried.shape)).flat, strict=True):
        each.following = cell


class InRegisters:
    def __init__(self, loop: Recurrence, start: Array) -> None:
        self.b, self.dtype, self.carried = loop.b, start.dtype, loop.carry_cells(start)

    def read(self) -> Array:
        return field_of(self.b, self.carried, "value", self.dtype)

    def write(self, x: Array) -> None:
        hand_on(self.b, self.carried, x)

    def final(self) -> Array:
        return field_of(self.b, self.carried, "final", self.dtype)


class Alternating:
    """An array in two rows of memory. Each iteration reads one and writes the other."""

    def __init__(self, loop: Recurrence, start: Array) -> None:
        self.b, self.row = loop.b, loop.carry(0)
        self.rows = new_rows(loop.b, start.dtype, 2, start.shape)
        loop.b.write(self.rows.at(0), start)

    def read(self) -> Array:
        return self.rows.at(self.row.value)

    def write(self, x: Array) -> None:
        self.row.following = 1 - self.row.value
        put(self.b, self.rows.at(self.row.following), x)

    def final(self) -> Array:
        return self.rows.at(self.row.final)


@dataclass
class Update:
    """Writes at an index that lead from an input of a loop's body to its next value."""

    old: Variable
    new: Variable
    #: The values and the indices of those writes.
    operands: list[Variable] = field(default_factory=list)

    @classmethod
    def between(cls, old: Variable, new: Variable) -> "Update | None":
        nodes: list[Apply] = []
        x = new
        while x.owner is not None and isinstance(x.owner.op, compat.INDEX_WRITES):
            nodes.append(x.owner)
            x = x.owner.inputs[0]
        operands = [v for node in nodes for v in node.inputs[1:] if not isinstance(v, Constant)]
        if x is not old or old in operands or not all(is_native(v.type) for v in operands):
            return None
        return cls(old, new, list(dict.fromkeys(operands)))


class InPlace:
    """An array of which each iteration changes a part, at a cost that follows that part's size."""

    def __init__(self, loop: Recurrence, start: Array, update: Update) -> None:
        self.loop, self.b, self.update = loop, loop.b, update
        self.array = loop.b.copy(start)
        loop.overwritten.add(self.array.tensor.buffer)

    def read(self) -> Array:
        return self.array

    def write(self, x: Sequence[Array]) -> None:
        """Make the writes, given the values of their operands."""
        self.loop.finally_(self._apply, *x)

    def _apply(self, *operands: Array) -> None:
        b, update, whole = self.b, self.update, self.array.tensor
        # The writes may take over only a buffer of their own block, which nothing has read.
        alias = Buffer(whole.dtype, block=b.block, merged=whole.buffer)
        own = Tensor(whole.dtype, tuple(map(b.length, whole.shape)), alias, whole.strides).whole()
        inputs = [update.old, *update.operands]
        [result] = b.graph(inputs, [update.new], [own, *operands], owned=[update.old])
        if result.tensor.buffer is not alias:
            b.pin([result := b.copy(result)])
            put(b, own, result)
        whole.buffer.writers.append(b.add(Pin(operands=[own, self.array], has_effect=True)))

    def final(self) -> Array:
        return self.array


class Held:
    """An object. A generator is the loop's own, so that draws advance it in place."""

    def __init__(self, loop: Recurrence, start: Scalar, variable: Variable) -> None:
        self.b, self.variable, self.carried = loop.b, variable, loop.carry(start)

    def read(self) -> Scalar:
        return self.carried.value

    def write(self, x: Scalar) -> None:
        is_shared = is_generator(self.variable) and not self.b.is_free(x)
        self.carried.following = copied_generator(self.b, self.variable, x) if is_shared else x

    def final(self) -> Scalar:
        return self.carried.final


def is_generator(variable: Variable) -> bool:
    return isinstance(variable.type, RandomGeneratorType)


def start_of(b: GraphBuilder, variable: Variable) -> Operand:
    """Return the first value of a state, given the input of the node that is being lowered."""
    return own_generator(b, variable) if is_generator(variable) else b.value(variable)


def state_for(loop: Recurrence, start: Operand, old: Variable, new: Variable) -> State:
    """Return the cheapest way to carry a value of fixed shape that a body takes and returns."""
    if isinstance(start, Scalar):
        return Held(loop, start, old)
    if fits_registers(start := loop.b.resolved(start)):
        return InRegisters(loop, start)
    update = Update.between(old, new)
    return Alternating(loop, start) if update is None else InPlace(loop, start, update)


def step(
    b: GraphBuilder,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    values: Sequence[Operand],
    states: Mapping[int, State],
) -> list[Any]:
    """Lower a body once, and return for each output what is to be written.

    `states` has the state that each output replaces, by the output's position.
    """
    updates = {i: s.update for i, s in states.items() if isinstance(s, InPlace)}
    wanted = [updates[i].operands if i in updates else [x] for i, x in enumerate(outputs)]
    owned = [
        s.variable for s in states.values() if isinstance(s, Held) and is_generator(s.variable)
    ]
    results = iter(b.graph(inputs, [x for each in wanted for x in each], values, owned=owned))
    found = [[next(results) for _ in each] for each in wanted]
    return [each if i in updates else each[0] for i, each in enumerate(found)]
