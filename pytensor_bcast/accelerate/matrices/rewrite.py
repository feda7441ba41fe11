"""Replace the nodes that call LAPACK or BLAS once for each matrix."""

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace, node_rewriter
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.sort import ArgSortOp
from pytensor.tensor.subtensor import AdvancedSubtensor

from pytensor_bcast import compat
from pytensor_bcast.accelerate.matrices.op import MatrixLoop, kernel_for
from pytensor_bcast.graphs import op_of

_FLOATS = ("float32", "float64")


@node_rewriter([Blockwise, BatchedDot, Dot])
def tiny_matrices(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """``Blockwise{Solve}(a, b)`` becomes ``MatrixLoop{Solve}(a, b)``, and so on.

    It must run before the rewrites that work in place.
    """
    op, inputs = node.op, node.inputs
    if not isinstance(op, Blockwise):
        # Even a single product gains, since stock's code for it takes seconds to compile.
        if type(op) not in (BatchedDot, Dot) or any(x.type.ndim < 2 for x in inputs):
            return None
        op = Blockwise(Dot(), "(m,k),(k,n)->(m,n)")
    elif op.destroy_map or not op.batch_ndim(node):
        return None
    # Stock shares one LU factorisation between solves, and permutes each right-hand side by it.
    if (inverse := _inverse_permutation(op, inputs)) is not None:
        op, inputs = inverse
    elif kernel_for(op.core_op) is None:
        return None
    elif isinstance(op.core_op, AdvancedSubtensor):
        if not _permutes_rows(node):
            return None
    elif compat.linalg_name(op.core_op) != "PivotToPermutations":
        if (dtype := node.outputs[0].type.dtype) not in _FLOATS:
            return None
        if any(x.type.dtype.startswith("complex") for x in inputs):
            return None
        inputs = [x.astype(dtype) for x in inputs]
    outputs = MatrixLoop(op).make_node(*inputs).outputs
    copy_stack_trace(node.outputs, outputs)
    return list(outputs)


def _core_op(variable: Variable) -> Op | None:
    """Return the Op that makes each item of a batch, whether or not it has been replaced yet."""
    op = op_of(variable)
    return getattr(op.blockwise if isinstance(op, MatrixLoop) else op, "core_op", None)


def _inverse_permutation(
    op: Blockwise, inputs: list[Variable]
) -> tuple[Blockwise, list[Variable]] | None:
    """Return the Op and the inputs that give ``argsort(permutation(pivots))`` with no sort."""
    source = _core_op(inputs[0])
    if isinstance(op.core_op, ArgSortOp) and len(op.inputs_sig[0]) == 1:
        if source is not None and compat.linalg_name(source) == "PivotToPermutations":
            inverse = type(source)(inverse=not source.inverse)  # type: ignore[attr-defined, call-arg]
            return Blockwise(inverse), inputs[0].owner.inputs
    return None


def _permutes_rows(node: Apply) -> bool:
    """Whether a node is ``b[permutation(pivots)]``, for vectors or matrices."""
    ranks = [len(axes) for axes in node.op.inputs_sig]
    if ranks not in ([1, 1], [2, 1]) or getattr(node.op.core_op, "idx_list", (0,)) != (0,):
        return False
    rows, index = node.inputs
    if isinstance(_core_op(index), ArgSortOp):
        index = index.owner.inputs[0]
    return (
        rows.type.dtype in _FLOATS and compat.linalg_name(_core_op(index)) == "PivotToPermutations"
    )
