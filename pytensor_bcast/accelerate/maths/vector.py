"""Python operators that emit LLVM vector instructions, so that formulas read as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from llvmlite import ir

from pytensor_bcast.accelerate.maths.formats import DOUBLE, SINGLE, Format

# Numba puts the caller's fast-math flags on every instruction of a module that has none, and
# reassociation would undo the argument reductions. This flag means nothing for arithmetic.
_STRICT = ("afn",)


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Vector, Operand], Vector]:
    def operator(self: Vector, other: Operand) -> Vector:
        operands = [self.value, self.like(other).value][:: -1 if reflected else 1]
        return self.holding(getattr(self.builder, instruction)(*operands, flags=_STRICT))

    return operator


def _comparison(symbol: str) -> Callable[[Vector, Operand], Bits]:
    def operator(self: Vector, other: Operand) -> Bits:
        value = self.builder.fcmp_ordered(symbol, self.value, self.like(other).value, flags=_STRICT)
        return Bits(self.builder, value)

    return operator


def _integer(instruction: str) -> Callable[[Bits, Bits | int], Bits]:
    def operator(self: Bits, other: Bits | int) -> Bits:
        value = other.value if isinstance(other, Bits) else _splat(self.value.type, other)
        return Bits(self.builder, getattr(self.builder, instruction)(self.value, value))

    return operator


def _splat(vector_type: ir.VectorType, number: float) -> ir.Constant:
    return ir.Constant(vector_type, [ir.Constant(vector_type.element, number)] * vector_type.count)


@dataclass(frozen=True, eq=False)
class Bits:
    """A vector of unsigned integers, or of truth values."""

    builder: ir.IRBuilder
    value: ir.Value

    __add__, __sub__ = _integer("add"), _integer("sub")
    __and__, __or__, __xor__ = _integer("and_"), _integer("or_"), _integer("xor")
    __lshift__, __rshift__ = _integer("shl"), _integer("lshr")

    def __invert__(self) -> Bits:
        return Bits(self.builder, self.builder.not_(self.value))

    def nonzero(self) -> Bits:
        zero = _splat(self.value.type, 0)
        return Bits(self.builder, self.builder.icmp_unsigned("!=", self.value, zero))

    def any(self) -> ir.Value:
        """Whether any of these truth values holds, as an ``i1``."""
        packed = self.builder.bitcast(self.value, ir.IntType(self.value.type.count))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector of floating-point numbers. Each operator rounds once; NaN compares false."""

    builder: ir.IRBuilder
    value: ir.Value
    format: Format

    __add__, __radd__ = _arithmetic("fadd"), _arithmetic("fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("fmul"), _arithmetic("fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    @staticmethod
    def of(builder: ir.IRBuilder, value: ir.Value) -> Vector:
        for candidate in (DOUBLE, SINGLE):
            if isinstance(value.type, ir.VectorType) and value.type.element == candidate.element:
                return Vector(builder, value, candidate)
        raise TypeError(f"Expected a vector of double or float, got {value.type}.")

    def __neg__(self) -> Vector:
        return self.holding(self.builder.fneg(self.value))

    def __abs__(self) -> Vector:
        return intrinsic("fabs", self)

    @property
    def width(self) -> int:
        return self.value.type.count

    @property
    def bits(self) -> Bits:
        integers = ir.VectorType(ir.IntType(self.format.bits), self.width)
        return Bits(self.builder, self.builder.bitcast(self.value, integers))

    def holding(self, value: ir.Value) -> Vector:
        return replace(self, value=value)

    def like(self, other: Operand | Bits) -> Vector:
        """A number, or a pattern of bits, as a vector of this type."""
        if isinstance(other, Vector):
            return other
        if isinstance(other, Bits):
            return self.holding(self.builder.bitcast(other.value, self.value.type))
        return self.holding(_splat(self.value.type, float(other)))

    def to(self, target: Format) -> Vector:
        convert = self.builder.fpext if target.bits > self.format.bits else self.builder.fptrunc
        value = convert(self.value, ir.VectorType(target.element, self.width))
        return Vector(self.builder, value, target)


Operand = Vector | float


def call_external(builder: ir.IRBuilder, name: str, args: Sequence[ir.Value]) -> ir.Value:
    """Call an intrinsic or a C function whose result has the type of its first argument."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def _first_vector(*operands: Any) -> Vector:
    return next(each for each in operands if isinstance(each, Vector))


def intrinsic(name: str, *operands: Operand) -> Vector:
    x = _first_vector(*operands)
    values = [x.like(each).value for each in operands]
    return x.holding(call_external(x.builder, f"llvm.{name}.v{x.width}f{x.format.bits}", values))


def muladd(a: Operand, b: Operand, c: Operand) -> Vector:
    """``a * b + c``, fused only if the processor can: accuracy must not depend on that."""
    return intrinsic("fmuladd", a, b, c)


def copysign(magnitude: Operand, sign: Vector) -> Vector:
    return intrinsic("copysign", magnitude, sign)


def where(condition: Bits, a: Operand, b: Operand) -> Vector:
    x = _first_vector(a, b)
    return x.holding(x.builder.select(condition.value, x.like(a).value, x.like(b).value))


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
