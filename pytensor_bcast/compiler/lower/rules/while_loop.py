"""The Ops behind `while_loop`. In a batch, the lanes run across the examples that are active."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply

from pytensor_bcast.batching.ops.thunk import for_lengths
from pytensor_bcast.batching.ops.while_loop import TripCount, While
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length, as_scalar, compute, equal, hint_of, select
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.lower.recurrence import (
    Recurrence,
    invariant,
    new_rows,
    put,
    with_shape,
)
from pytensor_bcast.compiler.lower.rules.examplewise import find_rows, move_rows, require_arrays
from pytensor_bcast.compiler.lower.states import State, is_generator, start_of, state_for, step

_ENDLESS = 2**63 - 1


@lowers(TripCount)
def _trip_count(b: GraphBuilder, node: Apply, count: Array) -> Array:
    return b.cast(count, "int64")


@lowers(While, takes_objects=True)
def _while(b: GraphBuilder, node: Apply, *inputs: Any) -> list[Operand]:
    count, mapped = len(node.outputs), node.op.mapped or [False] * len(inputs)
    require_arrays(node, [x for x, flag in zip(node.inputs, mapped, strict=True) if flag])
    [graph], batch = b.context.bodies(node), None
    if node.op.mapped:
        batch = _Batch(b, node, {i: x for i, x in enumerate(inputs) if mapped[i]})
    loop = Recurrence(b, select(batch.size > 0 if batch else _any(b, inputs[0]), _ENDLESS, 0))
    states: dict[int, State] = {
        i: state_for(loop, start_of(b, node.inputs[i]), graph.inputs[i], graph.outputs[i])
        for i in range(count)
        if not mapped[i]
    }
    values = {i: invariant(b, x) for i, x in enumerate(inputs) if i >= count and not mapped[i]}
    with loop.body():
        values |= {i: state.read() for i, state in states.items()}
        values |= batch.read(loop) if batch else {}
        new = step(b, graph.inputs, graph.outputs, [values[i] for i in sorted(values)], states)
        for i, x in enumerate(new):
            if isinstance(x, Array):
                new[i] = _checked(b, node.op.mismatches[i], x, values[i], int(mapped[i]))
        for i, state in states.items():
            state.write(new[i])
        loop.stop = batch.write(loop, new) if batch else compute("not", _any(b, new[0]))
    return [batch.results[i] if batch and mapped[i] else states[i].final() for i in range(count)]


def _any(b: GraphBuilder, flags: Array) -> Any:
    return b.element(b.reduce("or", [b.cast(flags, "bool")], range(flags.ndim), "bool"))


def _checked(b: GraphBuilder, template: str, new: Array, old: Any, skipped: int) -> Array:
    """Check that a state keeps its shape. The message leaves out the axis of the examples."""
    if skipped:
        b.same(new.shape[0], old.shape[0])
    failure = Failure(ValueError, for_lengths(template, new.ndim - skipped))
    return with_shape(b, new, old.shape, failure, [*new.shape[skipped:], *old.shape[skipped:]])


class _Batch:
    """The rows of the active examples, at the front of working arrays, by input position.

    The place of a row that stops is filled from the end, which moves one row for each stop. A loop
    that makes draws closes the gaps instead, so that a seed gives what it does in Python.
    """

    def __init__(self, b: GraphBuilder, node: Apply, given: dict[int, Array]) -> None:
        self.b, self.keeps_order = b, any(map(is_generator, node.outputs))
        size = given[0].shape[0]
        for x in given.values():
            size = b.same(size, x.shape[0])
        given = {i: b.resolved(x) for i, x in given.items()}
        #: Each step reads a state from one of two rows, and writes it to the other.
        self.states: dict[int, Array] = {}
        self.others: dict[int, Array] = {}
        self.results: dict[int, Array] = {0: b.filled(False, [size])}
        self.flags = b.copy(given.pop(0))
        for i, x in given.items():
            is_state = i < len(node.outputs)
            rows = new_rows(b, x.dtype, 1 + is_state, x.shape)
            b.write(rows.at(0), x)
            (self.states if is_state else self.others)[i] = rows
            if is_state:
                self.results[i] = b.empty(x.dtype, x.shape)
        self.examples = b.copy(b.iota(size))
        self.size = self._compacted(0, size)

    def _working(self, side: Length, size: Length) -> dict[int, Array]:
        found = {i: x.at(side) for i, x in self.states.items()}
        found |= {i: x.at(0) for i, x in self.others.items()}
        return {i: x.sliced(0, 0, size) for i, x in found.items()}

    def read(self, loop: Recurrence) -> dict[int, Array]:
        self._side, self._size = loop.carry(0), loop.carry(self.size)
        (size := self._size.value).hint = hint_of(self.examples.shape[0])
        self.b.lengths.add(size)
        return {0: self.b.filled(True, [size]), **self._working(self._side.value, size)}

    def write(self, loop: Recurrence, new: Sequence[Array]) -> Any:
        """Store a step's results, and return whether all examples have stopped."""
        side = self._side.following = 1 - self._side.value
        targets = self._working(side, size := self._size.value)
        put(self.b, self.flags.sliced(0, 0, size), new[0])
        for i in self.states:
            put(self.b, targets[i], new[i])
        self.b.pin(loop.given())
        self._size.following = self._compacted(side, size)
        return equal(self._size.following, 0)

    def _compacted(self, side: Length, size: Length) -> Length:
        """Move the examples that have stopped to the results, and return how many are left."""
        b, working, flags = self.b, self._working(side, size), self.flags.sliced(0, 0, size)
        stopped, count = find_rows(b, flags, False)
        move_rows(b, count, [self.examples], stopped, [places := b.empty("int64", [count])], None)
        results = [self.results[i] for i in self.states]
        move_rows(b, count, [working[i] for i in self.states], stopped, results, places)
        moved, number = find_rows(b, flags, True, 0 if self.keeps_order else size - count)
        b.pin([places, as_scalar(number), *results])
        arrays = [self.examples, *working.values()]
        move_rows(b, number, arrays, moved, arrays, None if self.keeps_order else stopped)
        return size - count
