"""The exponential and the functions that are built on it alone.

All start from ``x = k log(2) + r`` with an integer ``k`` and ``|r| <= log(2) / 2``. None
branches, so LLVM computes once what several of them share.
"""

import math

from pytensor_bcast.compiler.llvm.maths.exact import ldexp, round_product, two_sum, two_to
from pytensor_bcast.compiler.llvm.maths.vector import (
    Vector,
    at_least,
    at_most,
    copysign,
    muladd,
    polynomial,
    where,
)

LN2 = math.log(2)


def saturation(x: Vector) -> float:
    """A magnitude at which ``exp`` has long been 0 or infinite, but that `ldexp` can take."""
    return float(x.format.bias)


def _clipped(x: Vector) -> Vector:
    return at_most(at_least(x, -saturation(x)), saturation(x))


def _small_expm1(r: Vector) -> Vector:
    return muladd(r * r, polynomial(r, "exp"), r)


def exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """``q`` and ``k`` with ``exp(x) = (1 + q) * 2**k``, for ``|x|`` up to `saturation`."""
    high, low = x.format.tables["ln2"]
    k = round_product(x, 1 / LN2)
    return _small_expm1(muladd(k, -low, muladd(k, -high, x))), k


def exp_of_sum(x: Vector, tail: Vector) -> Vector:
    """``exp(x + tail)`` for a tiny ``tail``. A result that a float can hold comes out exactly."""
    high, low = x.format.tables["ln2"]
    x = _clipped(x)
    k = round_product(x, 1 / LN2)
    r_high, r_low = muladd(k, -high, x), muladd(k, -low, tail)
    r = r_high + r_low
    head, error = two_sum(1.0, r_high)
    return ldexp(head + muladd(r * r, polynomial(r, "exp"), error + r_low), k)


def exp_of_minus_abs(x: Vector) -> Vector:
    q, k = exp_parts(at_least(-abs(x), -saturation(x)))
    return ldexp(1 + q, k)


def exp(x: Vector) -> Vector:
    q, k = exp_parts(_clipped(x))
    return ldexp(1 + q, k)


def exp2(x: Vector) -> Vector:
    limit = 1.5 * x.format.bias
    x = at_most(at_least(x, -limit), limit)
    k = round_product(x, 1)
    return ldexp(1 + _small_expm1((x - k) * LN2), k)


def expm1(x: Vector) -> Vector:
    q, k = exp_parts(at_most(at_least(x, -40), (x.format.bias + 1.25) * LN2))
    # Halved, since 2**k overflows a little before the result does.
    half = two_to(k - 1)
    return where(abs(x) < 2.0**-60, x, 2 * muladd(half, q, half - 0.5))


def _moderate_expm1(x: Vector) -> Vector:
    q, k = exp_parts(x)
    scale = two_to(k)
    return muladd(scale, q, scale - 1)


def tanh(x: Vector) -> Vector:
    magnitude = at_most(abs(x), 20)
    e = _moderate_expm1(magnitude + magnitude)
    return copysign(e / (e + 2), x)


def _half_exp(magnitude: Vector) -> Vector:
    q, k = exp_parts(at_most(magnitude, saturation(magnitude)))
    return ldexp(1 + q, k - 1)


def cosh(x: Vector) -> Vector:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Vector) -> Vector:
    half, square = _half_exp(abs(x)), x * x
    near_zero = muladd(x * square, polynomial(square, "sinh"), x)
    return copysign(where(square < 1, near_zero, half - 0.25 / half), x)


def sigmoid(x: Vector) -> Vector:
    e = exp_of_minus_abs(x)
    return where(x >= 0, 1, e) / (1 + e)
