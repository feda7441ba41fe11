"""Shape inference that allows for stretching.

`infer_static_shape` runs while the user builds a graph, long before our first pass. After that
pass stock's rules are right again, and they keep the compiled graph the same as stock's.
"""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import as_tensor_variable, eq, extra_ops, switch

from pytensor_bcast import compat, state
from pytensor_bcast.dims.registry import alignments, open_axes
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths


def broadcast_shape_iter(
    stock: Callable,
    arrays: Iterable[Any],
    arrays_are_shapes: bool = False,
    allow_runtime_broadcast: bool = False,
) -> tuple[Variable, ...]:
    arrays = list(arrays)
    if state.is_explicit():
        return stock(arrays, arrays_are_shapes, allow_runtime_broadcast)
    if arrays_are_shapes:
        shapes = [tuple(shape) for shape in arrays]
    else:
        tensors = dict.fromkeys(map(as_tensor_variable, arrays))
        shapes = [tuple(axis_length(x, axis) for axis in range(x.ndim)) for x in tensors]
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        lengths = [shape[-back] for shape in shapes if len(shape) >= back]
        if any(isinstance(n, Variable) and not isinstance(n, Constant) for n in lengths):
            # Stock takes lengths that were computed as floats.
            whole = (
                n.astype("int64") if "float" in str(getattr(n, "dtype", "")) else n for n in lengths
            )
            result.append(broadcast_lengths(*whole))
        else:
            result += stock([(n,) for n in lengths], arrays_are_shapes=True)
    return tuple(result)


def stretched_infer_shape(stock: Callable, op: Op, *args: Any) -> Any:
    """The shape inference of an Op whose own one needs operands of equal lengths."""
    if state.is_explicit():
        return stock(op, *args)
    *head, node, given = args
    shapes = [None if shape is None else list(shape) for shape in given]
    for each in alignments(op, node):
        length = broadcast_lengths(*(given[i][axis] for i, axis in each.operands))
        for i, axis in each.operands:
            shapes[i][axis] = length  # type: ignore[index]
    return stock(op, *head, node, [None if shape is None else tuple(shape) for shape in shapes])


def repeat_shape(stock: Callable, op: extra_ops.Repeat, *args: Any) -> Any:
    """Stock adds up the counts, although a single count stands for one per element."""
    *_, node, (x_shape, (n_counts,)) = args
    [shape] = map(list, stock(op, *args))
    static = node.inputs[1].type.shape[0]
    if static == 1 or (static is None and not state.is_explicit()):
        shape[op.axis] *= switch(eq(n_counts, 1), x_shape[op.axis], 1)
    return [shape]


def op_from_graph_shape(stock: Callable, op: OpFromGraph, *args: Any) -> Any:
    """Keep the template that the Op caches for explicit graphs, for which stock's is right."""
    if not state.is_explicit():
        op = compat.forget_shapes(copy(op))
    return stock(op, *args)


def unless_open(transform: Callable, fgraph: Any, node: Apply, *args: Any, **kwargs: Any) -> Any:
    # In PyMC's log-density graphs, what is left open is a draw, which may not stretch.
    if not state.is_explicit() and not getattr(fgraph, "has_explicit_parameters", False):
        if any(map(open_axes, [node, *(v.owner for v in node.inputs if v.owner is not None)])):
            return None
    return transform(fgraph, node, *args, **kwargs)
