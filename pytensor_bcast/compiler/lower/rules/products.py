"""Matrix products: steps that fuse with their neighbours, tiles, or BLAS for large ones."""

from collections.abc import Sequence
from functools import partial

from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.math import Dot

from pytensor_bcast.compiler.ir.arrays import Array, likely_size
from pytensor_bcast.compiler.ir.scalars import Length, maximum
from pytensor_bcast.compiler.llvm import blas, tiles
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.matrices.views import turned
from pytensor_bcast.compiler.passes.axes import MAX_CORE, MAX_ROW

_UNALIGNED = (
    "Incompatible shapes in a matrix product: the first has {} columns and the second {} rows."
)


@lowers(Dot)
def _dot(b: GraphBuilder, node: Apply, x: Array, y: Array) -> Array:
    left = x if x.ndim == 2 else x.transposed([None, 0])
    right = y if y.ndim == 2 else y.transposed([0, None])
    out = matmul(b, left, right, node.outputs[0].type.dtype)
    return out.transposed([0] * (x.ndim == 2) + [1] * (y.ndim == 2))


@lowers(BatchedDot)
def _batched_dot(b: GraphBuilder, node: Apply, x: Array, y: Array) -> Array:
    b.same(x.shape[0], y.shape[0])
    return matmul(b, b.resolved(x), b.resolved(y), node.outputs[0].type.dtype)


def matmul(b: GraphBuilder, x: Array, y: Array, dtype: str) -> Array:
    """Multiply matrices whose batch axes have the same lengths."""
    b.same(x.shape[-1], y.shape[-2], b.failure(ValueError, _UNALIGNED))
    x, y = b.resolved(x), b.resolved(y)
    *batch, m, k = x.shape
    n, first = y.shape[-1], len(batch)
    if dtype[0] == "f" and 0 not in (m, k, n, *batch) and _suits_blas(x, y):
        out = b.empty_for_loops(dtype, [*batch, m, n])
        out = out if _row_stride(out) is not None and 1 not in (m, n) else b.empty(dtype, out.shape)
        if _suits_tiles(x, y):
            x, y = (b.in_memory(b.cast(each, dtype)) for each in (x, y))
            b.call(tiles.multiply, [x, y if y.strides[-1] == 1 else b.copy(y)], [out])
            return out
        operands = [_for_blas(b, b.cast(each, dtype)) for each in (x, y)]
        blas.check_sizes(b, m, k, n, *(_described(each)[1] for each in (*operands, out)))
        b.call(_multiply, operands, [out])
        return out
    shape = [*batch, m, k, n]
    left = x.transposed([*range(first + 2), None]).broadcast(shape)
    right = y.transposed([*range(first), None, first, first + 1]).broadcast(shape)
    total = b.reduce("add", [left, right], [first + 1], dtype, "mul")
    return total.transposed([*range(first + 1), first + 2])


def _suits_blas(x: Array, y: Array) -> bool:
    """Whether BLAS is quicker than a loop that may share its pass over the data with others."""
    short, middle, long = sorted(likely_size([n]) for n in (*x.shape[-2:], y.shape[-1]))
    if short * middle * long <= MAX_ROW or (middle <= MAX_CORE and short * middle <= MAX_ROW):
        return False
    if short > 1:
        return True
    matrix = max(x, y, key=lambda each: likely_size(each.shape[-2:])).tensor.buffer
    return matrix is not None and matrix.block is None  # Not one that a loop computes.


def _suits_tiles(x: Array, y: Array) -> bool:
    m, k, n = (likely_size([n]) for n in (*x.shape[-2:], y.shape[-1]))
    return min(m, n) >= 8 and k * n <= tiles.MAX_RIGHT


def _row_stride(x: Array) -> Length | None:
    """Return the distance between a matrix's rows, if each is contiguous and none overlap."""
    if x.at(*[0] * (x.ndim - 2)).is_contiguous():
        return maximum(x.shape[-1], 1)
    interleaved = x.transposed([x.ndim - 2, *range(x.ndim - 2), x.ndim - 1])
    return maximum(x.strides[-2], 1) if x.shape[-1] != 1 and interleaved.is_contiguous() else None


def _described(x: Array) -> tuple[bool, Length | None]:
    """Return whether a matrix is row-major, and its leading dimension if BLAS can read it."""
    stride = _row_stride(x)
    return (True, stride) if stride is not None else (False, _row_stride(turned(x)))


def _for_blas(b: GraphBuilder, x: Array) -> Array:
    x = b.in_memory(x)
    return b.copy(x) if _described(x)[1] is None else x


def _multiply(callee: Callee, x: Memory, y: Memory, out: Memory) -> None:
    """BLAS reads a row-major matrix as its transpose, so it gets ``out.T = y.T @ x.T``."""
    code, call = callee.code, partial(blas.call, callee.code, out.dtype)
    *batch, m, k = x.shape
    n = y.shape[-1]

    def described(matrix: Memory, at: Sequence[object]) -> tuple[bool, object, object]:
        is_row_major, width = _described(matrix.array)
        assert width is not None
        return is_row_major, matrix.address(*at), callee.length(width)

    with code.nest(batch) as at:
        (is_x_plain, *a), (is_y_plain, *c) = described(x, at), described(y, at)
        _, target, width = described(out, at)
        if 1 not in (out.array.shape[-2:]):
            turns = ("N" if is_plain else "T" for is_plain in (is_y_plain, is_x_plain))
            call("gemm", *turns, n, m, k, 1.0, *c, *a, 0.0, target, width)
            return
        is_column = out.array.shape[-1] == 1
        count, matrix, vector = (m, a, c[0]) if is_column else (n, c, a[0])
        with code.range(count) as i:  # With nothing to sum, gemv leaves its result as it is.
            out[*at, *((i, 0) if is_column else (0, i))] = 0
        is_turned = is_x_plain if is_column else not is_y_plain
        sizes = ("T", k, count) if is_turned else ("N", count, k)
        call("gemv", *sizes, 1.0, *matrix, vector, 1, 1.0, target, 1)
