"""Ops that work out where elements belong: searches, repeats, choices and flat indices."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.basic import Choose, PermuteRowElements
from pytensor.tensor.extra_ops import (
    FillDiagonal,
    FillDiagonalOffset,
    RavelMultiIndex,
    Repeat,
    SearchsortedOp,
    UnravelIndex,
)

from pytensor_bcast.compiler.ir.arrays import Array, Position, along, dense_strides
from pytensor_bcast.compiler.ir.scalars import Length, equal, maximum, minimum, product, select
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.checks import stretched
from pytensor_bcast.compiler.lower.rules.elementwise import broadcast_shape
from pytensor_bcast.compiler.lower.rules.ordering import precedes
from pytensor_bcast.compiler.lower.rules.shapes import new_shape
from pytensor_bcast.compiler.lower.rules.subtensors import checked_indices

_UNEQUAL = "The operands could not be broadcast together: an axis has the lengths {} and {}."


def taken(b: GraphBuilder, x: Array, index: Array, axis: int = 0) -> Array:
    """Return ``numpy.take(x, index, axis)``. The caller has checked the indices."""
    x = b.in_memory(x)
    shape = [*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]]
    own = range(axis, axis + index.ndim)
    others = [along(a) for a in range(len(shape)) if a not in own]
    offsets = b.map("mul", [index, x.strides[axis]], "int64").view(shape, list(map(along, own)))
    return b.gather(x.view(shape, [*others[:axis], Position(), *others[axis:]]), offsets)


def _check_range(b: GraphBuilder, index: Array, n: Length, message: str) -> None:
    """Raise a `ValueError` unless all indices lie in ``range(n)``. The message receives `n`."""
    sides = [b.map(">=", [index, 0], "bool"), b.map("<", [index, n], "bool")]
    is_inside = b.reduce("and", sides, range(index.ndim), "bool", "and")
    b.check(b.element(is_inside), b.failure(ValueError, message), n)


def _in_range(b: GraphBuilder, index: Array, n: Length, mode: str, message: str) -> Array:
    """Bring indices into ``range(n)`` by one of NumPy's modes "raise", "wrap" and "clip"."""
    index = b.cast(index, "int64")
    if mode == "raise":
        _check_range(b, index, n, message)
        return index
    b.check((n > 0) | equal(product(index.shape), 0), b.failure(ValueError, message), n)
    if mode == "wrap":
        return b.map("mod", [index, n], "int64")
    return b.map("clip", [index, 0, n - 1], "int64")


def common_shape(
    b: GraphBuilder, shapes: Sequence[Sequence[Length]], message: str = _UNEQUAL
) -> list[Length]:
    """Broadcast shapes by NumPy's rule, in which any axis of length 1 stretches."""
    common: list[Length] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, n in enumerate(shape, -len(shape)):
            if (old := common[axis]) == 1:
                common[axis] = n
            elif n != 1 and not b.is_same(old, n):
                fits = equal(old, n) | equal(old, 1) | equal(n, 1)
                b.check(fits, b.failure(ValueError, message), old, n)
                common[axis] = select(equal(n, 1), old, n)
    return list(map(b.length, common))


def _together(b: GraphBuilder, arrays: Sequence[Array]) -> list[Array]:
    shape = common_shape(b, [x.shape for x in arrays])
    return [stretched(b.resolved(x), shape) for x in arrays]


def searched(b: GraphBuilder, table: Array, keys: Array, side: str) -> Array:
    """Return `numpy.searchsorted`. The table's leading axes, if any, are those of the keys."""
    out = b.empty_for_loops("int64", keys.shape, keys)
    b.call(partial(_bisect, side == "right"), [table, keys], [out])
    return out


def _bisect(is_right: bool, callee: Callee, table: Memory, keys: Memory, out: Memory) -> None:
    """Halve a range for each key. No branch depends on the keys, so none is mispredicted."""
    code, dtype = callee.code, np.promote_types(table.dtype, keys.dtype).name
    *batch, n = table.shape
    with code.nest(keys.shape) as at:
        key, low, count = keys[at].to(dtype), code.variable(0), code.variable(n)
        with code.loop() as break_if:
            break_if(count.value <= 0)
            half = count.value >> 1
            item = table[*at[: len(batch)], low.value + half].to(dtype)
            is_past = ~precedes(key, item) if is_right else precedes(item, key)
            low.value += (count.value - half) * is_past.to("int64")
            count.value = half
        out[at] = low.value


@lowers(SearchsortedOp, takes_batches=True)
def _searchsorted(b: GraphBuilder, node: Apply, table: Array, keys: Array, *sorter: Array) -> Array:
    for order in sorter:
        if table.ndim > 1:
            raise Unsupported
        message = "The sorter has {} indices, but the array has {} elements."
        n = b.same(order.shape[0], table.shape[0], b.failure(ValueError, message))
        order = _in_range(b, order, n, "raise", "Sorter index out of range for {} elements.")
        table = taken(b, table, order)
    return searched(b, table, keys, node.op.side)


