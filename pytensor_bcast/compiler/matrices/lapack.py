"""Factor and solve large matrices with LAPACK and BLAS, which read matrices by columns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import nan
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.llvm import blas
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.lower.builder import Builder
from pytensor_bcast.compiler.matrices.algorithms import System
from pytensor_bcast.compiler.matrices.views import distinct, is_row_major, turned

#: A transposition moves so many columns at a time, so that both triangles stay in the cache.
_STRIP = 16


def by_columns(b: Builder, x: Array) -> Array:
    """Return a copy in which each matrix is column-major."""
    return turned(b.copy(turned(x)))


def _copy(b: Builder, x: Array) -> Array:
    """Return a copy in which each matrix is row-major or column-major, as is quicker to make."""
    is_turned = x.tensor.buffer is not None and x.strides[-2] == 1 and x.strides[-1] != 1
    return by_columns(b, x) if is_turned else b.copy(x)


def _dense(b: Builder, x: Array) -> Array:
    """Return an array in which each matrix is row-major or column-major."""
    x = b.in_memory(x)
    if is_row_major(x) or is_row_major(turned(x)):
        return x
    return _copy(b, distinct(x)).broadcast(x.shape)


@contextmanager
def each_matrix(code: Code, x: Memory) -> Iterator[Sequence[Value]]:
    """Loop over the batch, unless the matrices are empty, which LAPACK would refuse."""
    with (
        code.when(code.compare(">", code.minimum(*x.shape[-2:]), 0)),
        code.nest(x.shape[:-2]) as at,
    ):
        yield at


def spoil_if(code: Code, condition: Value, at: Sequence[Value], *results: Memory) -> None:
    """Fill one item of each result with NaN if a condition holds."""
    with code.when(condition, is_rare=True):
        for x in results:
            with code.nest(x.shape[len(at) :]) as index:
                x[*at, *index] = nan


@contextmanager
def _below_diagonal(code: Code, n: Any) -> Iterator[tuple[Value, Value]]:
    with (
        code.range(n, 0, _STRIP) as first,
        code.range(n, first + 1) as i,
        code.range(code.minimum(first + _STRIP, i), first) as j,
    ):
        yield i, j


def cholesky(b: Builder, a: Array, may_overwrite: bool = False) -> Array:
    """Return lower factors, which are column-major: LAPACK is quickest on those."""
    blas.check_sizes(b, a.shape[-1])
    is_dense = may_overwrite and (a.is_contiguous() or turned(a).is_contiguous())
    work = a if is_dense else _copy(b, a)
    factor = work if is_row_major(turned(work)) else turned(work)
    b.call(partial(_cholesky, factor is not work), [], [factor])
    return factor


def _cholesky(is_above: bool, callee: Callee, x: Memory) -> None:
    code, n = callee.code, x.shape[-1]
    with each_matrix(code, x) as at:
        if is_above:
            with _below_diagonal(code, n) as (i, j):
                x[*at, i, j] = x[*at, j, i]
        with code.range(n) as j:
            size = j * (8 if x.dtype == "float64" else 4)
            code.call("memset", [x.address(*at, 0, j), code.number(0, "int32"), size], "pointer")
        status = blas.call_lapack(code, x.dtype, "potrf", "L", n, x.address(*at), n)
        spoil_if(code, status.differs(0), at, x)


def inverse_from_cholesky(b: Builder, factor: Array) -> Array:
    """Return the inverse of ``factor @ factor.T``, by rows. The diagonal must hold no zero."""
    blas.check_sizes(b, factor.shape[-1])
    b.call(_invert_cholesky, [], [inverse := by_columns(b, factor)])
    return turned(inverse)


def _invert_cholesky(callee: Callee, x: Memory) -> None:
    code, n = callee.code, x.shape[-1]
    with each_matrix(code, x) as at:
        blas.call_lapack(code, x.dtype, "potri", "L", n, x.address(*at), n)
        with _below_diagonal(code, n) as (i, j):
            x[*at, j, i] = x[*at, i, j]


def lu(b: Builder, a: Array) -> list[Array]:
    blas.check_sizes(b, a.shape[-1])
    b.call(_lu, [], results := [by_columns(b, a), b.empty("int64", a.shape[:-1])])
    return results


def _lu(callee: Callee, x: Memory, pivots: Memory) -> None:
    code, n, integer = callee.code, x.shape[-1], blas.integer_dtype()
    found = callee.scratch(integer, x.array.shape[-1:])
    with each_matrix(code, x) as at:
        blas.call_lapack(code, x.dtype, "getrf", n, n, x.address(*at), n, found)
        with code.range(n) as i:  # With NaN in the matrix, a pivot may be out of range.
            pivot = found.moved(i, integer).load(integer).to("int64") - 1
            pivots[*at, i] = code.minimum(code.maximum(pivot, i), n - 1)


def solve(b: Builder, system: System, a: Array, y: Array, *pivots: Array) -> Array:
    blas.check_sizes(b, *y.shape[-2:])
    b.call(partial(_solve, system), [_dense(b, a), *pivots], [x := _copy(b, y)])
    return x


def _solve(system: System, callee: Callee, a: Memory, *rest: Memory) -> None:
    code, (*pivots, x) = callee.code, rest
    call, (n, k) = partial(blas.call, code, x.dtype), x.shape[-2:]
    with each_matrix(code, x) as at:
        if pivots and not system.pivots_last:
            with code.range(n) as i:
                _swap_rows(code, x, at, i, pivots[0][*at, i])
        matrix, target = a.address(*at), x.address(*at)
        for sweep in system.sweeps:
            # What BLAS sees is the transpose of a row-major matrix.
            is_turned = sweep.is_transposed == is_row_major(turned(a.array))
            half, unit = "UL"[sweep.is_lower != is_turned], "NU"[sweep.is_unit]
            if x.array.shape[-1] == 1:
                call("trsv", half, "NT"[is_turned], unit, n, matrix, n, target, 1)
            elif is_row_major(x.array):
                call("trsm", "R", half, "TN"[is_turned], unit, k, n, 1.0, matrix, n, target, k)
            else:
                call("trsm", "L", half, "NT"[is_turned], unit, n, k, 1.0, matrix, n, target, n)
        if pivots and system.pivots_last:
            with code.range(-1, n - 1, -1) as i:
                _swap_rows(code, x, at, i, pivots[0][*at, i])
        if system.checks_diagonal:
            is_singular = code.variable(False)
            with code.range(n) as i:
                is_singular.value = is_singular.value | a[*at, i, i].equals(0)
            spoil_if(code, is_singular.value, at, x)


def _swap_rows(code: Code, x: Memory, at: Sequence[Value], i: Value, other: Value) -> None:
    with code.when(i.differs(other)), code.range(x.shape[-1]) as j:
        x[*at, i, j], x[*at, other, j] = x[*at, other, j], x[*at, i, j]


def solve_tridiagonal(b: Builder, a: Array, y: Array) -> Array:
    """Solve by the three middle diagonals. A singular matrix makes the solution all NaN."""
    blas.check_sizes(b, *y.shape[-2:])
    b.call(_solve_tridiagonal, [a], [x := by_columns(b, y)])
    return x


def _solve_tridiagonal(callee: Callee, a: Memory, x: Memory) -> None:
    code, (n, k) = callee.code, x.shape[-2:]
    bands = [callee.scratch(x.dtype, a.array.shape[-1:]) for _ in range(3)]
    with each_matrix(code, x) as at:
        for band, (down, right) in zip(bands, [(1, 0), (0, 0), (0, 1)], strict=True):
            with code.range(n - (down + right)) as i:
                band.moved(i, x.dtype).store(a[*at, i + down, i + right])
        status = blas.call_lapack(code, x.dtype, "gtsv", n, k, *bands, x.address(*at), n)
        spoil_if(code, status.differs(0), at, x)
