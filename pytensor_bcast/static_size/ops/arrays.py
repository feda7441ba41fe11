"""Array operations that work on NumPy and JAX arrays, so that one `compute` serves both.

NumPy arrays may have leading batch axes. JAX arrays have none, since `jax.vmap` maps over them.
"""

from math import prod
from typing import Any, TypeAlias

import numpy as np

#: A NumPy or JAX array. Its `__array_namespace__()` is `numpy` or `jax.numpy`.
Array: TypeAlias = Any


def flatten_core(x: Array, ndim: int) -> Array:
    """Flatten the last `ndim` axes. Reshaping to -1 would fail for an empty array."""
    cut = x.ndim - ndim
    return x.reshape((*x.shape[:cut], prod(x.shape[cut:])))


def take(x: Array, index: Array) -> Array:
    """Return `x[index]` for each example, with zeros where the index is out of range."""
    xp, axis = x.__array_namespace__(), index.ndim - 1
    n, *item = x.shape[axis:]
    if x.size == 0:
        return xp.zeros((*index.shape, *item), x.dtype)
    index = index.reshape(index.shape + (1,) * len(item))
    valid = (index >= 0) & (index < n)
    found = xp.take_along_axis(x, xp.where(valid, index, 0), axis)
    return xp.where(valid, found, xp.zeros((), x.dtype))


def add_at(items: Array, index: Array, n: int) -> Array:
    """Add each example's items to `n` zeros at `index`. An index out of range is dropped."""
    xp, batch, item = items.__array_namespace__(), index.shape[:-1], items.shape[index.ndim :]
    out, valid = xp.zeros((prod(batch) * n, *item), items.dtype), (index >= 0) & (index < n)
    if xp is np:
        starts = n * np.arange(prod(batch)).reshape(*batch, 1)
        np.add.at(out, (starts + index)[valid], items[valid])
    elif out.size:
        # JAX would count a negative index from the end, and wrap a large one to 32 bits.
        out = out.at[xp.where(valid, index, n)].add(items, mode="drop")
    return out.reshape(*batch, n, *item)
