"""Sliding windows along one axis, and their overlap-add: each is the other's gradient.

They are kept apart from `AsStrided` so that rewrites can tell, whatever the lengths, that a
reduction runs over windows. Windows on several axes are a chain of these Ops.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pytensor.graph.basic import Variable

from pytensor_bcast.static_size.ops.batched import LinearOp, Requirements, Shape
from pytensor_bcast.static_size.ops.window_count import count_windows, covered_length, window_fits


class _Windowed(LinearOp):
    """Windows of length `window` slide along `axis`, which is negative and refers to the base."""

    __props__ = ("window", "axis")
    c_files = ("windows",)

    def __init__(self, window: int, axis: int) -> None:
        self.window = window
        self.axis = axis


class SlidingWindows(_Windowed):
    """Copy out every window. Their elements lie along a new last axis."""

    kernel = "sliding_windows"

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
        return (*operands, count_windows(n, self.window), prod(item), self.window)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return [sliding_window_view(inputs[0], self.window, self.axis).copy()]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return AddWindows(self.window, self.axis)(cotangent)


class AddWindows(_Windowed):
    """Add each window to the place that `SlidingWindows` takes it from."""

    kernel = "add_windows"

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
        return (*operands, count, prod(item), self.window)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        windows = np.moveaxis(inputs[0], self.axis - 1, -2)
        *others, count, _ = windows.shape
        out = np.zeros((*others, count + self.window - 1), windows.dtype)
        for k in range(self.window):
            out[..., k : k + count] += windows[..., k]
        return [np.moveaxis(out, -1, self.axis)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return SlidingWindows(self.window, self.axis)(cotangent)
