"""Find, gather and scatter rows. Numba's own indexing is slow to compile, and slow to run."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic
from pytensor.link.numba.dispatch.basic import numba_njit


@intrinsic
def copy_rows(
    typing_context: object,
    count: types.Integer,
    target: types.Array,
    to_rows: types.Type,
    source: types.Array,
    from_rows: types.Type,
) -> tuple[Signature, Callable] | None:
    """Set `target[to_rows[i]] = source[from_rows[i]]` for each `i < count`, without any check.

    Both arrays are contiguous, with rows of one shape. None in place of rows stands for `i`.
    """
    if target.layout != "C" or source.layout != "C" or target.dtype != source.dtype:
        return None

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        def array(position: int) -> cgutils.Structure:
            return context.make_array(signature.args[position])(context, builder, args[position])

        def row(position: int, i: ir.Value) -> ir.Value:
            if signature.args[position + 1] != types.none:
                i = builder.load(builder.gep(array(position + 1).data, [i]))
            return builder.gep(array(position).data, [builder.mul(i, width)])

        width = context.get_constant(types.intp, 1)
        for length in cgutils.unpack_tuple(builder, array(1).shape)[1:]:
            width = builder.mul(width, length)
        with cgutils.for_range(builder, args[0]) as loop:
            new, old = row(1, loop.index), row(3, loop.index)
            if target.ndim == 1:
                builder.store(builder.load(old), new)
            else:
                cgutils.raw_memmove(builder, new, old, width, array(1).itemsize)
        return context.get_dummy_value()

    return types.none(types.intp, target, to_rows, source, from_rows), codegen


@numba_njit
def find_rows(flags: np.ndarray, start: int, value: bool, rows: np.ndarray) -> int:
    """Write to `rows` the positions from `start` on where `flags` has `value`, and count them.

    `rows` needs one entry more than there may be such positions.
    """
    count, size = np.uint64(0), np.uint64(len(flags))
    first = np.uint64(start)
    while first < size:
        last = min(first + np.uint64(256), size)
        # This test runs as a vector loop, and saves the next one where few rows are wanted.
        found = False
        for i in range(first, last):
            found |= flags[i] == value
        if found:
            for i in range(first, last):
                rows[count] = i
                count += np.uint64(flags[i] == value)
        first = last
    return np.int64(count)
