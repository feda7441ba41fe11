"""Sliding windows along one axis, and their overlap-add. Each Op is the other's gradient.

They share the C and Numba kernel of `AsStrided`, but are separate Ops so that rewrites can
recognise a reduction over windows even when the lengths are unknown. Windows on several axes are
a chain of these Ops.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import as_tensor_variable

from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import UnequalLengths
from pytensor_bcast.static_size.ops.batched import LinearOp, Requirements, Shape


def window_fits(length: Any, window: int) -> tuple[Any, str]:
    """Return the requirement that an axis holds at least one window."""
    message = f"sliding_window_view: a `window_shape` of {window} is longer than its axis."
    return length >= window, message


def count_windows(length: Any, window: int) -> Any:
    """Return the number of windows on an axis whose length is an int, `Expression` or variable.

    A symbolic count carries the check that the window fits, so a graph that needs only shapes
    raises too. It is plain arithmetic, which the length analysis can follow and JAX can compute
    while tracing.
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


class _Windowed(LinearOp):
    """An Op on windows of length `window` that slide along the negative `axis` of a base array."""

    __props__ = ("window", "axis")
    c_files = ("as_strided",)
    kernel = "strided"

    def __init__(self, window: int, axis: int) -> None:
        self.window = window
        self.axis = axis

    def _layout(self, count: Any, item: Any) -> Shape:
        """Return the base's size, and the shape, strides and offset of the windows in it."""
        return covered_length(count, self.window) * item, (count * item, self.window), (1, item), 0


class SlidingWindows(_Windowed):
    """Copy out every window. Their elements lie along a new last axis."""

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (-self.axis,)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        n, *item = shapes[0]
        return [(count_windows(n, self.window), *item, self.window)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        yield window_fits(shapes[0][0], self.window)

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        n, *item = shapes[0]
        return (*operands, *self._layout(count_windows(n, self.window), prod(item)), False)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return [sliding_window_view(inputs[0], self.window, self.axis).copy()]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return AddWindows(self.window, self.axis)(cotangent)


class AddWindows(_Windowed):
    """Add each window to the position that `SlidingWindows` takes it from."""

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (1 - self.axis,)

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        count, *item, _ = shapes[0]
        return [(covered_length(count, self.window), *item)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        yield shapes[0][-1] == self.window, "The last axis must have the length `window_shape`."

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        count, *item, _ = shapes[0]
        return (*operands, *self._layout(count, prod(item)), True)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        windows = np.moveaxis(inputs[0], self.axis - 1, -2)
        *others, count, _ = windows.shape
        out = np.zeros((*others, count + self.window - 1), windows.dtype)
        for k in range(self.window):
            out[..., k : k + count] += windows[..., k]
        return [np.moveaxis(out, -1, self.axis)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return SlidingWindows(self.window, self.axis)(cotangent)
