"""Fixed-size forms of the operations that count or repeat values."""

from typing import overload

import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.static_size.arguments import (
    as_int64,
    axis_index,
    fill_scalar,
    of_rank,
    real,
    static_int,
)
from pytensor_bcast.static_size.ops.batched import symbolic_shape
from pytensor_bcast.static_size.ops.gather import Gather, ScatterAdd
from pytensor_bcast.static_size.ops.repeat import RepeatIndex
from pytensor_bcast.static_size.ops.unique import StaticUnique


@overload
def unique(x: TensorLike, *, size: int, fill_value: TensorLike | None = None) -> TensorVariable: ...
@overload
def unique(
    x: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int,
    fill_value: TensorLike | None = None,
) -> TensorVariable | tuple[TensorVariable, ...]: ...
def unique(
    x: TensorLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    *,
    size: int,
    fill_value: TensorLike | None = None,
) -> TensorVariable | tuple[TensorVariable, ...]:
    """Return the `size` smallest distinct elements of the flattened `x`, in ascending order.

    NaNs count as one value, which comes last. The gradient of a value goes to its first occurrence.

    Parameters
    ----------
    x : tensor_like
        Real.
    return_index : bool
        Also return where each value first occurs, padded with the position of the minimum.
    return_inverse : bool
        Also return the rank of each element among the distinct values, in the shape of `x`. It is
        `size` or more for a value that was cut off.
    return_counts : bool
        Also return how often each value occurs, padded with 0.
    size : int
        The length of the result, which is cut or padded to it.
    fill_value : scalar, optional
        The padding. By default it is the minimum, and `x` must not be empty.

    Returns
    -------
    TensorVariable or tuple of TensorVariable
        The values, followed by whatever else was asked for.

    Examples
    --------
    >>> values, counts = unique([3, 1, 3], return_counts=True, size=3, fill_value=99)
    >>> values.eval().tolist(), counts.eval().tolist()
    ([1, 3, 99], [1, 2, 0])
    """
    x = real("unique", "x", pt.as_tensor_variable(x))
    size = static_int("unique", "size", size, 0)
    allow_empty = fill_value is not None or size == 0
    node = StaticUnique(size, x.type.ndim, allow_empty).make_node(x)
    index, inverse, counts = map(pt.as_tensor_variable, node.outputs)
    values = Gather(x.type.ndim, 0)(x, index)
    if fill_value is not None:
        values = pt.where(counts > 0, values, fill_scalar("unique", fill_value, x.type.dtype))
    wanted = (return_index, return_inverse, return_counts)
    extras = [
        out for out, is_wanted in zip((index, inverse, counts), wanted, strict=True) if is_wanted
    ]
    return (values, *extras) if extras else values


def repeat(
    x: TensorLike, repeats: TensorLike, axis: int | None = None, *, total_repeat_length: int
) -> TensorVariable:
    """Repeat each slice of `x`, to a result of fixed length. It is differentiable.

    Parameters
    ----------
    x : tensor_like
    repeats : int or tensor_like
        One count for all slices, or one for each. A negative count raises.
    axis : int, optional
        The axis to repeat along. By default `x` is flattened.
    total_repeat_length : int
        The length of that axis in the result. As in `jax.numpy`, the result is cut to it, or padded
        with the last slice of `x`.

    Examples
    --------
    >>> repeat([1, 2, 3], [2, 0, 1], total_repeat_length=5).eval().tolist()
    [1, 1, 3, 3, 3]
    """
    x, repeats = pt.as_tensor_variable(x), of_rank("repeat", "repeats", repeats, 0, 1)
    op = RepeatIndex(static_int("repeat", "total_repeat_length", total_repeat_length, 0))
    counts = pt.atleast_1d(as_int64("repeat", "repeats", repeats))
    if isinstance(repeats, Constant):
        op.check_values((), (), repeats.data)
    if axis is None:
        axis, gather = 0, Gather(x.type.ndim, 0)
    else:
        axis, gather = axis_index("repeat", axis, x.type.ndim), Gather(1, x.type.ndim - 1)
        x = pt.moveaxis(x, axis, 0)
    return pt.moveaxis(gather(x, op(counts, *symbolic_shape(x)[: gather.ndim])), 0, axis)


def bincount(x: TensorLike, weights: TensorLike | None = None, *, length: int) -> TensorVariable:
    """Count how often each of `0, ..., length - 1` occurs. It is differentiable in `weights`.

    Parameters
    ----------
    x : tensor_like
        A vector of integers. As in `jax.numpy`, a value of `length` or more is dropped, and a
        negative one counts as 0.
    weights : tensor_like, optional
        What each element of `x` adds to its bin, in place of 1.
    length : int
        The number of bins.

    Returns
    -------
    TensorVariable
        The bins. Their dtype is that of `weights.sum()`, or int64 without weights.

    Examples
    --------
    >>> bincount([1, 1, 2, 7], length=4).eval()
    array([0, 2, 1, 0])
    """
    index = as_int64("bincount", "x", of_rank("bincount", "x", x, 1))
    index = pt.where(index < 0, 0, index)  # On C, `maximum` overflows near the largest int64.
    length = static_int("bincount", "length", length, 0)
    if weights is None:
        return ScatterAdd(1, 0)(pt.ones_like(index), index, length)
    weights = of_rank("bincount", "weights", weights, 1)
    total = weights.sum()
    # Accumulate in the dtype that `sum` uses: float32 would stop counting at 2**24.
    bins = ScatterAdd(1, 0)(weights.astype(total.owner.op.acc_dtype), index, length)
    return bins.astype(total.type.dtype)
