"""Multiply small matrices one tile of the result at a time, in registers.

BLAS first clears the result and packs both operands, which pays only for large ones.
"""

from pytensor_bcast.compiler.ir.arrays import likely_size
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE
from pytensor_bcast.compiler.llvm.lanes import Lanes

#: The most elements of the right operand, which is read once for each row of tiles.
MAX_RIGHT = 8192


def multiply(callee: Callee, x: Memory, y: Memory, out: Memory) -> None:
    """Write ``x @ y``. The rows of `y` and of the result must be contiguous."""
    code, dtype, (*batch, m, k), n = callee.code, out.dtype, x.shape, y.shape[-1]
    lanes_in_one = code.target.vector_bytes // ITEMSIZE[dtype]
    has_many_registers = code.target.has("avx512f")
    needed = -(-likely_size(y.array.shape[-1:]) // lanes_in_one)
    vectors = min(1 << (needed - 1).bit_length(), 4 if has_many_registers else 2)
    width, height = vectors * lanes_in_one, min(8, (16 if has_many_registers else 12) // vectors)
    columns = y.array.shape[-1]
    is_even = isinstance(columns, int) and columns % width == 0
    with code.nest(batch) as at, code.range(n, 0, width) as j, code.range(m, 0, height) as first:
        lanes = Lanes(code, width, width if is_even else n - j)
        rows = [code.minimum(first + i, m - 1) for i in range(height)]  # The last may repeat.
        totals = [code.variable(code.number(0, dtype).splat(width)) for _ in rows]
        with code.range(k) as p:
            right = lanes.load(y.address(*at, p, j), dtype)
            for row, total in zip(rows, totals, strict=True):
                left = x[*at, row, p].splat(width)
                total.value = code.overloaded("fmuladd", left, right, total.value)
        for row, total in zip(rows, totals, strict=True):
            lanes.store(out.address(*at, row, j), total.value)
