"""Turn one row for each lane into one vector for each column, and back."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.code import Code, Value, stored
from pytensor_bcast.compiler.llvm.lanes import Lanes, Offsets

#: The columns that are moved at a time.
TILE = 4


def load_rows(
    lanes: Lanes, pointer: Value, offsets: Value | Offsets, columns: int, vectors: Value, dtype: str
) -> None:
    """Copy the rows that start at `offsets` to `vectors`."""
    addresses = _addresses(lanes, pointer, offsets, dtype, pointer)
    _call(lanes, addresses, columns, vectors, stored(dtype), "load", callable(offsets))


def store_rows(
    lanes: Lanes,
    pointer: Value,
    offsets: Value | Offsets,
    columns: int,
    vectors: Value,
    dtype: str,
    combine: str | None = None,
) -> None:
    """Copy `vectors` to the rows that start at `offsets`, or combine them with those, in order.

    With scalar offsets the spare lanes are combined too, so they must be neutral.
    """
    addresses = _addresses(lanes, pointer, offsets, dtype, lanes.code.stack(dtype, columns))
    _call(lanes, addresses, columns, vectors, stored(dtype), combine or "store", callable(offsets))


def _addresses(
    lanes: Lanes, pointer: Value, offsets: Value | Offsets, dtype: str, spare: Value
) -> Value:
    """Return a table of the rows' addresses."""
    table = lanes.code.stack("int64", lanes.width)
    if isinstance(offsets, Value):
        table.store(lanes.masked(lanes.addresses(pointer, offsets, dtype), spare.to("int64")))
    else:
        for lane in range(lanes.width):
            table.moved(lane).store(pointer.moved(offsets(lane), dtype))
    return table


def _call(
    lanes: Lanes,
    addresses: Value,
    columns: int,
    vectors: Value,
    dtype: str,
    verb: str,
    may_repeat: bool,
) -> None:
    width, caller = lanes.width, lanes.code

    def build(code: Code) -> None:
        table, vectors = code.parameter("pointer"), code.parameter("pointer")
        rows = [table.moved(lane).load("pointer") for lane in range(width)]

        if may_repeat:
            with code.when(reduce(and_, (row.equals(rows[0]) for row in rows[1:]))):
                _move_one_row(rows[0], vectors, columns, width, dtype, verb)
                code.leave()

        def move(start: object, count: int) -> None:
            places = [vectors.moved((start + i) * width, dtype) for i in range(count)]  # type: ignore[operator]
            _move([row.moved(start, dtype) for row in rows], places, dtype, verb)

        tile = min(TILE, width)
        done = columns - columns % tile
        if done == tile:
            move(0, tile)
        elif done:
            with code.range(done, step=tile) as start:
                move(start, tile)
        while tile := tile // 2:
            if columns - done >= tile:
                move(done, tile)
                done += tile

    name = caller.module.shared(("transpose", width, columns, dtype, verb, may_repeat), build)
    caller.call_void(name, [addresses, vectors])


def _move_one_row(
    row: Value, vectors: Value, columns: int, width: int, dtype: str, verb: str
) -> None:
    """Move a row that all lanes have looked up, as they mostly do when indices are sorted."""
    with row.code.range(columns) as i:
        item, vector = row.moved(i, dtype), vectors.moved(i * width, dtype)
        if verb == "load":
            vector.store(item.load(dtype).splat(width))
        else:
            total = functions.across(verb, vector.load(dtype, width))
            item.store(functions.apply(verb, [item.load(dtype), total], dtype))


def _move(rows: Sequence[Value], vectors: Sequence[Value], dtype: str, verb: str) -> None:
    width, count = len(rows), len(vectors)
    if verb == "load":
        columns = _columns([row.load(dtype, count) for row in rows], count)
        for place, column in zip(vectors, columns, strict=True):
            place.store(column)
        return
    for row, x in zip(rows, _rows([v.load(dtype, width) for v in vectors], width), strict=True):
        if verb != "store":
            x = functions.apply(verb, [row.load(dtype, count), x], dtype)
        row.store(x)


def _columns(rows: list[Value], count: int) -> list[Value]:
    """Join rows of `count` elements into whole vectors, and then deal those out by column."""
    if count == 1:
        return [rows[0].code.vector(rows)]
    while len(rows) > count:
        lanes = range(2 * rows[0].width)
        rows = [x.shuffled(lanes, y) for x, y in zip(rows[::2], rows[1::2], strict=True)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        end = 2 * rows[0].width
        rows = [x.shuffled(range(odd, end, 2), y) for odd in (0, 1) for x, y in pairs]
    return rows


def _rows(columns: list[Value], width: int) -> list[Value]:
    """Undo `_columns`."""
    half, size = len(columns) // 2, len(columns)
    woven = [lane + side for lane in range(width) for side in (0, width)]
    for _ in range(size.bit_length() - 1):
        pairs = zip(columns[:half], columns[half:], strict=True)
        columns = [x.shuffled(woven[i : i + width], y) for x, y in pairs for i in (0, width)]
    return [x.shuffled(range(i, i + size)) for x in columns for i in range(0, width, size)]
