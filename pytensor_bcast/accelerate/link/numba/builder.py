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
        last = builder.block
    last.terminator.set_metadata("llvm.loop", _LoopHints(builder.module))


class _LoopHints(ir.MDValue):
    """Keeps LLVM from making copies of a loop's body, which take long to compile and gain nothing.

    It still unrolls short loops of known length. LLVM wants the node to name itself first.
    """

    __hash__ = object.__hash__

    def __init__(self, module: ir.Module) -> None:
        names = ("unroll.runtime.disable", "unswitch.nontrivial.disable")
        hints = [module.add_metadata([f"llvm.loop.{name}"]) for name in names]
        super().__init__(module, [self, *hints], name=str(len(module.metadata)))


def variable(builder: ir.IRBuilder, kind: ir.Type, count: int = 1) -> ir.Value:
    """Return room on the stack, which is not filled with zeros as Numba's own would be."""
    with builder.goto_entry_block():
        return builder.alloca(kind, size=count)


def smaller(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", x, y), x, y)


def larger(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed(">", x, y), x, y)


def moved(builder: ir.IRBuilder, pointer: ir.Value, offset: ir.Value, kind: ir.Type) -> ir.Value:
    """Return a pointer to a `kind` that lies `offset` bytes further on."""
    pointer = builder.gep(builder.bitcast(pointer, BYTES), [offset])
    return builder.bitcast(pointer, kind.as_pointer())


def shuffled(builder: ir.IRBuilder, x: ir.Value, y: ir.Value, lanes: Sequence[int]) -> ir.Value:
    """Return some lanes of two vectors, which are numbered one after the other."""
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))
