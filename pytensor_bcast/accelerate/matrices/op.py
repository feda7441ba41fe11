"""The Op that stands for a `Blockwise` of linear algebra, and the table of its kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.subtensor import AdvancedSubtensor

from pytensor_bcast import compat


class Kernel(NamedTuple):
    """How to call the function that does the work on a block of matrices."""

    name: str
    #: The axes of the inputs and of the outputs, a letter each. A vector that stands in for a
    #: matrix lacks the last of them, and is passed as a column.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The options that follow the arrays.
    flags: tuple[bool, ...] = ()
    #: Whether it takes matrices and pivots to work in, after the outputs.
    has_workspace: bool = False
    #: Whether it gets only as many examples at a time as the cache holds.
    is_blocked: bool = True


_SYSTEM = ("nn", "nk"), ("nk",)


def kernel_for(op: Op) -> Kernel | None:
    """Return the kernel that does what a core Op does, if there is one."""
    if type(op) is Dot:
        return Kernel("product", ("mn", "nk"), ("mk",), is_blocked=False)
    if type(op) is ExtractDiag:
        return Kernel("diagonal", ("nn",), ("n",))
    if type(op) is AdvancedSubtensor:
        return Kernel("take_rows", ("mk", "n"), ("nk",))
    match compat.linalg_name(op), vars(op):
        case "Solve", {"assume_a": "gen"}:
            return Kernel("solve", *_SYSTEM, has_workspace=True)
        case "Solve", {"assume_a": "pos", "lower": lower}:
            return Kernel("solve_positive", *_SYSTEM, (lower,), has_workspace=True)
        case "SolveTriangular", {"lower": lower, "unit_diagonal": unit_diagonal}:
            return Kernel("solve_triangular", *_SYSTEM, (lower, unit_diagonal))
        case "CholeskySolve", {"lower": lower}:
            return Kernel("cho_solve", *_SYSTEM, (lower,))
        case "Cholesky", {"lower": lower}:
            return Kernel("cholesky", ("nn",), ("nn",), (lower,))
        case "LUFactor", _:
            return Kernel("lu_factor", ("nn",), ("nn", "n"), has_workspace=True)
        case "PivotToPermutations", {"inverse": inverse}:
            return Kernel("permutation", ("n",), ("n",), (inverse,))
        case "MatrixInverse", _:
            return Kernel("inverse", ("nn",), ("nn",), has_workspace=True)
        case "Det", _:
            return Kernel("det", ("nn",), ("",), has_workspace=True)
        case "SLogDet", _:
            return Kernel("slogdet", ("nn",), ("", ""), has_workspace=True)
    return None


class MatrixLoop(Op):
    """Computes what `blockwise` does, with the kernel that `kernel_for` gives for its core Op."""

    __props__ = ("blockwise",)

    def __init__(self, blockwise: Blockwise) -> None:
        self.blockwise = blockwise

    def __str__(self) -> str:
        return f"MatrixLoop{{{self.blockwise.core_op}}}"

    def make_node(self, *inputs: Variable) -> Apply:
        node = self.blockwise.make_node(*inputs)
        return Apply(self, node.inputs, [out.type() for out in node.outputs])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        self.blockwise.perform(node, inputs, outputs)
