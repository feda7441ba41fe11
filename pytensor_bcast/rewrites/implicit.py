"""Undo the first pass, so that a rewritten graph looks as it would on stock.

Libraries rewrite a graph and then match patterns in it, vectorise it or trace its dependencies.
So the first pass is undone after a rewrite that is not part of a compilation. Our Ops stay only
where a rewrite dropped a broadcast or a check, as in ``x * y / y``.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, applys_between, graph_inputs
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.subtensor import IncSubtensor

from pytensor_bcast.analysis.facts import FactsAfterChecks
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.walk import OUR_OPS, analyse, may_broadcast
from pytensor_bcast.graphs import holds, is_third_party
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked, carries_checks, checked
from pytensor_bcast.ops.lengths import AxisLength, axis_length
from pytensor_bcast.rewrites.builder import Builder
from pytensor_bcast.rewrites.draws import is_draw, without_draws
from pytensor_bcast.rewrites.explicit import replace_outputs
from pytensor_bcast.rewrites.implied_broadcasts import BroadcastRemover
from pytensor_bcast.rewrites.implied_checks import CheckRemover
from pytensor_bcast.rewrites.original_nodes import Originals

_REASON = "bcast_make_implicit"


@contextmanager
def explicit_meanwhile(fgraph: FunctionGraph) -> Iterator[None]:
    """Make a graph's broadcasts explicit for the rewrites in the block, and implicit after them."""
    originals = Originals()
    if may_broadcast(fgraph.apply_nodes):
        # The caller may drop a matrix product, so its check of the inner lengths is no fact.
        scope = analyse(fgraph.inputs, fgraph.outputs, Analysis(trust_products=False))
        if scope.active:
            builder = Builder(scope, FactsAfterChecks(scope.analysis), fgraph.inputs)
            replace_outputs(fgraph, builder.build(), "bcast_make_explicit")
            originals = Originals(scope.order, builder.new)
    yield
    outputs = make_implicit(fgraph.inputs, list(map(_unless_constant, fgraph.outputs)), originals)
    replace_outputs(fgraph, originals.restored(fgraph, outputs), _REASON)
    tidy_leftovers(fgraph)


def _unless_constant(output: Variable) -> Variable:
    """Drop the checks on an integer that has become constant.

    Libraries rewrite a shape to learn whether it is constant, and must get their constant.
    """
    if output.owner is not None and isinstance(output.owner.op, Checked):
        x = output.owner.inputs[0]
        if x.type.dtype[0] in "iu" and all(isinstance(v, Constant) for v in graph_inputs([x])):
            return x
    return output


def make_implicit(
    inputs: Sequence[Variable], outputs: Sequence[Variable], originals: Originals
) -> list[Variable]:
    """Return a graph without the broadcasts and checks that its other nodes make anyway."""

    def scope(trust_checks: bool) -> Scope:
        return analyse(inputs, outputs, Analysis(trust_products=False, trust_checks=trust_checks))

    if holds(applys_between(inputs, outputs), BroadcastTo):
        broadcasts = BroadcastRemover(scope(trust_checks=True))
        outputs = broadcasts.run()
        originals.follow(
            {k: v for k, v in broadcasts.new.items() if not broadcasts.deferred.get(k)}
        )
    if holds(applys_between(inputs, outputs), Checked):
        checks = CheckRemover(scope(trust_checks=False))
        outputs = checks.run()
        originals.follow(checks.new)
    return list(outputs)


def tidy_leftovers(fgraph: FunctionGraph, blockers: Sequence[Variable] = ()) -> None:
    """Move our remaining Ops to places where they do not hide patterns from other libraries."""
    if not any(isinstance(node.op, OUR_OPS) for node in fgraph.apply_nodes):
        return
    _read_as_scalars(fgraph)
    # A length is read from the first variable that has it, which may be an unrelated draw.
    reads = [node.outputs[0] for node in fgraph.toposort() if isinstance(node.op, AxisLength)]
    for old, new in zip(reads, without_draws(reads, blockers), strict=True):
        if new is not old and old in fgraph.clients:
            fgraph.replace(old, new, reason=_REASON)
    _read_as_scalars(fgraph)
    for node in fgraph.toposort():
        if isinstance(node.op, Checked) and node in fgraph.apply_nodes:
            _sink(fgraph, node, blockers)


def _read_as_scalars(fgraph: FunctionGraph) -> None:
    """Replace `Shape_i` inputs of our Ops by `AxisLength`, which stays a scalar if vectorised."""
    for node in fgraph.toposort():
        for position, n in enumerate(node.inputs if isinstance(node.op, OUR_OPS) else ()):
            if n.owner is not None and isinstance(n.owner.op, Shape_i):
                read = axis_length(n.owner.inputs[0], n.owner.op.i)
                fgraph.change_node_input(node, position, read, reason=_REASON)


def _sink(fgraph: FunctionGraph, node: Apply, blockers: Sequence[Variable]) -> None:
    """``Checked(normal(mu, sigma))`` becomes ``normal(mu, Checked(sigma))``."""
    x, *checks = node.inputs
    behind_checks, place = set(ancestors(checks)), None
    while x not in behind_checks and x not in blockers and (position := _passage(x)) is not None:
        place, x = (x.owner, position), x.owner.inputs[position]
        if is_draw(place[0]):
            break
    if place is not None and carries_checks(x):
        fgraph.replace(node.outputs[0], node.inputs[0], reason=_REASON)
        fgraph.change_node_input(*place, checked(x, checks), reason=_REASON)


def _passage(variable: Variable) -> int | None:
    """Return the position of an input to move checks onto, if a `Checked` would hide this Op.

    Libraries match on draws, on the buffers of a Scan, and on marker Ops of their own.
    """
    if (node := variable.owner) is None:
        return None
    if is_draw(node):
        return max((i for i, v in enumerate(node.inputs) if carries_checks(v)), default=None)
    if isinstance(node.op, IncSubtensor):
        return 1
    is_foreign = is_third_party(type(node.op))
    return 0 if is_foreign and node.inputs and node.inputs[0].type == variable.type else None
