"""Validate the public functions' arguments. Each error names the function and the argument."""

import operator
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.lib.array_utils import normalize_axis_index
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorLike, TensorVariable

_INT64 = np.iinfo("int64")


def static_int(function: str, name: str, value: Any, minimum: int = _INT64.min) -> int:
    """Return an argument that must be a constant integer of at least `minimum`."""
    if isinstance(value, Constant):
        value = value.data[()]
    if isinstance(value, Variable):
        raise TypeError(
            f"{function}: `{name}` must be known when the graph is built, but {value} is symbolic. "
            "Pass a Python int."
        )
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{function}: `{name}` must be an integer, got {value!r}.") from None
    if not minimum <= number <= _INT64.max:
        rule = {0: "not be negative", 1: "be positive"}.get(minimum) if number < minimum else None
        raise ValueError(f"{function}: `{name}` must {rule or 'fit in int64'}, got {number}.")
    return number


def as_items(function: str, name: str, value: Any) -> tuple[Any, ...]:
    """Return the items of a sequence or a vector of known length; a scalar is one item."""
    is_sequence = isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0
    if is_sequence and isinstance(value, Constant):
        return tuple(value.data)
    if is_sequence and isinstance(value, Variable):
        try:
            vector = pt.as_tensor_variable(value)
            return tuple(vector[i] for i in range(pt.get_vector_length(vector)))
        except (TypeError, ValueError):
            raise ValueError(
                f"{function}: `{name}` must have a known length. Pass a tuple of scalars."
            ) from None
    return tuple(value) if is_sequence else (value,)


def axis_index(function: str, axis: object, ndim: int) -> int:
    """Return `axis` as a non-negative index."""
    return normalize_axis_index(static_int(function, "axis", axis), ndim, f"{function}: `axis`")


def of_rank(function: str, name: str, value: TensorLike, *ranks: int) -> TensorVariable:
    """Return an argument as a tensor that must have one of `ranks`."""
    x = pt.as_tensor_variable(value)
    if x.type.ndim not in ranks:
        hint = " Use `vmap` for a batch." if x.type.ndim > max(ranks) else ""
        raise ValueError(
            f"{function}: `{name}` must have rank {' or '.join(map(str, ranks))}, "
            f"but has rank {x.type.ndim}.{hint}"
        )
    return x


def real(function: str, name: str, x: TensorVariable) -> TensorVariable:
    """Return `x`, or raise if it is complex."""
    if x.type.numpy_dtype.kind == "c":
        raise TypeError(f"{function}: `{name}` must be real, but has dtype {x.type.dtype}.")
    return x


def as_int64(function: str, name: str, x: TensorVariable) -> TensorVariable:
    """Return a tensor of integers or booleans as int64. Larger values are clipped."""
    if x.type.numpy_dtype.kind not in "biu" and 0 not in x.type.shape:
        raise TypeError(f"{function}: `{name}` must hold integers, but has dtype {x.type.dtype}.")
    if x.type.dtype == "uint64":
        # Not `minimum`: PyTensor's C code for it rounds through a double, which then overflows.
        fits = x < np.uint64(2**63)
        return pt.where(fits, pt.where(fits, x, np.uint64(0)).astype("int64"), _INT64.max)
    return x.astype("int64")


def _holds(dtype: np.dtype, number: complex) -> bool:
    """Whether `dtype` can hold a Python number: exactly, or for floats up to rounding."""
    if dtype.kind == "c":
        return all(_holds(np.finfo(dtype).dtype, part) for part in (number.real, number.imag))
    if number.imag != 0:
        return False
    real = number.real
    if dtype.kind == "f":
        return not float(np.finfo(dtype).max) < abs(real) < np.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= real <= high and real == int(real))


def fill_scalar(function: str, value: Any, dtype: str) -> TensorVariable:
    """Return `fill_value` as a scalar of `dtype`, which must be able to hold it."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, Variable):
        fill = of_rank(function, "fill_value", value, 0)
        if not np.can_cast(fill.type.dtype, dtype):
            raise TypeError(
                f"{function}: {dtype} cannot hold every `fill_value` of dtype {fill.type.dtype}. "
                f"Cast it to {dtype}."
            )
        return fill.astype(dtype)
    number = np.asarray(value).item() if np.ndim(value) == 0 else value
    if not isinstance(number, int | float | complex):
        raise TypeError(f"{function}: `fill_value` must be one number, got {value!r}.")
    if not _holds(np.dtype(dtype), number):
        raise ValueError(
            f"{function}: the result has dtype {dtype}, which cannot hold the `fill_value` "
            f"{number!r}. Choose a value of that dtype."
        )
    return pt.constant(np.array(number if dtype.startswith("complex") else number.real, dtype))
