"""The steps that the kernels are made of. Each runs loops if they are quick, and else LAPACK.

The first axis of each array holds the examples. The innermost loop runs over those, `e`, since a
loop over three columns costs more to start than to run.
"""

# Numba ignores annotations, and infers these types.
# mypy: allow-untyped-defs

import numpy as np
from numba import types
from numba.extending import intrinsic
from pytensor.link.numba.dispatch.basic import numba_njit

from pytensor_bcast.accelerate.matrices.link.numba.lapack import (
    L,
    N,
    R,
    T,
    U,
    getrf,
    potrf,
    trsm,
    trsv,
)
from pytensor_bcast.accelerate.matrices.link.numba.views import block, transposed

#: The largest matrices that loops factor, and the largest `n * n * columns` that they solve for.
LARGEST_FACTORED, LARGEST_SYSTEM = 10, 256

allocating = numba_njit(fastmath=False, error_model="numpy", _nrt=True)
#: For the functions that allocate nothing. Without reference counts, a view costs nothing.
compiled = numba_njit(fastmath=False, error_model="numpy", _nrt=False)


@intrinsic
def keep_small(typing_context):
    """Stop LLVM from inlining or vectorising the caller. That doubles compile time for no gain."""

    def generate(context, builder, signature, values):
        builder.function.attributes.add("optsize")
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


@compiled
def copy(source, target):
    keep_small()
    size, rows, columns = target.shape
    if size > columns:
        for i in range(rows):
            for j in range(columns):
                for e in range(size):
                    target[e, i, j] = source[e, i, j]
    else:
        for e in range(size):
            for i in range(rows):
                for j in range(columns):
                    target[e, i, j] = source[e, i, j]


@allocating
def packed(a):
    """Return a row-major copy. A stretched matrix is copied once."""
    keep_small()
    size = len(a) if a.strides[0] else 1
    target = block(np.empty((size, a.shape[1], a.shape[2]), a.dtype), 0, size)
    copy(a, target)
    return block(target, 0, len(a))


@compiled
def row_step(a):
    """Return the elements from one row to the next, or 0 if BLAS cannot read `a` as row-major."""
    keep_small()
    _, rows, columns = a.shape
    step = a.strides[1] // a.itemsize if rows > 1 else columns
    is_dense = columns == 1 or a.strides[2] == a.itemsize
    return step if is_dense and columns <= step < 2**31 else 0


@allocating
def for_blas(a):
    """Return `a`, or a copy if it is neither row-major nor column-major."""
    return a if row_step(a) or row_step(transposed(a)) else packed(a)


@compiled
def spoil_singular(triangles, x):
    """Fill with NaN each example of `x` whose triangle has a zero on its diagonal."""
    keep_small()
    for k in range(triangles.shape[1]):
        for e in range(len(x)):
            if triangles[e, k, k] == 0:
                for i in range(x.shape[1]):
                    for j in range(x.shape[2]):
                        x[e, i, j] = np.nan


@compiled
def swap_rows(a, pivots, k):
    keep_small()
    for j in range(a.shape[2]):
        for e in range(len(a)):
            p = np.uintp(pivots[e, k])
            a[e, k, j], a[e, p, j] = a[e, p, j], a[e, k, j]


@compiled
def factor_lu(a, lu, pivots):
    """Factor `a` with partial pivoting into `lu`, which is column-major."""
    keep_small()
    size, n, _ = a.shape
    copy(a, lu)
    if n > LARGEST_FACTORED:
        for e in range(size):
            getrf((n, n, lu[e], n, pivots[e]))
            for k in range(n):
                pivots[e, k] -= 1
        return
    for k in range(n):
        for e in range(size):
            pivots[e, k] = k
        for i in range(k + 1, n):
            for e in range(size):
                p = np.intp(pivots[e, k])
                pivots[e, k] = p + (i - p) * (abs(lu[e, i, k]) > abs(lu[e, np.uintp(p), k]))
        swap_rows(lu, pivots, k)
        for i in range(k + 1, n):
            for e in range(size):
                if lu[e, k, k] != 0:
                    lu[e, i, k] /= lu[e, k, k]
            for j in range(k + 1, n):
                for e in range(size):
                    lu[e, i, j] -= lu[e, i, k] * lu[e, k, j]


@compiled
def factor_cholesky(a, factor):
    """Factor the lower triangle of `a` into contiguous matrices.

    One that is not positive definite gets a zero on its diagonal.
    """
    keep_small()
    size, n, _ = a.shape
    copy(a, factor)
    if n > LARGEST_FACTORED:
        triangle = L if factor.strides[1] == factor.itemsize else U
        for e in range(size):
            if potrf((triangle, n, factor[e], n)):
                factor[e, 0, 0] = 0
        return
    for j in range(n):
        for i in range(j, n):
            for k in range(j):
                for e in range(size):
                    factor[e, i, j] -= factor[e, i, k] * factor[e, j, k]
            for e in range(size):
                rest = factor[e, i, j]
                if i > j:
                    factor[e, i, j] = rest / factor[e, j, j]
                else:
                    factor[e, j, j] = 0 if rest <= 0 else np.sqrt(rest)


@allocating
def substitute(a, x, lower, unit_diagonal):
    """Overwrite `x`, which is row-major, with the solutions of triangular systems."""
    keep_small()
    size, n, columns = x.shape
    if n * n * columns > LARGEST_SYSTEM:
        a = for_blas(a)
        by_rows = row_step(a) > 0
        step = row_step(a if by_rows else transposed(a))
        # BLAS reads a row-major matrix as its transpose.
        triangle, diagonal = U if lower == by_rows else L, U if unit_diagonal else N
        for e in range(size):
            if columns == 1:
                trsv((triangle, T if by_rows else N, diagonal, n, a[e], step, x[e], 1))
            else:
                turn = N if by_rows else T
                trsm((R, triangle, turn, diagonal, columns, n, 1.0, a[e], step, x[e], columns))
        return
    for count in range(n):
        i = count if lower else n - 1 - count
        start = 0 if lower else i + 1
        for j in range(columns):
            for k in range(start, start + count):
                for e in range(size):
                    x[e, i, j] -= a[e, i, k] * x[e, k, j]
            if not unit_diagonal:
                for e in range(size):
                    x[e, i, j] /= a[e, i, i]
