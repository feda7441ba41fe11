"""Kernels of strided reading and of the overlap-add."""

from numpy import ndarray

from pytensor_bcast.static_size.link.numba.batched import exact_njit, kernel_of
from pytensor_bcast.static_size.ops.as_strided import AsStrided, OverlapAdd


@exact_njit
def _is_inside(size: int, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> bool:
    if not 0 <= offset < size:
        return False
    below, above = offset, size - 1 - offset
    for axis in range(len(shape)):
        moves, step = shape[axis] - 1, strides[axis]
        if moves == 0:
            continue
        # Divide the room that is left: multiplying the stride could overflow.
        if step > above // moves or step < -(below // moves):
            return False
        above -= moves * max(step, 0)
        below += moves * min(step, 0)
    return True


@exact_njit
def _start_of(run: int, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> int:
    """Return the position in the base of a run along the last axis of the view."""
    for axis in range(len(shape) - 2, 0, -1):
        offset += run % shape[axis] * strides[axis]
        run //= shape[axis]
    return offset + run * strides[0]


@kernel_of(AsStrided)
def as_strided(
    base: ndarray,
    size: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    view: ndarray,
) -> bool:
    if len(view) == 0:
        return True
    if not _is_inside(size, shape, strides, offset):
        return False
    n, step = shape[-1], strides[-1]
    for run in range(len(view) // n):
        start = _start_of(run, shape, strides, offset)
        for k in range(n):
            view[run * n + k] = base[start + k * step]
    return True


@kernel_of(OverlapAdd)
def overlap_add(
    view: ndarray,
    size: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    base: ndarray,
) -> bool:
    for i in range(size):
        base[i] = 0
    if len(view) == 0:
        return True
    if not _is_inside(size, shape, strides, offset):
        return False
    n, step = shape[-1], strides[-1]
    for run in range(len(view) // n):
        start = _start_of(run, shape, strides, offset)
        for k in range(n):
            base[start + k * step] += view[run * n + k]
    return True
