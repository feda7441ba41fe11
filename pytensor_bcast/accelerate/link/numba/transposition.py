"""The function that turns some rows of a matrix into one vector for each column, and back."""

from collections.abc import Sequence

from llvmlite import ir

from pytensor_bcast.accelerate.link.numba.builder import (
    BYTES,
    I64,
    ZERO,
    counting,
    moved,
    shuffled,
)


def transposer(
    module: ir.Module, size: int, width: int, inward: bool, is_matrix: bool
) -> ir.Function:
    """Return ``copy(matrix, vectors, row_stride, column_stride, rows, columns)``.

    Elements have `size` bytes. With `is_matrix`, columns that lie side by side are moved several
    at a time, and sorted in registers.
    """
    name = f"bcast.{'in' if inward else 'out'}.{size}x{width}.{1 + is_matrix}d"
    if name in module.globals:
        return module.globals[name]
    signature = ir.FunctionType(ir.VoidType(), [BYTES, BYTES, I64, I64, I64, I64])
    function = ir.Function(module, signature, name)
    function.linkage = "linkonce_odr"
    for attribute in ("noinline", "nounwind"):
        function.attributes.add(attribute)
    matrix, vectors, row_stride, column_stride, rows, columns = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    item = ir.IntType(8 * size)
    vectors = builder.bitcast(vectors, ir.VectorType(item, width).as_pointer())

    def copy(column: ir.Value, offsets: Sequence[ir.Value], count: int) -> None:
        """Copy `count` columns. The rows at `offsets` fill the lanes between them."""
        start = moved(builder, matrix, builder.mul(column, column_stride), item)
        piece = ir.VectorType(item, count * width // len(offsets))
        outer = [moved(builder, start, offset, piece) for offset in offsets]
        inner = [builder.gep(vectors, [builder.add(column, I64(i))]) for i in range(count)]
        loaded = [builder.load(each, align=1) for each in (outer if inward else inner)]
        turned = _columns(builder, loaded, count) if inward else _rows(builder, loaded, len(outer))
        for value, pointer in zip(turned, inner if inward else outer, strict=True):
            builder.store(value, pointer, align=1)

    is_full = builder.icmp_signed("==", rows, I64(width))
    if is_matrix:
        with builder.if_then(
            builder.and_(is_full, builder.icmp_signed("==", row_stride, I64(size)))
        ):
            with counting(builder, columns) as column:
                copy(column, [ZERO], 1)
            builder.ret_void()
    last = builder.mul(builder.sub(rows, I64(1)), row_stride)
    offsets = [
        builder.select(
            builder.icmp_signed("<", I64(lane), rows), builder.mul(I64(lane), row_stride), last
        )
        for lane in range(width)
    ]
    if not is_matrix:
        copy(ZERO, offsets, 1)
    else:
        is_adjacent = builder.icmp_signed("==", column_stride, I64(size))
        done = ZERO
        for count in (n for n in (4, 2, 1) if n <= width):
            stop = builder.and_(columns, I64(-count))
            stop = builder.select(is_adjacent, stop, ZERO) if count > 1 else stop
            with counting(builder, stop, done, count) as column:
                copy(column, offsets, count)
            done = stop
    builder.ret_void()
    return function


def _columns(builder: ir.IRBuilder, rows: list[ir.Value], count: int) -> list[ir.Value]:
    """Join rows of `count` elements into whole vectors, and then deal those out by column."""
    while len(rows) > count:
        lanes = range(2 * rows[0].type.count)
        rows = [shuffled(builder, x, y, lanes) for x, y in zip(rows[::2], rows[1::2], strict=True)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        end = 2 * rows[0].type.count
        rows = [shuffled(builder, x, y, range(odd, end, 2)) for odd in (0, 1) for x, y in pairs]
    return rows


def _rows(builder: ir.IRBuilder, columns: list[ir.Value], count: int) -> list[ir.Value]:
    """Undo `_columns`: return `count` rows."""
    width, half = columns[0].type.count, len(columns) // 2
    woven = [lane + side for lane in range(width) for side in (0, width)]
    for _ in range(len(columns).bit_length() - 1):
        pairs = zip(columns[:half], columns[half:], strict=True)
        columns = [
            shuffled(builder, x, y, woven[i : i + width]) for x, y in pairs for i in (0, width)
        ]
    size = width * len(columns) // count
    return [
        shuffled(builder, x, x, range(i, i + size)) for x in columns for i in range(0, width, size)
    ]
