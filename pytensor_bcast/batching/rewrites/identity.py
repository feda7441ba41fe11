"""Simplify `argmax(eye(n))`, which PyTensor builds from products with a Jacobian's seed."""

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.basic import Eye
from pytensor.tensor.math import Argmax

from pytensor_bcast.graphs import op_of


@node_rewriter([Argmax])
def argmax_of_identity(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """`argmax(eye(n), axis=0)` -> `arange(n)`, which needs no matrix and allows `n` to be 0."""
    [matrix] = node.inputs
    if not isinstance(op_of(matrix), Eye) or node.outputs[0].type.ndim != 1:
        return None
    rows, columns, offset = matrix.owner.inputs
    if rows is not columns or not isinstance(offset, Constant) or offset.data != 0:
        return None
    return [pt.arange(rows, dtype="int64")]


# After stabilize, the last place where a product with a selection matrix becomes indexing.
optdb.register("argmax_of_identity", in2out(argmax_of_identity), "fast_run", position=1.56)
