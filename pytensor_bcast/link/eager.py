"""Dispatch for the broadcasting Ops on PyTorch and MLX, where a length is a scalar array."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck


def register(
    funcify: Any,
    as_length: Callable[[int], Any],
    stretch: Callable[[Any, tuple[int, ...]], Any],
    total: Callable[[Any, Sequence[int]], Any],
    untraced: Callable[[Callable], Callable] = lambda function: function,
) -> None:
    """Register the Ops with a back end's `funcify`.

    `total` sums axes to length 1 and keeps the dtype. `untraced` wraps the functions that branch
    on lengths, which are values here.
    """

    @funcify.register(AxisLength)
    def _axis_length(op: AxisLength, **kwargs: Any) -> Callable:
        def axis_length(x: Any) -> Any:
            return as_length(x.shape[op.axis])

        return axis_length

    @funcify.register(LengthCheck)
    def _length_check(op: LengthCheck, **kwargs: Any) -> Callable:
        def length_check(*lengths: Any) -> Any:
            return as_length(op.evaluate(*lengths))

        return untraced(length_check)

    @funcify.register(Checked)
    def _checked(op: Checked, **kwargs: Any) -> Callable:
        def checked(x: Any, *checks: Any) -> Any:
            return x

        return checked

    @funcify.register(BroadcastTo)
    def _broadcast_to(op: BroadcastTo, **kwargs: Any) -> Callable:
        def broadcast_to(x: Any, *lengths: Any) -> Any:
            return stretch(x, op.result_shape(x.shape, lengths))

        return untraced(broadcast_to)

    @funcify.register(SumToShape)
    def _sum_to_shape(op: SumToShape, **kwargs: Any) -> Callable:
        def sum_to_shape(x: Any, *lengths: Any) -> Any:
            shape = op.result_shape(x.shape, lengths)
            axes = [axis for axis in op.axes if shape[axis] != x.shape[axis]]
            return total(x, axes) if axes else x

        return untraced(sum_to_shape)
