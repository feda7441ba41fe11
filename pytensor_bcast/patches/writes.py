"""Check a value that is written to a region of static length 1 as any other broadcast."""

from collections.abc import Callable
from typing import Any

from pytensor.tensor import as_tensor_variable, subtensor

from pytensor_bcast import state
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import as_length
from pytensor_bcast.patches.base import Patches


def _inc_subtensor(stock: Callable, x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    """Stock uses `specify_shape` here, which raises `AssertionError` and names no operand."""
    region = getattr(getattr(x, "type", None), "shape", ())
    value = getattr(getattr(y, "type", None), "shape", ())
    if len(value) <= len(region) and not state.is_explicit():
        pairs = zip(value, region[len(region) - len(value) :], strict=True)
        if axes := [axis for axis, pair in enumerate(pairs) if pair == (None, 1)]:
            y = BroadcastTo(axes)(as_tensor_variable(y), *(as_length(1) for _ in axes))
    return stock(x, y, *args, **kwargs)


def apply(patches: Patches) -> None:
    patches.function(subtensor.inc_subtensor, _inc_subtensor)
