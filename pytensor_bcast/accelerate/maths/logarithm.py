"""Logarithms, from ``x = (1 + f) * 2**k`` with ``-1/4 <= f < 1/2``. None branches."""

import math

from pytensor_bcast.accelerate.maths.control import inlined
from pytensor_bcast.accelerate.maths.exact import frexp, ldexp, two_to
from pytensor_bcast.accelerate.maths.exponential import (
    LN2,
    exp_of_minus_abs,
    exp_parts,
    saturation,
)
from pytensor_bcast.accelerate.maths.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    muladd,
    polynomial,
    where,
)


def _small_log1p(f: Vector) -> Vector:
    # log(1 + f) = 2 atanh(s) = 2 s + s**3 P(s**2), and 2 s = f - s f. In that form the
    # division's error reaches only the smaller term.
    s = f / (2 + f)
    z = s * s
    return muladd(s, muladd(z, polynomial(z, "log"), -f), f)


def _log_of_sum(x: Vector, tail: Vector) -> Vector:
    """``log(x + tail)``, where ``tail`` is the error with which ``1 + something`` gave ``x``."""
    m, k = frexp(x)
    # The bounds only keep the factor finite: beyond them the tail is 0 or does not count.
    scale = two_to(-at_most(at_least(k, -64), 64))
    return muladd(k, LN2, _small_log1p(muladd(tail, scale, m - 1)))


def log_minus(x: Vector, integer: Vector) -> Vector:
    """``log(x) - integer``, without rounding the logarithm first."""
    m, k = frexp(x)
    high, low = x.format.tables["ln2"]
    return muladd(k, high, -integer) + muladd(k, low, _small_log1p(m - 1))


@inlined
def log(x: Vector) -> Vector:
    m, k = frexp(x)
    return muladd(k, LN2, _small_log1p(m - 1))


@inlined
def log2(x: Vector) -> Vector:
    m, k = frexp(x)
    return muladd(_small_log1p(m - 1), 1 / LN2, k)


@inlined
def log10(x: Vector) -> Vector:
    m, k = frexp(x)
    high, low = x.format.tables["log10_2"]
    return muladd(k, high, muladd(k, low, _small_log1p(m - 1) * math.log10(math.e)))


@inlined
def log1p(x: Vector) -> Vector:
    total = 1 + x
    tail = where(x < x.format.integers_from, x - (total - 1), 0)
    return copysign(_log_of_sum(total, tail), x)


@inlined
def log1mexp(x: Vector) -> Vector:
    """``log(1 - exp(x))``."""
    q, k = exp_parts(at_most(at_least(x, -saturation(x)), 1))
    e, scale = ldexp(1 + q, k), two_to(k)
    far = x < -LN2
    total = where(far, 1 - e, muladd(-scale, q, 1 - scale))
    return -abs(_log_of_sum(total, where(far, (1 - total) - e, 0)))


@inlined
def softplus(x: Vector) -> Vector:
    """``log(1 + exp(x))``."""
    e = exp_of_minus_abs(x)
    # 1 + e lies between 1 and 2, so k is 0 or 1.
    halve = e > 0.5
    small = _small_log1p(where(halve, muladd(e, 0.5, -0.5), e))
    return at_least(x, 0) + where(halve, small + LN2, small)
