"""The operations from which formulas over lengths are built.

A formula is an expression tree: a `Length` that names an operation, over other lengths.
`symbols.lower` turns one into any other form: a value, the guard's source or a PyTensor graph.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt

#: A formula whose magnitude reaches this has no value. The graph's integers may have wrapped, and
#: stock's rewrites round the constants of a sum or a product as if they were floats.
OVERFLOW = 2**53


class Operation(NamedTuple):
    #: Computes it on Python's integers. Numba can compile this too.
    function: Callable[..., Any]
    #: PyTensor's `Elemwise` for it.
    op: Any
    #: Whether its result can be larger in magnitude than all its operands.
    may_overflow: bool = False


def select(condition: int, if_true: int, if_false: int) -> int:
    return if_true if condition else if_false


OPERATIONS = {
    "add": Operation(operator.add, pt.add, may_overflow=True),
    "sub": Operation(operator.sub, pt.sub, may_overflow=True),
    "mul": Operation(operator.mul, pt.mul, may_overflow=True),
    "floordiv": Operation(operator.floordiv, pt.math.int_div, may_overflow=True),
    "mod": Operation(operator.mod, pt.math.mod),
    "neg": Operation(operator.neg, pt.neg, may_overflow=True),
    "abs": Operation(abs, pt.abs, may_overflow=True),
    "max": Operation(max, pt.maximum),
    "min": Operation(min, pt.minimum),
    "eq": Operation(operator.eq, pt.eq),
    "ne": Operation(operator.ne, pt.neq),
    "lt": Operation(operator.lt, pt.lt),
    "le": Operation(operator.le, pt.le),
    "gt": Operation(operator.gt, pt.gt),
    "ge": Operation(operator.ge, pt.ge),
    "bit_and": Operation(operator.and_, pt.and_),
    "bit_or": Operation(operator.or_, pt.or_),
    "select": Operation(select, pt.switch),
}


def compute(name: str, args: Sequence[int]) -> int:
    """Apply an operation to integers. It raises `ArithmeticError` if the result has no value."""
    value = int(OPERATIONS[name].function(*args))
    if abs(value) >= OVERFLOW:
        raise OverflowError
    return value
