"""Lower `SharedDot` to PyTensor's own Ops, in the form that suits each back end."""

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace, in2out, node_rewriter
from pytensor.tensor import TensorVariable

from pytensor_bcast import state
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.shared_dot import SharedDot, all_rows


def _matmul(node: Apply) -> list[Variable]:
    x, y = map(pt.as_tensor, node.inputs)
    return [copy_stack_trace(node.outputs[0], x @ y)]


@node_rewriter([SharedDot])
def shared_dot_to_matmul(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    """Lower to `matmul`, which XLA compiles to a single product."""
    return _matmul(node)


@node_rewriter([SharedDot])
def accelerated_shared_dot(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Lower to `matmul` if `accelerate` is on: it picks one product or many by the lengths."""
    if state.is_accelerated() and node.outputs[0].type.dtype in ("float32", "float64"):
        return _matmul(node)
    return None


def _one_product(stack: TensorVariable, matrix: TensorVariable) -> TensorVariable:
    product = pt.dot(all_rows(stack), matrix)
    return pt.reshape(product, [*shape_of(stack)[:-1], shape_of(matrix)[1]])


@node_rewriter([SharedDot])
def shared_dot_to_dot(fgraph: FunctionGraph, node: Apply) -> list[Variable]:
    """``SharedDot(x, w)`` becomes ``reshape(Dot(reshape(x), w))``."""
    x, y = map(pt.as_tensor, node.inputs)
    new = _one_product(x, y) if y.type.ndim == 2 else _one_product(y.mT, x.T).mT
    return [copy_stack_trace(node.outputs[0], new)]


# After shape inference, and before the rewrites that make `ifelse` lazy and that fuse loops.
for _rewriter, _tags, _position in (
    (shared_dot_to_matmul, ["jax"], 48.6),
    (accelerated_shared_dot, ["numba"], 48.6),
    (shared_dot_to_dot, ["fast_run", "fast_compile", "minimum_compile"], 48.7),
):
    optdb.register(_rewriter.fn.__name__, in2out(_rewriter), *_tags, position=_position)
