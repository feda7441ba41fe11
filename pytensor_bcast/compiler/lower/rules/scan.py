"""Scan, as one loop with its body inside."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.scan.op import Scan

from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length, equal, maximum
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.recurrence import (
    Recurrence,
    invariant,
    loaded,
    put,
    with_shape,
)
from pytensor_bcast.compiler.lower.rules.checks import stretched
from pytensor_bcast.compiler.lower.states import State, start_of, state_for, step
from pytensor_bcast.compiler.lower.traces import Accumulation, Collection, Trace
from pytensor_bcast.compiler.lower.types import is_native

_SHORT_SEQUENCE = "Sequence %d has {} steps, but the Scan's required number of steps is {}."
_SHORT_BUFFER = "A buffer of the Scan has {} rows, but its taps need {}."
_NEGATIVE = "Negative dimensions are not allowed, but an output of the Scan is to have {} steps."


@lowers(Scan, takes_objects=True)
def _scan(b: GraphBuilder, node: Apply, *inputs: Any) -> list[Operand]:
    op, info = node.op, node.op.info
    traced = node.outputs[: len(node.outputs) - info.n_untraced_sit_sot]
    if not all(is_native(x.type) for x in (*op.outer_seqs(node.inputs), *traced)):
        raise Unsupported
    count = b.integer(inputs[0])
    count = count if b.is_length(count) else maximum(count, 0)  # As on Numba.
    for i, x in enumerate(op.outer_seqs(inputs)):
        b.check(x.shape[0] >= count, b.failure(ValueError, _SHORT_SEQUENCE % i), x.shape[0], count)
    for x, needed in _buffer_lengths(op, inputs, count):
        b.check(x.shape[0] >= needed, b.failure(IndexError, _SHORT_BUFFER), x.shape[0], needed)
    for n in map(b.integer, op.outer_nitsot(inputs)):
        b.check(n >= 0, b.failure(ValueError, _NEGATIVE), n)
    return _Scan(b, node, inputs, count).lowered()


def _buffer_lengths(op: Scan, inputs: Sequence[Any], count: Length) -> list[tuple[Array, Length]]:
    """Return the buffers that have taps, each with the number of rows that it needs."""
    info = op.info
    pairs = zip(info.mit_mot_in_slices, info.mit_mot_out_slices, strict=True)
    needed = [count + max(*reads, *writes) - min(0, *reads) for reads, writes in pairs]
    needed += [-min(taps) for taps in (*info.mit_sot_in_slices, *info.sit_sot_in_slices)]
    return list(zip(inputs[1 + info.n_seqs :], needed, strict=False))


def _changed(b: GraphBuilder, ndim: int) -> Failure:
    shape = f"({', '.join(['{}'] * ndim)}{',' * (ndim == 1)})"
    message = (
        f"An output of the Scan has changed shape: it has {shape}, but a step gives "
        f"{shape}. Make each step keep the shape of the initial value, or of the first step."
    )
    return b.failure(ValueError, message)


def _fitted(b: GraphBuilder, x: Array, like: Array) -> Array:
    """Prepare a step's value for a row of a buffer. As on stock, a length of 1 is stretched."""
    shape = list(like.shape)
    for axis, own in enumerate(x.shape):
        if not b.is_same(own, shape[axis]) and (own == 1 or not isinstance(own, int)):
            own, n = b.length(own), b.length(shape[axis])
            b.check(equal(own, n) | equal(own, 1), _changed(b, x.ndim), *like.shape, *x.shape)
            x = stretched(x, [*x.shape[:axis], n, *x.shape[axis + 1 :]])
    return b.cast(with_shape(b, x, shape, _changed(b, x.ndim)), like.dtype)


class _Scan:
    """The parts of a node's loop. The dictionaries go by the positions of the body's outputs."""

    def __init__(self, b: GraphBuilder, node: Apply, given: Sequence[Any], count: Length) -> None:
        op, info, given = node.op, node.op.info, list(map(b.resolved, given))
        self.b, self.op, self.loop = b, op, (loop := Recurrence(b, b.length(count)))
        self.inputs, self.outputs = b.context.inner_graph(op)
        self.sequences = list(map(b.in_memory, op.outer_seqs(given)))
        self.invariants = [invariant(b, x) for x in op.outer_non_seqs(given)]
        self.accumulations = [
            Accumulation(loop, *each)
            for each in zip(
                op.outer_mitmot(given), info.mit_mot_in_slices, info.mit_mot_out_slices, strict=True
            )
        ]
        self.traces: dict[int, Trace] = {}
        self.states: dict[int, State] = {}
        positions = list(range(len(self.outputs)))
        olds = dict(zip(op.inner_sitsot_outs(positions), op.inner_sitsot(self.inputs), strict=True))
        for i, x, taps in zip(
            positions[info.n_mit_mot_outs :],
            [*op.outer_mitsot(given), *op.outer_sitsot(given)],
            [*info.mit_sot_in_slices, *info.sit_sot_in_slices],
            strict=False,
        ):
            if i in olds and b.is_same(x.shape[0], 1):
                self.states[i] = state_for(loop, x.at(0), olds[i], self.outputs[i])
            else:
                self.traces[i] = Trace(loop, x, taps, info.as_while)
        self.collections = {
            i: Collection(loop, b.integer(n), info.as_while)
            for i, n in zip(op.inner_nitsot_outs(positions), op.outer_nitsot(given), strict=True)
        }
        self.untraced = op.inner_untraced_sit_sot_outs(positions)
        starts = [start_of(b, x) for x in op.outer_untraced_sit_sot(node.inputs)]
        inner = op.inner_untraced_sit_sot(self.inputs)
        for i, x, old in zip(self.untraced, starts, inner, strict=True):
            self.states[i] = state_for(loop, x, old, self.outputs[i])

    def lowered(self) -> list[Operand]:
        with self.loop.body():
            self._step()
        finals = {i: x.final() for i, x in (self.traces | self.collections).items()}
        for i, state in self.states.items():
            x = state.final()
            finals[i] = x if i in self.untraced else x.transposed([None, *range(x.ndim)])
        return [*(x.final() for x in self.accumulations), *(finals[i] for i in sorted(finals))]

    def _step(self) -> None:
        b, loop = self.b, self.loop
        olds = {i: x.read() for i, x in self.traces.items()}
        olds |= {i: [x.read()] for i, x in self.states.items()}
        values = [loaded(b, x.at(loop.counter)) for x in self.sequences]
        values += [row for x in self.accumulations for row in x.read()]
        values += [row for i in sorted(olds) for row in olds[i]]
        new = step(b, self.inputs, self.outputs, [*values, *self.invariants], self.states)
        if self.op.info.as_while:
            loop.stop = b.element(new[-1])
        written = iter(new)
        for each in self.accumulations:
            rows = islice(written, len(each.writes))
            each.write([_fitted(b, x, each.rows.at(0)) for x in rows])
        for i, trace in self.traces.items():
            trace.write(_fitted(b, new[i], olds[i][0]))
        for i, collection in self.collections.items():
            x = b.resolved(new[i])
            row = collection.row(x, failure := _changed(b, x.ndim))
            put(b, row, with_shape(b, x, row.shape, failure))
        for i, state in self.states.items():
            state.write(_fitted(b, new[i], olds[i][0]) if isinstance(new[i], Array) else new[i])
