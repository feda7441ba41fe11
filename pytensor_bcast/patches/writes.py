"""Errors of `set` and `inc` where a length is 1."""

from collections.abc import Callable
from typing import Any

from pytensor.tensor import as_tensor_variable

from pytensor_bcast import state
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import as_length


def inc_subtensor(stock: Callable, x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    """Stock uses `specify_shape` here, which raises `AssertionError` and names no operand."""
    region = getattr(getattr(x, "type", None), "shape", ())
    value = getattr(getattr(y, "type", None), "shape", ())
    if len(value) <= len(region) and not state.is_explicit():
        pairs = zip(value, region[len(region) - len(value) :], strict=True)
        if axes := [axis for axis, pair in enumerate(pairs) if pair == (None, 1)]:
            y = BroadcastTo(axes)(as_tensor_variable(y), *(as_length(1) for _ in axes))
    return stock(x, y, *args, **kwargs)


def check_stretching(stock: Callable, op: Any, node: Any, x: Any, y: Any, index: Any) -> None:
    """Stock compares the value with `x` and not with `x[index]`, and so refuses a single index."""
    region = (index.shape[0], *x.shape[1:])
    axes = zip(node.inputs[1].type.shape[::-1], y.shape[::-1], region[::-1], strict=False)
    if any(static != 1 and length != wanted for static, length, wanted in axes):
        stock(op, node, x, y, index)
