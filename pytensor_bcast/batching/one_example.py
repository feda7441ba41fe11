"""The reverse of batching: from the graph of a whole batch, the graph of one example.

`cost[i]` is pushed towards the inputs through every Op that treats the examples apart. Where an Op
mixes them, or is not known here, the index stays: that is always right, but a gradient through it
costs one backward pass of the whole batch for each example.
"""

from collections.abc import Callable, Collection, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import pytensor.tensor as pt
from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor import special
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast.batching import trees
from pytensor_bcast.compat import INDEX_READS, LOG_ADD_EXP, LOG_SUM_EXP, indices_of
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import axis_length

_ALL = slice(None)


class Plan(NamedTuple):
    """How a node computes one example of its outputs."""

    #: For each input, the axis that holds the examples, or None if it is needed whole.
    axes: Sequence[int | None]
    #: Takes the inputs without those axes, and returns the outputs.
    build: Callable[..., Sequence[Variable]]


def _without(axes: Sequence[int], axis: int) -> tuple[int, ...]:
    """Renumber `axes` for a tensor that has lost `axis`."""
    return tuple(a - (a > axis) for a in axes)


@singledispatch
def _plan(op: Op, node: Apply, axis: int) -> Plan | None:
    """Return how a node computes one entry along `axis`, or None if it needs the whole batch."""
    return None


@_plan.register(Elemwise)
@_plan.register(ViewOp)
def _elementwise(op: Op, node: Apply, axis: int) -> Plan:
    return Plan([axis] * len(node.inputs), lambda *inputs: trees.leaves(op(*inputs)))


@_plan.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, axis: int) -> Plan:
    source = int(op.new_order[axis])
    order = [a if a == "x" else a - (a > source) for a in op.new_order if a != source]
    return Plan([source], lambda x: [x.dimshuffle(order)])


@_plan.register(CAReduce)
def _reduction(op: CAReduce, node: Apply, axis: int) -> Plan:
    source = [a for a in range(node.inputs[0].type.ndim) if a not in op.axis][axis]
    return Plan([source], lambda x: [op.clone(axis=_without(op.axis, source))(x)])


@_plan.register(special.Softmax)
@_plan.register(special.LogSoftmax)
def _softmax(op: special.Softmax | special.LogSoftmax, node: Apply, axis: int) -> Plan | None:
    ndim = node.inputs[0].type.ndim
    axes = range(ndim) if op.axis is None else normalize_axis_tuple(op.axis, ndim)
    if axis in axes:
        return None
    shifted = _without(axes, axis)
    return Plan(
        [axis], lambda x: [type(op)(axis=shifted if isinstance(op.axis, tuple) else shifted[0])(x)]
    )


@_plan.register(OpFromGraph)
def _symbolic(op: Any, node: Apply, axis: int) -> Plan | None:
    """Plan `logsumexp` and `logaddexp`, where they are Ops of their own."""
    if type(op) in LOG_SUM_EXP:
        source = [a for a in range(node.inputs[0].type.ndim) if a not in op.axis][axis]
        return Plan([source], lambda x: [pt.logsumexp(x, axis=_without(op.axis, source))])
    aligned = len({variable.type.ndim for variable in node.inputs}) == 1
    if aligned and type(op) in LOG_ADD_EXP:
        return _elementwise(op, node, axis)
    return None


@_plan.register(Dot)
def _product(op: Op, node: Apply, axis: int) -> Plan:
    if axis == node.outputs[0].type.ndim - 2:
        return Plan([axis, None], lambda x, y: [(x[..., None, :] @ y).squeeze(-2)])
    return Plan([None, axis], lambda x, y: [(x @ y[..., None]).squeeze(-1)])


@_plan.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, axis: int) -> Plan | None:
    if axis < op.batch_ndim(node):
        return _elementwise(op, node, axis)
    return _product(op, node, axis) if isinstance(op.core_op, Dot) else None


@_plan.register(Einsum)
def _einsum(op: Einsum, node: Apply, axis: int) -> Plan | None:
    operands, arrow, result = op.subscripts.replace(" ", "").partition("->")
    if not arrow or "." in op.subscripts:
        return None
    letter, terms = result[axis], operands.split(",")
    if len(terms) != len(node.inputs) or any(term.count(letter) > 1 for term in terms):
        return None
    subscripts = f"{operands}->{result}".replace(letter, "")
    axes = [term.index(letter) if letter in term else None for term in terms]
    return Plan(axes, lambda *inputs: [pt.einsum(subscripts, *inputs)])


@_plan.register(Checked)
def _checked(op: Op, node: Apply, axis: int) -> Plan:
    return Plan(
        [axis, *[None] * (len(node.inputs) - 1)], lambda *inputs: op.make_node(*inputs).outputs
    )


@_plan.register(SpecifyShape)
def _specify_shape(op: Op, node: Apply, axis: int) -> Plan:
    axes = [axis, *[None] * (len(node.inputs) - 1)]
    return Plan(axes, lambda x, *shape: [pt.specify_shape(x, shape[:axis] + shape[axis + 1 :])])


