"""Keep PyMC's log-density rewrites correct when parameters stretch.

They include PyTensor's canonicalisation, which would drop a broadcast such as `x * ones_like(y)`.
Our first pass prevents that, but its Ops would hide a random variable from its value. So here the
pass covers the parameters only. A draw needs none of it, because it may not stretch: see
`stretched_draws`.
"""

from collections.abc import Sequence

from pymc.logprob.abstract import MeasurableOp, ValuedRV
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.walk import analyse, may_broadcast
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.pymc.draw_paths import random_paths
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import GraphLengths
from pytensor_bcast.rewrites.draws import MAX_NESTING, expose_lengths
from pytensor_bcast.rewrites.explicit import build_explicit
from pytensor_bcast.rewrites.implicit import make_implicit, tidy_leftovers
from pytensor_bcast.rewrites.original_nodes import Originals

#: The steps that run stock's rewrites, and those of PyMC's that may index a draw's parameters.
_CANONICALIZING = ("pre-canonicalize", "post-canonicalize")
_INDEXING = ("early_ir_rewrites", "measurable_ir_rewrites")
_REASON = "bcast_explicit_parameters"


class PlainSequence(SequentialGraphRewriter):
    """Runs the `optdb` queries that PyMC has stored, and skips our first pass in them."""

    def rewrite(self, fgraph: FunctionGraph, *args: object, **kwargs: object) -> object:
        vars(fgraph).update(has_explicit_parameters=True)
        return super().rewrite(fgraph, *args, **kwargs)


class LogDensitySequence(SequentialGraphRewriter):
    """Runs PyMC's log-density rewrites, with explicit parameters wherever stock's run."""

    def apply(self, fgraph: FunctionGraph) -> None:
        vars(fgraph).update(has_explicit_parameters=True)
        for rewriter in self:
            step = SequentialGraphRewriter([rewriter], failure_callback=self.failure_callback)
            # Our part runs outside the stock sequence, which would log a failure and go on.
            if rewriter.name in _CANONICALIZING:
                _canonicalize(step, fgraph)
                continue
            if rewriter.name in _INDEXING and may_broadcast(fgraph.apply_nodes):
                _broadcast_before_indexing(fgraph)
            step.apply(fgraph)


def _canonicalize(step: SequentialGraphRewriter, fgraph: FunctionGraph) -> None:
    """Run stock's rewrites on explicit parameters, and make those implicit again for PyMC's."""
    if may_broadcast(fgraph.apply_nodes):
        _broadcast_before_indexing(fgraph)
        _make_parameters_explicit(fgraph)
    expose_lengths(fgraph, _outputs(_valued(fgraph)))
    for _ in range(MAX_NESTING):
        step.apply(fgraph)
        if not expose_lengths(fgraph, _outputs(_valued(fgraph))):
            break
    valued = _valued(fgraph)
    old = [node.inputs[0] for node in valued]
    new = make_implicit([*_free_inputs(fgraph), *_outputs(valued)], old, Originals())
    for node, before, after in zip(valued, old, new, strict=True):
        if after is not before:
            fgraph.change_node_input(node, 0, before.type.filter_variable(after), reason=_REASON)
    tidy_leftovers(fgraph, _outputs(valued))


def _free_inputs(fgraph: FunctionGraph) -> list[Variable]:
    return [variable for variable in fgraph.inputs if not isinstance(variable, Constant)]


def _valued(fgraph: FunctionGraph) -> list[Apply]:
    return [node for node in fgraph.toposort() if isinstance(node.op, ValuedRV)]


def _make_parameters_explicit(fgraph: FunctionGraph) -> None:
    """Make broadcasts explicit in the parameters of the nodes between draws and their values."""
    paths = random_paths([node.inputs[0] for node in _valued(fgraph)])
    order = fgraph.toposort()
    kept = [n for n in order if n in paths or isinstance(n.op, MeasurableOp | ValuedRV)]
    random = dict.fromkeys(out for node in kept for out in node.outputs)
    uses = [
        (node, position)
        for node in kept
        for position, v in enumerate(node.inputs)
        if v.owner is not None and v not in random and isinstance(v.type, TensorType)
    ]
    old = list(dict.fromkeys(node.inputs[position] for node, position in uses))
    # In this order, a length is never read from a variable that comes after its use.
    inputs = [*_free_inputs(fgraph), *random]
    scope = analyse(inputs, old, Analysis(trust_products=False))
    if not scope.active:
        return
    new = dict(zip(old, build_explicit(scope, Facts(scope.analysis), inputs), strict=True))
    for node, position in uses:
        variable = node.inputs[position]
        if new[variable] is not variable:
            replacement = variable.type.filter_variable(new[variable])
            fgraph.change_node_input(node, position, replacement, reason=_REASON)


def _outputs(nodes: Sequence[Apply]) -> list[Variable]:
    return [node.outputs[0] for node in nodes]


def _broadcast_before_indexing(fgraph: FunctionGraph) -> None:
    """Broadcast the parameters on a path where a rewrite may index or reduce them.

    ``normal(mu, sigma)[1:]`` becomes ``normal(mu[1:], sigma[1:])``, so `mu` needs its full shape.
    """
    valued = _valued(fgraph)
    paths = random_paths([node.inputs[0] for node in valued])
    exposed: set[Apply] = set()
    for node, inputs in paths.items():
        if node in exposed or not isinstance(node.op, Elemwise | DimShuffle | MeasurableOp):
            exposed.update(v.owner for v in inputs)
    if not may_broadcast(exposed):
        return
    lengths = GraphLengths([node.inputs[0] for node in valued], _outputs(valued))
    scope, facts = lengths.scope, Facts(lengths.scope.analysis)
    changes = []
    for node in filter(exposed.__contains__, paths):
        for constraint in scope.constraints.get(node, ()):
            if (alignment := constraint.alignment) is None or alignment.refusal is not None:
                continue
            target = lengths.scalar(constraint.result)
            if target is None or has_draws(target, lengths.blockers):
                continue
            for position, axis in alignment.operands:
                operand = node.inputs[position]
                verdict = facts.verdict(scope, lengths.of(operand, axis), constraint.result)
                if verdict is not Verdict.KEEPS and operand not in paths[node]:
                    changes.append((node, position, axis, target))
    for node, position, axis, target in changes:
        operand = node.inputs[position]
        whole = operand.type.filter_variable(BroadcastTo([axis])(operand, target))
        fgraph.change_node_input(node, position, whole, reason=_REASON)
