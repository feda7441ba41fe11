"""Ops that are applied to each item of a batch."""

from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.elementwise import broadcast_shape
from pytensor_bcast.compiler.lower.rules.products import matmul


def batched(b: GraphBuilder, node: Apply, inputs: tuple[Array, ...]) -> list[Array]:
    """Broadcast the batch axes of a `Blockwise`'s inputs."""
    count, pairs = node.op.batch_ndim(node), zip(node.inputs, inputs, strict=True)
    axes = [list(zip(v.type.shape, x.shape, strict=True))[:count] for v, x in pairs]
    batch = broadcast_shape(b, axes)
    return [x.broadcast([*batch, *x.shape[count:]]) for x in map(b.resolved, inputs)]


@lowers(Blockwise)
def _blockwise(b: GraphBuilder, node: Apply, *inputs: Array) -> Array:
    if type(node.op.core_op) is not Dot or [len(s) for s in node.op.inputs_sig] != [2, 2]:
        raise Unsupported
    x, y = batched(b, node, inputs)
    return matmul(b, x, y, node.outputs[0].type.dtype)
