"""The error function and its complements, from one approximation of ``1 / erfcx``."""

import math

from pytensor_bcast.compiler.llvm.maths.control import in_double, outlined, where_needed
from pytensor_bcast.compiler.llvm.maths.exact import two_product
from pytensor_bcast.compiler.llvm.maths.exponential import exp, exp_of_sum
from pytensor_bcast.compiler.llvm.maths.formats import WIDENED
from pytensor_bcast.compiler.llvm.maths.vector import (
    Vector,
    at_most,
    copysign,
    muladd,
    polynomial,
    rational,
    where,
)

_TWO_MINUS_ROOT_PI = 0.22754614909448398


def _exp_of_square(x: Vector, sign: int) -> Vector:
    """``exp(sign * x**2)``, in which the square's rounding error would be magnified."""
    x = at_most(abs(x), 30)
    if x.format is WIDENED:
        return exp(sign * x * x)
    return exp_of_sum(*two_product(sign * x, x))


def _half_over_erfcx(x: Vector) -> Vector:
    """``0.5 / erfcx(x)`` for ``x >= 0``, as ``x`` plus a correction whose errors count little."""
    slope = rational(at_most(x, 1e20), "erfcx") + _TWO_MINUS_ROOT_PI / 2
    return where(x.equals(math.inf), x, x + muladd(-x, slope, 0.5))


@outlined
@in_double
def erfc(x: Vector) -> Vector:
    tail = _exp_of_square(x, -1) / (2 * _half_over_erfcx(abs(x)))
    return where(x < 0, 2 - tail, tail)


@outlined
@in_double
def erfcx(x: Vector) -> Vector:
    """``exp(x**2) * erfc(x)``."""
    positive = 0.5 / _half_over_erfcx(abs(x))
    return where_needed(x < 0, lambda: muladd(_exp_of_square(x, 1), 2, -positive), positive)


@outlined
@in_double
def erf(x: Vector) -> Vector:
    near_zero = muladd(x, polynomial(x * x, "erf"), x)
    return where_needed(abs(x) > 1, lambda: copysign(1 - erfc(abs(x)), x), near_zero)
