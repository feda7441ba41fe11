"""An axis of a model's expression, and the rules for where each Op's output axes come from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import NamedTuple

from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import lscalar
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import infers_lengths, output_lengths
from pytensor_bcast.ops.checked import Checked

#: Ops whose output is their first input.
PASSING: tuple[type[Op], ...] = (ViewOp, SpecifyShape, CheckAndRaise, Checked)


class Misfit(NamedTuple):
    """An axis of a model's variable that is not as long as the dim that it is declared on."""

    name: str
    axis: int
    length: int
    dim: str
    dim_length: int
    is_data: bool


@dataclass(frozen=True)
class Axis:
    """What is known about one axis, for the data that the model holds."""

    length: int | None = None
    dim: str | None = None
    #: The model's variables that it has its length from, earliest first.
    names: tuple[str, ...] = ()
    #: Whether the length is the same for all data.
    declared: bool = False
    #: The misfit that it has its length from, which is the cause of whatever it clashes with.
    misfit: Misfit | None = None
    #: Whether it follows from a clash, so that nothing can be said about it.
    spoiled: bool = False


SPOILED = Axis(spoiled=True)
UNIT = Axis(1, declared=True)

Axes = tuple[Axis, ...]
#: The axes of an output. None stands for one that is new.
Sources = Sequence[Axis | None]


def merged(axes: Sequence[Axis]) -> Axis:
    """Return the axis that broadcasting makes of several."""
    longer = [axis for axis in axes if axis.length != 1]
    lengths = {axis.length for axis in longer} - {None}
    if len(lengths) > 1 or (not lengths and any(axis.spoiled for axis in axes)):
        return SPOILED
    kept = [a for a in longer if a.length in lengths] or longer
    kept = kept or [axis for axis in axes if axis.dim or not axis.declared] or [UNIT]
    dims = {axis.dim for axis in kept} - {None}
    return replace(
        kept[0],
        dim=dims.pop() if len(dims) == 1 else None,
        names=tuple(dict.fromkeys(name for axis in kept for name in axis.names)),
        declared=all(axis.declared for axis in kept),
        misfit=next((axis.misfit for axis in kept if axis.misfit), None),
    )


def core_labels(node: Apply) -> list[Sequence[str]]:
    """Return, for each input of a generalised ufunc, the labels of its trailing axes."""
    if isinstance(node.op, Blockwise):
        return list(node.op.inputs_sig)
    if isinstance(node.op, Dot):
        return ["mk"[-node.inputs[0].type.ndim :], "kn"[: node.inputs[1].type.ndim]]
    return []


def joined(node: Apply) -> tuple[int | None, range]:
    """Return the axis of a `Join`, if it is constant, and the positions of its operands."""
    axis, operands = compat.axis_and_operands(node)
    positions = range(len(node.inputs) - len(operands), len(node.inputs))
    return None if axis is None else axis % node.outputs[0].type.ndim, positions


def indexed_axes(node: Apply) -> list[tuple[int, object]]:
    """Return the indices of a read or a write, each after the first axis that it takes."""
    first = 2 if isinstance(node.op, compat.INDEX_WRITES) else 1
    found, axis = [], 0
    for index in compat.indices_of(node.op, node.inputs[first:]):
        found.append((axis, index))
        axis += _n_taken(index)
    return found


def _n_taken(index: object) -> int:
    """Return how many axes an index takes."""
    return index.type.ndim if isinstance(index, Variable) and is_mask(index) else index is not None


def is_mask(index: object) -> bool:
    return isinstance(index, Variable) and index.type.dtype == "bool"


@singledispatch
def sources(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> Sequence[Sources]:
    """Return the axes of a node's outputs, given those of its inputs and what they broadcast to.

    Without a rule, an axis is the one whose length the Op's `infer_shape` hands on untouched.
    """
    if not infers_lengths(op):
        return []
    lengths = [[lscalar() for _ in axes] for axes in inputs]
    by_length = {
        n: axis
        for own, axes in zip(lengths, inputs, strict=True)
        for n, axis in zip(own, axes, strict=True)
    }
    shapes = [
        tuple(own) if hasattr(v.type, "shape") else None
        for v, own in zip(node.inputs, lengths, strict=True)
    ]
    return [[by_length.get(n) for n in shape or ()] for shape in output_lengths(op, node, shapes)]


def _like_first_input(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [inputs[0]]


_op_class: type[Op]
for _op_class in (*PASSING, *compat.INDEX_WRITES):
    sources.register(_op_class, _like_first_input)


@sources.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [[UNIT if i == "x" else inputs[0][int(i)] for i in op.new_order]]


@sources.register(CAReduce)
def _reduction(op: CAReduce, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [[a for i, a in enumerate(inputs[0]) if op.axis is not None and i not in op.axis]]


@sources.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    labelled: dict[str, Axis] = {}
    for labels, axes in zip(op.inputs_sig, inputs, strict=True):
        for label, axis in zip(labels[::-1], axes[::-1], strict=False):
            labelled[label] = merged([labelled.get(label, axis), axis])
    return [[*met, *map(labelled.get, labels)] for labels in op.outputs_sig]


@sources.register(Join)
def _join(op: Join, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    along, positions = joined(node)
    columns = enumerate(zip(*(inputs[i] for i in positions), strict=True))
    return [[None if along in (None, i) else merged(axes) for i, axes in columns]]


def _read(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    """The axes of the index arrays take the place of those that they index, as in NumPy."""
    indices, own = indexed_axes(node), inputs[0]
    kept: list[Axis | None] = []
    places, taken = [], 0
    for axis, index in indices:
        if isinstance(index, slice):
            kept.append(own[axis] if index == slice(None) else None)
        elif index is None:
            kept.append(UNIT)
        else:
            places.append(len(kept))
        taken = axis + _n_taken(index)
    kept += own[taken:]
    new: Sources = [None] * (node.outputs[0].type.ndim - len(kept))
    arrays = [
        i for _, i in indices if isinstance(i, Variable) and getattr(i.type, "shape", ()) != ()
    ]
    if arrays and not any(map(is_mask, arrays)):
        new = met or inputs[node.inputs.index(arrays[0])]
    start = places[0] if len(set(places)) == 1 else 0
    return [[*kept[:start], *new, *kept[start:]]]


for _op_class in compat.INDEX_READS:
    sources.register(_op_class, _read)
