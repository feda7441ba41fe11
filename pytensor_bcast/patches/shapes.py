"""Shape inference that allows for stretching.

`infer_static_shape` runs while the user builds a graph, long before our first pass. After that
pass stock's rules are right again, and they keep the compiled graph the same as stock's.
"""

from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import NodeRewriter
from pytensor.tensor import as_tensor_variable, extra_ops, maximum
from pytensor.tensor.basic import Alloc, ARange

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import alignments, open_axes, output_lengths
from pytensor_bcast.compat import Shapes
from pytensor_bcast.graphs import op_of
from pytensor_bcast.ops.lengths import AxisLength, as_lengths, axis_length, broadcast_lengths
from pytensor_bcast.patches.base import Changes, Patch, while_implicit

#: The rewrites of `infer_static_shape` that keep every operand which may be stretching. All others
#: are kept away from such operands, so one that a release adds or renames is safe from the start.
SOUND_REWRITES = frozenset(
    {
        "local_Shape_i_ground",
        "local_Shape_of_SpecifyShape",
        "local_join_1",
        "local_merge_consecutive_specify_shape",
        "local_remove_all_assert",
        "local_shape_ground",
        "local_shape_to_shape_i",
        "local_subtensor_make_vector",
        "local_track_shape_i",
        "local_useless_reduce",
        "local_useless_slice",
        "local_useless_split",
        "local_view_op",
    }
)


class SuspectRewrites(Patch):
    """Each rewrite of a database, but for the sound ones, goes to ``replacement(stock, ...)``."""

    def _make(self, changes: Changes) -> None:
        database = getattr(*self._attribute())
        for name in database._names - SOUND_REWRITES:
            rewrite = database[name]
            if isinstance(rewrite, NodeRewriter):  # xtensor adds the database that lowers its Ops.
                changes.set(rewrite, "transform", partial(self._call, rewrite.transform))


def broadcast_shape_iter(
    stock: Callable,
    arrays: Iterable[Any],
    arrays_are_shapes: bool = False,
    allow_runtime_broadcast: bool = False,
) -> tuple[Variable, ...]:
    """Return the broadcast of the shapes of arrays, or of shapes, as NumPy computes it."""
    if arrays_are_shapes:
        shapes = [tuple(shape) for shape in arrays]
    else:
        tensors = dict.fromkeys(map(as_tensor_variable, arrays))
        shapes = [tuple(axis_length(x, axis) for axis in range(x.ndim)) for x in tensors]
    result: list[Variable] = []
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


# `infer_shape` takes `(node, input_shapes)`, after the function graph in older releases.


def stretched_infer_shape(stock: Callable, op: Op, *args: Any) -> Shapes:
    """Infer shapes from broadcast input shapes, for an Op whose own rule needs equal lengths."""
    *head, node, given = args
    shapes = {i: list(shape) for i, shape in enumerate(given) if shape is not None}
    for each in alignments(op, node):
        length = broadcast_lengths(*(given[i][axis] for i, axis in each.operands))
        for i, axis in each.operands:
            shapes[i][axis] = length
    stretched = [tuple(shapes[i]) if i in shapes else None for i in range(len(given))]
    return stock(op, *head, node, stretched)


def repeat_shape(stock: Callable, op: extra_ops.Repeat, *args: Any) -> Shapes:
    """Infer the shape of `Repeat`. Unlike stock, apply a single count to every element."""
    *_, node, shapes = args
    static = node.inputs[1].type.shape[0]
    if static == 1 or (static is None and while_implicit()):
        return output_lengths(op, node, shapes)
    return stock(op, *args)


def arange_shape(stock: Callable, op: ARange, *args: Any) -> Shapes:
    """Infer the length of `ARange`, clipped at 0. For `arange(-1)` stock infers -1."""
    [(length,)] = stock(op, *args)
    if isinstance(length, Constant) or op_of(length) == maximum:
        return [(length,)]
    [read] = as_lengths([length])
    is_shape = isinstance(op_of(read), AxisLength)
    return [(length if is_shape else maximum(length, 0),)]


def op_from_graph_shape(stock: Callable, op: OpFromGraph, *args: Any) -> Shapes:
    """Infer shapes on a copy of the Op, since its cached ones assume that nothing stretches."""
    return stock(compat.forget_shapes(copy(op)), *args)


def merge_alloc(
    stock: Callable, fgraph: FunctionGraph, node: Apply, *args: object, **kwargs: object
) -> object:
    """Merge two `Alloc` nodes only once each static 1 of the inner one has a constant length."""
    value = node.inputs[0]
    if value.owner is not None and isinstance(value.owner.op, Alloc):
        lengths = zip(value.type.shape, value.owner.inputs[1:], strict=True)
        if any(static == 1 and not isinstance(n, Constant) for static, n in lengths):
            return None
    return stock(fgraph, node, *args, **kwargs)


def unless_open(
    stock: Callable, fgraph: FunctionGraph, node: Apply, *args: object, **kwargs: object
) -> object:
    """Run a rewrite, unless an operand of the node or of one before it may stretch."""
    # In PyMC's log-density graphs the only open operands are draws, which may not stretch.
    if not getattr(fgraph, "has_explicit_parameters", False):
        if any(map(open_axes, [node, *(v.owner for v in node.inputs if v.owner is not None)])):
            return None
    return stock(fgraph, node, *args, **kwargs)
