"""Rewrite batched log-determinants to `SLogDet`, on releases whose own rewrite fails on them."""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.scalar import Abs, Log, Sign
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast import compat
from pytensor_bcast.graphs import scalar_op_of


@node_rewriter([Blockwise])
def batched_slogdet(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """``log(abs(det(x)))``, ``log(det(x))`` and ``sign(det(x))`` become ``SLogDet(x)``."""
    if compat.linalg_name(node.op.core_op) != "Det" or not node.op.batch_ndim(node):
        return None
    sign, logarithm = map(pt.as_tensor, compat.batched_slogdet().make_node(*node.inputs).outputs)
    found: dict[Variable, Variable] = {}
    for client, _ in fgraph.clients[node.outputs[0]]:
        function = scalar_op_of(client)
        readers = [reader for out in client.outputs for reader, _ in fgraph.clients[out]]
        if isinstance(function, Sign):
            found[client.outputs[0]] = sign
        elif isinstance(function, Log):
            found[client.outputs[0]] = pt.where(sign < 0, np.nan, logarithm)
        elif isinstance(function, Abs) and all(isinstance(scalar_op_of(n), Log) for n in readers):
            found |= {reader.outputs[0]: logarithm for reader in readers}
        else:
            return None
    return {old: pt.cast(new, old.type.dtype) for old, new in found.items()}


if compat.SLOGDET_FAILS_ON_BATCHES:  # Just before stock's, which is part of `specialize`.
    optdb.register("batched_slogdet", in2out(batched_slogdet), "fast_run", position=1.99)
