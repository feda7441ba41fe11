"""Rewrites that remove our Ops when later passes reveal more about their lengths."""

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.tensor.basic import Alloc
from pytensor.tensor.shape import Shape_i

from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.regions import computed_variables, find_regions
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.graphs import call
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.checked import Checked, checked
from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.rewrites.static import collapse, declare_ones, stretch


def remove_proved(fgraph: FunctionGraph) -> None:
    """Turn each axis of a `BroadcastTo` or `SumToShape` into nothing, an `Alloc` or a `Sum`.

    ``SumToShape(g, len(x))`` becomes ``g`` if `x` and `g` are proved equal in length, and
    ``g.sum(keepdims=True)`` if `x` is proved to have length 1.
    """
    scope = analyse(fgraph.inputs, fgraph.outputs)
    facts = Facts(scope.analysis)
    for node in scope.order:
        if not isinstance(node.op, Resize) or node not in fgraph.apply_nodes:
            continue
        x, lengths = node.inputs[0], node.op.lengths(node.inputs)
        static, still_open = {}, {}
        for constraint in scope.constraints.get(node, ()):
            large, small = constraint.lengths
            verdict = facts.verdict(scope, small, large)
            if verdict is Verdict.OPEN and node.op.grows and not facts.needs_check(constraint):
                if (thin := _unfilled(x, constraint.axis)) is not None:
                    x, verdict = thin, Verdict.STRETCHES
            if verdict is Verdict.STRETCHES:
                static[constraint.axis] = lengths[constraint.axis]
            elif verdict is Verdict.OPEN or facts.needs_check(constraint):
                still_open[constraint.axis] = lengths[constraint.axis]
        if len(still_open) == len(lengths):
            continue
        if not node.op.grows:
            x = collapse(x, list(static))
        if still_open:
            x = call(type(node.op)(still_open), x, *still_open.values())
        if node.op.grows:
            x = stretch(declare_ones(x, list(static)), static)
        if x is not node.inputs[0]:
            copy_stack_trace(node.outputs[0], x)
        fgraph.replace(node.outputs[0], x, reason="bcast_remove_proved")


def _unfilled(x: Variable, axis: int) -> Variable | None:
    """If `x` is an `Alloc` that repeats its value along `axis`, return it with a length of 1 there.

    A broadcast of it is then one `Alloc`, which stock's rewrites of `Blockwise` see through.
    """
    if x.owner is None or not isinstance(x.owner.op, Alloc):
        return None
    value, *shape = x.owner.inputs
    if axis >= len(shape) - value.type.ndim and value.type.shape[axis - len(shape)] != 1:
        return None
    return call(Alloc(), value, *(1 if i == axis else n for i, n in enumerate(shape)))


def lift_lengths(fgraph: FunctionGraph) -> None:
    """``AxisLength(x)`` becomes ``Shape_i(x)``, which shape inference computes without `x`.

    It stays where `x` is computed in any case: inference would count a mask a second time.
    """
    order = fgraph.toposort()
    computed = computed_variables(fgraph.outputs, order)
    for node in order:
        if isinstance(node.op, AxisLength) and node in fgraph.apply_nodes:
            [x] = node.inputs
            if x.owner is None or x not in computed:
                new = call(Shape_i(node.op.axis), x)
                fgraph.replace(node.outputs[0], new, reason="bcast_lift_lengths")


def release_checks(fgraph: FunctionGraph) -> None:
    """``Checked(x, n)`` becomes ``x`` when `n` is a constant, or is evaluated in any case."""
    anchors = [node for node in fgraph.toposort() if isinstance(node.op, Checked)]
    regions = find_regions(fgraph.inputs, fgraph.outputs) if anchors else {}

    def is_evaluated(check: Variable, anchor: Apply) -> bool:
        if getattr(fgraph, "is_traced", False):  # A tracer drops what no output depends on.
            return isinstance(check, Constant)
        clients = (client for client, _ in fgraph.clients[check] if client in regions)
        return check.owner is None or any(
            not isinstance(client.op, Checked) and regions[client] == regions[anchor]
            for client in clients
        )

    for node in anchors:
        x, *checks = node.inputs
        kept = [check for check in checks if not is_evaluated(check, node)]
        if len(kept) < len(checks):
            fgraph.replace(node.outputs[0], checked(x, kept), reason="bcast_release_checks")
