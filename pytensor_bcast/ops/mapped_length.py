"""The length of the batch that `vmap` maps over."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import as_tensor_variable, lscalar

from pytensor_bcast.compat import PortableOp

MISMATCH_ADVICE = ". Mapped axes must be equal in length, or of length 1."


class MappedLength(PortableOp, Op):
    """The broadcast of the lengths of mapped axes. A mismatch names the arguments.

    Parameters
    ----------
    labels : tuple of str
        What each input is the length of.
    exact : bool
        Whether the first input is an `axis_size`, which does not stretch.
    """

    __props__ = ("labels", "exact")

    def __init__(self, labels: Sequence[str], exact: bool) -> None:
        self.labels = tuple(labels)
        self.exact = exact

    def __str__(self) -> str:
        return "MappedLength"

    def make_node(self, *lengths: Any) -> Apply:
        return Apply(self, [as_tensor_variable(n).astype("int64") for n in lengths], [lscalar()])

    def combine(self, lengths: Sequence[int | None]) -> int | None:
        """Return the length of the batch, or None if the known `lengths` leave it open."""
        size, source = None, 0
        for index, length in enumerate(lengths):
            if length is None or (length == 1 and not (self.exact and index == 0)):
                continue
            if length < 0:
                raise ValueError(f"vmap: axis_size must not be negative, but is {length}")
            if size is None:
                size, source = length, index
            elif length != size:
                raise ValueError(
                    f"vmap: {self.labels[source]} is {size}, but {self.labels[index]} is {length}"
                    + MISMATCH_ADVICE
                )
        return 1 if size is None and None not in lengths else size

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(self.combine([int(n) for n in inputs]), dtype="int64")

    def output_shapes(self, node: Apply, input_shapes: Any) -> list[tuple[()]]:
        return [()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Variable], outputs: Any, cotangents: Any) -> list[Variable]:
        return [disconnected_type() for _ in inputs]

    def pushforward(self, inputs: Any, outputs: Any, tangents: Any) -> list[Variable]:
        return [disconnected_type()]
