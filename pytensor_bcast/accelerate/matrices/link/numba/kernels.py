"""The work on a block of matrices. Bad ones give NaN or an error, as in stock's Numba code."""

# Numba ignores annotations, and infers these types.
# mypy: allow-untyped-defs

import numpy as np
from numpy.linalg import LinAlgError

from pytensor_bcast.accelerate.matrices.link.numba.lapack import getri
from pytensor_bcast.accelerate.matrices.link.numba.products import product as product
from pytensor_bcast.accelerate.matrices.link.numba.steps import (
    LARGEST_FACTORED,
    compiled,
    copy,
    factor_cholesky,
    factor_lu,
    keep_small,
    spoil_singular,
    substitute,
    swap_rows,
)
from pytensor_bcast.accelerate.matrices.link.numba.views import transposed

# Numba would compile a function once more for each literal that it is passed.
_YES, _NO = np.True_, np.False_


@compiled
def _check_finite(a):
    keep_small()
    for i in range(a.shape[1]):
        for j in range(a.shape[2]):
            for e in range(len(a)):
                if not abs(a[e, i, j]) < np.inf:
                    raise LinAlgError("Array must not contain infs or NaNs.")


@compiled
def _lu_solve(lu, pivots, x):
    for k in range(x.shape[1]):
        swap_rows(x, pivots, k)
    substitute(lu, x, _YES, _YES)
    substitute(lu, x, _NO, _NO)


@compiled
def solve(a, b, x, lu, pivots):
    factor_lu(a, lu, pivots)
    copy(b, x)
    _lu_solve(lu, pivots, x)
    spoil_singular(lu, x)


@compiled
def inverse(a, x, lu, pivots):
    keep_small()
    size, n, _ = a.shape
    _check_finite(a)
    factor_lu(a, lu, pivots)
    for k in range(n):
        for e in range(size):
            if lu[e, k, k] == 0:
                raise LinAlgError("Matrix is singular to machine precision.")
    if n > LARGEST_FACTORED:
        for e in range(size):
            for k in range(n):
                pivots[e, k] += 1
            getri((n, lu[e], n, pivots[e], x[e], n * min(n, 64)))
        copy(lu, x)
        return
    for i in range(n):
        for j in range(n):
            for e in range(size):
                x[e, i, j] = i == j
    _lu_solve(lu, pivots, x)


@compiled
def solve_triangular(a, b, x, lower, unit_diagonal):
    copy(b, x)
    substitute(a, x, lower, unit_diagonal)
    if not unit_diagonal:
        spoil_singular(a, x)


@compiled
def cholesky(a, factor, lower):
    keep_small()
    if not lower:
        a, factor = transposed(a), transposed(factor)
    factor_cholesky(a, factor)
    for j in range(a.shape[1]):
        for i in range(j):
            for e in range(len(a)):
                factor[e, i, j] = 0
    spoil_singular(factor, factor)


@compiled
def cho_solve(factor, b, x, lower):
    copy(b, x)
    substitute(factor if lower else transposed(factor), x, _YES, _NO)
    substitute(transposed(factor) if lower else factor, x, _NO, _NO)


@compiled
def solve_positive(a, b, x, factor, pivots, lower):
    factor_cholesky(a if lower else transposed(a), factor)
    cho_solve(factor, b, x, _YES)
    spoil_singular(factor, x)


@compiled
def lu_factor(a, factors, swaps, lu, pivots):
    factor_lu(a, lu, swaps)
    copy(lu, factors)
    spoil_singular(lu, factors)


@compiled
def permutation(pivots, order, inverse):
    keep_small()
    size, n = order.shape
    for k in range(n):
        for e in range(size):
            order[e, k] = k
    for count in range(n):
        k = count if inverse else n - 1 - count
        for e in range(size):
            p = pivots[e, k]
            if not -n <= p < n:
                raise IndexError("A pivot is out of bounds.")
            order[e, k], order[e, p] = order[e, p], order[e, k]


@compiled
def take_rows(b, order, x):
    keep_small()
    size, n, columns = x.shape
    if b.shape[1] < n:
        raise IndexError("The right-hand side has fewer rows than the matrix.")
    for i in range(n):
        for e in range(size):
            row = np.uintp(order[e, i])
            for j in range(columns):
                x[e, i, j] = b[e, row, j]


@compiled
def diagonal(a, result):
    keep_small()
    for k in range(a.shape[1]):
        for e in range(len(a)):
            result[e, k] = a[e, k, k]


@compiled
def _determinant(lu, pivots):
    """Return `m` and `x` for ``m * exp(x)``. `x` takes the factors that `m` has no range for."""
    factor, logarithm = 1.0, 0.0
    for k in range(len(lu)):
        pivot = np.float64(lu[k, k]) * (1 - 2 * (pivots[k] != k))
        if pivot == 0:
            return 0.0, 0.0
        if 1e-300 < abs(factor * pivot) < 1e300:
            factor *= pivot
        else:
            factor, logarithm = -factor if pivot < 0 else factor, logarithm + np.log(abs(pivot))
    return factor, logarithm


@compiled
def det(a, result, lu, pivots):
    _check_finite(a)
    factor_lu(a, lu, pivots)
    for e in range(len(a)):
        factor, logarithm = _determinant(lu[e], pivots[e])
        if logarithm != 0:
            factor = np.copysign(np.exp(logarithm + np.log(abs(factor))), factor)
        result[e] = factor


@compiled
def slogdet(a, sign, result, lu, pivots):
    _check_finite(a)
    factor_lu(a, lu, pivots)
    for e in range(len(a)):
        factor, logarithm = _determinant(lu[e], pivots[e])
        sign[e] = np.sign(factor)
        result[e] = logarithm + np.log(abs(factor))
