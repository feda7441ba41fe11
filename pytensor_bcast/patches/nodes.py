"""Patches to `make_node` for Ops that fail when only some operands are statically 1.

They run when the user builds a graph, when an input is replaced, and when a graph is specialised.
"""

from collections.abc import Callable

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import (
    TensorLike,
    TensorType,
    TensorVariable,
    as_tensor_variable,
    broadcast_arrays,
    eq,
    specify_broadcastable,
    stack,
)
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor

from pytensor_bcast import compat, state
from pytensor_bcast.analysis.rules import is_outdated
from pytensor_bcast.indexing import Indexing, is_mask
from pytensor_bcast.rewrites.einsum import planned_for, squeezing_first


def alloc(stock: Callable, op: Op, value: TensorLike, *shape: TensorLike) -> Apply:
    """Copy the output's static 1s to the value, since rewrites may replace the node by it."""
    node = stock(op, value, *shape)
    given, lengths = node.inputs[0], node.outputs[0].type.shape
    ndim = given.type.ndim
    ones = [i for i in range(ndim) if given.type.shape[i] is None and lengths[i - ndim] == 1]
    if ones:
        return stock(op, specify_broadcastable(given, *ones), *shape)
    return node


def choose(stock: Callable, op: Op, a: TensorLike, choices: TensorLike) -> Apply:
    """Stack a list of choices. Given a list, stock takes the shape of `a` for the result's."""
    if isinstance(choices, list | tuple) and choices:
        choices = stack(broadcast_arrays(*map(as_tensor_variable, choices)))
    return stock(op, a, choices)


def ravel_multi_index(stock: Callable, op: Op, *inputs: TensorLike) -> Apply:
    """Broadcast the indices. Stock takes the first one's type and shape for the result's."""
    node = stock(op, *inputs)
    *indices, dims = node.inputs
    if len({index.type.broadcastable for index in indices}) > 1:
        return stock(op, *broadcast_arrays(*indices), dims)
    return node


def advanced_index(
    stock: Callable, op: AdvancedSubtensor | AdvancedIncSubtensor, *inputs: TensorLike
) -> Apply:
    """Turn a mask that meets other index arrays into positions, which broadcast as they do."""
    node = stock(op, *inputs)
    indexing = Indexing.of(node)
    arrays = [v for v in indexing.variables if isinstance(v.type, TensorType) and v.type.ndim]
    if len(arrays) < 2 or not any(map(is_mask, arrays)):
        return node
    if all(isinstance(v, Constant) if is_mask(v) else None not in v.type.shape for v in arrays):
        return node  # Every length is known, and stock is right.
    keys: list[Variable | slice] = []
    for key, axes in indexing.indices[: len(indexing.keys)]:
        keys += _positions(key, indexing.array, axes.start) if is_mask(key) else [key]
    return indexing.apply(indexing.array, keys).owner


def _positions(mask: TensorVariable, x: TensorVariable, first_axis: int) -> list[Variable]:
    """Return a mask's `nonzero`, with a check that the mask fits the axes of `x` that it covers."""
    fits = [
        eq(mask.shape[axis], x.shape[first_axis + axis])
        for axis, n in enumerate(mask.type.shape)
        if n is None or n != x.type.shape[first_axis + axis]
    ]
    found = mask.data.nonzero() if isinstance(mask, Constant) else mask.nonzero()
    first, *others = map(as_tensor_variable, found)
    message = "boolean index did not match indexed tensor: give the mask the lengths of its axes"
    if fits:
        first = as_tensor_variable(CheckAndRaise(IndexError, message)(first, *fits))
    return [first, *others]


def replanned_einsum(stock: Callable, op: Einsum, *inputs: TensorLike) -> Apply:
    """Plan the contraction anew, so that an operand of length 1 is squeezed and not copied."""
    node = stock(op, *inputs)
    return stock(planned_for(op, node.inputs), *node.inputs) if is_outdated(node) else node


def einsum(stock: Callable, subscripts: str, *operands: TensorLike, **options: object) -> Variable:
    """Build an einsum with stock's inner graph. Its operands are broadcast outside the Op."""
    with state.explicit_graph():
        out = stock(subscripts, *operands, **options)
        op = squeezing_first(out.owner.op)
        return out if op is out.owner.op else as_tensor_variable(op(*out.owner.inputs))


def symbolic_elemwise(stock: Callable, op: OpFromGraph, *inputs: TensorLike) -> Apply:
    """Build the inner graph anew for an operand that has become statically 1."""
    node = stock(op, *inputs)
    return as_tensor_variable(op(*node.inputs)).owner if is_outdated(node) else node


def scan(stock: Callable, op: Scan, *inputs: Variable) -> Apply:
    """Retype the body for an input that has become statically 1, which stock refuses."""
    try:
        return stock(op, *inputs)
    except (TypeError, ValueError):
        from pytensor_bcast.patches.scan_types import retyped_scan

        if (retyped := retyped_scan(op, inputs)) is None:
            raise
    return stock(retyped, *inputs)


def blockwise(stock: Callable, op: Blockwise, *inputs: TensorLike) -> Apply:
    """Build a `Blockwise`, with a new core Op if the old one does not fit the inputs' types."""
    node = stock(op, *inputs)
    if isinstance(op.core_op, (Scan, Einsum, *compat.SYMBOLIC_ELEMWISE)):
        core_op = op._create_dummy_core_node(node.inputs).op
        if core_op is not op.core_op:
            return stock(Blockwise(core_op, op.signature, op.name), *inputs)
    return node
