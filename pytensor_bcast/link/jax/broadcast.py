"""JAX code for the broadcasting Ops. Lengths stay Python ints, and are checked while tracing.

A length that is an integer input, such as that of a PyMC dim, is a tracer. If the concrete lengths
that it meets determine the result, tracing continues with that result, and the check is deferred to
run time.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.link.jax.errors import checked, concrete, is_traced, tied
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
)


class _Presumed(int):
    """A concrete length that is valid only if the deferred check `confirmation` passes."""

    confirmation: jax.Array


def _deferred(op: LengthCheck, lengths: Sequence[ArrayLike]) -> tuple[ArrayLike, jax.Array]:
    """Return the result of a check on traced lengths, and the value that runs the check."""
    out, conflicts = lengths[0], 0
    for n in lengths[1:]:
        conflicts += jnp.asarray(op.conflicts(out, n), int)
        out = jnp.where(out == 1, n, out) if op.stretches else out
    confirmation = checked(True, conflicts <= op.tolerated(len(lengths)), op.evaluate, *lengths)
    known = [int(n) for n in lengths if not is_traced(n)]
    if isinstance(op, BroadcastLengths | FitLengths):
        known = [n for n in known if n != 1]
    elif not isinstance(op, EqualLengths):
        known = []
    return known[0] if known and is_traced(out) else out, confirmation


@jax_funcify.register(AxisLength)
def _axis_length(op: AxisLength, **kwargs: object) -> Callable:
    def axis_length(x: jax.Array) -> int:
        return x.shape[op.axis]

    return axis_length


@jax_funcify.register(LengthCheck)
def _length_check(op: LengthCheck, **kwargs: object) -> Callable:
    def length_check(*lengths: ArrayLike) -> ArrayLike:
        pending = [n.confirmation for n in lengths if isinstance(n, _Presumed)]
        if any(map(is_traced, lengths)):
            out, confirmation = _deferred(op, lengths)
            pending.append(confirmation)
        else:
            out = op.evaluate(*lengths)
        if not pending:
            return out
        if is_traced(out):
            return tied(out, reduce(and_, pending))
        out = _Presumed(out)
        out.confirmation = reduce(and_, pending)
        return out

    return length_check


@jax_funcify.register(Checked)
def _checked(op: Checked, **kwargs: object) -> Callable:
    def after_checks(x: jax.Array, *checks: ArrayLike) -> jax.Array:
        for check in checks:
            if isinstance(check, _Presumed):
                x = tied(x, check.confirmation)
            elif is_traced(check):
                number = jnp.min(check.astype(int), initial=0)
                x = tied(x, number > jnp.iinfo(number.dtype).min)  # True, but XLA cannot tell.
        return x

    return after_checks


@jax_funcify.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, **kwargs: object) -> Callable:
    def broadcast_to(x: jax.Array, *lengths: ArrayLike) -> jax.Array:
        return jnp.broadcast_to(x, op.result_shape(x.shape, concrete(op, lengths)))

    return broadcast_to


@jax_funcify.register(SumToShape)
def _sum_to_shape(op: SumToShape, node: Apply, **kwargs: object) -> Callable:
    accumulator = op.accumulator(node.inputs[0].type.dtype)

    def sum_to_shape(x: jax.Array, *lengths: ArrayLike) -> jax.Array:
        shape = op.result_shape(x.shape, concrete(op, lengths))
        axes = tuple(axis for axis in op.axes if shape[axis] != x.shape[axis])
        if not axes:
            return x
        dtype = jax.dtypes.canonicalize_dtype(accumulator)
        return jnp.sum(x, axes, dtype=dtype, keepdims=True).astype(x.dtype)

    return sum_to_shape
