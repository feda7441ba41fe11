"""Symmetric eigenproblems, QR, and the Schur forms that solve Sylvester's equation, by LAPACK.

LAPACK runs as stock calls it, so eigenvectors and reflections have the same signs.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from numpy.linalg import LinAlgError
from pytensor.graph.basic import Apply

from pytensor_bcast.compat import linalg
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.scalars import Length, maximum, minimum
from pytensor_bcast.compiler.llvm import blas
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.products import matmul
from pytensor_bcast.compiler.matrices.lapack import by_columns, each_matrix, spoil_if
from pytensor_bcast.compiler.matrices.operands import check_finite, float_dtype, square
from pytensor_bcast.compiler.matrices.views import as_column, as_row, corner, masked, turned

_UNFIT = "The matrices do not conform: two axes that must match have the lengths {} and {}."


def _room(n: Length) -> Length:
    """Return a size of workspace with which LAPACK can work on panels of `n` rows."""
    return 64 * n + 65 * 64


def _workspace(callee: Callee, dtype: str, size: Length) -> tuple[Any, Any]:
    return callee.scratch(dtype, [size]), callee.length(size)


def _empty(b: GraphBuilder, dtype: str, rows: Length, columns: Length) -> Array:
    return turned(b.empty(dtype, [columns, rows]))


@lowers(linalg.Eigh, *linalg.EIGVALSH)
def _eigh(b: GraphBuilder, node: Apply, *matrices: Array) -> Sequence[Array]:
    dtype, (is_lower, driver) = float_dtype(node), linalg.eigh_options(node.op)
    given = [square(b, x, dtype) for x in matrices]
    n = b.same(given[0].shape[0], given[-1].shape[0], b.failure(LinAlgError, _UNFIT))
    if linalg.EIGH_CHECKS_FINITE:
        check_finite(b, given[0])
    driver, job = "gvd" if len(given) > 1 else driver, "NV"[len(node.outputs) - 1]
    blas.check_sizes(b, _room(n) if driver == "evr" else _room(n) + 2 * n * n)
    values, copies = b.empty(dtype, [n]), [by_columns(b, b.resolved(x)) for x in given]
    copies += [_empty(b, dtype, n, n if job == "V" else 1)] * (driver == "evr")
    b.call(partial(_eigenproblem, driver, job, "UL"[is_lower]), [], [values, *copies])
    return [values, copies[driver == "evr"]][: len(node.outputs)]


def _eigenproblem(
    driver: str, job: str, half: str, callee: Callee, values: Memory, a: Memory, *rest: Memory
) -> None:
    code, integer, order, n = callee.code, blas.integer_dtype(), a.array.shape[0], a.shape[0]
    size = _room(order) + (0 if driver == "evr" else 2 * order * order)
    work = *_workspace(callee, a.dtype, size), *_workspace(callee, integer, 10 * order + 3)
    problem: tuple[Any, ...] = half, n, a.pointer, n
    if driver == "evr":
        bounds, support = (0.0, 0.0, 0, 0, 0.0, 0), callee.scratch(integer, [2, order])
        args = job, "A", *problem, *bounds, values.pointer, rest[0].pointer, n, support
    elif driver == "evd":
        args = job, *problem, values.pointer
    else:
        args = 1, job, *problem, rest[0].pointer, n, values.pointer
    with each_matrix(code, a):
        status = blas.call_lapack(code, a.dtype, f"sy{driver}", *args, *work)
        spoil_if(code, status.differs(0), (), values, a, *rest)


@lowers(*linalg.EIGH_GRAD)
def _eigh_grad(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    """Return the pullback of `eigh`, folded into the triangle that it reads."""
    dtype, failure = float_dtype(node), b.failure(ValueError, _UNFIT)
    for n in (n for x in inputs for n in x.shape):
        b.same(n, inputs[0].shape[0], failure)
    _, values, vectors, values_bar, vectors_bar = (b.cast(b.resolved(x), dtype) for x in inputs)
    shape = vectors.shape
    gaps = b.map("sub", [f(values).broadcast(shape) for f in (as_column, as_row)], dtype)
    turns = b.map("div", [matmul(b, turned(vectors_bar), vectors, dtype), gaps], dtype)
    inner = masked(b, "!=", turns, as_column(values_bar).broadcast(shape))
    whole = matmul(b, matmul(b, vectors, inner, dtype), turned(vectors), dtype)
    folded = masked(b, "==", whole, b.map("add", [whole, turned(whole)], dtype))
    return masked(b, ">=" if linalg.eigh_options(node.op)[0] else "<=", folded)


@lowers(linalg.QR)
def _qr(b: GraphBuilder, node: Apply, a: Array) -> Sequence[Array]:
    if (mode := node.op.mode) == "raw":
        raise Unsupported
    dtype, (m, n) = float_dtype(node), a.shape
    blas.check_sizes(b, _room(maximum(m, n)) + 3 * n)
    rank = b.length(minimum(m, n))
    packed, scales = by_columns(b, b.cast(a, dtype)), b.empty(dtype, [rank])
    pivots = [b.copy(b.cast(b.iota(n), "int32"))] if node.op.pivoting else []
    b.call(_reflect, [], [packed, scales, *pivots])
    rows = rank if mode == "economic" else m
    r = masked(b, "<=", corner(packed, rows, n))
    if mode == "r":
        return [r, *pivots]
    b.write(corner(q := _empty(b, dtype, m, rows), m, rank), corner(packed, m, rank))
    b.call(_accumulate, [scales], [q])
    return [q, r, *pivots]


def _reflect(callee: Callee, a: Memory, scales: Memory, *pivots: Memory) -> None:
    code, integer, (m, n), columns = callee.code, blas.integer_dtype(), a.shape, a.array.shape[1]
    rest = scales.pointer, *_workspace(callee, a.dtype, _room(columns) + 3 * columns)
    with each_matrix(code, a):
        if not pivots:
            blas.call_lapack(code, a.dtype, "geqrf", m, n, a.pointer, m, *rest)
            return
        order = callee.scratch(integer, [columns])
        with code.range(n) as j:
            order.moved(j, integer).store(code.number(0, integer))
        blas.call_lapack(code, a.dtype, "geqp3", m, n, a.pointer, m, order, *rest)
        with code.range(n) as j:
            pivots[0][j] = order.moved(j, integer).load(integer) - 1


def _accumulate(callee: Callee, scales: Memory, q: Memory) -> None:
    (m, n), work = q.shape, _workspace(callee, q.dtype, _room(q.array.shape[1]))
    with each_matrix(callee.code, q):
        args = m, n, scales.shape[0], q.pointer, m, scales.pointer
        blas.call_lapack(callee.code, q.dtype, "orgqr", *args, *work)


@lowers(linalg.Schur)
def _schur(b: GraphBuilder, node: Apply, a: Array) -> Sequence[Array]:
    if node.op.sort is not None:
        raise Unsupported
    a = square(b, a, float_dtype(node))
    blas.check_sizes(b, _room(a.shape[0]))
    b.call(_real_schur, [], results := [by_columns(b, a), _empty(b, a.dtype, *a.shape)])
    return results


def _real_schur(callee: Callee, a: Memory, vectors: Memory) -> None:
    code, n, order = callee.code, a.shape[0], a.array.shape[0]
    unused = code.number(0, "pointer")
    values = [callee.scratch(a.dtype, [order]) for _ in range(2)]
    work = _workspace(callee, a.dtype, _room(order))
    with each_matrix(code, a):
        args = "V", "N", unused, n, a.pointer, n, 0, *values, vectors.pointer, n, *work, 0
        spoil_if(code, blas.call_lapack(code, a.dtype, "gees", *args).differs(0), (), a)


@lowers(linalg.TRSYL)
def _triangular_sylvester(
    b: GraphBuilder, node: Apply, left: Array, right: Array, c: Array
) -> Array:
    dtype = float_dtype(node)
    sides = [square(b, x, dtype) for x in (left, right)]
    for side, n in zip(sides, c.shape, strict=True):
        blas.check_sizes(b, b.same(side.shape[0], n, b.failure(LinAlgError, _UNFIT)))
    *sides, x = (by_columns(b, b.resolved(each)) for each in (*sides, b.cast(c, dtype)))
    b.call(_trsyl, sides, [x, scale := b.empty(dtype, [1, 1])])
    return b.map("mul", [x, scale.broadcast(x.shape)], dtype)


def _trsyl(callee: Callee, left: Memory, right: Memory, x: Memory, scale: Memory) -> None:
    (m, n), scale[0, 0] = x.shape, 1
    with each_matrix(callee.code, x):
        args = "N", "N", 1, m, n, left.pointer, m, right.pointer, n, x.pointer, m, scale.pointer
        blas.call_lapack(callee.code, x.dtype, "trsyl", *args)
