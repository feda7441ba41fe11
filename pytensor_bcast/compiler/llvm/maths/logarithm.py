"""Logarithms, from ``x = (1 + f) * 2**k`` with ``-1/4 <= f < 1/2``. None branches."""

import math

from pytensor_bcast.compiler.llvm.maths.exact import frexp, ldexp, two_to
from pytensor_bcast.compiler.llvm.maths.exponential import (
    LN2,
    exp_of_minus_abs,
    exp_parts,
    saturation,
)
from pytensor_bcast.compiler.llvm.maths.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    muladd,
    polynomial,
    where,
)


def _small_log1p(f: Vector, table: str = "log") -> Vector:
    # log(1 + f) = 2 atanh(s) = 2 s + s**3 P(s**2), and 2 s = f - s f. In that form the
    # division's error reaches only the smaller term.
    s = f / (2 + f)
    z = s * s
    return muladd(s, muladd(z, polynomial(z, table), -f), f)


def log_minus(x: Vector, integer: Vector) -> Vector:
    """``log(x) - integer``, without rounding the logarithm first."""
    m, k = frexp(x)
    high, low = x.format.tables["ln2"]
    return muladd(k, high, -integer) + muladd(k, low, _small_log1p(m - 1))


def log(x: Vector) -> Vector:
    m, k = frexp(x)
    return muladd(k, LN2, _small_log1p(m - 1))


def log2(x: Vector) -> Vector:
    m, k = frexp(x)
    return muladd(_small_log1p(m - 1), 1 / LN2, k)


def log10(x: Vector) -> Vector:
    m, k = frexp(x)
    high, low = x.format.tables["log10_2"]
    return muladd(k, high, muladd(k, low, _small_log1p(m - 1) * math.log10(math.e)))


def log1p(x: Vector) -> Vector:
    m, k = frexp(1 + x)
    # Unless k is 0, the result is large enough to bear the rounding of 1 + x.
    return copysign(muladd(k, LN2, _small_log1p(where(k.equals(0), x, m - 1))), x)


def log1mexp(x: Vector) -> Vector:
    """``log(1 - exp(x))``."""
    q, k = exp_parts(at_most(at_least(x, -saturation(x)), 1))
    e, scale = ldexp(1 + q, k), two_to(k)
    far = x < -LN2
    total = where(far, 1 - e, muladd(-scale, q, 1 - scale))
    m, k = frexp(total)
    # Restore what rounding took from 1 - e. There k is 0 or -1, so 2**-k is 1 - k.
    f = where(far, muladd((1 - total) - e, 1 - k, m - 1), m - 1)
    return -abs(muladd(k, LN2, _small_log1p(f)))


def softplus(x: Vector) -> Vector:
    """``log(1 + exp(x))``."""
    # A polynomial that reaches to f = 1 is cheaper than a reduction.
    return at_least(x, 0) + _small_log1p(exp_of_minus_abs(x), "softplus")
