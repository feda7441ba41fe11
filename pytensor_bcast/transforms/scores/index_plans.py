"""The plans of Ops that move entries: an example may come from another position of the input."""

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
from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES, axis_and_operands, indices_of
from pytensor_bcast.graphs import op_of
from pytensor_bcast.transforms.scores.plans import Part, Plan, Request, from_right, plan, same_op

_ALL = slice(None)


def _indices(op: Op, x: Variable, variables: Sequence[Variable]) -> list[Any] | None:
    """Return a slice or an integer tensor for each axis of `x`."""
    try:
        given = indices_of(op, variables)
    except NotImplementedError:
        return None
    indices: list[Any] = []
    for index in given:
        if isinstance(index, slice):
            indices.append(index)
        elif (index := pt.as_tensor(index)).type.dtype == "bool":
            indices += index.nonzero()
        else:
            indices.append(index)
    return indices + [_ALL] * (x.type.ndim - len(indices))


def _sources(indices: Sequence[Any]) -> list[int | None]:
    """Return the sliced axis behind each axis of the result, or None if the arrays give it."""
    sliced = [axis for axis, index in enumerate(indices) if isinstance(index, slice)]
    picked = [axis for axis in range(len(indices)) if axis not in sliced]
    width = max((indices[axis].type.ndim for axis in picked), default=0)
    place = picked[0] if picked and picked[-1] - picked[0] == len(picked) - 1 else 0
    return [*sliced[:place], *[None] * width, *sliced[place:]]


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


def _read(op: Op, node: Apply, wanted: Request) -> Plan | None:
    x = node.inputs[0]
    if (indices := _indices(op, x, node.inputs[1:])) is None:
        return None
    sources = _sources(indices)

    def reading(part: Part, is_lookup: bool = False) -> Plan:
        return Plan([part], lambda x: [x[tuple(indices)]], is_lookup)

    if (axis := sources[wanted.axis]) is not None:
        taken, indices[axis] = indices[axis], _ALL
        if taken == _ALL:
            return reading(Part(x, axis))
        return reading(Part(x, axis, wanted.look_up(pt.arange(shape_of(x)[axis])[taken], 0)))

    # An array that varies along the examples alone says which entries of `x` they need.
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


def _fill_in(node: Apply, wanted: Request) -> Plan | None:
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

    return Plan(parts, build, is_lookup=True)


def _write(op: Op, node: Apply, wanted: Request) -> Plan | None:
    x, y, *variables = node.inputs
    if len(variables) == 1 and vars(op)["set_instead_of_inc"]:
        if (found := _fill_in(node, wanted)) is not None:
            return found
    indices = _indices(op, x, variables)
    if indices is None or not isinstance(index := indices[wanted.axis], slice) or index != _ALL:
        return None
    sources = _sources(indices)
    return same_op(node, wanted.axis, from_right(sources.index(wanted.axis), len(sources), y))


for _op in INDEX_READS:
    plan.register(_op, _read)
for _op in INDEX_WRITES:
    plan.register(_op, _write)


@plan.register(Repeat)
def _repeat(op: Repeat, node: Apply, wanted: Request) -> Plan:
    if wanted.axis != op.axis:
        return same_op(node, wanted.axis)
    x, counts = node.inputs
    positions = wanted.look_up(pt.repeat(pt.arange(shape_of(x)[op.axis]), counts), 0)
    return Plan([Part(x, op.axis, positions)], lambda x: [_stretched(x, wanted)], is_lookup=True)


def _stretched(x: Variable, wanted: Request) -> Variable:
    """Give a part the wanted length, which one whose axis is statically 1 lacks."""
    if x.type.shape[wanted.axis] != 1 or wanted.positions.type.shape == (1,):
        return x
    return pt.repeat(x, wanted.length, wanted.axis)


@plan.register(Join)
def _join(op: Op, node: Apply, wanted: Request) -> Plan | None:
    axis, operands = axis_and_operands(node)
    if axis is None:
        return None
    if axis != wanted.axis:
        return same_op(node, *(wanted.axis if x in operands else None for x in node.inputs))
    # Each operand gives its nearest entry, and the right one is chosen. An empty one has none.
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
    return Plan([Part(x, axis, pt.clip(positions - at, 0, n - 1)) for x, at, n in pieces], build)


def _agree(first: Sequence[Length], second: Sequence[Length]) -> bool:
    """Whether two lists of lengths are the same, apart from 1s."""
    return [n for n in first if n.atoms] == [n for n in second if n.atoms]


@plan.register(Reshape)
@plan.register(JoinDims)
@plan.register(SplitDims)
def _reshape(op: Op, node: Apply, wanted: Request) -> Plan | None:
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
        return Plan([Part(x, source)], lambda x: [reshaped(x, wanted.length)])
    own = wanted.look_up(pt.arange(after[axis]), 0)
    for stop in range(axis + 2, len(new) + 1):
        if _agree(old[source + 1 :], new[stop:]):
            width = prod(after[axis + 1 : stop])
            positions = (own[:, None] * width + pt.arange(width)).ravel()
            return Plan([Part(x, source, positions)], lambda x: [reshaped(x, wanted.length)])
    stops = [a for a in range(source + 2, len(old) + 1) if _agree(old[a:], new[axis + 1 :])]
    if not stops:
        return None
    width = prod(before[source + 1 : stops[0]])
    within = pt.arange(wanted.length) * width + own % width
    return Plan(
        [Part(x, source, own // width)],
        lambda x: [pt.take(reshaped(x, pt.mul(wanted.length, width)), within, axis)],
    )
