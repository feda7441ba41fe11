"""Functions, branches and loops over vectors."""

from collections.abc import Callable
from functools import wraps

from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.maths.formats import SINGLE, WIDENED
from pytensor_bcast.compiler.llvm.maths.vector import Vector, where

Formula = Callable[..., Vector]


def outlined(formula: Formula) -> Formula:
    """Make a formula emit a call, so that it is compiled once however many callers it has."""
    if hasattr(formula, "is_outlined"):
        return formula

    @wraps(formula)
    def call(*args: Vector) -> Vector:
        x, dtype = args[0], args[0].value.dtype

        def build(code: Code) -> Value:
            return formula(*(x.holding(code.parameter(dtype, x.width)) for _ in args)).value

        name = x.code.module.shared((formula, x.width, x.format.name), build)
        return x.holding(x.code.call_pure(name, [arg.value for arg in args], dtype, x.width))

    vars(call)["is_outlined"] = True
    return call


def in_double(formula: Formula) -> Formula:
    """Compute a formula's float32 form in doubles."""

    @wraps(formula)
    def widened(*args: Vector) -> Vector:
        if args[0].format is not SINGLE:
            return formula(*args)
        return formula(*(arg.to(WIDENED) for arg in args)).to(SINGLE)

    return widened


def where_needed(condition: Value, compute: Callable[[], Vector], otherwise: Vector) -> Vector:
    """``where(condition, compute(), otherwise)``, skipping the work if no lane needs it."""
    code = otherwise.code
    result = code.variable(otherwise.value)
    with code.when(condition.any()):
        result.value = where(condition, compute(), otherwise).value
    return otherwise.holding(result.value)


def from_libm(name: str, x: Vector) -> Vector:
    """Apply a function of the C library to each lane of a vector of doubles."""
    return x.holding(x.code.by_lane(name, [x.value]))
