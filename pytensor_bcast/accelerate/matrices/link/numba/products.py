"""The product of two batches of matrices, of which either may be one that is stretched."""

# Numba ignores annotations, and infers these types.
# mypy: allow-untyped-defs

import numpy as np

from pytensor_bcast.accelerate.matrices.link.numba.lapack import N, T, gemm, gemv
from pytensor_bcast.accelerate.matrices.link.numba.steps import (
    allocating,
    compiled,
    copy,
    for_blas,
    keep_small,
    packed,
    row_step,
)
from pytensor_bcast.accelerate.matrices.link.numba.views import block, stacked, transposed

#: Up to so many multiplications, loops are quicker than a call of BLAS for each matrix.
LARGEST_PRODUCT = 64
#: A shared matrix of so many elements is read only once, if the others have fewer than so many
#: rows or columns. That is worth copying those into one matrix.
LARGE_SHARED, NARROW = 400, 16


@compiled
def _loops(a, b, out):
    keep_small()
    size, rows, columns = out.shape
    for start in range(0, size, 32):
        for i in range(rows):
            for j in range(columns):
                for e in range(start, min(start + 32, size)):
                    example, total = np.uintp(e), 0.0
                    for k in range(a.shape[2]):
                        total += a[example, i, k] * b[example, k, j]
                    out[example, i, j] = total


@compiled
def _blas(a, b, out):
    """BLAS reads a row-major matrix as its transpose, so it gets ``out.T = b.T @ a.T``."""
    keep_small()
    is_vector = min(out.shape[1], out.shape[2]) == 1
    if out.shape[1] == 1:
        a, b = transposed(b), transposed(a)
    (size, m, k), n = a.shape, b.shape[2]
    a_turn, a_step = (N, row_step(a)) if row_step(a) else (T, row_step(transposed(a)))
    b_turn, b_step = (N, row_step(b)) if row_step(b) else (T, row_step(transposed(b)))
    for e in range(size):
        if not is_vector:
            gemm((b_turn, a_turn, n, m, k, 1.0, b[e], b_step, a[e], a_step, 0.0, out[e], n))
        elif a_turn == N:
            gemv((T, k, m, 1.0, a[e], a_step, b[e], b_step, 0.0, out[e], 1))
        else:
            gemv((N, m, k, 1.0, a[e], a_step, b[e], b_step, 0.0, out[e], 1))


@allocating
def product(a, b, out):
    keep_small()
    (size, m, k), n = a.shape, b.shape[2]
    work, result = m * k * n, out
    is_turned = size > 1 and a.strides[0] == 0 and n < NARROW and m * k >= LARGE_SHARED
    if is_turned:
        a, b = transposed(b), transposed(a)
        result = block(np.empty((size, n, m), out.dtype), 0, size)
    target = result
    if size > 1 and b.strides[0] == 0:
        is_stack = a.shape[1] == 1 or a.strides[0] == a.shape[1] * a.strides[1]
        is_worth_a_copy = a.shape[1] < NARROW and k * b.shape[2] >= LARGE_SHARED
        if is_stack or (a.strides[0] and is_worth_a_copy):
            a = stacked(a if is_stack else packed(a))
            b, target, work = block(b, 0, 1), stacked(result), work * size
    if work <= LARGEST_PRODUCT:
        _loops(a, b, target)
    else:
        _blas(for_blas(a), for_blas(b), target)
    if is_turned:
        copy(transposed(result), out)
