"""Ops that are applied to each item of a batch."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from typing import Any

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.scalar import ScalarType
from pytensor.tensor.basic import constant
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, as_scalar
from pytensor_bcast.compiler.lower.builder import SMALL
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers, takes_batches
from pytensor_bcast.compiler.lower.rules.elementwise import broadcast_shape
from pytensor_bcast.compiler.lower.rules.products import matmul

_RAGGED = "The items of a batch have results of different shapes: an axis has lengths {} and {}."
_NEGATIVE = "Negative dimensions are not allowed, but an axis is to have length {}."


class _Varies(Exception):
    """The shape of a result is known only inside the loop."""


def batched(b: GraphBuilder, node: Apply, inputs: tuple[Array, ...]) -> list[Array]:
    """Broadcast the batch axes of a `Blockwise`'s inputs."""
    count, pairs = node.op.batch_ndim(node), zip(node.inputs, inputs, strict=True)
    axes = [list(zip(v.type.shape, x.shape, strict=True))[:count] for v, x in pairs]
    batch = broadcast_shape(b, axes)
    return [x.broadcast([*batch, *x.shape[count:]]) for x in map(b.resolved, inputs)]


@lowers(Blockwise)
def _blockwise(b: GraphBuilder, node: Apply, *inputs: Array) -> Sequence[Array]:
    count, arrays = node.op.batch_ndim(node), batched(b, node, inputs)
    if type(node.op.core_op) is Dot and [len(s) for s in node.op.inputs_sig] == [2, 2]:
        return [matmul(b, arrays[0], arrays[1], node.outputs[0].type.dtype)]
    given = [_core_variable(x, count) for x in node.inputs]
    core = node.op.core_op.make_node(*given)
    copy_stack_trace(node.outputs, core.outputs)
    if (
        takes_batches(core.op)
        and len(core.inputs) == len(given)
        and all(map(_is_same, core.inputs, given))
    ):
        copy_stack_trace(node.outputs, outputs := [out.type() for out in core.outputs])
        try:
            return b.by_rule(Apply(core.op, given, outputs), given, arrays)
        except Unsupported:
            pass

    def apply(items: Sequence[Array]) -> list[Array]:
        pairs = zip(b.by_rule(core, given, items), node.outputs, strict=True)
        return [b.cast(x, out.type.dtype) for x, out in pairs]

    static = [out.type.shape[count:] for out in node.outputs]
    return mapped(b, apply, arrays, count, static)


def _is_same(own: Variable, given: Variable) -> bool:
    """Whether `make_node` has kept an input, or only made a scalar of it."""
    return own is given or (isinstance(own.type, ScalarType) and own.type.dtype == given.type.dtype)


def _core_variable(x: Variable, count: int) -> Variable:
    if isinstance(x, Constant) and x.type.shape[:count] == (1,) * count:
        return constant(x.data[(0,) * count])
    return x.type.clone(shape=x.type.shape[count:])()


def mapped(
    b: GraphBuilder,
    function: Callable[[Sequence[Array]], Sequence[Array]],
    arrays: Sequence[Array],
    count: int,
    static: Sequence[Sequence[int | None]],
) -> Sequence[Array]:
    """Stack the results of a function of each item. The arrays share their first `count` axes.

    `static` has the lengths of each result that are known beforehand. An empty batch has the
    length 0 wherever only an item could tell.
    """
    batch, outer = arrays[0].shape[:count], b.block
    if all(n == 1 for n in batch):
        results = function([x.at(*[0] * count) for x in arrays])
        return [x.transposed([*[None] * count, *range(x.ndim)]) for x in map(b.resolved, results)]
    arrays = [_for_loop(b, x, count) for x in arrays]
    stacks: list[Array] = []

    def nest(items: Sequence[Array], at: tuple[Length, ...], shapes: Any) -> None:
        def body(counter: Scalar, _: Sequence[Scalar]) -> tuple[bool, list[Scalar]]:
            nest([x.at(counter) for x in items], (*at, counter), shapes)
            return False, []

        if len(at) < count and batch[len(at)] == 1:
            nest([x.at(0) for x in items], (*at, 0), shapes)
        elif len(at) < count:
            b.loop(batch[len(at)], [], body)
        else:
            results = list(map(b.resolved, function(items)))
            shapes = shapes or [x.shape for x in results]
            if not all(b.is_known_in(outer, n) for shape in shapes for n in shape):
                raise _Varies
            for x, shape in zip(results, shapes, strict=True):
                for pair in zip(shape, x.shape, strict=True):
                    b.same(*pair, b.failure(ValueError, _RAGGED))
                stacks.append(out := b.empty(x.dtype, [*batch, *shape]))
                out.tensor.buffer.block = outer
                b.write(b.resolved(out.at(*at)), b.resolved(x))

    def first_shapes() -> list[Scalar]:
        results = function([x.at(*[0] * count) for x in arrays])
        return [as_scalar(n) for x in results for n in x.shape]

    try:
        nest(arrays, (), None)
    except _Varies:
        is_any = as_scalar(reduce(and_, (n > 0 for n in batch)), "bool")
        empty = [as_scalar(n or 0) for shape in static for n in shape]
        lengths: Any = iter(b.choose(is_any, [first_shapes, lambda: empty]))
        found = [[(n, b.length(next(lengths))) for n in shape] for shape in static]
        nest(arrays, (), [[own if n is None else n for n, own in shape] for shape in found])
    # The checks in the loop do not run for an empty batch.
    known = {n for x in arrays for n in x.shape}
    for n in (n for x in stacks for n in x.shape if n not in known):
        b.check(n >= 0, b.failure(ValueError, _NEGATIVE), n)
    return stacks


def _for_loop(b: GraphBuilder, x: Array, count: int) -> Array:
    """Store what the loop indexes, and load the integers that all items share."""
    if any(axis < count for axis in x.used_axes):
        return b.in_memory(x)
    item = x.at(*[0] * count)
    if x.dtype[0] == "f" or x.tensor.is_constant or not 0 < (item.size or 0) <= SMALL:
        return x
    return b.from_cells(b.cells(item), x.dtype).broadcast(x.shape)
