"""The number of windows that fit on an axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable

from pytensor_bcast.ops.batched import IndexOp, Requirements, Shape


def window_fits(length: Any, window: int) -> tuple[Any, str]:
    """Return the requirement that an axis holds at least one window."""
    message = f"sliding_window_view: a `window_shape` of {window} is longer than its axis."
    return length >= window, message


class WindowCount(IndexOp):
    """`length - window + 1`, checked, so that a graph that needs only shapes raises too."""

    __props__ = ("window",)
    c_files = ("windows",)
    kernel = "window_count"

    def __init__(self, window: int) -> None:
        self.window = window

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return ()

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [()]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        yield window_fits(lengths[0], self.window)

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*lengths, self.window)

    def compute(self, *inputs: Any) -> Sequence[np.ndarray]:
        return [np.array(inputs[0] - self.window + 1)]


def count_windows(length: Any, window: int) -> Any:
    """Return the number of windows on an axis, for any kind of length."""
    if isinstance(length, Constant) and length.data >= window:
        length = int(length.data)
    return WindowCount(window)(length) if isinstance(length, Variable) else length - (window - 1)


def covered_length(count: Any, window: int) -> Any:
    """Return the length of the axis that `count` windows cover."""
    if isinstance(count, Variable) and count.owner and count.owner.op == WindowCount(window):
        return count.owner.inputs[0]
    return count + (window - 1)
