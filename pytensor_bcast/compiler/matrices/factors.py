"""Factor and solve, in the form that suits the size. The caller has checked the shapes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array, Shape, likely_size
from pytensor_bcast.compiler.ir.scalars import Length, Scalar
from pytensor_bcast.compiler.lower.builder import Builder
from pytensor_bcast.compiler.matrices import algorithms, lapack, looped, unrolled
from pytensor_bcast.compiler.matrices.algorithms import Sweep, System
from pytensor_bcast.compiler.matrices.views import distinct, identity, turned

#: The largest order that is unrolled.
UNROLLED = 4
#: The largest that runs as our loops: for one system, with a matrix in each lane, and with one
#: matrix for all lanes. Beyond them, LAPACK's blocking is worth its overhead.
ALONE, BATCHED, SHARED = 12, 32, 256

_CHOLESKY = System((Sweep(True), Sweep(False, is_transposed=True)), checks_diagonal=False)
_LU = System((Sweep(True, is_unit=True), Sweep(False)), checks_diagonal=True)
_LU_TRANSPOSED = System((Sweep(True, True), Sweep(False, True, True)), True, pivots_last=True)


def _by_size(
    b: Builder,
    n: Length,
    limit: int,
    small: Callable[[Any], Sequence[Array]],
    large: Callable[[], Sequence[Array]],
) -> Any:
    """Return ``small(run)`` for the `run` that suits matrices of order `n`, or else ``large()``."""
    if not 0 < likely_size([n]) <= limit:
        return large()
    if isinstance(n, Scalar):
        return b.choose((n > 0) & (n <= limit), [partial(small, looped.run), large])
    return small(unrolled.run if n <= UNROLLED else looped.run)


def _limit(a: Array, batch: Shape) -> int:
    axis = looped.lane_axis(batch)
    return ALONE if axis is None else BATCHED if axis in a.used_axes else SHARED


def cholesky(b: Builder, a: Array, may_overwrite: bool = False) -> Array:
    """Return lower factors, from the lower triangles. Those that do not exist are all NaN."""
    shape, a, block = a.shape, distinct(a), b.block

    def small(run: Any) -> Sequence[Array]:
        return run(b, algorithms.cholesky, a.shape[:-2], [a], [b.empty_for_loops(a.dtype, a.shape)])

    def large() -> Sequence[Array]:
        return [lapack.cholesky(b, a, may_overwrite and b.block is block)]

    return _factored(b, "cholesky", a, small, large)[0].broadcast(shape)


def lu(b: Builder, a: Array) -> tuple[Array, Array]:
    """Return the factors and pivots of `getrf`, the latter counted from 0."""
    shape, a = a.shape, distinct(a)

    def small(run: Any) -> Sequence[Array]:
        outputs = b.empty_for_loops(a.dtype, a.shape), b.empty_for_loops("int64", a.shape[:-1])
        return run(b, algorithms.lu, a.shape[:-2], [a], outputs)

    factors, pivots = _factored(b, "lu", a, small, partial(lapack.lu, b, a))
    return factors.broadcast(shape), pivots.broadcast(shape[:-1])


def _factored(b: Builder, kind: str, a: Array, small: Any, large: Any) -> Sequence[Array]:
    """Factor a matrix once for all its solves, determinants and inverses."""
    if (key := _key(kind, a)) not in b.memo:
        b.memo[key] = _by_size(b, a.shape[-1], _limit(a, a.shape[:-2]), small, large)
        for buffer in filter(None, (x.tensor.buffer for x in b.memo[key])):
            buffer.is_shared = True
    return b.memo[key]


def _key(kind: str, a: Array) -> object:
    """Return what the memo knows a matrix's factors by, until it is written to again."""
    return kind, distinct(a), a.tensor.buffer and len(a.tensor.buffer.writers)


def _solved(b: Builder, system: System, a: Array, y: Array, *pivots: Array) -> Array:
    """Solve for matrices. To our own code, their columns are one more batch axis."""
    count, columns = a.ndim - 2, turned(y)
    batch = columns.shape[:-1]

    def spread(x: Array) -> Array:
        x = x.transposed([*range(count), None, *range(count, x.ndim)])
        return x.broadcast([*batch, *x.shape[count + 1 :]])

    def small(run: Any) -> Sequence[Array]:
        is_shared = any(n != 1 and axis not in matrix.used_axes for axis, n in enumerate(batch))
        inputs = [matrix, columns, *map(spread, pivots)]
        out = turned(b.empty_for_loops(y.dtype, y.shape))
        return [turned(*run(b, partial(algorithms.solve, system, is_shared), batch, inputs, [out]))]

    def large() -> Sequence[Array]:
        return [lapack.solve(b, system, a, y, *pivots)]

    if y.size == 0:
        return b.empty(y.dtype, y.shape)
    matrix = spread(a)
    return _by_size(b, a.shape[-1], _limit(matrix, batch), small, large)[0]


def solve_triangular(b: Builder, a: Array, y: Array, is_lower: bool, is_unit: bool) -> Array:
    """Solve by one triangle. A zero on its diagonal makes the solution all NaN."""
    return _solved(b, System((Sweep(is_lower, is_unit=is_unit),), not is_unit), a, y)


def solve_cholesky(b: Builder, factor: Array, y: Array) -> Array:
    """Solve by a lower Cholesky factor."""
    return _solved(b, _CHOLESKY, factor, y)


def solve(b: Builder, a: Array, y: Array) -> Array:
    """Solve by the LU factors of a matrix, or of its transpose if those are at hand.

    A singular matrix makes the solution all NaN.
    """
    is_turned = _key("lu", turned(a)) in b.memo and _key("lu", a) not in b.memo
    factors, pivots = lu(b, turned(a) if is_turned else a)
    return _solved(b, _LU_TRANSPOSED if is_turned else _LU, factors, y, pivots)


def inverse_from_cholesky(b: Builder, factor: Array) -> Array:
    """Return the inverse of ``factor @ factor.T``, for a result of `cholesky`."""
    if likely_size(factor.shape[-1:]) <= BATCHED:
        return solve_cholesky(b, factor, identity(b, factor))
    return lapack.inverse_from_cholesky(b, factor)
