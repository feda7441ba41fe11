"""Reads and writes at an index: slices are views, and index arrays are gathers and scatters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, cast

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.subtensor import IncSubtensor

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array, Operand, Position, along, likely_size
from pytensor_bcast.compiler.ir.scalars import (
    Length,
    as_scalar,
    compute,
    constant,
    equal,
    maximum,
    minimum,
    select,
)
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.builder import SMALL
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.checks import stretched
from pytensor_bcast.compiler.passes.axes import MAX_CORE
from pytensor_bcast.indexing import Indexing, is_mask
from pytensor_bcast.ops.lengths import BroadcastError

_OUT_OF_BOUNDS = "Index {} is out of bounds for axis %d with size {}."
_MASK = "The boolean index did not match the indexed array along axis %d: lengths {} and {}."
_INDEX_SHAPES = "Indexing arrays could not be broadcast together: they have the lengths {} and {}."
_VALUE = "Could not broadcast a value of length {} into a region of length {}."


@dataclass
class Region:
    """What an index selects of an array."""

    shape: list[Length]
    #: The index on each axis of the array. On those in `looked_up` it is 0.
    indices: list[Position]
    #: Checked integers, broadcast to `shape`, that give the index on some axes.
    looked_up: dict[int, Array] = field(default_factory=dict)
    #: Whether an `arange` runs along an axis of the array, so that each row has its own index.
    is_by_row: bool = False

    def view(self, x: Array) -> Array:
        return x.view(self.shape, self.indices)

    def offsets(self, b: GraphBuilder, x: Array) -> Array:
        for axis, index in self.looked_up.items():
            if x.strides[axis] == 0 and index.tensor.buffer and index.tensor.buffer.writers:
                b.pin([index])  # No address depends on it, but it must still be checked.
        terms = (b.map("mul", [i, x.strides[axis]], "int64") for axis, i in self.looked_up.items())
        return reduce(lambda *pair: b.map("add", pair, "int64"), terms)

    def picks(self, x: Array) -> bool:
        """Whether each row picks one of a few elements, which is best done by comparing."""
        lengths = [x.shape[axis] for axis in self.looked_up]
        return self.is_by_row and len(lengths) == 1 and likely_size(lengths) <= MAX_CORE

    def rows_first(self, x: Array) -> list[int]:
        """Return the order of axes in memory that keeps each looked-up row together."""
        return sorted(range(x.ndim), key=lambda axis: axis not in self.looked_up)

    def tears_rows(self, x: Array) -> bool:
        """Whether so many rows are looked up in a column-major array that a copy would pay."""
        row = likely_size(n for axis, n in enumerate(x.shape) if axis not in self.looked_up)
        if x.tensor.buffer is None or row < 4 or self.is_by_row:
            return False
        is_torn = any(x.strides[axis] == 1 for axis in self.looked_up)
        return is_torn and likely_size(self.shape) >= 4 * likely_size(x.shape)

    def choices(self, b: GraphBuilder, x: Array) -> tuple[Array, Array]:
        """Return all that the rows pick from, along a new last axis, and which they pick."""
        [(axis, index)] = self.looked_up.items()
        shape, indices = [*self.shape, x.shape[axis]], list(self.indices)
        indices[axis] = along(len(self.shape))
        pair = _with_last(index, shape), b.iota(x.shape[axis]).broadcast(shape)
        return x.view(shape, indices), b.map("==", pair, "bool")


def _with_last(x: Array, shape: Sequence[Length]) -> Array:
    return x.transposed([*range(x.ndim), None]).broadcast(shape)


def sliced(b: GraphBuilder, n: Length, bounds: Sequence[Length | None]) -> tuple[Length, ...]:
    """Return the start, the length and the step of a slice of an axis of length `n`."""
    start, stop, step = bounds
    step = 1 if step is None else maximum(step, 1 - 2**63)  # The smallest has no absolute value.
    b.check(compute("!=", step, 0), b.failure(ValueError, "The step of a slice cannot be zero."))
    if start is stop is None and step in (1, -1):
        return 0 if step == 1 else n - 1, n, step
    is_forward = step > 0
    low, high = select(is_forward, 0, -1), select(is_forward, n, n - 1)

    def clipped(bound: Length | None, default: Length) -> Length:
        if bound is None or (bound == 0 and is_forward is True):
            return default if bound is None else 0
        return select(bound < 0, maximum(bound + n, low), minimum(bound, high))

    first = clipped(start, select(is_forward, low, high))
    last = clipped(stop, select(is_forward, high, low))
    distance = select(is_forward, last - first, first - last)
    if first == 0 and step == 1:
        return 0, last, 1
    length = maximum(distance if step in (1, -1) else (distance - 1) // abs(step) + 1, 0)
    is_plain = isinstance(start, int) and start >= 0 and is_forward is True
    return start if is_plain else first, b.length(length), step  # type: ignore[return-value]


def checked_index(b: GraphBuilder, index: Length, n: Length, axis: int) -> Length:
    """Check one index, and count it from the start."""
    b.check((index >= -n) & (index < n), b.failure(IndexError, _OUT_OF_BOUNDS % axis), index, n)
    return select(index < 0, index + n, index)


def checked_indices(b: GraphBuilder, index: Array, n: Length, axis: int) -> Array:
    """Check an array of indices, and count them from the start."""
    if index.size == 0:
        return b.cast(index, "int64")
    if index.tensor.is_constant and (data := index.tensor.example) is not None and index.is_whole():
        for extreme in (data.min(), data.max()):
            checked_index(b, min(int(extreme), 2**63 - 1), n, axis)
        if data.min() >= 0:
            return index
    if b.are_small(index):
        indices = (b.integer(index, *at) for at in np.ndindex(index.shape))  # type: ignore[arg-type]
        cells = np.empty(index.size or 0, dtype=object)
        cells[:] = [checked_index(b, i, n, axis) for i in indices]
        return b.from_cells(cells.reshape(index.shape), "int64")
    index = index if index.used_axes else b.copy(index)  # It may be empty, and is then not checked.
    return b.map("wrap", [index, n], "int64", b.failure(IndexError, _OUT_OF_BOUNDS % axis))


def _counted_axis(b: GraphBuilder, index: Array) -> int | None:
    """Return the axis along which an index is 0, 1, 2 and so on, if it is nothing else."""
    tensor, axes = index.tensor, index.used_axes
    if len(axes) != 1 or [p for p in index.positions if p != Position()] != [along(*axes)]:
        return None
    if (data := tensor.example) is not None and tensor.is_constant:
        counts = np.array_equal(data.ravel(), np.arange(data.size)) and data.size == max(data.shape)
    else:
        counts = getattr(b.memo.get(("iota", tensor.shape[0])), "tensor", None) is tensor
    return min(axes) if counts else None


def _common_length(b: GraphBuilder, x: Length, y: Length) -> Length:
    if x == 1 or y == 1 or b.is_same(x, y):
        return b.length(y if x == 1 else x)
    fits = equal(x, y) | equal(x, 1) | equal(y, 1)
    b.check(fits, b.failure(IndexError, _INDEX_SHAPES), x, y)
    return select(equal(x, 1), y, x)


def _keys(b: GraphBuilder, indexing: Indexing, x: Array) -> list[Any]:
    """Return the bounds of a slice, or an integer array, for each axis."""

    def bound(variable: Variable | int | None) -> Length | None:
        if not isinstance(variable, Variable):
            return None if variable is None else int(variable)
        return b.integer(value) if isinstance(value := b.value(variable), Array) else None

    keys: list[Any] = []
    try:
        indices = indexing.indices
    except NotImplementedError:
        raise Unsupported from None
    for key, axes in indices:
        if isinstance(key, slice):
            keys.append([bound(key.start), bound(key.stop), bound(key.step)])
        elif not isinstance(key, Variable):
            keys.append(b.filled(int(key), ()))
        elif not is_mask(key):
            keys.append(b.value(key))
        elif not axes:
            raise Unsupported
        else:
            for axis, n in zip(axes, b.value(key).shape, strict=True):
                b.same(x.shape[axis], n, b.failure(IndexError, _MASK % axis))
            keys += nonzero(b, b.value(key))
    return keys


def _region(b: GraphBuilder, indexing: Indexing, x: Array) -> Region:
    keys = _keys(b, indexing, x)
    x, sources = b.resolved(x), indexing.result_axes
    arrays = {axis: key for axis, key in enumerate(keys) if isinstance(key, Array)}
    shared = [axis for axis, source in enumerate(sources) if source is None]
    region = Region([1] * len(sources), [Position()] * x.ndim)
    for key in arrays.values():
        for axis, n in zip(shared[::-1], key.shape[::-1], strict=False):
            region.shape[axis] = _common_length(b, region.shape[axis], n)
    for axis, source in enumerate(sources):
        if source is not None:
            start, region.shape[axis], step = sliced(b, x.shape[source], keys[source])
            region.indices[source] = along(axis, start, step)
    lengths = [b.length(region.shape[axis]) for axis in shared]
    for axis, key in arrays.items():
        key, n = b.resolved(key), b.length(x.shape[axis])
        counted = _counted_axis(b, stretched(key, lengths))
        if not key.used_axes and key.size:
            region.indices[axis] = Position(checked_index(b, b.integer(key), n, axis))
        elif counted is not None:
            count = lengths[counted]
            b.check(count <= n, b.failure(IndexError, _OUT_OF_BOUNDS % axis), n, n)
            region.indices[axis], region.is_by_row = along(shared[counted]), True
        else:
            index = stretched(checked_indices(b, key, n, axis), lengths)
            region.looked_up[axis] = index.view(region.shape, list(map(along, shared)))
    region.shape = list(map(b.length, region.shape))
    region.looked_up = {axis: b.resolved(index) for axis, index in region.looked_up.items()}
    return region


def _indexed(node: Apply, inputs: Sequence[Operand]) -> Indexing:
    indexing = Indexing.of(node)
    if not all(isinstance(x, Array) for x in inputs[: indexing.first]):
        raise Unsupported
    return indexing


def _places(b: GraphBuilder, region: Region) -> list[tuple[tuple[int, ...], list[Length]]]:
    """Return each index into a small region, with the index into the array that it stands for."""
    places = []
    for at in np.ndindex(*region.shape):  # type: ignore[arg-type]
        index = [sum((step * at[a] for a, step in terms), start) for start, terms in region.indices]
        for axis, looked_up in region.looked_up.items():
            index[axis] = b.integer(looked_up, *at)
        places.append((at, index))
    return places


@lowers(*compat.INDEX_READS, takes_objects=True)
def _read(b: GraphBuilder, node: Apply, *inputs: Any) -> Array:
    region = _region(b, _indexed(node, inputs), inputs[0])
    x = b.resolved(inputs[0])
    if not region.looked_up:
        return region.view(x)
    if b.are_small(region.view(x), *region.looked_up.values()):
        cells: Any = np.empty(cast(Any, region.shape), dtype=object)
        for at, index in _places(b, region):
            cells[at] = b.element(x, *index)
        return b.from_cells(cells, x.dtype)
    if region.picks(x):
        choices, is_picked = region.choices(b, x)
        # Minus zero is the one number that leaves all others as they are in a sum.
        picked = b.map("switch", [is_picked, choices, constant(-0.0, x.dtype)], x.dtype)
        total = b.reduce("add", [picked], [picked.ndim - 1], x.dtype)
        return total.transposed(range(total.ndim - 1))
    x = b.copy(x, region.rows_first(x)) if region.tears_rows(x) else b.in_memory(x)
    return b.gather(region.view(x), region.offsets(b, x))


def _fitted(b: GraphBuilder, node: Apply, y: Array, shape: list[Length]) -> Array:
    """Broadcast the value of a write. Stock refuses to stretch it for one vector of indices."""
    failure, static = b.failure(BroadcastError, _VALUE), node.inputs[1].type.shape
    is_strict = not isinstance(node.op, IncSubtensor) and [
        getattr(x.type, "ndim", 0) for x in node.inputs[2:]
    ] == [1]
    is_strict = is_strict and getattr(node.op, "idx_list", (0,)) in ((0,), None)
    for axis, own in enumerate(y.shape, -y.ndim):
        n = shape[axis] if -axis <= len(shape) else 1
        if static[axis] == 1 or n == 1 or (is_strict and not is_mask(node.inputs[2])):
            b.same(own, 1 if static[axis] == 1 else n, failure)
        elif not b.is_same(own, n):
            b.check(equal(own, n) | equal(own, 1), failure, own, n)
    y = b.resolved(y).transposed(range(y.ndim)[max(y.ndim - len(shape), 0) :])
    return stretched(y, list(map(b.length, shape)))


@lowers(*compat.INDEX_WRITES, takes_objects=True)
def _write(b: GraphBuilder, node: Apply, *inputs: Any) -> Array:
    indexing = _indexed(node, inputs)
    x, y = inputs[:2]
    if not (indexing.sets or np.can_cast(y.dtype, x.dtype, "same_kind")):
        raise Unsupported  # Stock adds first, and then converts.
    region = _region(b, indexing, x)
    y = b.cast(_fitted(b, node, y, region.shape), x.dtype)
    x, region.shape = b.resolved(x), list(y.shape)
    region.looked_up = {axis: b.resolved(index) for axis, index in region.looked_up.items()}
    how = None if indexing.sets else "add"
    if how and compat.ignores_duplicates(node.op) and (region.looked_up or not _is_unique(region)):
        old = region.view(table := b.in_memory(x))
        old = b.gather(old, region.offsets(b, table)) if region.looked_up else old
        y, how = b.map("add", [old, y], x.dtype), None
    if (
        b.are_small(x)
        and (y.size or SMALL + 1) <= SMALL
        and b.are_small(y, *region.looked_up.values())
    ):
        places = _places(b, region)
        if all(isinstance(i, int) for _, index in places for i in index):
            cells: Any = b.cells(x)
            for at, index in places:
                new = b.element(y, *at)
                cells[*index] = as_scalar(cells[*index] + new, x.dtype) if how else new
            return b.from_cells(cells, x.dtype)
    out = x
    if region.tears_rows(x) or not b.take_over(node.inputs[0]):
        is_table = region.looked_up and not region.picks(x)
        out = (
            b.empty(x.dtype, x.shape, region.rows_first(x))
            if is_table
            else b.empty_for_loops(x.dtype, x.shape, x)
        )
        b.write(out, x)
    if not region.looked_up:
        b.write(region.view(out), y, how) if _is_unique(region) or how else _set(b, region, out, y)
    elif how and region.picks(out):
        choices, is_picked = region.choices(b, out)
        operands = [is_picked, _with_last(y, choices.shape), constant(-0.0, x.dtype)]
        b.write(choices, b.map("switch", operands, x.dtype), how)
    elif region.picks(out) and _is_unique(region) and out is not x:
        old, is_picked = region.choices(b, x)
        mixed = b.map("switch", [is_picked, _with_last(y, old.shape), old], x.dtype)
        b.write(region.choices(b, out)[0], mixed)
    else:
        offsets = region.offsets(b, out)
        in_order = how is None and (len(offsets.used_axes) > 1 or not _is_unique(region, offsets))
        b.scatter(region.view(out), offsets, y, how, in_order)
    return out


def _is_unique(region: Region, *others: Array) -> bool:
    """Whether the index varies along every axis of a region."""
    used = {axis for _, terms in region.indices for axis, _ in terms}
    used = used.union(*(x.used_axes for x in others))
    return all(axis in used for axis, n in enumerate(region.shape) if n != 1)


def _set(b: GraphBuilder, region: Region, out: Array, y: Array) -> None:
    b.scatter(region.view(out), b.filled(0, region.shape), y, None, in_order=True)


def nonzero(b: GraphBuilder, x: Array) -> list[Array]:
    """Return the indices of the elements that are not zero, one array for each axis."""
    if x.tensor.is_constant and x.is_whole() and (data := x.tensor.example) is not None:
        return list(map(b.constant, np.nonzero(data.reshape(x.shape))))  # type: ignore[arg-type]
    x = b.cast(x, "bool")
    count = b.integer(b.reduce("add", [x], range(x.ndim), "int64"))
    indices = [b.empty("int64", [count]) for _ in x.shape]
    b.call(_list_true, [x], indices)
    return indices


def _list_true(callee: Callee, mask: Memory, *indices: Memory) -> None:
    code = callee.code
    count = code.variable(0)
    with code.nest(mask.shape) as at, code.when(mask[at]):
        for index, i in zip(indices, at, strict=True):
            index[count.value] = i
        count.value += 1


@lowers(Nonzero)
def _nonzero(b: GraphBuilder, node: Apply, x: Array) -> list[Array]:
    return nonzero(b, x)
