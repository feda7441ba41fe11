"""Write gathers, scatters, slices and joins as steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import constant
from pytensor.tensor.basic import ARange

from pytensor_bcast import compat
from pytensor_bcast.accelerate.lengths import Length
from pytensor_bcast.accelerate.nest import Nest, Unsupported
from pytensor_bcast.accelerate.program import FIRST, Element, Index
from pytensor_bcast.graphs import op_of


class Region(NamedTuple):
    """What an index selects of an array."""

    #: The axes of the selection.
    indices: list[Index]
    #: The position on each axis of the array. For those in `looked_up` it means nothing.
    positions: list[Index]
    #: The integers that give the position on some of the array's axes.
    looked_up: dict[int, Element]
    #: Whether the array has an axis that an `arange` runs along: each row has its own index.
    is_by_row: bool


def _is_whole(key: Any) -> bool:
    return isinstance(key, slice) and key.start is key.stop is key.step is None


def _number(key: Any) -> int | None:
    if key is not None and not isinstance(key, Constant | int):
        raise Unsupported
    return None if key is None else int(key.data if isinstance(key, Constant) else key)


def _counts(nest: Nest, index: Element, length: Length) -> bool:
    """Whether an index is 0, 1, 2 and so on to the end of an axis."""
    variable = index.value
    if len(index.counters()) != 1 or index.stretched:
        return False
    if isinstance(variable, Constant):
        n = variable.data.size
        return n == length.static and np.array_equal(variable.data.ravel(), np.arange(n))
    if not isinstance(op_of(variable), ARange) or variable.type.dtype != "int64":
        return False
    start, stop, step = variable.owner.inputs
    if (getattr(start, "data", None), getattr(step, "data", None)) != (0, 1):
        return False
    read = nest.known.read_by(stop) if stop.type.dtype == "int64" else None
    if read is None or not read.is_same(length):
        return False
    nest.stated.append((stop, length))  # It may carry a check.
    return True


def _sliced(nest: Nest, key: slice, length: Length) -> tuple[Index, Index]:
    """Add the axis of a slice. Return it, and the position in the array that it stands for."""
    if _is_whole(key):
        index = FIRST if length.static == 1 else nest.axis(length)
        return index, index
    if length.static is None or _number(key.step) not in (None, 1):
        raise Unsupported
    taken = range(length.static)[_number(key.start) : _number(key.stop)]
    if not taken:
        raise Unsupported
    index = FIRST if len(taken) == 1 else nest.axis(Length(len(taken)))
    nest.barred.add(index.axis)
    return index, Index(index.axis, taken.start)


def _region(nest: Nest, x: Variable, variables: Sequence[Variable]) -> Region:
    try:
        keys = list(compat.indices_of(nest.node.op, variables))
    except NotImplementedError:
        raise Unsupported from None
    keys += [slice(None)] * (x.type.ndim - len(keys))
    arrays = {axis: key for axis, key in enumerate(keys) if not isinstance(key, slice)}
    if len(keys) != x.type.ndim or not all(
        "int" in getattr(getattr(key, "type", None), "dtype", "") for key in arrays.values()
    ):
        raise Unsupported
    arrays = {axis: _as_tensor(key) for axis, key in arrays.items()}
    shared = []
    for back in range(-max((key.type.ndim for key in arrays.values()), default=0), 0):
        long = [k for k in arrays.values() if k.type.ndim >= -back and k.type.shape[back] != 1]
        shared.append(nest.axis(nest.known.of(long[0])[back]) if long else FIRST)

    region, sliced = Region([], [], {}, False), []
    for axis, (key, length) in enumerate(zip(keys, nest.known.of(x), strict=True)):
        position = FIRST
        if axis not in arrays:
            index, position = _sliced(nest, key, length)
            sliced.append(index)
        elif isinstance(key, Constant) and not key.type.ndim and length.static is not None:
            if not -length.static <= key.data < length.static:
                raise Unsupported
            position = Index(None, int(key.data) % length.static)
        else:
            index_element = nest.broadcast(arrays[axis], shared)
            counter = next(map(Index, index_element.counters()), FIRST)
            if counter not in region.positions and _counts(nest, index_element, length):
                position, region = counter, region._replace(is_by_row=True)
                nest.length(counter).equate(length)
            else:
                region.looked_up[axis] = index_element
        region.positions.append(position)
    # As in NumPy, the axes of the index arrays come first if a slice separates them.
    is_adjacent = arrays and max(arrays) - min(arrays) < len(arrays)
    place = min(arrays) if is_adjacent else 0
    region.indices.extend([*sliced[:place], *shared, *sliced[place:]])
    return region


def _as_tensor(key: Variable) -> Variable:
    if hasattr(key.type, "broadcastable"):
        return key
    if not isinstance(key, Constant):
        raise Unsupported
    return constant(key.data)


def _picked_axis(nest: Nest, x: Variable, region: Region) -> tuple[list[Index], Element, Index]:
    """Add the short axis that each row picks from. Return it last, after the array's positions
    and the checked index."""
    [(axis, index)] = region.looked_up.items()
    scanned = nest.axis(nest.known.of(x)[axis])
    nest.barred.add(scanned.axis)
    # The index is checked in every pass of the loop, even if it is the same for all rows.
    checked = nest.temporary("int64", region.indices)
    nest.add("wrap", [index], checked, along=(scanned.axis,))
    return [*region.positions[:axis], scanned, *region.positions[axis + 1 :]], checked, scanned


def _picks(region: Region) -> bool:
    """Whether a region is one element or row of each row, and not rows of a table."""
    indices = list(region.looked_up.values())
    return len(indices) == 1 and (region.is_by_row or not indices[0].counters())


def read(nest: Nest) -> None:
    x, *variables = nest.node.inputs
    region = _region(nest, x, variables)
    target = nest.result(region.indices)
    if not region.looked_up:
        nest.add("identity", [nest.read(x, region.positions)], target)
    elif _picks(region):
        positions, checked, scanned = _picked_axis(nest, x, region)
        # Minus zero is the one number that leaves all others as they are in a sum.
        nothing = Element(constant(np.array(-0.0).astype(x.type.dtype)), ())
        operands = [checked, nest.read(x, positions), nothing]
        over = [*region.indices, scanned]
        nest.add("at", operands, target, over, reduce="add", along=(scanned.axis,))
    else:
        operands = [Element(x, tuple(region.positions)), *region.looked_up.values()]
        nest.add("gather", operands, target, along=tuple(region.looked_up))
        _bar_table_axes(nest, region)


def _bar_table_axes(nest: Nest, region: Region) -> None:
    """Stock copies long rows of a table well."""
    if not region.is_by_row:
        nest.barred.update(position.axis for position in region.positions)


def write(nest: Nest) -> None:
    op, [x, y, *variables], [out] = nest.node.op, nest.node.inputs, nest.node.outputs
    for before, after in zip(nest.known.of(x), nest.known.of(out), strict=True):
        before.equate(after)
    region = _region(nest, x, variables)
    if compat.ignores_duplicates(op) or y.type.ndim > len(region.indices):
        raise Unsupported
    if not np.can_cast(y.type.dtype, x.type.dtype):  # Stock adds first, and then converts.
        raise Unsupported
    given = nest.broadcast(y, region.indices)
    counters = {position.axis for position in region.positions}
    is_unique = all(index.axis in counters for index in region.indices if index != FIRST)
    if not region.looked_up and is_unique:
        _write_slice(nest, region, given)
    elif _picks(region) and is_unique:
        positions, checked, scanned = _picked_axis(nest, x, region)
        if any(map(_is_partial, positions, nest.known.of(x), [nest] * len(positions))):
            raise Unsupported
        old = nest.read(x, positions)
        if not op.set_instead_of_inc:
            given = nest.add("add", [old, given], nest.temporary(x.type.dtype, positions))
        nest.add("at", [checked, given, old], nest.result(positions), along=(scanned.axis,))
    elif op.set_instead_of_inc or not region.looked_up:
        raise Unsupported
    else:
        target = Element(out, tuple(region.positions))
        operands = [target._replace(value=x), given, *region.looked_up.values()]
        nest.add("scatter", operands, target, region.indices, along=tuple(region.looked_up))
        _bar_table_axes(nest, region)


def _is_partial(position: Index, length: Length, nest: Nest) -> bool:
    return not nest.length(position).is_same(length)


def _write_slice(nest: Nest, region: Region, given: Element) -> None:
    x, out = nest.node.inputs[0], nest.node.outputs[0]
    whole = []
    for position, length in zip(region.positions, nest.known.of(x), strict=True):
        if _is_partial(position, length, nest):
            position = nest.axis(length)
            nest.barred.add(position.axis)
        whole.append(position)
    nest.add("identity", [nest.read(x, whole)], nest.result(whole))
    part = Element(out, tuple(region.positions))
    if nest.node.op.set_instead_of_inc:
        nest.add("identity", [given], part)
    else:
        nest.add("add", [nest.read(x, region.positions), given], part)


def join(nest: Nest) -> None:
    axis, parts = compat.axis_and_operands(nest.node)
    [out] = nest.node.outputs
    if axis is None:
        raise Unsupported
    indices = [
        FIRST if i == axis or out.type.shape[i] == 1 else nest.axis(length)
        for i, length in enumerate(nest.known.of(out))
    ]
    for part in parts:
        for i, length in enumerate(nest.known.of(part)):
            if i != axis:
                length.equate(nest.length(indices[i]))
    start = 0
    for part in parts:
        length = nest.known.of(part)[axis]
        if not length.static:
            raise Unsupported
        indices[axis] = FIRST if length.static == 1 else nest.axis(length)
        nest.barred.add(indices[axis].axis)
        target = [*indices[:axis], Index(indices[axis].axis, start), *indices[axis + 1 :]]
        nest.add("identity", [nest.read(part, indices)], Element(out, tuple(target)))
        start += length.static
    nest.known.of(out)[axis].equate(Length(start))
