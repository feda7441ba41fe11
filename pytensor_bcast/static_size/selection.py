"""Fixed-size selection by a mask: `nonzero` and what builds on it."""

from math import prod

import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.static_size.arguments import (
    as_items,
    axis_index,
    fill_scalar,
    of_rank,
    static_int,
)
from pytensor_bcast.static_size.ops.batched import symbolic_shape
from pytensor_bcast.static_size.ops.gather import Gather
from pytensor_bcast.static_size.ops.nonzero import StaticNonzero


def _index_fills(function: str, fill_value: TensorLike | None, ndim: int) -> list[TensorVariable]:
    """Return one fill for each axis."""
    fills = as_items(function, "fill_value", 0 if fill_value is None else fill_value)
    if not isinstance(fill_value, tuple | list) and getattr(fill_value, "ndim", 0) == 0:
        fills *= ndim
    if len(fills) != ndim:
        raise ValueError(
            f"{function}: `fill_value` must be one number or one for each of the {ndim} axes, "
            f"but has {len(fills)}."
        )
    return [fill_scalar(function, fill, "int64") for fill in fills]


def _index_vectors(
    function: str, x: TensorVariable, size: int, fill_value: TensorLike | None, flat: bool
) -> tuple[TensorVariable, ...]:
    rows = StaticNonzero(static_int(function, "size", size, 0), x.type.ndim, flat)(x)
    fills = _index_fills(function, fill_value, rows.type.shape[1])
    return tuple(pt.where(rows[:, i] < 0, fill, rows[:, i]) for i, fill in enumerate(fills))


def nonzero(x: TensorLike, *, size: int, fill_value: TensorLike = 0) -> tuple[TensorVariable, ...]:
    """Return the indices of the first `size` nonzero elements, in C order. NaN is nonzero.

    Parameters
    ----------
    x : tensor_like
        Of rank 1 or more.
    size : int
        The length of the result, which is cut or padded to it.
    fill_value : int or tuple of int
        The padding: one index, or one for each axis.

    Returns
    -------
    tuple of TensorVariable
        One int64 vector for each axis of `x`.

    Examples
    --------
    >>> rows, columns = nonzero([[0, 3], [4, 0]], size=3, fill_value=(-1, -2))
    >>> rows.eval(), columns.eval()
    (array([ 0,  1, -1]), array([ 1,  0, -2]))
    """
    x = pt.as_tensor_variable(x)
    if x.type.ndim == 0:
        raise ValueError("nonzero: `x` must have rank 1 or more. Use `flatnonzero` for a scalar.")
    return _index_vectors("nonzero", x, size, fill_value, flat=False)


def flatnonzero(x: TensorLike, *, size: int, fill_value: TensorLike = 0) -> TensorVariable:
    """Return the indices of the first `size` nonzero elements of the flattened `x`.

    Parameters
    ----------
    x : tensor_like
    size : int
        The length of the result, which is cut or padded to it.
    fill_value : int
        The padding.

    Examples
    --------
    >>> flatnonzero([[0, 3], [4, 0]], size=3, fill_value=-1).eval()
    array([ 1,  2, -1])
    """
    return _index_vectors("flatnonzero", pt.as_tensor_variable(x), size, fill_value, flat=True)[0]


def argwhere(x: TensorLike, *, size: int, fill_value: TensorLike = 0) -> TensorVariable:
    """Return the indices of the first `size` nonzero elements, one row for each.

    Parameters
    ----------
    x : tensor_like
    size : int
        The number of rows of the result, which is cut or padded to it.
    fill_value : int or tuple of int
        The padding: one index, or one for each axis.

    Examples
    --------
    >>> argwhere([[0, 3], [4, 0]], size=3, fill_value=-1).eval().tolist()
    [[0, 1], [1, 0], [-1, -1]]
    """
    x = pt.as_tensor_variable(x)
    size, ndim = static_int("argwhere", "size", size, 0), x.type.ndim
    fills = _index_fills("argwhere", fill_value, ndim)
    if ndim == 0:
        return pt.zeros((size, 0), dtype="int64")
    rows = StaticNonzero(size, ndim, flat=False)(x)
    return pt.where(rows < 0, pt.stack(fills), rows)


def compress(
    condition: TensorLike,
    x: TensorLike,
    axis: int | None = None,
    *,
    size: int,
    fill_value: TensorLike = 0,
) -> TensorVariable:
    """Return the first `size` slices of `x` for which `condition` holds. It is differentiable.

    Parameters
    ----------
    condition : tensor_like
        A vector. As in `jax.numpy`, where it and the axis differ in length, the rest of the longer
        one is ignored.
    x : tensor_like
    axis : int, optional
        The axis to select along. By default `x` is flattened.
    size : int
        The length of that axis in the result, which is cut or padded to it.
    fill_value : scalar
        The padding.

    Examples
    --------
    >>> compress([True, False, True], [1.0, 2.0, 3.0], size=3, fill_value=-1).eval().tolist()
    [1.0, 3.0, -1.0]
    """
    condition, x = of_rank("compress", "condition", condition, 1), pt.as_tensor_variable(x)
    size = static_int("compress", "size", size, 0)
    fill = fill_scalar("compress", fill_value, x.type.dtype)
    index = flatnonzero(condition, size=size, fill_value=-1)
    if axis is None:
        axis, gather = 0, Gather(x.type.ndim, 0)
    else:
        axis, gather = axis_index("compress", axis, x.type.ndim), Gather(1, x.type.ndim - 1)
        x = pt.moveaxis(x, axis, 0)
    found = (index >= 0) & (index < prod(symbolic_shape(x)[: gather.ndim]))
    padded = pt.where(pt.shape_padright(found, gather.item_ndim), gather(x, index), fill)
    return pt.moveaxis(padded, 0, axis)
