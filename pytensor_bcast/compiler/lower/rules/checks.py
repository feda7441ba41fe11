"""Assertions, and this package's Ops that compare lengths, stretch and sum."""

from typing import Any

from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise

from pytensor_bcast.compiler.ir.arrays import Array, Operand, along
from pytensor_bcast.compiler.ir.scalars import Length, compute, equal, select
from pytensor_bcast.compiler.ir.statements import MAX_NUMBERS, Failure
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.shapes import new_shape
from pytensor_bcast.ops.broadcast import Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastError,
    EqualLengths,
    LengthCheck,
    literal,
)


@lowers(CheckAndRaise, takes_objects=True)
def _assert(b: GraphBuilder, node: Apply, x: Operand, *conditions: Array) -> Operand:
    failure = Failure(node.op.exc_type, literal(str(node.op.msg)))
    for condition in conditions:
        b.check(b.element(condition), failure, guards=False)
    return x


@lowers(Checked, takes_objects=True)
def _checked(b: GraphBuilder, node: Apply, x: Operand, *checks: Operand) -> Operand:
    return x


@lowers(AxisLength)
def _axis_length(b: GraphBuilder, node: Apply, x: Array) -> Array:
    return b.filled(x.shape[node.op.axis], ())


class _Compared:
    """A length on which ``==`` and ``!=`` build conditions, as `LengthCheck.conflicts` needs."""

    def __init__(self, length: Length) -> None:
        self.length = length

    def __eq__(self, other: Any) -> Any:
        return compute("==", self.length, getattr(other, "length", other))

    def __ne__(self, other: Any) -> Any:
        return compute("!=", self.length, getattr(other, "length", other))


@lowers(LengthCheck)
def _length_check(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    op, lengths = node.op, list(map(b.integer, inputs))
    if len(lengths) > MAX_NUMBERS:
        raise Unsupported
    failure, out, conflicts = Failure(BroadcastError, op.message), lengths[0], 0
    for n in lengths[1:]:
        if isinstance(op, EqualLengths):  # In this form, later code learns from it.
            b.check(equal(out, n), failure, *lengths)
            continue
        conflicts = conflicts + select(op.conflicts(_Compared(out), _Compared(n)), 1, 0)
        out = select(equal(out, 1), n, out) if op.stretches else out
    b.check(conflicts <= op.tolerated(len(lengths)), failure, *lengths)
    return b.filled(out, ())


def stretched(x: Array, shape: list[Length]) -> Array:
    """Return a view in which each axis that has length 1 at run time is broadcast."""
    indices = [
        along(axis, 0, 1 if own == shape[axis] else select(equal(own, 1), 0, 1))
        for axis, own in enumerate(x.shape, len(shape) - x.ndim)
    ]
    return x.view(shape, indices)


@lowers(Resize)
def _resize(b: GraphBuilder, node: Apply, x: Array, *targets: Array) -> Array:
    op, shape = node.op, list(x.shape)
    for axis, target in zip(op.axes, targets, strict=True):
        old, new = x.shape[axis], target.shape[axis - x.ndim] if target.ndim else b.integer(target)
        fits = equal(old, new) | ((new >= 0) & equal(old if op.grows else new, 1))
        b.check(fits, b.failure(BroadcastError, op.message), axis, old, new)
        shape[axis] = new
    x, shape = b.resolved(x), list(map(b.length, shape))
    if op.grows:
        return stretched(x, new_shape(b, shape))
    dtype = SumToShape.accumulator(x.dtype)
    if summed := [axis for axis, n in enumerate(shape) if n == 1 and x.shape[axis] != 1]:
        total = b.reduce("add", [x], summed, dtype)
    else:
        total = x
    if list(total.shape) != shape:
        b.write(out := b.empty_for_loops(dtype, shape), b.filled(0, shape, dtype))
        b.write(stretched(out, list(total.shape)), total, "add")
        total = out
    return b.cast(total, x.dtype)
