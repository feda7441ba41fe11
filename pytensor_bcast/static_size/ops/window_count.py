"""How many windows fit on an axis. A length is an int, an `Expression` or a symbolic scalar."""

from typing import Any

from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import as_tensor_variable

from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import UnequalLengths


def window_fits(length: Any, window: int) -> tuple[Any, str]:
    """Return the requirement that an axis holds at least one window."""
    message = f"sliding_window_view: a `window_shape` of {window} is longer than its axis."
    return length >= window, message


def count_windows(length: Any, window: int) -> Any:
    """Return the number of windows on an axis.

    A symbolic count is checked, so that a graph that needs only shapes raises too. It is plain
    arithmetic, which the analysis of lengths can follow and JAX computes while tracing.
    """
    if isinstance(length, Constant) and length.data >= window:
        length = int(length.data)
    count = length - (window - 1)
    if not isinstance(length, Variable) or window == 0:
        return count
    _, message = window_fits(length, window)
    fits = UnequalLengths(message).make_node(as_tensor_variable(length) // window, 0)
    return checked(count, fits.outputs)


def covered_length(count: Any, window: int) -> Any:
    """Return the length of the axis that `count` windows cover."""
    return count + (window - 1)
