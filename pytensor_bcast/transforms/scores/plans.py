"""Plans: for each Op, the entries of its inputs that some entries of its outputs need.

The examples keep their axis, mostly at length 1, so most Ops are applied unchanged.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import pytensor.tensor as pt
from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable, special
from pytensor.tensor.basic import Alloc, ExtractDiag, Split
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.sort import SortOp

from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.examplewise import RowCond, RowLoop
from pytensor_bcast.batching.subgraphs import is_dense
from pytensor_bcast.compat import (
    LOG_SUM_EXP,
    SYMBOLIC_ELEMWISE,
    axis_and_operands,
    has_own_pullback,
)
from pytensor_bcast.imports import when_imported
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.rewrites.draws import is_draw
from pytensor_bcast.rewrites.einsum import explicit_subscripts


class Part(NamedTuple):
    """Some entries of a variable along an axis, or all of it if `axis` is None."""

    variable: Variable
    axis: int | None = None
    #: The entries' positions, if they are not those that the node is asked for.
    positions: Variable | None = None


class Request(NamedTuple):
    """The entries of a node's outputs that are wanted."""

    axis: int
    #: An integer vector.
    positions: Variable
    #: Returns the same entries of an array that needs no gradient, along the given axis.
    look_up: Callable[[Variable, int], TensorVariable]
    #: Returns the symbolic lengths of a variable of the graph.
    lengths: Callable[[Variable], Sequence[Length]]

    @property
    def length(self) -> Variable:
        return shape_of(self.positions)[0]


class NodePlan(NamedTuple):
    """How to compute the requested entries of a node's outputs."""

    parts: Sequence[Part]
    #: Takes the values of those parts, and returns the outputs.
    build: Callable[..., Sequence[Variable]]
    #: Whether the parts' positions index a lookup table, such as group effects.
    is_lookup: bool = False


def same_op(node: Apply, *axes: int | None) -> NodePlan:
    """Plan to apply the node's Op, with the examples on these axes of its first inputs."""
    parts = [Part(x, axes[i] if i < len(axes) else None) for i, x in enumerate(node.inputs)]
    return NodePlan(parts, lambda *inputs: node.op(*inputs, return_list=True))


def from_right(axis: int, ndim: int, x: Variable) -> int | None:
    """Return the axis of `x` that meets `axis` when `x` is broadcast to `ndim` axes."""
    own = axis - ndim + x.type.ndim
    return own if own >= 0 else None


@singledispatch
def plan(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    """Return how a node computes some entries along an axis, or None if it needs them all."""
    return None


def _sparse_product(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    x, y = node.inputs
    if wanted.axis or not hasattr(x, "toarray") or not is_dense(y):
        return None
    return NodePlan([Part(x.toarray(), 0), Part(y)], lambda x, y: [pt.dot(x, y)])


def _register_sparse() -> None:
    from pytensor import sparse

    plan.register(sparse.Dot, _sparse_product)
    plan.register(sparse.StructuredDot, _sparse_product)


when_imported("pytensor.sparse", _register_sparse)  # It takes long to import.


@plan.register(Elemwise)
def _elementwise(op: Op, node: Apply, wanted: Request) -> NodePlan:
    ndim = node.outputs[0].type.ndim
    return same_op(node, *(from_right(wanted.axis, ndim, x) for x in node.inputs))


@plan.register(ViewOp)
@plan.register(Checked)
@plan.register(CheckAndRaise)
def _view(op: Op, node: Apply, wanted: Request) -> NodePlan:
    return same_op(node, wanted.axis)


@plan.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, wanted: Request) -> NodePlan:
    return same_op(node, int(op.new_order[wanted.axis]))


@plan.register(CAReduce)
def _reduction(op: Any, node: Apply, wanted: Request) -> NodePlan:
    kept = [axis for axis in range(node.inputs[0].type.ndim) if axis not in op.axis]
    return same_op(node, kept[wanted.axis])


@plan.register(special.Softmax)
@plan.register(special.LogSoftmax)
@plan.register(CumOp)
def _across_axes(op: Any, node: Apply, wanted: Request) -> NodePlan | None:
    if op.axis is None or wanted.axis in normalize_axis_tuple(op.axis, node.inputs[0].type.ndim):
        return None
    return same_op(node, wanted.axis)


@plan.register(SortOp)
@plan.register(Split)
def _along_axis(op: Op, node: Apply, wanted: Request) -> NodePlan | None:
    return None if axis_and_operands(node)[0] in (None, wanted.axis) else same_op(node, wanted.axis)


@plan.register(ExtractDiag)
def _diagonal(op: ExtractDiag, node: Apply, wanted: Request) -> NodePlan | None:
    kept = [a for a in range(node.inputs[0].type.ndim) if a not in (op.axis1, op.axis2)]
    return same_op(node, kept[wanted.axis]) if wanted.axis < len(kept) else None


@plan.register(Dot)
def _product(op: Op, node: Apply, wanted: Request) -> NodePlan:
    is_row = wanted.axis == node.outputs[0].type.ndim - 2
    return same_op(node, wanted.axis) if is_row else same_op(node, None, wanted.axis)


@plan.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, wanted: Request) -> NodePlan | None:
    if wanted.axis < op.batch_ndim(node):
        return same_op(node, *[wanted.axis] * len(node.inputs))
    if isinstance(op.core_op, Dot):
        return _product(op, node, wanted)
    # A solve treats the columns of its right-hand side independently.
    is_column = getattr(op.core_op, "b_ndim", 0) == 2 and wanted.axis > op.batch_ndim(node)
    return same_op(node, None, wanted.axis) if is_column else None


