"""Recover a length that `vectorize_graph` has copied for each example."""

from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable, as_tensor_variable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast.indexing import Indexing, is_whole


def shared_value(value: Variable, batch_ndim: int) -> TensorVariable:
    """Return the one value that all examples of a batched variable hold.

    `vectorize_graph` turns the shape of a batched variable into one copy per example. This undoes
    that, also where the shape has gone through arithmetic, a reduction or indexing.
    """
    x = as_tensor_variable(value)
    if batch_ndim <= 0:
        return x
    axes = tuple(range(batch_ndim))
    if all(x.type.broadcastable[:batch_ndim]):
        return x.squeeze(axes)
    core_ndim = x.type.ndim - batch_ndim
    op, inputs = (x.owner.op, x.owner.inputs) if x.owner else (None, [])
    if isinstance(op, Alloc) and inputs[0].type.ndim >= core_ndim:
        return shared_value(inputs[0], inputs[0].type.ndim - core_ndim)
    if isinstance(op, Elemwise) and op.scalar_op.nout == 1:
        return as_tensor_variable(op(*(shared_value(v, batch_ndim) for v in inputs)))
    if isinstance(op, DimShuffle) and op.is_left_expand_dims:
        return shared_value(inputs[0], inputs[0].type.ndim - core_ndim)
    if isinstance(op, CAReduce) and op.axis and min(op.axis) >= batch_ndim:
        return op.clone(axis=[a - batch_ndim for a in op.axis])(shared_value(inputs[0], batch_ndim))
    if isinstance(op, Subtensor):
        indices = Indexing.of(x.owner).keys
        if all(map(is_whole, indices[:batch_ndim])):
            return shared_value(inputs[0], batch_ndim)[indices[batch_ndim:]]
    raise ValueError(
        "`shape` differs between the examples of a batch, so the results cannot be stacked. "
        "Give every example the same `shape`."
    )
