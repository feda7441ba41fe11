"""Sum a constant array without building it."""

import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.basic import Alloc

from pytensor_bcast.graphs import call
from pytensor_bcast.ops.broadcast import SumToShape


def fold_filled_sums(fgraph: FunctionGraph) -> None:
    """``SumToShape(Alloc(c, n), m)`` becomes ``Alloc(c * (n if m == 1 else 1), m)``."""
    for node in fgraph.toposort():
        filled = node.inputs[0].owner if isinstance(node.op, SumToShape) else None
        if filled is None or not isinstance(filled.op, Alloc):
            continue
        value, *shape = filled.inputs
        if all(value.type.broadcastable) and value.type.dtype == "float64":
            for axis, length in node.op.lengths(node.inputs).items():
                value = value * pt.switch(pt.eq(length, 1), shape[axis], 1)
                shape[axis] = length
            fgraph.replace(node.outputs[0], call(Alloc(), value, *shape), reason="bcast_fold_sums")