@plan.register(Einsum)
def _einsum(op: Einsum, node: Apply, wanted: Request) -> NodePlan | None:
    terms, result = explicit_subscripts(op)
    letter = result[wanted.axis]
    if any(term.count(letter) > 1 for term in terms):
        return None
    axes = [term.index(letter) if letter in term else None for term in terms]
    return same_op(node, *axes)._replace(build=lambda *xs: [pt.einsum(op.subscripts, *xs)])


for _op in SYMBOLIC_ELEMWISE:
    plan.register(_op, _elementwise)
for _op in LOG_SUM_EXP:
    plan.register(_op, _reduction)


def is_planned_inside(node: Apply) -> bool:
    """Whether a node's inner graph is to be inlined, so that its nodes are planned instead."""
    op = node.op
    return (
        isinstance(op, OpFromGraph)
        and plan.dispatch(type(op)) is plan.dispatch(Op)
        and not has_own_pullback(op)
        and not is_draw(node)
    )


def _with_length(base: NodePlan, position: int, length: Variable) -> NodePlan:
    """Replace the input at `position` in a plan by a length."""
    parts = list(base.parts)
    parts[position] = Part(length)
    return base._replace(parts=parts)


@plan.register(SpecifyShape)
def _specify_shape(op: Op, node: Apply, wanted: Request) -> NodePlan:
    return _with_length(same_op(node, wanted.axis), 1 + wanted.axis, wanted.length)


@plan.register(Alloc)
def _alloc(op: Op, node: Apply, wanted: Request) -> NodePlan:
    source = from_right(wanted.axis, node.outputs[0].type.ndim, node.inputs[0])
    return _with_length(same_op(node, source), 1 + wanted.axis, wanted.length)


@plan.register(BroadcastTo)
def _broadcast_to(op: BroadcastTo, node: Apply, wanted: Request) -> NodePlan:
    lengths = op.lengths(node.inputs) | {wanted.axis: wanted.length}
    parts = [Part(node.inputs[0], wanted.axis), *(Part(lengths[axis]) for axis in op.axes)]
    return same_op(node)._replace(parts=parts)


@plan.register(RowCond)
@plan.register(RowLoop)
def _rows(op: RowCond | RowLoop, node: Apply, wanted: Request) -> NodePlan | None:
    if wanted.axis or any(result.kind != "rows" for result in op.results):
        return None
    base = same_op(node, 0, *(0 if mapped else None for mapped in op.mapped))
    return _with_length(base, 0, wanted.length) if isinstance(op, RowLoop) else base
