"""`StretchedElemwise`: one loop in place of broadcasts, an Elemwise, and sums of its outputs."""

from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.scalar import ScalarOp

#: For each axis: ":" for the loop's length, "1" for length 1, and "?" for either.
Layout = str


class StretchedElemwise(Op):
    """Apply a scalar Op without building stretched inputs, or outputs that are then summed.

    Only the last rewrites for Numba make it, and only Numba runs it. The node's inputs are the
    operands, then the loop's length on each of `given_axes`, then one length for each "?" in
    `outputs`. An output is summed over the axes on which it has length 1.
    """

    __props__ = ("scalar_op", "inputs", "outputs", "given_axes")

    def __init__(
        self,
        scalar_op: ScalarOp,
        inputs: tuple[Layout, ...],
        outputs: tuple[Layout, ...],
        given_axes: tuple[int, ...],
    ) -> None:
        self.scalar_op, self.given_axes = scalar_op, given_axes
        self.inputs, self.outputs = inputs, outputs

    def __str__(self) -> str:
        return f"StretchedElemwise{{{self.scalar_op}}}"

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        raise NotImplementedError(f"{self} was rewritten for Numba. Compile the original graph.")
