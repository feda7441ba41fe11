"""Functions, branches and loops over vectors."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

from llvmlite import ir

from pytensor_bcast.accelerate.maths.formats import SINGLE, WIDENED
from pytensor_bcast.accelerate.maths.vector import Bits, Vector, call_external, where

Formula = Callable[..., Vector]


def _as_function(formula: Formula, *attributes: str) -> Formula:
    """Make a formula emit a call of an LLVM function, which each module defines once."""

    @wraps(formula)
    def call(*args: Vector) -> Vector:
        x = args[0]
        name = f"pytensor_bcast.{formula.__name__}.v{x.width}{x.format.name}"
        function = x.builder.module.globals.get(name)
        if function is None:
            signature = ir.FunctionType(x.value.type, [x.value.type] * len(args))
            function = ir.Function(x.builder.module, signature, name)
            function.linkage = "internal"
            for attribute in ("nounwind", "readnone", *attributes):
                function.attributes.add(attribute)
            builder = ir.IRBuilder(function.append_basic_block())
            result = formula(*(replace(x, builder=builder, value=arg) for arg in function.args))
            builder.ret(result.value)
        return x.holding(x.builder.call(function, [arg.value for arg in args]))

    return call


def inlined(formula: Formula) -> Formula:
    """Mark a short formula, which is copied into each caller."""
    return _as_function(formula, "alwaysinline")


def outlined(formula: Formula) -> Formula:
    """Mark a long formula, which is compiled once however many callers it has."""
    return _as_function(formula, "noinline")


def in_double(formula: Formula) -> Formula:
    """Compute a formula's float32 form in doubles."""

    @wraps(formula)
    def widened(*args: Vector) -> Vector:
        if args[0].format is not SINGLE:
            return formula(*args)
        return formula(*(arg.to(WIDENED) for arg in args)).to(SINGLE)

    return widened


def where_needed(condition: Bits, compute: Callable[[], Vector], otherwise: Vector) -> Vector:
    """``where(condition, compute(), otherwise)``, skipping the work if no lane needs it."""
    builder = otherwise.builder
    before = builder.block
    with builder.if_then(condition.any()):
        mixed = where(condition, compute(), otherwise)
        after = builder.block
    result = builder.phi(otherwise.value.type)
    result.add_incoming(otherwise.value, before)
    result.add_incoming(mixed.value, after)
    return otherwise.holding(result)


def from_libm(name: str, x: Vector) -> Vector:
    """Apply a function of the C library to each lane of a vector of doubles."""
    builder, index = x.builder, ir.IntType(32)
    before, loop = builder.block, builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    lane, partial = builder.phi(index), builder.phi(x.value.type)
    scalar = call_external(builder, name, [builder.extract_element(partial, lane)])
    result, following = builder.insert_element(partial, scalar, lane), builder.add(lane, index(1))
    for phi, first, later in [(lane, index(0), following), (partial, x.value, result)]:
        phi.add_incoming(first, before)
        phi.add_incoming(later, loop)
    done = builder.append_basic_block()
    builder.cbranch(builder.icmp_unsigned("<", following, index(x.width)), loop, done)
    builder.position_at_end(done)
    return x.holding(result)
