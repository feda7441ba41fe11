"""Cholesky and LU factors, and the solves, inverses and determinants that come from them."""

from collections.abc import Sequence
from functools import partial
from math import nan

import numpy as np
from numpy.linalg import LinAlgError
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import Eye

from pytensor_bcast.compat import linalg
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.matrices import factors, lapack
from pytensor_bcast.compiler.matrices.operands import check_all, check_finite, float_dtype, square
from pytensor_bcast.compiler.matrices.views import (
    as_column,
    as_row,
    diagonal,
    identity,
    masked,
    turned,
    without_last,
)
from pytensor_bcast.graphs import op_of

_UNFIT = "Dimensions of A and B do not conform: the matrix has {} rows and the right-hand side {}."
_SINGULAR = "Matrix is singular to machine precision."
_BAD_PIVOT = Failure(IndexError, "The pivot {} is out of bounds for a matrix with {} rows.")


@lowers(linalg.Cholesky, takes_batches=True)
def _cholesky(b: GraphBuilder, node: Apply, a: Array) -> Array:
    a = square(b, a, float_dtype(node))
    is_own = a.dtype == node.inputs[0].type.dtype and b.take_over(node.inputs[0])
    if node.op.lower:
        return factors.cholesky(b, a, is_own)
    return turned(factors.cholesky(b, turned(a), is_own))


def _system(b: GraphBuilder, node: Apply, a: Array, y: Array) -> tuple[Array, Array]:
    """Return a solve's operands in its dtype, with a vector as a column."""
    a, y = square(b, a, dtype := float_dtype(node)), as_column(y) if node.op.b_ndim == 1 else y
    b.same(a.shape[-1], y.shape[-2], b.failure(LinAlgError, _UNFIT))
    return b.resolved(a), b.cast(b.resolved(y), dtype)


def _solution(node: Apply, x: Array) -> Array:
    return without_last(x) if node.op.b_ndim == 1 else x


@lowers(linalg.SolveTriangular, takes_batches=True)
def _solve_triangular(b: GraphBuilder, node: Apply, a: Array, y: Array) -> Array:
    options = bool(node.op.lower), bool(node.op.unit_diagonal)
    return _solution(node, factors.solve_triangular(b, *_system(b, node, a, y), *options))


@lowers(linalg.CholeskySolve, takes_batches=True)
def _cholesky_solve(b: GraphBuilder, node: Apply, a: Array, y: Array) -> Array:
    a, y = _system(b, node, a, y)
    lower, source = a if node.op.lower else turned(a), op_of(node.inputs[0])
    is_factor = isinstance(source, linalg.Cholesky) and source.lower == node.op.lower
    if is_factor and _is_identity(node.inputs[1]) and b.is_same(*y.shape):
        return factors.inverse_from_cholesky(b, lower)
    return _solution(node, factors.solve_cholesky(b, lower, y))


def _is_identity(x: Variable) -> bool:
    """Whether a variable is a matrix with ones on its diagonal, and zeros elsewhere."""
    if isinstance(x, Constant):
        return x.type.ndim == 2 and np.array_equal(x.data, np.eye(*x.data.shape))
    offset = x.owner.inputs[2] if isinstance(op_of(x), Eye) else None
    return isinstance(offset, Constant) and bool(offset.data == 0)


@lowers(linalg.Solve, takes_batches=True)
def _solve(b: GraphBuilder, node: Apply, a: Array, y: Array) -> Array:
    if (kind := node.op.assume_a) not in ("gen", "pos", "sym", "her", "tridiagonal"):
        raise Unsupported
    a, y = _system(b, node, a, y)
    if kind == "tridiagonal":
        return _solution(node, lapack.solve_tridiagonal(b, a, y))
    lower = a if node.op.lower else turned(a)
    if kind == "pos":
        return _solution(node, factors.solve_cholesky(b, factors.cholesky(b, lower), y))
    a = a if kind == "gen" else masked(b, ">=", lower, turned(lower))
    return _solution(node, factors.solve(b, a, y))


def _is_regular(b: GraphBuilder, packed: Array) -> Array:
    """Return whether each matrix's LU factors have no zero on the diagonal, as a vector of one."""
    is_nonzero = b.map("!=", [diagonal(packed), 0.0], "bool")
    return b.reduce("and", [is_nonzero], [packed.ndim - 2], "bool")


