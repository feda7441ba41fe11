"""``x**y`` as ``exp(y log|x|)``."""

from math import inf, nan

from pytensor_bcast.compiler.llvm.maths.control import in_double, outlined, where_needed
from pytensor_bcast.compiler.llvm.maths.exact import (
    frexp,
    product_minus,
    rounded,
    two_product,
    two_sum,
)
from pytensor_bcast.compiler.llvm.maths.exponential import LN2, exp, exp_of_sum, saturation
from pytensor_bcast.compiler.llvm.maths.formats import WIDENED
from pytensor_bcast.compiler.llvm.maths.logarithm import log
from pytensor_bcast.compiler.llvm.maths.vector import Vector, copysign, muladd, polynomial, where


def _long_log(f: Vector, k: Vector) -> tuple[Vector, Vector]:
    """``log((1 + f) * 2**k)`` as a sum of two doubles.

    The exponential magnifies its relative error up to 745 times, so it needs 63 bits. Of
    ``2 s + 2/3 s**3 + s**5 P(s**2)``, the first two terms are therefore carried in two parts.
    """
    inverse = 1 / (2 + f)
    s = f * inverse
    s_error = -product_minus(s, f, muladd(s, -2, f)) * inverse
    z, z_error = two_product(s, s)
    cube, cube_error = two_product(s, z)
    high, low = f.format.tables["two_thirds"]
    term, term_error = two_product(cube, high)
    small = muladd(muladd(s, z_error, cube_error), high, muladd(cube, low, term_error))
    small = muladd(s_error + s_error, muladd(z, z, z) + 1, small)

    high, low = f.format.tables["ln2"]
    total, first_error = two_sum(k * high, s + s)
    total, second_error = two_sum(total, term)
    small = muladd(k, low, small) + (first_error + second_error)
    return two_sum(total, muladd(cube * z, polynomial(z, "long_log"), small))


def _positive_power(x: Vector, y: Vector) -> Vector:
    if x.format is WIDENED:
        return exp(y * log(x))
    m, k = frexp(x)
    high, low = _long_log(m - 1, k)
    exponent, error = two_product(y, high)
    # Infinities turn the error terms into NaN. A rough logarithm decides those lanes.
    ordinary = abs(exponent) < saturation(x)
    rough = y * muladd(k, LN2, m - 1) * inf
    return exp_of_sum(where(ordinary, exponent, rough), where(ordinary, muladd(y, low, error), 0))


def _with_sign(magnitude: Vector, x: Vector, y: Vector) -> Vector:
    """The power of an ``x`` whose sign bit is set, from that of ``|x|``."""
    whole, half = rounded(abs(y)).equals(abs(y)), abs(y) * 0.5
    odd = whole & ~rounded(half).equals(half)
    return where(~whole & (x < 0) & (x > -inf), nan, where(odd, -magnitude, magnitude))


@outlined
@in_double
def power(x: Vector, y: Vector) -> Vector:
    magnitude = where(abs(x).equals(1) | y.equals(0), 1, _positive_power(abs(x), y))
    return where_needed(copysign(1, x) < 0, lambda: _with_sign(magnitude, x, y), magnitude)
