"""An Op that computes the length which -1 stands for in a reshape."""

from collections.abc import Sequence
from math import prod

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import OutputStorageType
from pytensor.tensor import TensorLike, as_tensor_variable, lscalar

from pytensor_bcast.ops.lengths import LengthOp


class ReshapeLength(LengthOp):
    """One length of a reshape's result. The inputs are the old lengths, then those requested.

    An empty batch has no size from which to work out a -1, so it is worked out from one example.
    This is an Op, not a formula, so that JAX gets a Python int. It never raises: lengths that do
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

    def make_node(self, *lengths: TensorLike) -> Apply:
        return Apply(self, [as_tensor_variable(n).astype("int64") for n in lengths], [lscalar()])

    def measure(self, lengths: Sequence[int]) -> int:
        """Compute the length on Python ints."""
        old, requested = lengths[: self.ndim], lengths[self.ndim :]
        if requested[self.axis] != -1:
            return requested[self.axis]
        return prod(old) // max(-prod(requested), 1)

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        outputs[0][0] = np.asarray(self.measure([int(n) for n in inputs]), dtype="int64")

    def c_code(
        self,
        node: Apply,
        name: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        sub: dict[str, str],
    ) -> str:
        values = [f"(*(npy_int64*)PyArray_DATA({length}))" for length in inputs]
        old, requested = values[: self.ndim], values[self.ndim :]
        return f"""{{
        const npy_int64 size = {" * ".join(["1", *old])}, rest = -({" * ".join(requested)});
        npy_int64 length = {requested[self.axis]};
        if (length == -1) length = size / (rest > 1 ? rest : 1);
        {self._c_store(outputs[0], "length", sub["fail"])}
        }}"""
