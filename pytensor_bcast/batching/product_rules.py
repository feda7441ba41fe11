"""Batching rules for matrix products."""

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorVariable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from pytensor_bcast.batching.ops.shared_dot import SharedDot, shared_dot
from pytensor_bcast.batching.rules import Variables, batch_node


@batch_node.register(Dot)
def _dot(op: Op, node: Apply, size: Variable, x: TensorVariable, y: TensorVariable) -> Variables:
    if x.type.shape[-1] == 1 and y.type.shape[-2] == 1:
        return [x * y]
    return [x @ y if x.type.ndim == y.type.ndim else shared_dot(x, y)]


@batch_node.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, size: Variable, *inputs: TensorVariable) -> Variables:
    if isinstance(op.core_op, Dot) and op.batch_ndim(node) == 0:
        return _dot(op, node, size, *inputs)
    return op.make_node(*inputs).outputs


@_vectorize_node.register(SharedDot)
def _shared_dot(op: SharedDot, node: Apply, x: TensorVariable, y: TensorVariable) -> Variables:
    if 2 in (x.type.ndim, y.type.ndim):
        return [shared_dot(x, y)]
    # The matrix's new batch axes go before those that the stack had.
    own = range(-node.outputs[0].type.ndim, -2)
    if node.inputs[0].type.ndim == 2:
        return [pt.expand_dims(x, own) @ y]
    return [x @ pt.expand_dims(y, own)]
