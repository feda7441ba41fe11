"""The length that a -1 stands for in a reshape."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import as_tensor_variable, lscalar

from pytensor_bcast.compat import PortableOp


class ReshapeLength(PortableOp, Op):
    """One length of a reshape's result. The inputs are the old lengths, then those requested.

    An empty batch has no size from which to work out a -1, so it is worked out from one example.
    This is an Op, and no formula, so that JAX gets a Python int. It never raises: lengths that do
    not fit are left for the reshape to refuse.

    Parameters
    ----------
    ndim : int
        The number of old lengths.
    axis : int
        The axis of the result to measure.
    """

    __props__ = ("ndim", "axis")

    def __init__(self, ndim: int, axis: int) -> None:
        self.ndim = ndim
        self.axis = axis

    def make_node(self, *lengths: Any) -> Apply:
        return Apply(self, [as_tensor_variable(n).astype("int64") for n in lengths], [lscalar()])

    def measure(self, lengths: Sequence[int]) -> int:
        """Compute the length on Python ints."""
        old, requested = lengths[: self.ndim], lengths[self.ndim :]
        if requested[self.axis] != -1:
            return requested[self.axis]
        return prod(old) // max(-prod(requested), 1)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(self.measure([int(n) for n in inputs]), dtype="int64")

    def output_shapes(self, node: Apply, input_shapes: Any) -> list[tuple[()]]:
        return [()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Any, cotangents: Any) -> list[Variable]:
        return [disconnected_type() for _ in inputs]

    def pushforward(self, inputs: Any, outputs: Any, tangents: Any) -> list[Variable]:
        return [disconnected_type()]
