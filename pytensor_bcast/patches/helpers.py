"""Functions that decide what stretches from the static types, while the graph is built."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import as_tensor_variable, basic, extra_ops

from pytensor_bcast import state
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths


def _broadcast_open(tensors: Sequence[Variable], axes: Sequence[int]) -> list[Variable]:
    """Broadcast tensors of one rank against one another, where the types leave `axes` open."""
    lengths = {}
    for axis in axes:
        rivals = [x for x in dict.fromkeys(tensors) if x.type.shape[axis] != 1]
        if len(rivals) > 1 and any(x.type.shape[axis] is None for x in rivals):
            lengths[axis] = broadcast_lengths(*(axis_length(x, axis) for x in rivals))
    results = []
    for x in tensors:
        own = {axis: n for axis, n in lengths.items() if x.type.shape[axis] is None}
        results.append(BroadcastTo(own)(x, *own.values()) if own else x)
    return results


def concat_with_broadcast(stock: Callable, tensor_list: Any, axis: int = 0) -> Variable:
    ranks = {x.ndim for x in tensor_list}
    if state.is_explicit() or len(ranks) != 1 or not -min(ranks) <= axis < min(ranks):
        return stock(tensor_list, axis)
    [ndim] = ranks
    others = [i for i in range(ndim) if i != axis % ndim]
    return stock(_broadcast_open(tensor_list, others), axis)


def full_like(stock: Callable, a: Any, fill_value: Any, dtype: Any = None) -> Variable:
    """The value stretches to the shape of `a`, and never the other way round."""
    model, value = as_tensor_variable(a), as_tensor_variable(fill_value)
    extra = model.type.ndim - value.type.ndim
    lengths = {
        axis: axis_length(model, axis + extra)
        for axis, n in enumerate(value.type.shape)
        if n != 1 and axis + extra >= 0 and model.type.shape[axis + extra] is None
    }
    if lengths and not state.is_explicit():
        value = BroadcastTo(lengths)(value, *lengths.values())
    return stock(a, value, dtype)


def params_broadcast_shapes(
    stock: Callable, param_shapes: Any, ndims_params: Sequence[int], use_pytensor: bool = True
) -> list[tuple[Any, ...]]:
    shapes = [tuple(shape) for shape in param_shapes]
    cut = [(shape, len(shape) - ndim) for shape, ndim in zip(shapes, ndims_params, strict=False)]
    batches = [shape[:end] for shape, end in cut]
    symbolic = (isinstance(n, Variable) and not isinstance(n, Constant) for s in batches for n in s)
    if state.is_explicit() or not use_pytensor or not any(symbolic):
        return stock(shapes, ndims_params, use_pytensor)
    batch = extra_ops.broadcast_shape_iter(batches, arrays_are_shapes=True)
    return [(*batch, *shape[end:]) for shape, end in cut]


def vectorize_joining(stock: Callable, op: Op, node: Apply, *inputs: Variable) -> Any:
    """Stock joins the batches as they are whenever their types have 1s in the same places."""
    first = int(isinstance(op, basic.Join) and not hasattr(op, "axis"))  # The axis was an input.
    pairs = list(zip(inputs, node.inputs, strict=True))[first:]
    ranks = {new.type.ndim - old.type.ndim for new, old in pairs}
    if state.is_explicit() or len(ranks) != 1:
        return stock(op, node, *inputs)
    return stock(op, node, *inputs[:first], *_broadcast_open(inputs[first:], range(*ranks)))
