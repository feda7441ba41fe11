"""Plans for indexing, joins and reshapes, where an example moves to another position."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import ARange, Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape

from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES, axis_and_operands
from pytensor_bcast.graphs import op_of
from pytensor_bcast.indexing import WHOLE, Indexing, is_whole
from pytensor_bcast.transforms.scores.plans import (
    NodePlan,
    Part,
    Request,
    from_right,
    plan,
    same_op,
)


def _decoded(node: Apply) -> tuple[list[Any], list[int | None]] | None:
    """Return a node's index for each axis and the origin of each result axis, if it decodes."""
    indexing = Indexing.of(node)
    try:
        return indexing.per_axis(), indexing.result_axes
    except NotImplementedError:
        return None


def _counts_up(index: Variable, x: Variable, axis: int, wanted: Request) -> bool:
    """Whether an index is `arange(x.shape[axis])`."""
    while isinstance(op_of(index), DimShuffle):
        index = index.owner.inputs[0]
    if isinstance(index, Constant):
        return np.array_equal(index.data.ravel(), np.arange(x.type.shape[axis] or 0))
    if not isinstance(op_of(index), ARange):
        return False
    start, _, step = (v.data if isinstance(v, Constant) else None for v in index.owner.inputs)
    own, length = wanted.lengths(index)[0], wanted.lengths(x)[axis]
    return start == 0 and step == 1 and own is length


