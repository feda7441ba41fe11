"""Ops that read shapes, make arrays, or only rearrange elements. Most need no code at all."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import basic
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CpuContiguous
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array, Operand, along, static_size
from pytensor_bcast.compiler.ir.scalars import (
    Length,
    Scalar,
    as_scalar,
    compute,
    equal,
    maximum,
    minimum,
    product,
    select,
    unwrapped,
)
from pytensor_bcast.compiler.lower.builder import SMALL
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers

#: No machine holds so many elements, and no product of two such sizes' factors wraps unnoticed.
_LARGEST = 2.0**46
_NEGATIVE = "Negative dimensions are not allowed, but axis {} is to have length {}."
_RESHAPE = "Cannot reshape an array of size {} into the shape "
_JOIN = (
    "All the input array dimensions except for the concatenation axis must match exactly, but "
    "axis %d has the lengths {} and {}."
)


@lowers(Shape)
def _shape(b: GraphBuilder, node: Apply, x: Array) -> Array:
    return b.from_cells(list(x.shape), "int64")


@lowers(Shape_i)
def _shape_i(b: GraphBuilder, node: Apply, x: Array) -> Array:
    return b.filled(x.shape[node.op.i], ())


@lowers(SpecifyShape, takes_objects=True)
def _specify_shape(b: GraphBuilder, node: Apply, x: Operand, *lengths: Operand) -> Array:
    if not isinstance(x, Array):
        raise Unsupported
    return with_shape(b, x, [b.integer(n) if isinstance(n, Array) else None for n in lengths])


def with_shape(b: GraphBuilder, x: Array, lengths: Sequence[Length | None]) -> Array:
    """Check the lengths that are not None."""
    for axis, length in enumerate(lengths):
        if length is not None:
            message = f"SpecifyShape: dim {axis} of input has shape {{}}, expected {{}}."
            b.same(x.shape[axis], length, b.failure(AssertionError, message))
    return x


@lowers(CpuContiguous, basic.ScalarFromTensor, basic.TensorFromScalar)
def _identity(b: GraphBuilder, node: Apply, x: Array) -> Array:
    """An array is never changed once it has been read, so a copy is the array itself."""
    return x


@lowers(DimShuffle)
def _dimshuffle(b: GraphBuilder, node: Apply, x: Array) -> Array:
    for axis in node.op.drop:
        message = f"Cannot drop axis {axis}, whose length is {{}} and not 1."
        b.same(x.shape[axis], 1, b.failure(ValueError, message))
    return x.transposed(None if axis == "x" else axis for axis in node.op.new_order)


def _size(shape: Sequence[Length]) -> Any:
    """Return a number of elements as a float, which cannot wrap."""
    return reduce(lambda size, n: size * as_scalar(n, "float64"), shape, as_scalar(1.0))


class TooBigError(MemoryError, ValueError):
    """Stock raises the one or the other, by whether the number of bytes overflows."""


def new_shape(b: GraphBuilder, lengths: Sequence[Length]) -> list[Length]:
    """Check the lengths that an array is to be made with."""
    for axis, n in enumerate(lengths):
        b.check(n >= 0, b.failure(ValueError, _NEGATIVE), axis, n)
    message = f"An array of shape ({', '.join('{}' for _ in lengths)}) is too big."
    size = _size([maximum(n, 1) for n in lengths])  # Loops run over the axes of an empty array too.
    b.check(size < _LARGEST, b.failure(TooBigError, message), *lengths)
    return list(lengths)


def _reshaped(b: GraphBuilder, x: Array, given: Sequence[Length]) -> Array:
    """Reshape, and work out the one length that may be negative."""
    size = product(x.shape)
    failure = b.failure(ValueError, f"{_RESHAPE}({', '.join('{}' for _ in given)}).")
    others = product(select(n < 0, 1, n) for n in given)
    unknown = sum(select(n < 0, 1, 0) for n in given)
    is_exact = _size([abs(n) for n in given]) < 2.0**62 if static_size(given) is None else True
    b.check(equal(unknown, 0) | (equal(unknown, 1) & (others > 0)), failure, size, *given)
    b.check(is_exact, failure, size, *given)
    shape = [b.length(select(n < 0, size // maximum(others, 1), n)) for n in given]
    b.check(equal(product(shape), size), failure, size, *given)
    return b.reshaped(b.resolved(x), list(map(b.length, shape)))


@lowers(Reshape)
def _reshape(b: GraphBuilder, node: Apply, x: Array, *shape: Array) -> Array:
    ndim = node.outputs[0].type.ndim
    if len(shape) == 1 and shape[0].ndim:
        message = "The new shape has {} lengths, but must have {}."
        b.same(shape[0].shape[0], ndim, b.failure(ValueError, message))
        return _reshaped(b, x, [b.integer(shape[0], axis) for axis in range(ndim)])
    return _reshaped(b, x, list(map(b.integer, shape)))


@lowers(JoinDims)
def _join_dims(b: GraphBuilder, node: Apply, x: Array) -> Array:
    start = node.op.start_axis
    stop = start + x.ndim - node.outputs[0].type.ndim + 1
    return b.reshaped(x, [*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]])


@lowers(SplitDims)
def _split_dims(b: GraphBuilder, node: Apply, x: Array, shape: Array) -> Array:
    axis, count = node.op.axis, node.outputs[0].type.ndim - x.ndim + 1
    b.same(shape.shape[0], count)
    lengths = [b.integer(shape, i) for i in range(count)]
    return _reshaped(b, x, [*x.shape[:axis], *lengths, *x.shape[axis + 1 :]])


@lowers(basic.Alloc)
def _alloc(b: GraphBuilder, node: Apply, x: Array, *lengths: Array) -> Array:
    shape = new_shape(b, list(map(b.integer, lengths)))
    message = "Could not broadcast a length of {} to {}. Runtime broadcasting is not allowed here."
    static = node.inputs[0].type.shape
    for own, declared, n in zip(x.shape[::-1], static[::-1], shape[::-1], strict=False):
        b.same(own, 1 if declared == 1 else n, b.failure(ValueError, message))
    return b.resolved(x).broadcast(list(map(b.length, shape)))


@lowers(basic.AllocEmpty)
def _alloc_empty(b: GraphBuilder, node: Apply, *lengths: Array) -> Array:
    shape = new_shape(b, list(map(b.integer, lengths)))
    if (size := static_size(shape)) is not None and size <= SMALL:
        return b.filled(0, shape, node.op.dtype)
    return b.empty(node.op.dtype, shape)


@lowers(basic.MakeVector)
def _make_vector(b: GraphBuilder, node: Apply, *items: Array) -> Array:
    return b.from_cells(list(map(b.element, items)), node.op.dtype)


@lowers(basic.ARange)
def _arange(b: GraphBuilder, node: Apply, *bounds: Array) -> Array:
    dtype = node.op.dtype
    wide = "float64" if any(x.dtype[0] == "f" for x in bounds) else "int64"
    start, stop, step = (as_scalar(b.element(x), wide) for x in bounds)
    b.check(compute("!=", step, 0), b.failure(ZeroDivisionError, "The step of arange is 0."))
    if wide == "int64":
        count = stop - start if unwrapped(step) == 1 else -((start - stop) // step)
    else:
        count = compute("ceil", (stop - start) / step)
        b.check(abs(count) < _LARGEST, b.failure(ValueError, "arange cannot compute its length."))
        step = as_scalar(as_scalar(start + step, dtype), wide) - as_scalar(
            as_scalar(start, dtype), wide
        )
    [length] = new_shape(b, [b.length(as_scalar(maximum(count, 0), "int64"))])
    return b.cast(b.map("add", [b.map("mul", [b.iota(length), step], wide), start], wide), dtype)


@lowers(basic.Eye)
def _eye(b: GraphBuilder, node: Apply, rows: Array, columns: Array, offset: Array) -> Array:
    shape = new_shape(b, [b.integer(rows), b.integer(columns)])
    row = b.map("add", [b.iota(shape[0]), b.integer(offset)], "int64").transposed([0, None])
    is_on = b.map("==", [row.broadcast(shape), b.iota(shape[1]).broadcast(shape)], "bool")
    return b.cast(is_on, node.op.dtype)


def diagonal(x: Array, offset: int, first: int, second: int) -> Array:
    """Return the view that `numpy.diagonal` gives."""
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    length = minimum(*(x.shape[axis] - start for axis, start in starts.items()))
    indices = [
        along(len(others), starts[axis]) if axis in starts else along(others.index(axis))
        for axis in range(x.ndim)
    ]
    return x.view([*(x.shape[a] for a in others), maximum(length, 0)], indices)


@lowers(basic.ExtractDiag)
def _extract_diag(b: GraphBuilder, node: Apply, x: Array) -> Array:
    return diagonal(x, node.op.offset, node.op.axis1 % x.ndim, node.op.axis2 % x.ndim)


def joined(b: GraphBuilder, parts: Sequence[Array], axis: int, dtype: str) -> Array:
    """Concatenate arrays."""
    shape = list(parts[0].shape)
    for part in parts[1:]:
        for i in (i for i in range(part.ndim) if i != axis):
            shape[i] = b.same(shape[i], part.shape[i], b.failure(ValueError, _JOIN % i))
    parts = list(map(b.resolved, parts))
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    if all(map(b.are_small, parts)) and (static_size(shape) or 0) <= SMALL:
        return b.from_cells(np.concatenate(list(map(b.cells, parts)), axis), dtype)
    # Rows that are joined stay in their loop. Along its lanes, parts are best apart in memory.
    is_by_row = any(n != 1 for n in shape[:axis])
    clients = b.clients.get(b.node.outputs[0], ()) if b.node else ()
    feeds_loops = all(each and isinstance(each.op, Elemwise | DimShuffle) for each in clients)
    out = b.empty_for_loops(dtype, shape) if is_by_row or feeds_loops else b.empty(dtype, shape)
    start: Length = 0
    for part in parts:
        b.write(out.sliced(axis, start, part.shape[axis]), part, is_disjoint=True)
        start = start + part.shape[axis]
    return out


@lowers(basic.Join)
def _join(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    axis, parts = compat.axis_and_operands(node)
    if axis is None:
        raise Unsupported
    return joined(b, list(map(b.value, parts)), axis, node.outputs[0].type.dtype)


@lowers(basic.Split)
def _split(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    axis, variables = compat.axis_and_operands(node)
    if axis is None:
        raise Unsupported
    (x, sizes), count = map(b.value, variables), len(node.outputs)
    message = "Length of splits is not equal to n_splits: {} and {}."
    b.same(sizes.shape[0], count, b.failure(ValueError, message))
    lengths = [b.integer(sizes, i) for i in range(count)]
    failure = b.failure(ValueError, "Split sizes cannot be negative.")
    b.check(reduce(and_, (n >= 0 for n in lengths), True), failure)
    failure = b.failure(ValueError, "Split sizes sum to {}; expected {}.")
    total: Length | Scalar = sum(lengths)
    b.check(
        reduce(and_, (n <= x.shape[axis] for n in lengths), True), failure, total, x.shape[axis]
    )
    b.same(total, x.shape[axis], failure)
    return [x.sliced(axis, sum(lengths[:i]), n) for i, n in enumerate(lengths)]