@lowers(Repeat)
def _repeat(b: GraphBuilder, node: Apply, x: Array, counts: Array) -> Array:
    axis, n, given = node.op.axis, x.shape[node.op.axis], counts.shape[0]
    if not b.is_same(given, n):
        b.check(equal(given, n) | equal(given, 1), b.failure(ValueError, _UNEQUAL), n, given)
    x = b.resolved(x)
    counts = b.cast(stretched(b.resolved(counts), [x.shape[axis]]), "int64")
    _check_range(b, counts, 2**46, "Repeats may not be negative, or as large as {}.")
    # A sum of doubles cannot wrap, and is exact for any array that fits into memory.
    total = b.map("min", [b.reduce("add", [counts], [0], "float64"), 2.0**53], "float64")
    [length] = new_shape(b, [b.integer(total)])
    if (static := node.outputs[0].type.shape[axis]) is not None:
        length = b.same(length, static)
    b.call(_list_sources, [counts], [sources := b.empty("int64", [length])])
    return taken(b, x, sources, axis)


def _list_sources(callee: Callee, counts: Memory, out: Memory) -> None:
    code = callee.code
    start = code.variable(0)
    with code.range(counts.shape[0]) as i:
        with code.range(stop := start.value + counts[i], start.value) as k:
            out[k] = i
        start.value = stop


@lowers(Choose)
def _choose(b: GraphBuilder, node: Apply, index: Array, choices: Array) -> Array:
    choices, message = (
        b.in_memory(choices),
        "Invalid entry in the array that picks from {} choices.",
    )
    b.check(choices.shape[0] > 0, b.failure(ValueError, "There is nothing to choose from."))
    index, first = _together(b, [index, choices.at(0)])
    index = _in_range(b, index, choices.shape[0], node.op.mode, message)
    return b.gather(first, b.map("mul", [index, choices.strides[0]], "int64"))


@lowers(PermuteRowElements)
def _permute_rows(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    pairs = zip(node.inputs, inputs, strict=True)
    shape = broadcast_shape(b, [list(zip(v.type.shape, x.shape, strict=True)) for v, x in pairs])
    x, order = (b.resolved(each).broadcast(shape) for each in inputs)
    order = checked_indices(b, order, shape[-1], x.ndim - 1)
    # Zeros stay where an order that is no permutation leaves gaps.
    table = b.copy(b.filled(0, shape, x.dtype)) if node.op.inverse else b.in_memory(x)
    starts = table.sliced(x.ndim - 1, 0, shape[-1], 0)
    offsets = b.map("mul", [order, table.strides[-1]], "int64")
    if not node.op.inverse:
        return b.gather(starts, offsets)
    b.scatter(starts, offsets, x, None, in_order=True)
    return table


def _flat_layout(
    b: GraphBuilder, dims: Array, count: int, order: str
) -> list[tuple[Length, Length]]:
    """Return the length and the stride of each axis of the shape in `dims`."""
    b.same(dims.shape[0], count, b.failure(ValueError, "The shape has {} lengths, but needs {}."))
    shape = [b.integer(dims, axis) for axis in range(count)]
    size = b.element(b.reduce("mul", [dims], [0], "float64"))
    for n in shape:
        b.check((n >= 0) & (size < 2.0**63), b.failure(ValueError, "Invalid length {}."), n)
    strides = dense_strides(shape, range(count)[:: 1 if order == "C" else -1])
    return list(zip(shape, strides, strict=True))


@lowers(UnravelIndex)
def _unravel_index(b: GraphBuilder, node: Apply, index: Array, dims: Array) -> list[Array]:
    layout = _flat_layout(b, dims, len(node.outputs), node.op.order)
    message = "An index is out of bounds for an array of size {}."
    index = _in_range(b, index, product(n for n, _ in layout), "raise", message)
    return [b.map("mod", [b.map("floordiv", [index, s], "int64"), n], "int64") for n, s in layout]


@lowers(RavelMultiIndex)
def _ravel_multi_index(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    indices = _together(b, list(inputs[:-1]))
    if indices[0].ndim != node.outputs[0].type.ndim:
        raise Unsupported
    message, total = "Invalid entry in the coordinates on an axis of length {}.", 0
    layout = _flat_layout(b, inputs[-1], len(indices), node.op.order)
    for index, (n, stride) in zip(indices, layout, strict=True):
        term = b.map("mul", [_in_range(b, index, n, node.op.mode, message), stride], "int64")
        out = total = b.map("add", [term, total], "int64")  # type: ignore[assignment]
    return out


@lowers(FillDiagonal, FillDiagonalOffset)
def _fill_diagonal(b: GraphBuilder, node: Apply, x: Array, value: Array, *offset: Array) -> Array:
    starts: list[Length] = [0] * x.ndim
    for k in map(b.integer, offset):
        starts = [maximum(-maximum(k, -x.shape[0]), 0), maximum(k, 0)]
    for n in x.shape[1:] if x.ndim > 2 else ():
        b.same(x.shape[0], n, b.failure(ValueError, "All axes must be equally long: {} and {}."))
    length = maximum(minimum(x.shape[0] - starts[0], x.shape[1] - starts[1]), 0)
    out = b.copy(b.resolved(x))
    b.write(out.view([length], [along(0, start) for start in starts]), value.broadcast([length]))
    return out
