"""Reductions over sliding windows on the last axes, computed without building the windows.

The native kernels cut an axis into blocks of one window's length. A window is then the tail of
one block and the head of the next, so the cost does not grow with the window. Nothing is ever
subtracted, so a NaN, an infinity or a huge value affects only the windows that hold it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Variable
from pytensor.tensor.type import discrete_dtypes

from pytensor_bcast.compat import is_disconnected
from pytensor_bcast.static_size.ops.batched import (
    BatchedOp,
    LinearOp,
    Requirements,
    Shape,
    zero_gradient,
)
from pytensor_bcast.static_size.ops.sliding_window import count_windows, covered_length, window_fits


class WindowSum(LinearOp):
    """The sum of each window.

    With `spread` it is the adjoint: the input has one value for each window, and each output
    element is the sum over the windows that contain it.
    """

    __props__ = ("window", "spread")
    c_files = ("window_reduce",)
    kernel = "window_sum"
    core_ndims = (1,)

    def __init__(self, window: int, spread: bool) -> None:
        self.window = window
        self.spread = spread

    @property
    def padding(self) -> int:
        """The zero padding at each end with which the adjoint is an ordinary window sum."""
        return self.window - 1 if self.spread else 0

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [((covered_length if self.spread else count_windows)(shapes[0][0], self.window),)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        if not self.spread:
            yield window_fits(shapes[0][0], self.window)

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, shapes[0][0], self.window, self.padding)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        [x] = inputs
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(self.padding, self.padding)])
        return [sliding_window_view(padded, self.window, -1).sum(-1)]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return WindowSum(self.window, not self.spread)(cotangent)


class WindowMax(BatchedOp):
    """The maximum of each window. As in PyTensor's `max`, every tie gets the whole gradient."""

    __props__ = ("window",)
    c_files = ("window_reduce",)
    kernel = "window_max"
    core_ndims = (1,)

    def __init__(self, window: int) -> None:
        self.window = window

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [(count_windows(shapes[0][0], self.window),)]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        yield window_fits(shapes[0][0], self.window)

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, shapes[0][0], self.window)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        return [sliding_window_view(inputs[0], self.window, -1).max(-1)]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        if inputs[0].type.dtype in discrete_dtypes:
            return [zero_gradient(inputs[0])]
        return [MatchedWindowSum((self.window,), spread=True)(*cotangents, *inputs, *outputs)]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        if is_disconnected(tangents[0]):
            return [disconnected_type()]
        return [MatchedWindowSum((self.window,), spread=False)(*tangents, *inputs, *outputs)]


class MatchedWindowSum(LinearOp):
    """The derivatives of a maximum over windows on the last `len(window)` axes.

    `MatchedWindowSum(...)(values, x, peaks)` is a `WindowSum` of `values` that keeps only the
    terms for which the element of `x` equals the window's maximum in `peaks`.
    """

    __props__ = ("window", "spread")
    c_files = ("window_reduce",)
    kernel = "matched_window_sum"

    def __init__(self, window: tuple[int, ...], spread: bool) -> None:
        self.window = window
        self.spread = spread

    @property
    def core_ndims(self) -> tuple[int, ...]:
        return (len(self.window),) * 3

    def core_output_shapes(self, shapes: Sequence[Shape], lengths: Shape) -> list[Shape]:
        return [shapes[1 if self.spread else 2]]

    def requirements(self, shapes: Sequence[Shape], lengths: Shape) -> Requirements:
        message = "The operands do not match the windows."
        for given, n, count, window in zip(*shapes, self.window, strict=True):
            yield window_fits(n, window)
            yield count == count_windows(n, window), message
            yield given == (count if self.spread else n), message

    def kernel_arguments(self, operands: Shape, shapes: Sequence[Shape], lengths: Shape) -> Shape:
        return (*operands, shapes[1], shapes[2], self.window, self.spread)

    def compute(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        values, x, peaks = inputs
        counts = peaks.shape[-len(self.window) :]
        out = np.zeros(x.shape if self.spread else peaks.shape, values.dtype)
        for shift in np.ndindex(self.window):
            part: Any = (..., *(slice(k, k + n) for k, n in zip(shift, counts, strict=True)))
            if self.spread:
                out[part] += (x[part] == peaks) * values
            else:
                out += (x[part] == peaks) * values[part]
        return [out]

    def transpose(self, cotangent: Variable, *inputs: Variable) -> Variable:
        return MatchedWindowSum(self.window, not self.spread)(cotangent, *inputs[1:])
