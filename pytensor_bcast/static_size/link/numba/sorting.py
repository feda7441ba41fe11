"""Numba kernels of `unique` and `nms`, and the sort that both use."""

import numpy as np
from numpy import ndarray

from pytensor_bcast.static_size.link.numba.batched import exact_njit, kernel

#: Runs of this length are sorted by counting, which is quadratic but vectorises.
_RUN = 32


@exact_njit
def _sorted_positions(x: ndarray, descending: bool) -> ndarray:
    """Return a stable argsort of `x`, with NaNs last.

    This is a merge sort without branches on the data. Numba's `argsort` is several times slower
    on short rows, and takes seconds to compile.
    """
    n = len(x)
    order, spare_order = np.empty(n, np.int64), np.empty(n, np.int64)
    keys, spare_keys = np.empty(n, x.dtype), np.empty(n, x.dtype)
    # A descending order is the ascending order of the reversed input, reversed.
    count = 0
    for k in range(n):
        i = n - 1 - k if descending else k
        spare_order[count], spare_keys[count] = i, x[i]
        count += x[i] == x[i]

    for start in range(0, count, _RUN):
        run = spare_keys[start : min(start + _RUN, count)]
        for i in range(len(run)):
            key, place = run[i], start
            for j in range(len(run)):
                place += (run[j] < key) | ((run[j] == key) & (j < i))
            order[place], keys[place] = spare_order[start + i], key

    width = _RUN
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right, to = start, middle, start
            while left < middle and right < stop:
                # Store both keys, the larger in the next slot. Choosing one would be a branch.
                a, b = np.uint64(left), np.uint64(right)
                from_right = int(keys[b] < keys[a])
                to_a, to_b = np.uint64(to + from_right), np.uint64(to + 1 - from_right)
                spare_order[to_a], spare_keys[to_a] = order[a], keys[a]
                spare_order[to_b], spare_keys[to_b] = order[b], keys[b]
                left, right, to = left + 1 - from_right, right + from_right, to + 1
            rest = left if left < middle else right
            for k in range(stop - to):
                spare_order[to + k], spare_keys[to + k] = order[rest + k], keys[rest + k]
        order, spare_order, keys, spare_keys = spare_order, order, spare_keys, keys
        width *= 2

    if descending:
        for k in range(count // 2):
            order[k], order[count - 1 - k] = order[count - 1 - k], order[k]
    if count < n:
        for i in range(n):
            if x[i] != x[i]:
                order[count] = i
                count += 1
    return order


@kernel
def unique(
    x: ndarray, n: int, size: int, index: ndarray, inverse: ndarray, counts: ndarray
) -> None:
    order = _sorted_positions(x, False)
    rank, first = 0, order[0] if n else 0
    for k in range(size):
        index[k], counts[k] = first, 0
    for k in range(n):
        i = order[k]
        is_new = (x[i] != x[first]) & (x[first] == x[first])
        rank += is_new
        first += is_new * (i - first)
        inverse[i] = rank
        if rank < size:
            index[rank] = first
            counts[rank] += 1


@kernel
def nms(boxes: ndarray, scores: ndarray, threshold: float, n: int, size: int, out: ndarray) -> None:
    # One row for each coordinate of the boxes kept, so that the loop over them vectorises.
    kept = np.empty((5, min(n, size)))
    count = 0
    for i in _sorted_positions(scores, True):
        if count == size or scores[i] != scores[i]:
            break
        x1, y1 = np.float64(boxes[4 * i]), np.float64(boxes[4 * i + 1])
        x2, y2 = np.float64(boxes[4 * i + 2]), np.float64(boxes[4 * i + 3])
        if not (x1 < x2 and y1 < y2):
            # Without an area, or with a NaN, a box overlaps nothing, like a point.
            x1 = y1 = x2 = y2 = np.float64(0)
        area = (x2 - x1) * (y2 - y1)
        overlaps = 0
        for j in range(count):
            width = min(x2, kept[2, j]) - max(x1, kept[0, j])
            height = min(y2, kept[3, j]) - max(y1, kept[1, j])
            shared = width * height
            ratio = shared / (kept[4, j] + area - shared)
            overlaps += (ratio if (width > 0) & (height > 0) else 0.0) > threshold
        if overlaps == 0:
            kept[0, count], kept[1, count], kept[2, count], kept[3, count] = x1, y1, x2, y2
            kept[4, count], out[count] = area, i
            count += 1
    for k in range(count, size):
        out[k] = -1
