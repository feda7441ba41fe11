"""Diagonal and block diagonal matrices."""

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.tensor.basic import AllocDiag

from pytensor_bcast.compat import linalg
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.matrices.views import as_column, masked


@lowers(AllocDiag)
def _alloc_diag(b: GraphBuilder, node: Apply, x: Array) -> Sequence[Operand]:
    """Choose between the vector and 0 in the loops that read the matrix, which is never stored."""
    op = node.op
    if (op.offset, op.axis1, op.axis2) != (0, x.ndim - 1, x.ndim):
        return b.inline(op, [x])
    return [masked(b, "==", as_column(x).broadcast([*x.shape, x.shape[-1]]))]


@lowers(linalg.BlockDiagonal, takes_batches=True)
def _block_diagonal(b: GraphBuilder, node: Apply, *blocks: Array) -> Array:
    dtype, (*batch, _, _) = node.outputs[0].type.dtype, blocks[0].shape
    shape = [*batch, *(b.length(sum(x.shape[axis] for x in blocks)) for axis in (-2, -1))]
    b.write(out := b.empty_for_loops(dtype, shape), b.filled(0, shape, dtype))
    row: Length = 0
    column: Length = 0
    for x in blocks:
        place = out.sliced(x.ndim - 2, row, x.shape[-2]).sliced(x.ndim - 1, column, x.shape[-1])
        b.write(place, b.cast(x, dtype))
        row, column = row + x.shape[-2], column + x.shape[-1]
    return out
