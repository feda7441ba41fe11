"""Look into `cond` and `while_loop`. The analysis does not, as they compile their own graphs."""

from collections.abc import Sequence
from copy import copy
from itertools import islice

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.analysis.inner import InnerGraph, Origin
from pytensor_bcast.ops.subgraph import Subgraph


def subgraphs(node: Apply) -> list[Subgraph]:
    """Return the branches of a `cond`, the body of a `while_loop`, or nothing."""
    graphs = getattr(node.op, "graphs", None) or [getattr(node.op, "graph", None)]
    return [graph for graph in graphs if isinstance(graph, Subgraph)]


class Bodies(InnerGraph):
    """A node's subgraphs, side by side as one. They all take the same operands."""

    conditional = True

    def __init__(self, node: Apply) -> None:
        self.graphs = subgraphs(node)
        inputs = [v for graph in self.graphs for v in graph.inputs]
        super().__init__(node, inputs, [v for graph in self.graphs for v in graph.outputs])
        #: Whether the first input selects among the graphs. Otherwise the node is a loop.
        self.selects = hasattr(node.op, "graphs")
        self.sources = [i + self.selects for graph in self.graphs for i in range(len(graph.inputs))]
        self.invariant = set()
        self.origins = [Origin()] * len(node.outputs)

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        remaining, op = iter(outputs), copy(self.node.op)
        graphs = [Subgraph(g.inputs, list(islice(remaining, len(g.outputs)))) for g in self.graphs]
        if self.selects:
            op.graphs = tuple(graphs)
        else:
            [op.graph] = graphs
        return Apply(op, outer, [out.type() for out in self.node.outputs]).outputs
