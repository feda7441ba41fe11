"""Numba kernels of the reductions over sliding windows.

Inner loops index with unsigned integers, which avoids Numba's test for a negative index.
"""

from collections.abc import Callable

import numpy as np
from numpy import ndarray

from pytensor_bcast.static_size.link.numba.batched import exact_njit, kernel


def _window_reducer(combine: Callable) -> Callable:
    @exact_njit
    def reduce_windows(x: ndarray, window: int, out: ndarray) -> None:
        # Each window is the tail of the block that it starts in and a head of the next block.
        for start in range(0, len(out), window):
            here, last = min(window, len(out) - start), start + window - 1
            tail = x[last]
            for i in range(last - 1, start + here - 2, -1):
                tail = combine(tail, x[i])
            out[start + here - 1] = tail
            for i in range(start + here - 2, start - 1, -1):
                tail = combine(tail, x[np.uint64(i)])
                out[np.uint64(i)] = tail
            if here > 1:
                head = x[last + 1]
                out[start + 1] = combine(out[start + 1], head)
                for k in range(2, here):
                    head = combine(head, x[np.uint64(last + k)])
                    out[np.uint64(start + k)] = combine(out[np.uint64(start + k)], head)

    return reduce_windows


@exact_njit
def _add(a: float, b: float) -> float:
    return a + b


@exact_njit
def _larger(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


_sum_windows = _window_reducer(_add)
_max_windows = _window_reducer(_larger)


@kernel
def window_sum(x: ndarray, n: int, window: int, padding: int, out: ndarray) -> None:
    if padding == 0:
        _sum_windows(x, window, out)
        return
    padded = np.zeros(n + 2 * padding, x.dtype)
    for i in range(n):
        padded[np.uint64(padding + i)] = x[i]
    _sum_windows(padded, window, out)


@kernel
def window_max(x: ndarray, n: int, window: int, out: ndarray) -> None:
    _max_windows(x, window, out)


@kernel
def matched_window_sum(
    values: ndarray,
    x: ndarray,
    peaks: ndarray,
    shape: tuple[int, ...],
    counts: tuple[int, ...],
    window: tuple[int, ...],
    spread: int,
    out: ndarray,
) -> None:
    for i in range(len(out)):
        out[i] = 0
    run, shifts = counts[-1], 1
    for axis in range(len(window) - 1):
        shifts *= window[axis]
    for row in range(len(peaks) // run):
        for shift in range(shifts):
            start, step, r, s = 0, shape[-1], row, shift
            for axis in range(len(window) - 2, -1, -1):
                start += (r % counts[axis] + s % window[axis]) * step
                r, s, step = r // counts[axis], s // window[axis], step * shape[axis]
            first = row * run
            for k in range(start, start + window[-1]):
                source, to = (first, k) if spread else (k, first)
                for j in range(run):
                    matches = x[np.uint64(k + j)] == peaks[np.uint64(first + j)]
                    out[np.uint64(to + j)] += matches * values[np.uint64(source + j)]
