"""Patches for PyTensor's helper functions, most of which broadcast only static 1s."""

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.graph.utils import add_tag_trace
from pytensor.tensor import TensorLike, TensorVariable, as_tensor_variable, basic, extra_ops, math
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import int_dtypes

from pytensor_bcast.adoption import adopt_released
from pytensor_bcast.compat import IfElse, axis_and_operands
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import as_length, axis_length, broadcast_lengths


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


def concat_with_broadcast(
    stock: Callable, tensor_list: Sequence[TensorVariable], axis: int = 0
) -> Variable:
    """Concatenate tensors, broadcast on all other axes."""
    ranks = {x.ndim for x in tensor_list}
    if len(ranks) != 1 or not -min(ranks) <= axis < min(ranks):
        return stock(tensor_list, axis)
    [ndim] = ranks
    others = [i for i in range(ndim) if i != axis % ndim]
    return stock(_broadcast_open(tensor_list, others), axis)


def full_like(
    stock: Callable, a: TensorLike, fill_value: TensorLike, dtype: str | np.dtype | None = None
) -> Variable:
    """Fill the shape of `a` with a value. The value stretches, and `a` never does."""
    model, value = as_tensor_variable(a), as_tensor_variable(fill_value)
    extra = model.type.ndim - value.type.ndim
    lengths = {
        axis: axis_length(model, axis + extra)
        for axis, n in enumerate(value.type.shape)
        if n != 1 and axis + extra >= 0 and model.type.shape[axis + extra] is None
    }
    if lengths:
        value = BroadcastTo(lengths)(value, *lengths.values())
    return stock(a, value, dtype)


def params_broadcast_shapes(
    stock: Callable,
    param_shapes: Sequence[Sequence[TensorVariable]],
    ndims_params: Sequence[int],
    use_pytensor: bool = True,
) -> list[tuple[Variable, ...]]:
    """Return the shapes of a distribution's parameters, with their batch axes broadcast."""
    shapes = [tuple(shape) for shape in param_shapes]
    cut = [(shape, len(shape) - ndim) for shape, ndim in zip(shapes, ndims_params, strict=False)]
    batches = [shape[:end] for shape, end in cut]
    symbolic = (isinstance(n, Variable) and not isinstance(n, Constant) for s in batches for n in s)
    if not use_pytensor or not any(symbolic):
        return stock(shapes, ndims_params, use_pytensor)
    batch = extra_ops.broadcast_shape_iter(batches, arrays_are_shapes=True)
    return [(*batch, *shape[end:]) for shape, end in cut]


def vectorize_joining(
    stock: Callable, op: Op, node: Apply, *inputs: Variable
) -> Apply | Sequence[Variable]:
    """Vectorise `Join` or `MakeVector` on broadcast batches. Stock compares only their types."""
    first = len(inputs) - len(axis_and_operands(node)[1]) if isinstance(op, basic.Join) else 0
    pairs = list(zip(inputs, node.inputs, strict=True))[first:]
    ranks = {new.type.ndim - old.type.ndim for new, old in pairs}
    if len(ranks) != 1:
        return stock(op, node, *inputs)
    return stock(op, node, *inputs[:first], *_broadcast_open(inputs[first:], range(*ranks)))


def inc_subtensor(
    stock: Callable, x: Variable, y: TensorLike, *args: object, **kwargs: object
) -> Variable:
    """Write a value into a region, and check it where the region's static length is 1.

    Stock uses `specify_shape` for that, which raises `AssertionError` and names no operand.
    """
    region = getattr(getattr(x, "type", None), "shape", ())
    value = getattr(getattr(y, "type", None), "shape", ())
    if len(value) <= len(region):
        pairs = zip(value, region[len(region) - len(value) :], strict=True)
        if axes := [axis for axis, pair in enumerate(pairs) if pair == (None, 1)]:
            y = BroadcastTo(axes)(as_tensor_variable(y), *(as_length(1) for _ in axes))
    # The trace that the node got is full of our patches' frames, and may lack the user's line.
    return add_tag_trace(stock(x, y, *args, **kwargs))


def check_stretching(
    stock: Callable, op: Op, node: Apply, x: np.ndarray, y: np.ndarray, index: np.ndarray
) -> None:
    """Run stock's check only if `y` stretches to `x[index]`. Stock compares `y` with `x`."""
    [positions] = index if isinstance(index, tuple) else [index]  # PyTorch's code passes a tuple.
    region = (positions.shape[0], *x.shape[1:])
    axes = zip(node.inputs[1].type.shape[::-1], y.shape[::-1], region[::-1], strict=False)
    if any(static != 1 and length != wanted for static, length, wanted in axes):
        stock(op, node, x, y, index)


def _batches_an_ifelse(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> bool:
    batched = {
        old
        for old, new in replace.items()
        if isinstance(old, Variable) and getattr(new, "ndim", 0) > getattr(old, "ndim", 0)
    }
    for node in toposort(outputs, blockers=list(replace)):
        if batched.intersection(node.inputs):
            if isinstance(node.op, IfElse):
                return True
            batched.update(node.outputs)
    return False


def vectorize_lazily(stock: Callable, outputs: Any, replace: Mapping[Variable, Variable]) -> Any:
    """Vectorise a graph, with a `cond` in place of each `ifelse`, which stock cannot batch.

    A rule for the Op would come too late: by then its branches have been batched for all examples.
    """
    roots = list(outputs) if isinstance(outputs, Sequence) else [outputs]
    if not all(isinstance(root, Variable) for root in roots):
        return stock(outputs, replace)
    adopt_released(list(toposort(roots, blockers=list(replace))))
    if _batches_an_ifelse(roots, replace):
        # Imported by name, because the core must not depend on the batching package.
        as_conds = import_module("pytensor_bcast.batching.ifelse").as_conds
        roots, _ = as_conds(roots, replace, lambda variable: True)
        outputs = roots if isinstance(outputs, Sequence) else roots[0]
    return stock(outputs, replace)


def integer_minimum(
    largest: Callable, stock: Callable, x: TensorLike, *args: object, **kwargs: object
) -> Variable:
    """Find a minimum, or its position, as the `largest` of ``~x`` for integers.

    Stock uses ``-x``, which overflows at the lowest one, or for uint64 a constant that JAX refuses.
    A graph with draws keeps stock's form, because PyMC derives the density of a minimum from it.
    """
    x = as_tensor_variable(x)
    is_exact = (
        x.type.dtype not in (*int_dtypes, "uint64") or kwargs.get("initial") is not None or args[2:]
    )
    if is_exact or any(isinstance(v.type, RandomType) for v in graph_inputs([x])):
        return stock(x, *args, **kwargs)
    return largest(~x, *args, **kwargs)


def complement_of_maximum(x: TensorVariable, *args: Any, **kwargs: Any) -> Variable:
    return ~math.max(x, *args, **kwargs)
