"""Each scalar function of the IR, on scalars and on vectors alike."""

from collections.abc import Callable, Sequence

import numpy as np

from pytensor_bcast.compiler.ir.scalars import COMPARISONS, identity_of
from pytensor_bcast.compiler.llvm import maths
from pytensor_bcast.compiler.llvm.code import Code, Value

#: Each takes operands of the result's dtype and width.
EMITTERS: dict[str, Callable[..., Value]] = {}

_INTRINSICS = ("sqrt", "floor", "ceil", "trunc", "rint", "round")
#: Functions that the C library has. Vectors use `maths`, or else call it for each lane.
_LIBM = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sinh", "cosh", "tanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "fmod"),
    *("erf", "erfc"),
)


def emitter(function: Callable[..., Value]) -> Callable[..., Value]:
    """Register a scalar function under its own name, without underscores around it."""
    EMITTERS[function.__name__.strip("_")] = function
    return function


def apply(name: str, operands: Sequence[Value], dtype: str, is_hot: bool = False) -> Value:
    """Return a function of some values as `dtype`. In a hot loop, short formulas are inlined."""
    code = operands[0].code
    if name in COMPARISONS:
        return _compare(name, *operands)
    if name in ("isnan", "isinf"):
        [x] = operands
        if x.dtype[0] != "f":
            return code.number(False)
        return x.differs(x) if name == "isnan" else _abs(x).equals(np.inf)
    if name == "switch":
        condition, x, y = operands
        return code.select(condition.to("bool"), x.to(dtype), y.to(dtype))
    args = code.alike(*(x.to(dtype) for x in operands))
    if dtype == "bool":
        name = {"add": "or", "mul": "and", "max": "or", "min": "and"}.get(name, name)
    if name in ("add", "sub", "mul", "div", "and", "or", "xor"):
        return code.binary(name, args[0], args[1])
    if name in _INTRINSICS:
        return code.overloaded(name, *args) if dtype[0] == "f" else args[0]
    if name == "pow" and dtype[0] != "f":
        return code.by_lane(_integer_power(code, dtype), args)
    if name in _LIBM and (args[0].width == 1 or name not in maths.FUNCTIONS):
        return code.by_lane(name + "f" * (dtype == "float32"), args)
    return maths.call(name, args, is_hot) if name in maths.FUNCTIONS else EMITTERS[name](*args)


def across(name: str, x: Value) -> Value:
    """Reduce the lanes of a vector to a scalar, in pairs."""
    if x.dtype == "bool" and name != "xor":
        return ~(~x).any() if identity_of(name, "bool") else x.any()
    while half := x.width // 2:
        x = apply(name, [x.shuffled(range(half)), x.shuffled(range(half, x.width))], x.dtype)
    return x


def _compare(symbol: str, x: Value, y: Value) -> Value:
    code, dtype = x.code, np.promote_types(x.dtype, y.dtype).name
    if dtype[0] == "f" and "f" not in (x.dtype[0], y.dtype[0]):
        # A uint64 and a signed integer, which a double cannot tell apart.
        signs = [(v < 0) if v.dtype[0] == "i" else code.number(False) for v in (x, y)]
        by_sign = code.compare(symbol, signs[1], signs[0])
        by_size = code.compare(symbol, x.to("uint64"), y.to("uint64"))
        return code.select(signs[0] | signs[1], by_sign, by_size)
    return code.compare(symbol, x.to(dtype), y.to(dtype))


@emitter
def _identity(x: Value) -> Value:
    return x


@emitter
def _neg(x: Value) -> Value:
    return -x


@emitter
def _not(x: Value) -> Value:
    return ~x


@emitter
def _sqr(x: Value) -> Value:
    return x * x


@emitter
def _abs(x: Value) -> Value:
    if x.dtype[0] == "f":
        return x.code.overloaded("fabs", x)
    return x.code.select(x < 0, -x, x) if x.dtype[0] == "i" else x


@emitter
def _sign(x: Value) -> Value:
    rest = x.code.select(x < 0, -1, x) if x.dtype[0] in "fi" else x
    return x.code.select(x > 0, 1, rest)


@emitter
def _max(x: Value, y: Value) -> Value:
    return _keeping_nan(x, x.code.maximum(x, y))


@emitter
def _min(x: Value, y: Value) -> Value:
    return _keeping_nan(x, x.code.minimum(x, y))


def _keeping_nan(x: Value, result: Value) -> Value:
    return x.code.select(x.differs(x), x, result) if x.dtype[0] == "f" else result


@emitter
def _clip(x: Value, low: Value, high: Value) -> Value:
    return x.code.select(x < low, low, x.code.select(x > high, high, x))


@emitter
def _floordiv(x: Value, y: Value) -> Value:
    return _divmod(x, y)[0]


@emitter
def _mod(x: Value, y: Value) -> Value:
    return _divmod(x, y)[1]


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Divide as NumPy does: the remainder has the divisor's sign, and nothing traps."""
    code, select = x.code, x.code.select
    if x.dtype == "bool":
        return x & y, x ^ x
    if x.dtype[0] == "f":
        rest = apply("fmod", [x, y], x.dtype)
        is_off = rest.differs(0) & (rest < 0).differs(y < 0)
        quotient = select(is_off, (x - rest) / y - 1, (x - rest) / y)
        whole = code.overloaded("floor", quotient)
        whole = select(quotient - whole > 0.5, whole + 1, whole)
        whole = select(quotient.equals(0), code.overloaded("copysign", quotient, x / y), whole)
        rest = select(rest.equals(0), code.overloaded("copysign", rest, y), rest)
        return select(y.equals(0), x / y, whole), select(is_off, rest + y, rest)
    is_signed = x.dtype[0] == "i"
    traps = y.equals(0) | y.equals(-1) if is_signed else y.equals(0)
    divisor = select(traps, 1, y)
    quotient = code.binary("sdiv" if is_signed else "udiv", x, divisor)
    rest = x - quotient * divisor
    is_off = rest.differs(0) & (rest < 0).differs(y < 0)
    quotient = select(traps, select(y.equals(0), 0, -x), quotient - is_off.to(x.dtype))
    return quotient, select(is_off, rest + y, rest)


def _integer_power(caller: Code, dtype: str) -> str:
    """Return a function for ``x ** y``. As on Numba, a negative power is truncated."""

    def build(code: Code) -> Value:
        x, y = code.parameter(dtype), code.parameter(dtype)
        result, base, rest = code.variable(1, dtype), code.variable(x), code.variable(_abs(y))
        with code.loop() as break_if:
            break_if(rest.value.equals(0))
            is_odd = (rest.value & 1).differs(0)
            result.value = code.select(is_odd, result.value * base.value, result.value)
            base.value, rest.value = _sqr(base.value), code.binary("lshr", rest.value, 1)
        return code.select((y < 0) & _abs(x).differs(1), 0, result.value)

    return caller.module.shared(("integer power", dtype), build)
