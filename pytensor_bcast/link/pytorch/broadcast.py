"""PyTorch code for the broadcasting Ops. A length is a scalar array, as in stock's `Shape_i`."""

from collections.abc import Callable
from typing import Any

import torch
from pytensor.link.pytorch.dispatch import pytorch_funcify

from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck


@pytorch_funcify.register(AxisLength)
def _axis_length(op: AxisLength, **kwargs: Any) -> Callable:
    def axis_length(x: Any) -> Any:
        return torch.tensor(x.shape[op.axis], dtype=torch.int64)

    return axis_length


@pytorch_funcify.register(LengthCheck)
def _length_check(op: LengthCheck, **kwargs: Any) -> Callable:
    @torch.compiler.disable  # The lengths are values, which a traced graph cannot branch on.
    def length_check(*lengths: Any) -> Any:
        return torch.tensor(op.evaluate(*lengths), dtype=torch.int64)

    return length_check


@pytorch_funcify.register(Checked)
def _checked(op: Checked, **kwargs: Any) -> Callable:
    def checked(x: Any, *checks: Any) -> Any:
        return x

    return checked


@pytorch_funcify.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, **kwargs: Any) -> Callable:
    @torch.compiler.disable  # The lengths are values, which a traced graph cannot branch on.
    def broadcast_to(x: Any, *lengths: Any) -> Any:
        return torch.broadcast_to(x, op.result_shape(x.shape, lengths)).contiguous()

    return broadcast_to


@pytorch_funcify.register(SumToShape)
def _sum_to_shape(op: SumToShape, **kwargs: Any) -> Callable:
    @torch.compiler.disable  # The lengths are values, which a traced graph cannot branch on.
    def sum_to_shape(x: Any, *lengths: Any) -> Any:
        shape = op.result_shape(x.shape, lengths)
        axes = [axis for axis in op.axes if shape[axis] != x.shape[axis]]
        return x.sum(axes, keepdim=True).to(x.dtype) if axes else x

    return sum_to_shape
