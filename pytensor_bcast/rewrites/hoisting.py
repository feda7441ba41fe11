"""After stabilisation, compute costly functions of a small operand before it is broadcast."""

import pytensor.scalar.basic as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.graphs import call
from pytensor_bcast.ops.broadcast import BroadcastTo

# Scalar Ops that cost less than copying their result. They stay after the broadcast, where they
# fuse with their clients.
_ARITHMETIC = ps.Add | ps.Sub | ps.Mul | ps.Neg | ps.Abs | ps.Sqr | ps.Sign | ps.Cast
_SELECTION = ps.Identity | ps.Second | ps.Switch | ps.Clip | ps.LogicalComparison
_LOGIC = ps.FixedLogicalComparison | ps.UnaryBitOp | ps.BinaryBitOp
_CHEAP = _ARITHMETIC | _SELECTION | _LOGIC

#: A value before its broadcast and, by axis, its own length and the scalar that it stretches to.
Small = tuple[Variable, dict[int, tuple[Length, Variable]]]


def _small_form(node: Apply, small: dict[Variable, Small]) -> Small | None:
    """Return a node's output as computed before the broadcast, if its operands stretch alike."""
    forms = [small[v] for v in node.inputs if v in small]
    if not forms or len(node.outputs) != 1 or node.op.destroy_map:
        return None
    if isinstance(node.op, DimShuffle):
        [(x, axes)] = forms
        if not set(axes) <= set(node.op.new_order):
            return None
        return call(node.op, x), {
            node.op.new_order.index(axis): pair for axis, pair in axes.items()
        }
    axes = {axis: pair for _, own in forms for axis, pair in own.items()}
    for operand in node.inputs:
        own = small[operand][1] if operand in small else {}
        for axis, (length, _) in axes.items():
            if operand.type.shape[axis] != 1 and (axis not in own or own[axis][0] is not length):
                return None
    return call(node.op, *(small[v][0] if v in small else v for v in node.inputs)), axes


def hoist_costly(fgraph: FunctionGraph) -> None:
    """``log(2 * B(x))`` becomes ``B(log(2 * x))``."""
    scope = analyse(fgraph.inputs, fgraph.outputs)
    small: dict[Variable, Small] = {}
    costly = []
    for node in fgraph.toposort():
        out = node.outputs[0]
        if isinstance(node.op, BroadcastTo):
            shape, lengths = scope.shape(node.inputs[0]), node.op.lengths(node.inputs)
            small[out] = node.inputs[0], {axis: (shape[axis], n) for axis, n in lengths.items()}
        elif isinstance(node.op, Elemwise | DimShuffle):
            if (form := _small_form(node, small)) is not None:
                small[out] = form
                if isinstance(node.op, Elemwise) and not isinstance(node.op.scalar_op, _CHEAP):
                    costly.append(out)
    for out in reversed(costly):  # Outermost first: hoisting a node also hoists its operands.
        if out.owner in fgraph.apply_nodes:
            x, axes = small[out]
            new = call(BroadcastTo(sorted(axes)), x, *(axes[axis][1] for axis in sorted(axes)))
            copy_stack_trace(out, [x, new])
            fgraph.replace(out, new, reason="bcast_hoist_costly")
