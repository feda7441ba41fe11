"""Find, gather and scatter rows. Numba's own indexing is slow to compile, and slow to run."""

from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic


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


@intrinsic
def find_rows(
    typing_context: object,
    flags: types.Array,
    start: types.Integer,
    value: types.Boolean,
    rows: types.Array,
) -> tuple[Signature, Callable] | None:
    """Write to `rows` the positions from `start` on where `flags` has `value`, and count them.

    Both arrays are contiguous. The flags are read 64 at a time, as the bits of one integer.
    """
    if flags.layout != "C" or rows.layout != "C":
        return None

    def codegen(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        source, target = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 3)
        )
        word, block = ir.IntType(64), ir.VectorType(ir.IntType(8), 64)
        count, bits = (
            cgutils.alloca_once_value(builder, word(0)),
            cgutils.alloca_once(builder, word),
        )
        first, size = args[1], source.nitems
        middle = builder.sub(size, builder.and_(builder.sub(size, first), word(63)))

        def note(position: ir.Value) -> None:
            n = builder.load(count)
            builder.store(position, builder.gep(target.data, [n]))
            builder.store(builder.add(n, word(1)), count)

        with cgutils.for_range_slice(builder, first, middle, word(64)) as (i, _):
            pointer = builder.bitcast(builder.gep(source.data, [i]), block.as_pointer())
            is_set = builder.icmp_unsigned("!=", builder.load(pointer, align=1), block(None))
            found = builder.bitcast(is_set, word)
            builder.store(builder.select(args[2], found, builder.not_(found)), bits)
            test, step, done = (builder.append_basic_block() for _ in range(3))
            builder.branch(test)
            with builder.goto_block(test):
                left = builder.load(bits)
                builder.cbranch(builder.icmp_unsigned("!=", left, word(0)), step, done)
            with builder.goto_block(step):
                note(builder.add(i, builder.cttz(left, cgutils.true_bit)))
                builder.store(builder.and_(left, builder.sub(left, word(1))), bits)
                builder.branch(test)
            builder.position_at_end(done)
        with cgutils.for_range_slice(builder, middle, size, word(1)) as (i, _):
            flag = cgutils.as_bool_bit(builder, builder.load(builder.gep(source.data, [i])))
            with builder.if_then(builder.icmp_unsigned("==", flag, args[2])):
                note(i)
        return builder.load(count)

    return types.int64(flags, types.int64, types.boolean, rows), codegen