def _read(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    x = node.inputs[0]
    if (decoded := _decoded(node)) is None:
        return None
    indices, sources = decoded

    def reading(part: Part, is_lookup: bool = False) -> NodePlan:
        return NodePlan([part], lambda x: [x[tuple(indices)]], is_lookup)

    if (axis := sources[wanted.axis]) is not None:
        taken, indices[axis] = indices[axis], WHOLE
        if is_whole(taken):
            return reading(Part(x, axis))
        return reading(Part(x, axis, wanted.look_up(pt.arange(shape_of(x)[axis])[taken], 0)))

    # An index array that varies only along the examples gives the positions that they need in `x`.
    vectors = {}
    for axis, index in enumerate(indices):
        if isinstance(index, slice):
            continue
        own = from_right(wanted.axis - sources.index(None), sources.count(None), index)
        if own is not None and index.type.shape[own] != 1:
            indices[axis] = wanted.look_up(index, own)
            if index.type.broadcastable.count(False) == 1 and x.type.shape[axis] != 1:
                vectors[axis] = own, _counts_up(index, x, axis, wanted)
    if not vectors:
        return reading(Part(x))
    axis = max(vectors, key=lambda axis: vectors[axis][1])
    own, counts_up = vectors[axis]
    others = [a for a in range(indices[axis].type.ndim) if a != own]
    positions = None if counts_up else indices[axis].dimshuffle(own)
    indices[axis] = pt.expand_dims(pt.arange(wanted.length), others)
    return reading(Part(x, axis, positions), is_lookup=not counts_up)


def _fill_in(node: Apply, wanted: Request) -> NodePlan | None:
    """Plan `v[places].set(values)` for constant places, which is how PyMC imputes data."""
    x, values, places = node.inputs
    if not isinstance(places, Constant) or any(v.type.ndim != 1 for v in node.inputs):
        return None
    data = np.flatnonzero(places.data) if places.type.dtype == "bool" else places.data
    if not data.size:
        return None
    sources = pt.full(shape_of(x), -1, "int64")[data].set(np.arange(data.size))
    found = wanted.look_up(sources, 0)
    parts = [Part(x, 0), Part(values, 0, pt.maximum(found, 0))]

    def build(old: Variable, new: TensorVariable) -> list[Variable]:
        return [pt.where(found >= 0, new.astype(x.type.dtype), old)]

    return NodePlan(parts, build, is_lookup=True)


def _write(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    write = Indexing.of(node)
    if write.sets and len(write.variables) == 1 and (found := _fill_in(node, wanted)):
        return found
    if (decoded := _decoded(node)) is None or not is_whole(decoded[0][wanted.axis]):
        return None
    axes = write.result_axes
    return same_op(node, wanted.axis, from_right(axes.index(wanted.axis), len(axes), write.value))


for _op in INDEX_READS:
    plan.register(_op, _read)
for _op in INDEX_WRITES:
    plan.register(_op, _write)


@plan.register(Repeat)
def _repeat(op: Repeat, node: Apply, wanted: Request) -> NodePlan:
    if wanted.axis != op.axis:
        return same_op(node, wanted.axis)
    x, counts = node.inputs
    positions = wanted.look_up(pt.repeat(pt.arange(shape_of(x)[op.axis]), counts), 0)
    return NodePlan(
        [Part(x, op.axis, positions)], lambda x: [_stretched(x, wanted)], is_lookup=True
    )


def _stretched(x: Variable, wanted: Request) -> Variable:
    """Repeat a part to the wanted length if its axis is statically 1."""
    if x.type.shape[wanted.axis] != 1 or wanted.positions.type.shape == (1,):
        return x
    return pt.repeat(x, wanted.length, wanted.axis)


@plan.register(Join)
def _join(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    axis, operands = axis_and_operands(node)
    if axis is None:
        return None
    if axis != wanted.axis:
        return same_op(node, *(wanted.axis if x in operands else None for x in node.inputs))
    # Read each operand at the clipped position, and select one. An empty operand cannot be read.
    lengths = [x.type.shape[axis] for x in operands]
    if not all(lengths):
        return None
    positions = wanted.look_up(pt.arange(sum(lengths)), 0)
    starts = np.cumsum([0, *lengths[:-1]]).tolist()
    column = pt.shape_padright(positions, node.outputs[0].type.ndim - axis - 1)

    def build(chosen: Variable, *others: Variable) -> list[Variable]:
        for start, x in zip(starts[1:], others, strict=True):
            chosen = pt.where(column >= start, x, chosen)
        return [chosen]

    pieces = zip(operands, starts, lengths, strict=True)
    return NodePlan(
        [Part(x, axis, pt.clip(positions - at, 0, n - 1)) for x, at, n in pieces], build
    )


def _agree(first: Sequence[Length], second: Sequence[Length]) -> bool:
    """Whether two lists of lengths are the same, apart from 1s."""
    return [n for n in first if n.atoms] == [n for n in second if n.atoms]


@plan.register(Reshape)
@plan.register(JoinDims)
@plan.register(SplitDims)
def _reshape(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    """Plan a reshape that keeps the examples' axis, or splits it from or joins it to later ones."""
    x, [out], axis = node.inputs[0], node.outputs, wanted.axis
    old, new = wanted.lengths(x), wanted.lengths(out)
    found = [a for a, n in enumerate(old) if n.atoms and _agree(old[:a], new[:axis])]
    if not found:
        return None
    [source] = found
    before, after = shape_of(x), shape_of(out)

    def reshaped(part: Variable, length: Variable) -> Variable:
        return pt.reshape(part, [*after[:axis], length, *after[axis + 1 :]])

    if old[source] is new[axis] or _agree(old[source + 1 :], new[axis + 1 :]):
        return NodePlan([Part(x, source)], lambda x: [reshaped(x, wanted.length)])
    own = wanted.look_up(pt.arange(after[axis]), 0)
    for stop in range(axis + 2, len(new) + 1):
        if _agree(old[source + 1 :], new[stop:]):
            width = prod(after[axis + 1 : stop])
            positions = (own[:, None] * width + pt.arange(width)).ravel()
            return NodePlan([Part(x, source, positions)], lambda x: [reshaped(x, wanted.length)])
    stops = [a for a in range(source + 2, len(old) + 1) if _agree(old[a:], new[axis + 1 :])]
    if not stops:
        return None
    width = prod(before[source + 1 : stops[0]])
    within = pt.arange(wanted.length) * width + own % width
    return NodePlan(
        [Part(x, source, own // width)],
        lambda x: [pt.take(reshaped(x, pt.mul(wanted.length, width)), within, axis)],
    )
