"""Steps that lose nothing: taking numbers apart, scaling them, and recovering rounding errors."""

from math import inf, nan

from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.maths.target import avx512, has_avx512, has_fma
from pytensor_bcast.compiler.llvm.maths.vector import Operand, Vector, intrinsic, muladd, where


def _shifter(x: Vector) -> float:
    """The number whose sum with a small one has that one, rounded, in its low bits."""
    return 1.5 * x.format.integers_from


def round_product(x: Vector, factor: float) -> Vector:
    """The integer nearest to ``x * factor``, which must be far below ``integers_from``."""
    return muladd(x, factor, _shifter(x)) - _shifter(x)


def low_bits(k: Vector, offset: int = 0) -> Value:
    """Bits that end in those of the small integer ``k + offset``."""
    return (k + (_shifter(k) + offset)).bits


def rounded(magnitude: Vector) -> Vector:
    """The integer nearest to any number that is not negative."""
    large = magnitude.format.integers_from
    return where(magnitude < large, (magnitude + large) - large, magnitude)


def two_to(k: Vector) -> Vector:
    """``2**k`` for an integer ``k``, where that is a normal number."""
    return k.like(low_bits(k, k.format.bias) << k.format.fraction_bits)


def ldexp(x: Vector, k: Vector) -> Vector:
    """``x * 2**k`` for ``x`` near 1 and an integer ``k`` of up to twice the range of exponents."""
    if has_avx512(x):
        return avx512("scalef", x, k)
    # Two factors, so that only the last product can overflow or be subnormal.
    both = low_bits(k, 2 * x.format.bias)
    half, shift = both >> 1, x.format.fraction_bits
    return x * x.like(half << shift) * x.like((both - half) << shift)


def frexp(x: Vector) -> tuple[Vector, Vector]:
    """Split ``x`` into ``m * 2**k`` with ``0.75 <= m < 1.5``.

    At 0 and infinity ``m`` is finite and ``k`` infinite. Below 0, ``m`` or ``k`` is NaN.
    """
    if has_avx512(x):
        m = avx512("getmant", x, 0b1111)  # That interval, and NaN below 0.
        return m, avx512("getexp", x) - avx512("getexp", m)
    shift, bias, large = x.format.fraction_bits, x.format.bias, x.format.integers_from
    subnormal = x < 2.0 ** (1 - bias)
    # Half a unit carries into the exponent just if the significand is 1.5 or more.
    bits = where(subnormal, x * large, x).bits + (1 << (shift - 1))
    m = x.like((bits & ((1 << shift) - 1)) + x.like(0.75).bits)
    offset = where(subnormal, x.like(large + bias + shift), large + bias)
    k = x.like((bits >> shift) | x.like(large).bits) - offset
    at_the_ends = where(x.equals(0), x.like(-inf), nan)
    return m, where(x > 0, where(x < inf, k, x), at_the_ends)


def product_minus(a: Vector, b: Operand, c: Vector) -> Vector:
    """``a * b - c`` without the product's rounding error, for ``c`` close to the product."""
    if has_fma(a):
        return intrinsic("fma", a, b, -c)
    # Dekker's method: products of halves are exact.
    b, mask = a.like(b), -1 << (a.format.fraction_bits // 2 + 1)
    a_high, b_high = a.like(a.bits & mask), a.like(b.bits & mask)
    a_low, b_low = a - a_high, b - b_high
    return (a_high * b_high - c) + a_high * b_low + a_low * b_high + a_low * b_low


def two_product(a: Vector, b: Operand) -> tuple[Vector, Vector]:
    """The rounded product and its error."""
    product = a * b
    return product, product_minus(a, b, product)


def two_sum(larger: Operand, smaller: Vector) -> tuple[Vector, Vector]:
    """The rounded sum and its error."""
    total = larger + smaller
    return total, (larger - total) + smaller
