"""Factorisations and substitutions for small matrices, written once for two `Machine`s.

An element stands for many matrices at once, so nothing branches on one. Each algorithm takes the
machine, the order of the matrices, which is at least 1, its inputs and then its outputs.
"""

from collections.abc import Callable, Iterable
from math import nan
from typing import Any, NamedTuple, Protocol


class Machine(Protocol):
    """Emits the code of an algorithm. Elements have operators, and take Python numbers."""

    def range(self, start: Any, stop: Any, step: int = 1) -> Iterable[Any]:
        """Yield a loop's counter."""

    def if_any(self, condition: Any) -> Iterable[None]:
        """Yield once, for code that may be skipped if the condition is false for all matrices."""

    def variable(self, start: Any) -> Any:
        """Return an object whose attribute `value` carries an element through loops."""

    def select(self, condition: Any, x: Any, y: Any) -> Any: ...
    def apply(self, function: str, x: Any) -> Any: ...


class Sweep(NamedTuple):
    """One substitution. `is_lower` describes the matrix once it has been transposed."""

    is_lower: bool
    is_transposed: bool = False
    is_unit: bool = False


class System(NamedTuple):
    """How the triangles of one matrix solve a linear system."""

    sweeps: tuple[Sweep, ...]
    #: Whether a zero on the diagonal makes the whole solution NaN.
    checks_diagonal: bool
    #: Whether pivots are undone after the sweeps, or else applied before them.
    pivots_last: bool = False


def cholesky(m: Machine, n: Any, a: Any, factor: Any) -> None:
    """Factor by the lower triangle. A matrix that is not positive definite gives all NaN."""
    has_failed = m.variable(a[0, 0] <= 0)

    def remainder(i: Any, j: Any) -> Any:
        return _minus(m, a[i, j], m.range(0, j), lambda k: factor[i, k] * factor[j, k])

    for j in m.range(0, n):
        square = remainder(j, j)
        has_failed.value = has_failed.value | (square <= 0)
        factor[j, j] = root = m.apply("sqrt", square)
        scale = 1 / root
        for i in m.range(j + 1, n):
            factor[i, j], factor[j, i] = remainder(i, j) * scale, 0
    for _ in m.if_any(has_failed.value):
        for i in m.range(0, n):
            for j in m.range(0, n):
                factor[i, j] = m.select(has_failed.value, nan, factor[i, j])


def lu(m: Machine, n: Any, a: Any, factors: Any, pivots: Any) -> None:
    """Factor with partial pivoting. A singular matrix leaves a zero on the diagonal."""
    for i in m.range(0, n):
        for j in m.range(0, n):
            factors[i, j] = a[i, j]
    for k in m.range(0, n):
        largest, pivots[k] = m.variable(m.apply("abs", factors[k, k])), k
        for i in m.range(k + 1, n):
            is_larger = (size := m.apply("abs", factors[i, k])) > largest.value
            largest.value = m.select(is_larger, size, largest.value)
            pivots[k] = m.select(is_larger, i, pivots[k])
        for i in m.range(k + 1, n):
            for _ in m.if_any(is_pivot := pivots[k].equals(i)):
                for j in m.range(0, n):
                    _swap_if(m, is_pivot, factors, (k, j), (i, j))
        divisor = m.select(factors[k, k].equals(0), 1, factors[k, k])
        for i in m.range(k + 1, n):
            factors[i, k] = ratio = factors[i, k] / divisor
            for j in m.range(k + 1, n):
                factors[i, j] = factors[i, j] - ratio * factors[k, j]


def solve(system: System, is_shared: bool, m: Machine, n: Any, a: Any, b: Any, *rest: Any) -> None:
    """Solve for a vector. `rest` is the pivots, if there are any, and the solution.

    If the matrix `is_shared` by many vectors, they share the reciprocals of its diagonal too.
    """
    *pivots, x = rest
    is_singular = m.variable(a[0, 0].equals(0))
    for i in m.range(1, n) if system.checks_diagonal else ():
        is_singular.value = is_singular.value | a[i, i].equals(0)

    def substituted(sweep: Sweep, i: Any) -> Any:
        known = m.range(0, i) if sweep.is_lower else m.range(n - 1, i, -1)
        total = _minus(
            m, x[i], known, lambda k: a[(k, i) if sweep.is_transposed else (i, k)] * x[k]
        )
        if sweep.is_unit:
            return total
        divisor = m.select(is_singular.value, nan, a[i, i]) if system.checks_diagonal else a[i, i]
        return total * (1 / divisor) if is_shared else total / divisor

    for i in m.range(0, n):
        x[i] = b[i]
    if pivots and not system.pivots_last:
        _permute(m, n, m.range(0, n), pivots[0], x)
    for sweep in system.sweeps:
        for i in m.range(0, n) if sweep.is_lower else m.range(n - 1, -1, -1):
            x[i] = substituted(sweep, i)
    if pivots and system.pivots_last:
        _permute(m, n, m.range(n - 1, -1, -1), pivots[0], x)


def _minus(m: Machine, start: Any, indices: Iterable[Any], term: Callable[[Any], Any]) -> Any:
    total = m.variable(start)
    for k in indices:
        total.value = total.value - term(k)
    return total.value


def _permute(m: Machine, n: Any, order: Iterable[Any], pivots: Any, x: Any) -> None:
    for k in order:
        pivot = pivots[k]
        for i in m.range(k + 1, n):
            _swap_if(m, pivot.equals(i), x, k, i)


def _swap_if(m: Machine, condition: Any, x: Any, first: Any, second: Any) -> None:
    one, other = x[first], x[second]
    x[first], x[second] = m.select(condition, other, one), m.select(condition, one, other)
