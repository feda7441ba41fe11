"""Find the scalars that a loop computes anew in each iteration, with the same result."""

from collections.abc import Iterator
from functools import cache

from pytensor_bcast.compiler.ir.scalars import Scalar
from pytensor_bcast.compiler.ir.statements import Check, Loop, Statement, lies_in, walk


def invariants(loop: Loop) -> Iterator[Scalar]:
    """Yield the largest expressions in a loop that can be computed before it.

    No scalar traps, and a load that relies on a check or a write in the loop needs that statement.
    """
    is_inside = cache(lambda statement: lies_in(statement, [loop]))
    seen: set[Scalar] = set()
    for statement in walk(loop.blocks[0]):
        stack = _always_computed(statement)
        while stack:
            if (x := stack.pop()) not in seen:
                seen.add(x)
                if any(map(is_inside, x.needs)):
                    stack += x.operands
                else:
                    yield x


def _always_computed(statement: Statement) -> list[Scalar]:
    found = list(statement.scalars())
    if isinstance(statement, Check):
        return found[:1]
    lengths = (n for x in statement.arrays() for n in (x.offset, *x.strides))
    return found + [n for n in lengths if isinstance(n, Scalar)]
