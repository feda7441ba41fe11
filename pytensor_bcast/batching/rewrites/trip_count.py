"""Give JAX a constant number of steps in the gradient of a `while_loop`."""

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter

from pytensor_bcast.batching.ops.while_loop import TripCount


@node_rewriter([TripCount])
def constant_trip_count(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Replay a loop for `max_steps` steps, since JAX scans only for a constant number."""
    if node.op.max_steps is None:
        return None
    return [pt.constant(max(node.op.max_steps, 1), dtype="int64")]


# Before shape inference and constant folding, which then fix the lengths of Scan's buffers.
optdb.register("constant_trip_count", in2out(constant_trip_count), "jax", position=0.01)
