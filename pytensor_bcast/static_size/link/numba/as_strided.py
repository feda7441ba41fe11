"""The Numba kernel of strided views, of sliding windows, and of their adjoints."""

import numpy as np
from numpy import ndarray

from pytensor_bcast.static_size.link.numba.batched import exact_njit, kernel
from pytensor_bcast.static_size.ops.as_strided import is_inside
from pytensor_bcast.static_size.ops.batched import Shape

_is_inside = exact_njit(is_inside)


@kernel
def strided(
    x: ndarray, size: int, shape: Shape, strides: Shape, offset: int, adjoint: int, out: ndarray
) -> bool:
    """Copy a view out of the base `x`, or if `adjoint`, add the view `x` to a base of zeros."""
    if adjoint:
        for i in range(size):
            out[i] = 0
    view_size, n, step = len(x) if adjoint else len(out), shape[-1], strides[-1]
    if view_size == 0:
        return True
    if not _is_inside(size, shape, strides, offset):
        return False
    for run in range(view_size // n):
        start, rest = offset, run
        for axis in range(len(shape) - 2, 0, -1):
            start += rest % shape[axis] * strides[axis]
            rest //= shape[axis]
        start += rest * strides[0]
        # Unsigned indices avoid Numba's test for a negative index.
        if adjoint:
            for k in range(n):
                out[np.uint64(start + k * step)] += x[np.uint64(run * n + k)]
        else:
            for k in range(n):
                out[np.uint64(run * n + k)] = x[np.uint64(start + k * step)]
    return True
