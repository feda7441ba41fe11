"""Run both branches of a cheap `cond` on the whole batch, and select among their results.

``RowCond(pred, x)`` over `sqrt` and `neg` becomes ``switch(pred, sqrt(x), -x)``, which fuses with
its neighbours. Gradients have been taken by now, so a NaN in the untaken branch is discarded.
"""

from collections.abc import Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace, in2out, node_rewriter
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.math import Any, Max, Min, Sum
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast import state
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.batching.costs import constant_value, flat_nodes, relative_cost
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.examplewise import Cond, RowCond
from pytensor_bcast.batching.subgraphs import is_dense
from pytensor_bcast.graphs import call, cloned, op_of, rebuild, scalar_op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.checked import Checked, checked
from pytensor_bcast.ops.lengths import AxisLength, EqualLengths, LengthCheck
from pytensor_bcast.ops.subgraph import Subgraph


def _is_read_from_a_shape(length: Variable) -> bool:
    if isinstance(op_of(length), Subtensor):
        length = length.owner.inputs[0]
    if isinstance(length, Constant):
        return bool((length.data >= 0).all())
    return isinstance(op_of(length), Shape | Shape_i | AxisLength)


def _is_in_range(index: object, length: int | None) -> bool:
    if isinstance(index, slice):
        return index.step is None or bool(constant_value(index.step))
    value = constant_value(index) if isinstance(index, Variable) else None
    return length is not None and value is not None and -length <= value < length


def _may_raise(node: Apply) -> bool:
    """Whether a node may fail for some values or lengths. Only Ops of finite cost are covered."""
    op, scalar_op, x = node.op, scalar_op_of(node), node.inputs[0] if node.inputs else None
    if not all(is_dense(v) or isinstance(v.type, ps.ScalarType) for v in node.outputs):
        return True
    if any(getattr(v.type, "dtype", "").startswith("complex") for v in node.inputs):
        return True
    if isinstance(op, Subtensor) and x is not None:
        return not all(map(_is_in_range, Indexing.of(node).keys, x.type.shape))
    if isinstance(op, Max | Min) and x is not None:
        return not all(x.type.shape[axis] for axis in op.axis or range(x.type.ndim))
    if isinstance(op, SpecifyShape) and x is not None:
        pairs = zip(x.type.shape, node.inputs[1:], strict=True)
        return any(
            hasattr(n.type, "dtype") and (m is None or m != constant_value(n)) for m, n in pairs
        )
    if isinstance(op, Alloc):
        return not all(map(_is_read_from_a_shape, node.inputs[1:]))
    if isinstance(scalar_op, ps.IntDiv | ps.Mod):
        return not (constant_value(node.inputs[1]) or 0) > 0
    if isinstance(scalar_op, ps.Pow) and not node.outputs[0].type.dtype.startswith("float"):
        return not (constant_value(node.inputs[1]) or 0) > 0
    unsafe = LengthCheck | Checked | IncSubtensor | Join | Cond | RowCond
    return isinstance(op, unsafe)


def _along(mask: Variable, axis: int, ndim: int) -> Variable:
    return pt.expand_dims(mask, [i for i in range(ndim) if i != axis])


def _on_all_rows(
    graph: Subgraph, mapped: Sequence[bool], operands: Sequence[Variable], mask: Variable
) -> list[Variable] | None:
    """Apply a branch to the whole batch, but sum only over the rows of `mask`. None if unable."""
    scope = analyse(graph.inputs, graph.outputs)
    atoms = 0
    for variable, has_rows in zip(graph.inputs, mapped, strict=True):
        atoms |= scope.shape(variable)[0].atoms if has_rows else 0

    def row_axes(variable: Variable) -> list[int]:
        return [axis for axis, n in enumerate(scope.shape(variable)) if n.atoms & atoms]

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, Shape | Shape_i | AxisLength):
            return None
        if all(map(row_axes, node.outputs)) or not any(map(row_axes, node.inputs)):
            return None
        if not isinstance(node.op, Sum | Any) or len(axes := row_axes(node.inputs[0])) != 1:
            raise NotImplementedError
        [x] = inputs
        zero = pt.constant(0, dtype=x.type.dtype)
        return [call(node.op, pt.switch(_along(mask, axes[0], x.type.ndim), x, zero))]

    try:
        new = rebuild(graph.outputs, dict(zip(graph.inputs, operands, strict=True)), visit)
    except NotImplementedError:
        return None
    return new.of(graph.outputs)


