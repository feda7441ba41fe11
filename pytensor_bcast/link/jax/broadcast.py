"""JAX code for the broadcasting Ops. Lengths stay Python ints, and are checked while tracing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, UnstretchedLengths


def _concrete(op: Any, lengths: tuple[Any, ...]) -> tuple[Any, ...]:
    if any(isinstance(n, jax.core.Tracer) and not n.ndim for n in lengths):
        raise NotImplementedError(
            f"{op} needs its lengths while JAX traces the graph, but one is computed from array "
            "values. Take it from a shape or a constant, or use another back end."
        )
    return lengths


@jax_funcify.register(AxisLength)
def _axis_length(op: AxisLength, **kwargs: Any) -> Callable:
    def axis_length(x: Any) -> int:
        return x.shape[op.axis]

    return axis_length


@jax_funcify.register(LengthCheck)
def _length_check(op: LengthCheck, **kwargs: Any) -> Callable:
    def length_check(*lengths: Any) -> int:
        return op.evaluate(*_concrete(op, lengths))

    return length_check


@jax_funcify.register(UnstretchedLengths)
def _unstretched_lengths(op: UnstretchedLengths, **kwargs: Any) -> Callable:
    def unstretched_lengths(first: Any, *others: Any) -> Any:
        # One concrete length may settle it.
        if not isinstance(first, jax.core.Tracer) and first != 1:
            return int(first)
        if any(not isinstance(n, jax.core.Tracer) and n == 1 for n in others):
            return first
        return op.evaluate(*_concrete(op, (first, *others)))

    return unstretched_lengths


@jax_funcify.register(Checked)
def _checked(op: Checked, **kwargs: Any) -> Callable:
    def checked(x: Any, *checks: Any) -> Any:
        return x

    return checked


@jax_funcify.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, **kwargs: Any) -> Callable:
    def broadcast_to(x: Any, *lengths: Any) -> Any:
        return jnp.broadcast_to(x, op.result_shape(x.shape, _concrete(op, lengths)))

    return broadcast_to


@jax_funcify.register(SumToShape)
def _sum_to_shape(op: SumToShape, node: Any, **kwargs: Any) -> Callable:
    accumulator = op.accumulator(node.inputs[0].type.dtype)

    def sum_to_shape(x: Any, *lengths: Any) -> Any:
        shape = op.result_shape(x.shape, _concrete(op, lengths))
        axes = tuple(axis for axis in op.axes if shape[axis] != x.shape[axis])
        if not axes:
            return x
        dtype = jax.dtypes.canonicalize_dtype(accumulator)
        return jnp.sum(x, axes, dtype=dtype, keepdims=True).astype(x.dtype)

    return sum_to_shape
