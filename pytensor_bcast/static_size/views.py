"""Strided views and sliding windows. The results are copies, which never alias their input."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.static_size.arguments import as_int64, as_items, axis_index, of_rank, static_int
from pytensor_bcast.static_size.ops.as_strided import AsStrided
from pytensor_bcast.static_size.ops.sliding_window import SlidingWindows

Integers = Sequence[int | Variable] | int | np.ndarray | Variable


def _integer(name: str, value: object, *minimum: int) -> TensorVariable:
    if isinstance(value, Variable) and not isinstance(value, Constant):
        return as_int64("as_strided", name, of_rank("as_strided", name, value, 0))
    return pt.constant(np.int64(static_int("as_strided", name, value, *minimum)))


def as_strided(
    x: TensorLike, shape: Integers, strides: Integers, offset: int | Variable = 0
) -> TensorVariable:
    """Return the tensor whose element at `index` is `x.ravel()[offset + dot(index, strides)]`.

    Strides and offset count elements in the C order of `x`, whatever its memory layout. Under
    `vmap` they are relative to each example. The gradient sums over elements that overlap.

    Parameters
    ----------
    x : tensor_like
    shape : sequence of int or integer scalars
        The shape of the result. Under `vmap` it must be the same for all examples.
    strides : sequence of int or integer scalars
        One for each axis of the result. They may be zero or negative.
    offset : int or integer scalar
        The position of the first element.

    Raises
    ------
    ValueError
        When an element would lie outside `x`.

    Examples
    --------
    >>> as_strided([0, 1, 2, 3], (2, 2), (1, 1), 1).eval().tolist()
    [[1, 2], [2, 3]]
    """
    x = pt.as_tensor_variable(x)
    lengths = [_integer("shape", n, 0) for n in as_items("as_strided", "shape", shape)]
    layout = [_integer("offset", offset)]
    layout += [_integer("strides", n) for n in as_items("as_strided", "strides", strides)]
    if len(layout) - 1 != len(lengths):
        raise ValueError(
            f"as_strided: `strides` must have one entry for each of the {len(lengths)} axes of "
            f"`shape`, but has {len(layout) - 1}."
        )
    op = AsStrided(x.type.ndim, len(lengths))
    constants = tuple(int(n.data) for n in lengths + layout if isinstance(n, Constant))
    if None not in x.type.shape and len(constants) == len(lengths + layout):
        op.check_values([x.type.shape], constants[: len(lengths)], *constants[len(lengths) :])
    return op(x, *layout, *lengths)


def sliding_window_view(
    x: TensorLike, window_shape: int | Sequence[int], axis: int | Sequence[int] | None = None
) -> TensorVariable:
    """Return every window of `x`, as `numpy.lib.stride_tricks.sliding_window_view` does.

    A `sum`, `mean`, `max` or `min` over window axes compiles to a reduction that never builds the
    windows, and so does its gradient.

    Parameters
    ----------
    x : tensor_like
    window_shape : int or sequence of int
        The length of the window on each axis in `axis`.
    axis : int or sequence of int, optional
        The axes to slide along; one may be given more than once. By default, all of them.

    Returns
    -------
    TensorVariable
        Each axis in `axis` has one entry for each window position, and the window axes come last.

    Examples
    --------
    >>> sliding_window_view([1.0, 2.0, 4.0, 8.0], 2).mean(-1).eval().tolist()
    [1.5, 3.0, 6.0]
    """
    name, x = "sliding_window_view", pt.as_tensor_variable(x)
    window_shape = as_items(name, "window_shape", window_shape)
    windows = [static_int(name, "window_shape", n, 0) for n in window_shape]
    given = range(x.type.ndim) if axis is None else as_items(name, "axis", axis)
    axes = [axis_index(name, a, x.type.ndim) for a in given]
    if len(windows) != len(axes):
        raise ValueError(
            f"{name}: `window_shape` must have one entry for each of the {len(axes)} axes "
            f"{'of `x`' if axis is None else 'in `axis`'}, but has {len(windows)}."
        )
    for window, a in zip(windows, axes, strict=True):
        x = SlidingWindows(window, a - x.type.ndim)(x)
    return x