def _of_one_shape(scope: Scope, pair: Sequence[Variable], skip: int, mismatch: str) -> Variable:
    """Return the first of two results, tied to checks that the second has its shape."""
    first, ndim, checks = pair[0], pair[0].type.ndim, []
    for axis in range(skip, ndim):
        a, b = (scope.shape(x)[axis] for x in pair)
        # Nothing stretches in an explicit graph, so lengths that have an atom in common are equal.
        if a is not b and not a.atoms & b.atoms:
            shape = ", ".join("{}" if i == axis else "..." for i in range(skip, ndim))
            shape = f"({shape}{',' * (ndim - skip == 1)})"
            message = shape.join(mismatch.rsplit("{}", 2))
            checks.append(call(EqualLengths(message), *(shape_of(x)[axis] for x in pair)))
    return checked(first, checks)


def _selected(node: Apply, wanted: Sequence[int]) -> list[Variable] | None:
    """Compute some results of a `cond` with `switch`. Return None if that is unsafe or slower."""
    op = node.op.with_bodies(node.op.linked_graphs(node, "NUMBA"))
    pred, operands, _ = op.split(node.inputs)
    if any(result.kind == "rng" for result in op.results):
        return None
    if sum(relative_cost(op, i, wanted) for i in (0, 1)) > 1:
        return None
    has_sums = op.row_ndim and any(op.results[i].kind == "sum" for i in wanted)
    sides, masks = [], [pred, pt.eq(pred, 0)]
    for graph, mask in zip(op.graphs, masks, strict=True):
        outputs = [graph.outputs[i] for i in wanted]
        graph = Subgraph(graph.inputs, rebuild(outputs, visit=_select_nested).of(outputs))
        if any(map(_may_raise, flat_nodes(graph.outputs, graph.inputs))):
            return None
        try:
            side = _on_all_rows(graph, op.mapped, operands, mask) if has_sums else graph(*operands)
        except (TypeError, ValueError, IndexError):
            return None  # The branch does not fit these operands, but it may never be taken.
        if side is None:
            return None
        sides.append(side)

    scope = analyse(list(dict.fromkeys(operands)), [*sides[0], *sides[1]])
    selections = []
    for index, *pair in zip(wanted, *sides, strict=True):
        kind, mismatch = op.results[index][:2]
        lengths = zip(*(x.type.shape for x in pair), strict=True)
        if any(None not in each and each[0] != each[1] for each in lengths):
            return None
        pair[0] = _of_one_shape(scope, pair, kind == "rows", mismatch)
        if kind == "rows" or not op.row_ndim:
            selections.append(pt.switch(pt.shape_padright(pred, pair[0].ndim - pred.ndim), *pair))
        else:
            # A branch that has no rows must contribute 0, but may compute `0 / 0` from its sums.
            zero = pt.constant(0, dtype=pair[0].type.dtype)
            terms = (pt.switch(pt.any(m), x, zero) for m, x in zip(masks, pair, strict=True))
            selections.append(pt.add(*terms))
    return selections


def _select_nested(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    if not isinstance(node.op, Cond | RowCond):
        return None
    return _selected(cloned(node, inputs), range(len(node.outputs)))


@node_rewriter([Cond, RowCond])
def select_cheap_branches(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """Replace a `cond` whose branches are cheap and cannot fail by `switch`."""
    # Only in an explicit graph do the operands of an elementwise Op fit for certain.
    wanted = [index for index, output in enumerate(node.outputs) if fgraph.clients[output]]
    if not state.is_explicit() or (new := _selected(node, wanted)) is None:
        return None
    old = [node.outputs[index] for index in wanted]
    copy_stack_trace(old, new)
    return {a: a.type.filter_variable(b) for a, b in zip(old, new, strict=True)}


# It runs first, so that all other rewrites apply to the branches. It is for Numba only: NumPy would
# warn of the discarded NaNs, and JAX's own gradient would propagate them.
optdb.register(
    "bcast_select_cheap_branches", in2out(select_cheap_branches), "numba", position=-1.95
)
