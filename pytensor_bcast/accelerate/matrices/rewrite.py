"""Replace the nodes that call LAPACK or BLAS once for each matrix."""

from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace, node_rewriter
from pytensor.tensor.basic import ExtractDiag, cast
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.sort import ArgSortOp
from pytensor.tensor.subtensor import AdvancedSubtensor

from pytensor_bcast import compat
from pytensor_bcast.accelerate.matrices.op import MatrixLoop, kernel_for
from pytensor_bcast.graphs import op_of

_FLOATS = ("float32", "float64")

#: The `Blockwise` that a node amounts to, and the inputs to apply it to.
_Form = tuple[Blockwise, list[Variable]]


@node_rewriter([Blockwise, BatchedDot, Dot, ExtractDiag])
def tiny_matrices(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """``Blockwise{Solve}(a, b)`` becomes ``MatrixLoop{Solve}(a, b)``, and so on.

    It must run before the rewrites that work in place.
    """
    if node.op.destroy_map:
        return None
    form = _product(node) or _diagonal(node) or _linear_algebra(node) or _permutation(node)
    if form is None:
        return None
    outputs = MatrixLoop(form[0]).make_node(*form[1]).outputs
    copy_stack_trace(node.outputs, outputs)
    return list(outputs)


def _in_floats(op: Blockwise, node: Apply) -> _Form | None:
    """Give the operands the result's dtype, if that is one that the kernels have."""
    dtype = node.outputs[0].type.dtype
    if dtype not in _FLOATS or any(x.type.dtype.startswith("complex") for x in node.inputs):
        return None
    return op, [cast(x, dtype) for x in node.inputs]


def _core_op(variable: Variable) -> Op | None:
    """Return the Op that makes each item of a batch, whether or not it has been replaced yet."""
    op = op_of(variable)
    return getattr(op.blockwise if isinstance(op, MatrixLoop) else op, "core_op", None)


def _product(node: Apply) -> _Form | None:
    """Match any product of matrices. Even for one, stock's code takes seconds to compile."""
    if type(node.op) is not BatchedDot and type(getattr(node.op, "core_op", node.op)) is not Dot:
        return None
    return _in_floats(Blockwise(Dot(), "(m,k),(k,n)->(m,n)"), node)


def _diagonal(node: Apply) -> _Form | None:
    """Match the diagonals of a batch of factors, for which stock is as slow to compile."""
    op, x = node.op, node.inputs[0]
    if type(op) is not ExtractDiag or op.offset or x.type.ndim < 3:
        return None
    if sorted((op.axis1, op.axis2)) != [x.type.ndim - 2, x.type.ndim - 1]:
        return None
    if compat.linalg_name(_core_op(x)) not in ("Cholesky", "LUFactor"):
        return None
    return _in_floats(Blockwise(ExtractDiag(), "(m,m)->(m)"), node)


def _linear_algebra(node: Apply) -> _Form | None:
    """Match a batch of one of the Ops that have a kernel."""
    op = node.op
    if not isinstance(op, Blockwise) or not op.batch_ndim(node):
        return None
    if (name := compat.linalg_name(op.core_op)) is None or kernel_for(op.core_op) is None:
        return None
    return (op, node.inputs) if name == "PivotToPermutations" else _in_floats(op, node)


def _is_permutation(index: Variable) -> bool:
    return compat.linalg_name(_core_op(index)) == "PivotToPermutations"


def _permutation(node: Apply) -> _Form | None:
    """Match ``b[order]`` and ``argsort(order)``, with which solves share an LU factorisation."""
    op = node.op
    if not isinstance(op, Blockwise) or not op.batch_ndim(node):
        return None
    ranks = [len(axes) for axes in op.inputs_sig]
    order = node.inputs[0]
    if isinstance(op.core_op, ArgSortOp) and ranks[0] == 1 and _is_permutation(order):
        source: Any = _core_op(order)
        return Blockwise(type(source)(inverse=not source.inverse)), order.owner.inputs
    if type(op.core_op) is not AdvancedSubtensor or ranks not in ([1, 1], [2, 1]):
        return None
    # The nodes are visited in order, so the sort has gone.
    if getattr(op.core_op, "idx_list", (0,)) != (0,) or not _is_permutation(node.inputs[1]):
        return None
    return (op, node.inputs) if node.inputs[0].type.dtype in _FLOATS else None
