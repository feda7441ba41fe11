"""Routines that find the rows of a batch for which a flag holds, and move rows."""

from pytensor_bcast.compiler.ir.arrays import likely_size
from pytensor_bcast.compiler.ir.scalars import product
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Value
from pytensor_bcast.compiler.llvm.lanes import Lanes

#: From this many elements on, `memmove` copies a row faster than a loop.
_LONG_ROW = 12


def find(callee: Callee, flags: Memory, value: Value, first: Value, *results: Memory) -> None:
    """List and count the positions from `first` on where contiguous flags have a value.

    The flags are read 64 at a time, as the bits of one integer.
    """
    code, (rows, total), [size] = callee.code, results, flags.shape
    count = code.variable(0)
    with code.range(size, first, 64) as start:
        lanes = Lanes(code, 64, size - start)
        found = lanes.masked(
            lanes.load(flags.pointer.moved(start, "bool"), "bool").equals(value), False
        )
        bits = code.variable(code.pure("int64", 1, f"bitcast {found} to i64", found))
        with code.loop() as break_if:
            break_if((left := bits.value).equals(0))
            rows[count.value] = start + code.intrinsic(
                "cttz.i64", "int64", 1, left, code.number(True)
            )
            count.value += 1
            bits.value = left & (left - 1)
    total[()] = count.value


def move(indexed: tuple[bool, bool], callee: Callee, count: Value, *arrays: Memory) -> None:
    """Copy so many rows of some sources to their targets, in order.

    Those follow the lists of rows. `indexed` says whether the sources and the targets have one.
    """
    remaining = iter(arrays)
    listed = [next(remaining) if has_list else None for has_list in indexed]
    rest = list(remaining)
    with callee.code.range(count) as i:
        old, new = (i if rows is None else rows[i] for rows in listed)
        for source, target in zip(rest[: len(rest) // 2], rest[len(rest) // 2 :], strict=True):
            _move_row(callee, source, old, target, new)


def _move_row(callee: Callee, source: Memory, old: Value, target: Memory, new: Value) -> None:
    code, row = callee.code, target.array.at(0)
    is_dense = row.is_contiguous() and source.array.at(0).is_contiguous()
    if is_dense and likely_size(row.shape) >= _LONG_ROW:
        size = code.number(ITEMSIZE[row.dtype]) * callee.length(product(row.shape))
        code.call("memmove", [target.address(new), source.address(old), size], "pointer")
    else:
        with code.nest(target.shape[1:]) as at:
            target[new, *at] = source[old, *at]
