"""Loops, pointers and shuffles in LLVM's code."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from llvmlite import ir
from numba.core import cgutils

I32, I64, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
ZERO = I64(0)


@contextmanager
def counting(
    builder: ir.IRBuilder, stop: ir.Value, start: ir.Value = ZERO, step: int = 1
) -> Iterator[ir.Value]:
    """Repeat the code that is emitted inside."""
    with cgutils.for_range_slice(builder, start, stop, I64(step)) as (counter, _):
        yield counter


def variable(builder: ir.IRBuilder, kind: ir.Type, count: int = 1) -> ir.Value:
    """Return room on the stack, which is not filled with zeros as Numba's own would be."""
    with builder.goto_entry_block():
        return builder.alloca(kind, size=count)


def smaller(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


def moved(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
    """Return a pointer to a `kind` that lies `offset` bytes further on."""
    pointer = builder.gep(builder.bitcast(pointer, BYTES), [offset])
    return builder.bitcast(pointer, kind.as_pointer())


def shuffled(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Return some lanes of two vectors, which are numbered one after the other."""
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))
