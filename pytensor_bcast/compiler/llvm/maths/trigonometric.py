"""Sine and cosine, from ``x = k pi/2 + r`` with an integer ``k`` and ``|r| <= pi/4``."""

import math

from pytensor_bcast.compiler.llvm.maths.control import from_libm, in_double, outlined, where_needed
from pytensor_bcast.compiler.llvm.maths.exact import low_bits, round_product
from pytensor_bcast.compiler.llvm.maths.formats import WIDENED
from pytensor_bcast.compiler.llvm.maths.vector import Vector, muladd, polynomial, where

#: Up to here, the products of ``k`` with the leading parts of pi/2 are exact.
_LIMIT = 2.0**20


def _remainder(x: Vector, k: Vector) -> Vector:
    first, *middle, last = x.format.tables["half_pi"]
    r = muladd(k, -first, x)
    if x.format is WIDENED:
        return muladd(k, -last, r)
    errors = k * -last
    for part in middle:
        before, r = r, muladd(k, -part, r)
        errors = errors + muladd(k, -part, before - r)
    return r + errors


def _shifted_sin(x: Vector, quarter_turns: int) -> Vector:
    k = round_product(x, 2 / math.pi)
    r = _remainder(x, k)
    z = r * r
    sine = muladd(r * z, polynomial(z, "sin"), r)
    cosine = muladd(z, polynomial(z, "cos"), 1)
    quadrant = low_bits(k, quarter_turns)
    unsigned = where((quadrant & 1).differs(0), cosine, sine)
    return x.like(unsigned.bits ^ ((quadrant >> 1) << (x.format.bits - 1)))


@outlined
@in_double
def sin(x: Vector) -> Vector:
    moderate = where(x.equals(0), x, _shifted_sin(x, 0))
    return where_needed(abs(x) > _LIMIT, lambda: from_libm("sin", x), moderate)


@outlined
@in_double
def cos(x: Vector) -> Vector:
    return where_needed(abs(x) > _LIMIT, lambda: from_libm("cos", x), _shifted_sin(x, 1))
