"""The first pass: make each broadcast that the types leave open explicit."""

from collections.abc import Sequence
from dataclasses import replace

from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import applys_between

from pytensor_bcast.analysis.facts import Facts
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.walk import analyse, may_broadcast
from pytensor_bcast.rewrites.builder import Builder
from pytensor_bcast.rewrites.sum_sinking import sink_sums


def build_explicit(scope: Scope, facts: Facts, inputs: Sequence[Variable]) -> list[Variable]:
    """Return the outputs of an analysed graph, rebuilt on stand-ins for its inputs."""
    if (outputs := sink_sums(scope, facts)) is not None:
        # Reuse the symbols, so that `facts` still refers to the right lengths.
        analysis = replace(scope.analysis, constraints=[], products=[])
        scope = analyse(scope.inputs, outputs, analysis)
    return Builder(scope, facts, inputs).build()


def make_explicit(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """Return the general form of a graph, which is right for any lengths.

    ``x * y`` becomes ``B(x, n) * B(y, n)``, with ``n = BroadcastLengths(len(x), len(y))``.
    """
    if not may_broadcast(applys_between(inputs, outputs)):
        return list(outputs)
    scope = analyse(inputs, outputs)
    return build_explicit(scope, Facts(scope.analysis), inputs) if scope.active else list(outputs)


def make_fgraph_explicit(fgraph: FunctionGraph) -> None:
    replace_outputs(fgraph, make_explicit(fgraph.inputs, fgraph.outputs), "bcast_make_explicit")


def replace_outputs(fgraph: FunctionGraph, outputs: Sequence[Variable], reason: str) -> None:
    """Replace a graph's outputs, without changing other clients of the old variables."""
    for position, new in enumerate(outputs):
        old = fgraph.outputs[position]
        if new is not old:
            client = fgraph.get_output_client(position)[0]
            fgraph.change_node_input(client, 0, old.type.filter_variable(new), reason=reason)
