"""The logarithm of the gamma function, and its derivative.

From 8 on both use Stirling's series. Below, their zeros are factored out, so that the relative
error stays small there too. What remains is a straight line plus a small rational function.
"""

import math

from pytensor_bcast.compiler.llvm.maths.control import from_libm, in_double, outlined, where_needed
from pytensor_bcast.compiler.llvm.maths.exact import product_minus, rounded
from pytensor_bcast.compiler.llvm.maths.logarithm import log, log_minus
from pytensor_bcast.compiler.llvm.maths.vector import Vector, muladd, polynomial, rational, where

_LARGE = 8


def _moderate_gammaln(x: Vector) -> Vector:
    """``gammaln(x)``, or ``gammaln(x + 1)`` below 1/2."""
    shift = x < 0.5
    t = where(shift, x + 1, x)
    first = where(shift, x, x - 1)
    # Adding 0 makes the zero at 1 positive.
    zeros = muladd(first, where(shift, x - 1, x - 2), 0)
    return zeros / (muladd(t, 0.5, rational(t, "gammaln")) + 1)


def _gammaln_by_logarithm(x: Vector, moderate: Vector) -> Vector:
    small, inverse = x < 0.5, 1 / x
    logarithm = log_minus(x, where(small, x.like(0), 1))
    series = polynomial(inverse * inverse, "stirling")
    large = muladd(x - 0.5, logarithm, muladd(inverse, series, 0.4189385332046727))
    return where(small, moderate - logarithm, large)


@outlined
@in_double
def gammaln(x: Vector) -> Vector:
    moderate = where_needed(x < _LARGE, lambda: _moderate_gammaln(x), x)
    outside = (x < 0.5) | (x >= _LARGE)
    positive = where_needed(outside, lambda: _gammaln_by_logarithm(x, moderate), moderate)
    # At minus infinity SciPy keeps the sign, and C does not.
    return where_needed(x < 0, lambda: where(x > -math.inf, from_libm("lgamma", x), x), positive)


def _moderate_digamma(x: Vector) -> Vector:
    """``(x - zero) * (1 / (zero * x) + 1/4 + curve)``, multiplied out to round less."""
    high, low = x.format.tables["digamma_zero"]
    near_pole, inverse_zero = x < 0.75, 1 / (high + low)
    curve, pole = rational(x, "digamma"), where(near_pole, x.like(-1), inverse_zero) / x
    left = pole + muladd(x - (high + low), curve + 0.25, inverse_zero)
    distance = x - high
    small = muladd(distance, curve, -low * (pole + 0.25 + curve))
    return where(near_pole, left, muladd(distance, 0.25, muladd(distance, pole, small)))


def _large_digamma(x: Vector) -> Vector:
    inverse = 1 / x
    series = polynomial(inverse * inverse, "digamma_series")
    return muladd(-inverse, muladd(inverse, series, 0.5), log(x))


def _reflected_digamma(x: Vector) -> Vector:
    """``digamma(1 - x) - pi cot(pi x)`` for ``x < 0``."""
    r = x + rounded(abs(x))
    # pi cot(pi r) = 1/r - 4 r + small. The large terms cancel, so the quotient's error counts.
    inverse = 1 / r
    excess = where(abs(r) > 1e-20, product_minus(inverse, r, x.like(1)) * inverse, 0)
    small = muladd(r, rational(r * r, "cotangent"), -excess)
    large = muladd(r, 4, _positive_digamma(1 - where(x < 0, x, 0)) - inverse)
    return where(r.equals(0), math.nan, large - small)


@outlined
def _positive_digamma(x: Vector) -> Vector:
    result = where_needed(x < _LARGE, lambda: _moderate_digamma(x), x)
    return where_needed(x >= _LARGE, lambda: _large_digamma(x), result)


@outlined
@in_double
def digamma(x: Vector) -> Vector:
    return where_needed(x < 0, lambda: _reflected_digamma(x), _positive_digamma(x))
