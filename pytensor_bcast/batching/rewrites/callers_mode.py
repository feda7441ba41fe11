"""Rewrite the graphs inside branches and loops in the mode that the outer graph is compiled in."""

from pytensor.compile import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter

from pytensor_bcast.batching.bodies import rewrite_bodies
from pytensor_bcast.batching.ops.thunk import ThunkOp
from pytensor_bcast.compat import active_mode
from pytensor_bcast.graphs import cloned


@graph_rewriter
def rewrite_in_callers_mode(fgraph: FunctionGraph) -> None:
    if not any(isinstance(node.op, ThunkOp) for node in fgraph.apply_nodes):
        return
    for node in fgraph.toposort():
        if isinstance(node.op, ThunkOp) and node in fgraph.apply_nodes:
            new = cloned(node, node.inputs)
            new.op = node.op.with_bodies(rewrite_bodies(node, active_mode(fgraph)))
            fgraph.replace_all(zip(node.outputs, new.outputs, strict=True), reason="bcast_bodies")


# Where stock rewrites its own inner graphs: after fusion, and before anything works in place.
optdb.register("bcast_bodies", rewrite_in_callers_mode, "bcast", "minimum_compile", position=49.6)
