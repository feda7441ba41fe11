"""Python operators that emit strict vector instructions, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.maths.formats import DOUBLE, SINGLE, Format


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Vector, Operand], Vector]:
    def operator(self: Vector, other: Operand) -> Vector:
        x, y = [self.value, self.like(other).value][:: -1 if reflected else 1]
        return self.holding(self.code.binary(name, x, y, is_exact=True))

    return operator


def _comparison(symbol: str) -> Callable[[Vector, Operand], Value]:
    return lambda self, other: self.code.compare(symbol, self.value, self.like(other).value)


@dataclass(frozen=True, eq=False)
class Vector:
    """Floating-point lanes, or one scalar. Each operator rounds once; NaN compares false."""

    value: Value
    format: Format

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("div"), _arithmetic("div", reflected=True)
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    @staticmethod
    def of(value: Value) -> Vector:
        return Vector(value, {"float64": DOUBLE, "float32": SINGLE}[value.dtype])

    def __neg__(self) -> Vector:
        return self.holding(-self.value)

    def __abs__(self) -> Vector:
        return intrinsic("fabs", self)

    @property
    def code(self) -> Code:
        return self.value.code

    @property
    def width(self) -> int:
        return self.value.width

    @property
    def bits(self) -> Value:
        return self.value.as_bits(f"uint{self.format.bits}")

    def holding(self, value: Value) -> Vector:
        return Vector(value, self.format)

    def like(self, other: Operand | Value) -> Vector:
        """A number, or a pattern of bits, as a vector of this type."""
        if isinstance(other, Vector):
            return other
        if isinstance(other, Value):
            return self.holding(other.as_bits(self.value.dtype))
        return self.holding(self.code.number(other, self.value.dtype).splat(self.width))

    def to(self, target: Format) -> Vector:
        return Vector(self.value.to(f"float{target.bits}"), target)


Operand = Vector | float


def _first_vector(*operands: Any) -> Vector:
    return next(each for each in operands if isinstance(each, Vector))


def intrinsic(name: str, *operands: Operand) -> Vector:
    x = _first_vector(*operands)
    return x.holding(x.code.overloaded(name, *(x.like(each).value for each in operands)))


def muladd(a: Operand, b: Operand, c: Operand) -> Vector:
    """``a * b + c``, fused only if the processor can: accuracy must not depend on that."""
    return intrinsic("fmuladd", a, b, c)


def copysign(magnitude: Operand, sign: Vector) -> Vector:
    return intrinsic("copysign", magnitude, sign)


def where(condition: Value, a: Operand, b: Operand) -> Vector:
    x = _first_vector(a, b)
    return x.holding(x.code.select(condition, x.like(a).value, x.like(b).value))


def at_most(x: Vector, limit: float) -> Vector:
    """The smaller of the two. NaN stays."""
    return where(x > limit, limit, x)


def at_least(x: Vector, limit: float) -> Vector:
    """The larger of the two. NaN stays."""
    return where(x < limit, limit, x)


def polynomial(x: Vector, table: str) -> Vector:
    """Evaluate a polynomial by Estrin's scheme, whose latency is logarithmic in the degree."""
    terms = [x.like(coefficient) for coefficient in x.format.tables[table]]
    while len(terms) > 3:
        pairs = [muladd(high, x, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    # For three terms Horner's rule is no slower, and needs no further square.
    return reduce(lambda high, low: muladd(high, x, low), reversed(terms))


def rational(x: Vector, table: str) -> Vector:
    return polynomial(x, f"{table}_numerator") / polynomial(x, f"{table}_denominator")