@_plan.register(Alloc)
def _alloc(op: Op, node: Apply, axis: int) -> Plan:
    source = axis - (node.outputs[0].type.ndim - node.inputs[0].type.ndim)
    axes = [source if source >= 0 else None, *[None] * (len(node.inputs) - 1)]
    return Plan(axes, lambda x, *shape: [pt.alloc(x, *shape[:axis], *shape[axis + 1 :])])


@_plan.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, node: Apply, axis: int) -> Plan:
    def build(x: Variable, *lengths: Variable) -> list[Variable]:
        others = {a: n for a, n in op.lengths([node.inputs[0], *lengths]).items() if a != axis}
        return (
            BroadcastTo(_without(list(others), axis)).make_node(x, *others.values()).outputs
            if others
            else [x]
        )

    return Plan([axis, *[None] * len(op.axes)], build)


def _indexing(op: Op, node: Apply, axis: int) -> Plan | None:
    """Plan indexing that leaves the examples' axis alone, or looks up one entry for each."""
    x, *variables = node.inputs
    try:
        indices = list(indices_of(op, variables))
    except NotImplementedError:
        return None
    indices += [_ALL] * (x.type.ndim - len(indices))
    picks = [a for a, index in enumerate(indices) if not isinstance(index, slice)]
    arrays = [a for a in picks if getattr(indices[a], "ndim", 0)]
    if arrays and (len(picks) > 1 or indices[arrays[0]].type.dtype == "bool"):
        return None
    sources = [
        a for a, index in enumerate(indices) for _ in range(getattr(index, "ndim", a not in picks))
    ]
    source = sources[axis]
    if source in arrays:
        axes = [axis - sources.index(source) if v is indices[source] else None for v in node.inputs]
        before, after, place = (
            indices[:source],
            indices[source + 1 :],
            variables.index(indices[source]),
        )
        return Plan(axes, lambda x, *rest: [x[(*before, rest[place], *after)]])
    if indices[source] != _ALL:
        return None
    kept = (*indices[:source], *indices[source + 1 :])
    return Plan([source, *[None] * len(variables)], lambda x, *rest: [x[kept]])


for _op in INDEX_READS:
    _plan.register(_op, _indexing)


def entry(x: Variable, axis: int, index: Variable) -> Variable:
    """Return `x` at `index` on `axis`, which may be one that is stretched from length 1."""
    x = pt.as_tensor(x)
    if x.type.shape[axis] == 1:
        return x.squeeze(axis)
    return x[(*[_ALL] * axis, pt.switch(pt.eq(axis_length(x, axis), 1), 0, index))]


def one_example(
    cost: Variable,
    sources: Collection[Variable],
    split: Collection[tuple[Variable, int | None]],
    index: Variable,
) -> tuple[Variable, dict[tuple[Variable, int], Variable]]:
    """Return `cost[index]`, with as little of the batch as possible between `sources` and it.

    Parameters
    ----------
    cost : Variable
    sources : collection of Variable
        What `cost` is to be differentiated for.
    split : collection of pairs of a source and an axis
        Where a source's own entry is wanted, and not an index into the whole source.
    index : Variable

    Returns
    -------
    Variable
    dict
        The new inputs of its graph. Each stands for the entry of a variable on an axis.
    """
    affected, nodes = set(sources), []
    for node in toposort([cost], blockers=sources):
        if affected.intersection(node.inputs):
            affected.update(node.outputs)
            nodes.append(node)

    wanted: dict[Variable, set[int]] = {cost: {0}}
    plans: list[tuple[Apply, int, Plan]] = []
    for node in reversed(nodes):
        axes = {a for v in node.outputs for a in wanted.get(v, ()) if v.type.shape[a] != 1}
        for axis in sorted(axes):
            if (plan := _plan(node.op, node, axis)) is not None:
                plans.append((node, axis, plan))
                for variable, source in zip(node.inputs, plan.axes, strict=True):
                    if source is not None:
                        wanted.setdefault(variable, set()).add(source)

    rows: dict[tuple[Variable, int], Variable] = {}
    built: dict[tuple[Variable, int], Variable] = {}

    def example(variable: Variable, axis: int | None) -> Variable:
        if axis is None:
            return variable
        key, shape = (variable, axis), variable.type.shape
        if key not in built:
            if shape[axis] != 1 and (key in split or variable not in affected):
                built[key] = rows[key] = variable.type.clone(
                    shape=shape[:axis] + shape[axis + 1 :]
                )()
            else:
                built[key] = entry(variable, axis, index)
        return built[key]

    for node, axis, plan in reversed(plans):
        outputs = plan.build(*map(example, node.inputs, plan.axes))
        built.update({(old, axis): new for old, new in zip(node.outputs, outputs, strict=True)})
    return example(cost, 0), rows
