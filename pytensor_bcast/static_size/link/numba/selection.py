"""Numba kernels of `nonzero`, `repeat`, gather and scatter-add."""

from numpy import ndarray

from pytensor_bcast.static_size.link.numba.batched import kernel


@kernel
def nonzero(x: ndarray, shape: tuple[int, ...], size: int, out: ndarray) -> None:
    ndim = len(shape)
    end = 0
    # Store each position, but advance only after a nonzero one. A branch would mispredict.
    for i in range(len(x)):
        if end >= len(out):
            break
        out[end] = i
        end += ndim * (x[i] != 0)
    for k in range(end, len(out)):
        out[k] = -1
    if ndim > 1:
        for row in range(0, end, ndim):
            for axis in range(ndim - 1, 0, -1):
                out[row + axis] = out[row] % shape[axis]
                out[row] //= shape[axis]


@kernel
def repeat_index(repeats: ndarray, count: int, n: int, size: int, out: ndarray) -> bool:
    for i in range(count):
        if repeats[i] < 0:
            return False
    filled = 0
    for i in range(n):
        for _ in range(min(repeats[0 if count == 1 else i], size - filled)):
            out[filled] = i
            filled += 1
    for k in range(filled, size):
        out[k] = n - 1
    return True


@kernel
def gather(x: ndarray, index: ndarray, size: int, n: int, item: int, out: ndarray) -> None:
    for i in range(size):
        if 0 <= index[i] < n:
            for k in range(item):
                out[i * item + k] = x[index[i] * item + k]
        else:
            for k in range(item):
                out[i * item + k] = 0


@kernel
def scatter_add(items: ndarray, index: ndarray, size: int, n: int, item: int, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = 0
    for i in range(size):
        if 0 <= index[i] < n:
            for k in range(item):
                out[index[i] * item + k] += items[i * item + k]
