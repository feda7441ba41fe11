"""Nodes whose stock form is wrong, or refused, for operands that differ in their static 1s.

They run when the user builds a graph, when an input is replaced, and when a variant is typed.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType, as_tensor_variable, broadcast_arrays, einsum, stack
from pytensor.tensor.basic import Choose
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.extra_ops import RavelMultiIndex

from pytensor_bcast import compat
from pytensor_bcast.patches.base import Patches


def _choose(stock: Callable, op: Op, a: Any, choices: Any) -> Apply:
    """Stock puts separate choices in a typed list, and takes the shape of `a` for the result's."""
    if isinstance(choices, list | tuple) and choices:
        choices = stack(broadcast_arrays(*map(as_tensor_variable, choices)))
    return stock(op, a, choices)


def _ravel_multi_index(stock: Callable, op: Op, *inputs: Any) -> Apply:
    """Stock takes the type and shape of the first index for the result's."""
    node = stock(op, *inputs)
    *indices, dims = node.inputs
    if len({index.type.broadcastable for index in indices}) > 1:
        return stock(op, *broadcast_arrays(*indices), dims)
    return node


def _gains_ones(outer: Any, inner_type: Any) -> bool:
    """Whether an input is statically 1 on a trailing axis that the inner type leaves unknown."""
    outer_type = getattr(outer, "type", None)
    if not (isinstance(outer_type, TensorType) and isinstance(inner_type, TensorType)):
        return False
    pairs = zip(reversed(outer_type.shape), reversed(inner_type.shape), strict=False)
    return any(pair == (1, None) for pair in pairs)


def _is_outdated(op: OpFromGraph, inputs: Sequence[Any]) -> bool:
    return any(map(_gains_ones, inputs, getattr(op, "input_types", ())))


def _einsum(stock: Callable, op: Einsum, *inputs: Any) -> Apply:
    """Plan the contraction anew, so that an operand of length 1 is squeezed and not copied."""
    node = stock(op, *inputs)
    if not _is_outdated(op, node.inputs):
        return node
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The same einsum subscript is used for a broadcastable")
        return einsum(op.subscripts, *node.inputs).owner


def _symbolic_elemwise(stock: Callable, op: OpFromGraph, *inputs: Any) -> Apply:
    node = stock(op, *inputs)
    return op(*node.inputs).owner if _is_outdated(op, node.inputs) else node


def _scan(stock: Callable, op: Scan, *inputs: Any) -> Apply:
    """Stock refuses an input that has become statically 1 since the Scan was built."""
    try:
        return stock(op, *inputs)
    except (TypeError, ValueError):
        from pytensor_bcast.patches.scan_types import retyped_scan

        if (retyped := retyped_scan(op, inputs)) is None:
            raise
    return stock(*retyped)


def _blockwise(stock: Callable, op: Blockwise, *inputs: Any) -> Apply:
    """A core Op that is rebuilt for its input types must be rebuilt in the Blockwise too."""
    node = stock(op, *inputs)
    if isinstance(op.core_op, (Scan, Einsum, *compat.SYMBOLIC_ELEMWISE)):
        core_op = op._create_dummy_core_node(node.inputs).op
        if core_op is not op.core_op:
            return stock(Blockwise(core_op, op.signature, op.name), *inputs)
    return node


def apply(patches: Patches) -> None:
    patches.method(Choose, "make_node", _choose)
    patches.method(RavelMultiIndex, "make_node", _ravel_multi_index)
    patches.method(Einsum, "make_node", _einsum)
    for cls in compat.SYMBOLIC_ELEMWISE:
        patches.method(cls, "make_node", _symbolic_elemwise)
    patches.method(Scan, "make_node", _scan)
    patches.method(Blockwise, "make_node", _blockwise)