@lowers(linalg.LUFactor, takes_batches=True)
def _lu_factor(b: GraphBuilder, node: Apply, a: Array) -> Sequence[Array]:
    if a.shape[-2] != a.shape[-1] and a.at(*[0] * (a.ndim - 2)).size is not None:
        raise Unsupported
    packed, pivots = factors.lu(b, square(b, a, float_dtype(node)))
    is_regular = as_column(_is_regular(b, packed)).broadcast(packed.shape)
    return b.map("switch", [is_regular, packed, nan], packed.dtype), b.cast(pivots, "int32")


@lowers(linalg.LU)
def _lu(b: GraphBuilder, node: Apply, a: Array) -> Sequence[Array]:
    packed, pivots = factors.lu(b, square(b, a, float_dtype(node, -1)))
    lower, upper = masked(b, ">", packed, identity(b, packed)), masked(b, "<=", packed)
    order = _permutation(b, pivots, is_inverse=False)
    if node.op.p_indices:
        return b.cast(order, "int32"), lower, upper
    rows = as_column(order).broadcast(packed.shape)
    if node.op.permute_l:
        lower = b.contiguous(lower)
        offsets = b.map("mul", [rows, lower.shape[-1]], "int64")
        return b.gather(lower.at(0).broadcast(lower.shape), offsets), upper
    is_one = b.map("==", [rows, as_row(b.iota(order.shape[0])).broadcast(rows.shape)], "bool")
    return b.cast(is_one, node.outputs[0].type.dtype), lower, upper


@lowers(linalg.PivotToPermutations, takes_batches=True)
def _pivots_to_permutation(b: GraphBuilder, node: Apply, pivots: Array) -> Array:
    if not pivots.dtype.startswith("int"):
        raise Unsupported
    return _permutation(b, pivots, node.op.inverse)


def _permutation(b: GraphBuilder, pivots: Array, is_inverse: bool) -> Array:
    order = b.empty("int64", pivots.shape)
    b.call(partial(_swap_indices, is_inverse), [pivots], [order], may_fail=True)
    return order


def _swap_indices(is_forward: bool, callee: Callee, pivots: Memory, order: Memory) -> None:
    code, n = callee.code, order.shape[-1]
    with code.nest(order.shape[:-1]) as at:
        with code.range(n) as i:
            order[*at, i] = i
        with code.range(n) if is_forward else code.range(-1, n - 1, -1) as i:
            pivot = pivots[*at, i].to("int64")
            callee.fail_if((pivot < -n) | (pivot >= n), _BAD_PIVOT, pivot, n)
            j = code.select(pivot < 0, pivot + n, pivot)
            order[*at, i], order[*at, j] = order[*at, j], order[*at, i]


@lowers(linalg.MatrixInverse, takes_batches=True)
def _inverse(b: GraphBuilder, node: Apply, a: Array) -> Array:
    check_finite(b, a := square(b, a, float_dtype(node)))
    check_all(b, _is_regular(b, factors.lu(b, a)[0]), _SINGULAR)
    return factors.solve(b, a, identity(b, a))


@lowers(linalg.SLogDet, takes_batches=True)
def _slogdet(b: GraphBuilder, node: Apply, a: Array) -> Sequence[Array]:
    check_finite(b, a := square(b, a, dtype := float_dtype(node)))
    packed, pivots = factors.lu(b, a)
    values, axes = diagonal(packed), [a.ndim - 2]
    is_swapped = b.map("!=", [pivots, b.iota(a.shape[-1]).broadcast(pivots.shape)], "bool")
    signs = [b.map("sign", [values], dtype), b.map("switch", [is_swapped, -1.0, 1.0], dtype)]
    sign = b.reduce("mul", signs, axes, dtype, "mul")
    sign = b.map("switch", [b.map("==", [sign, 0.0], "bool"), 0.0, sign], dtype)  # Never -0.
    size = b.reduce("add", [b.map("log", [b.map("abs", [values], dtype)], dtype)], axes, dtype)
    return without_last(sign), without_last(size)


@lowers(linalg.Det, takes_batches=True)
def _det(b: GraphBuilder, node: Apply, a: Array) -> Array:
    """Go by logarithms, since a partial product of the pivots may overflow."""
    sign, size = _slogdet(b, node, a)
    return b.map("mul", [sign, b.map("exp", [size], size.dtype)], size.dtype)
