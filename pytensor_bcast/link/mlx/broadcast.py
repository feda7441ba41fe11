"""MLX code for the broadcasting Ops. A length is a scalar array, as in stock's `Shape_i`."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
from pytensor.link.mlx.dispatch import mlx_funcify

from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck


@mlx_funcify.register(AxisLength)
def _axis_length(op: AxisLength, **kwargs: Any) -> Callable:
    def axis_length(x: Any) -> Any:
        return mx.array(x.shape[op.axis], dtype=mx.int64)

    return axis_length


@mlx_funcify.register(LengthCheck)
def _length_check(op: LengthCheck, **kwargs: Any) -> Callable:
    def length_check(*lengths: Any) -> Any:
        return mx.array(op.evaluate(*lengths), dtype=mx.int64)

    return length_check


@mlx_funcify.register(Checked)
def _checked(op: Checked, **kwargs: Any) -> Callable:
    def checked(x: Any, *checks: Any) -> Any:
        return x

    return checked


@mlx_funcify.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, **kwargs: Any) -> Callable:
    def broadcast_to(x: Any, *lengths: Any) -> Any:
        return mx.broadcast_to(x, op.result_shape(x.shape, lengths))

    return broadcast_to


@mlx_funcify.register(SumToShape)
def _sum_to_shape(op: SumToShape, **kwargs: Any) -> Callable:
    def sum_to_shape(x: Any, *lengths: Any) -> Any:
        shape = op.result_shape(x.shape, lengths)
        axes = [axis for axis in op.axes if shape[axis] != x.shape[axis]]
        return x.sum(axes, keepdims=True).astype(x.dtype) if axes else x

    return sum_to_shape
