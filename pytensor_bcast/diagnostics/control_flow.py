"""Look into `cond` and `while_loop`, whose graphs PyTensor does not know of."""

from pytensor.graph.basic import Apply

from pytensor_bcast.ops.subgraph import Subgraph


def subgraphs(node: Apply) -> list[Subgraph]:
    """Return the branches of a `cond`, the body of a `while_loop`, or nothing."""
    graphs = getattr(node.op, "graphs", None) or [getattr(node.op, "graph", None)]
    return [graph for graph in graphs if isinstance(graph, Subgraph)]
