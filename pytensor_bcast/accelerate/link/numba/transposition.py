"""Turn some rows of a matrix into one vector for each column, and back."""

from collections.abc import Sequence

from llvmlite import ir

from pytensor_bcast.accelerate.link.numba.builder import (
    BYTES,
    I64,
    counting,
    moved,
    shuffled,
    smaller,
)

#: The columns that are moved at a time.
TILE = 4


def _copy(
    builder: ir.IRBuilder,
    rows: Sequence[ir.Value],
    vectors: ir.Value,
    width: int,
    count: int,
    inward: bool,
) -> None:
    """Copy `count` columns. Each pointer in `rows` has the elements for as many lanes."""
    item = rows[0].type.pointee
    piece = ir.VectorType(item, count * width // len(rows))
    outer = [builder.bitcast(row, piece.as_pointer()) for row in rows]
    inner = [builder.gep(vectors, [I64(column)]) for column in range(count)]
    loaded = [builder.load(each, align=1) for each in (outer if inward else inner)]
    turned = _columns(builder, loaded, count) if inward else _rows(builder, loaded, len(outer))
    for value, pointer in zip(turned, inner if inward else outer, strict=True):
        builder.store(value, pointer, align=1)


def _tiles(
    builder: ir.IRBuilder,
    rows: Sequence[ir.Value],
    vectors: ir.Value,
    columns: ir.Value,
    inward: bool,
) -> None:
    """Copy rows whose columns lie side by side. The last tile overlaps the one before it."""
    tile = min(TILE, len(rows))
    with counting(builder, columns, step=tile) as column:
        column = smaller(builder, column, builder.sub(columns, I64(tile)))
        starts = [builder.gep(row, [column]) for row in rows]
        _copy(builder, starts, builder.gep(vectors, [column]), len(rows), tile, inward)


def transpose_dense(
    builder: ir.IRBuilder, matrix: ir.Value, vectors: ir.Value, columns: int, inward: bool
) -> None:
    """Copy a whole pass of rows that lie in one piece, and whose length is known."""
    kind = vectors.type.pointee
    matrix = builder.bitcast(matrix, kind.element.as_pointer())
    if columns > TILE:
        rows = [builder.gep(matrix, [I64(lane * columns)]) for lane in range(kind.count)]
        _tiles(builder, rows, vectors, I64(columns), inward)
        return
    whole, size = ir.VectorType(kind.element, kind.count * columns), kind.count * columns
    source, target = (builder.bitcast(each, whole.as_pointer()) for each in (matrix, vectors))
    source, target, step = (source, target, columns) if inward else (target, source, kind.count)
    loaded = builder.load(source, align=1)
    lanes = [lane for start in range(step) for lane in range(start, size, step)]
    builder.store(shuffled(builder, loaded, loaded, lanes), target, align=1)


def transposer(
    module: ir.Module, size: int, width: int, inward: bool, is_matrix: bool
) -> ir.Function:
    """Return ``copy(matrix, vectors, row_stride, column_stride, rows, columns)``.

    It takes any strides, and any number of rows up to `width`. Elements have `size` bytes.
    """
    name = f"bcast.{'in' if inward else 'out'}.{size}x{width}.{1 + is_matrix}d"
    if name in module.globals:
        return module.globals[name]
    signature = ir.FunctionType(ir.VoidType(), [BYTES, BYTES, I64, I64, I64, I64])
    function = ir.Function(module, signature, name)
    function.linkage = "linkonce_odr"
    for attribute in ("noinline", "nounwind"):
        function.attributes.add(attribute)
    matrix, vectors, row_stride, column_stride, count, columns = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    item = ir.IntType(8 * size)
    vectors = builder.bitcast(vectors, ir.VectorType(item, width).as_pointer())

    def each_column(rows: Sequence[ir.Value]) -> None:
        with counting(builder, columns if is_matrix else I64(1)) as column:
            starts = [moved(builder, row, builder.mul(column, column_stride), item) for row in rows]
            _copy(builder, starts, builder.gep(vectors, [column]), width, 1, inward)
        builder.ret_void()

    is_full = builder.icmp_signed("==", count, I64(width))
    if is_matrix:
        with builder.if_then(
            builder.and_(is_full, builder.icmp_signed("==", row_stride, I64(size)))
        ):
            each_column([matrix])
    last = builder.sub(count, I64(1))
    offsets = (builder.mul(smaller(builder, I64(lane), last), row_stride) for lane in range(width))
    rows = [moved(builder, matrix, offset, item) for offset in offsets]
    if is_matrix:
        is_adjacent = builder.icmp_signed("==", column_stride, I64(size))
        with builder.if_then(
            builder.and_(is_adjacent, builder.icmp_signed(">=", columns, I64(TILE)))
        ):
            _tiles(builder, rows, vectors, columns, inward)
            builder.ret_void()
    each_column(rows)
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
