"""`Checked`: ties length checks to a value, so that rewrites cannot drop them."""

from collections.abc import Iterable, Sequence
from typing import TypeVar, cast

import numpy as np
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import OutputStorageType
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorType, as_tensor_variable
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast.compat import is_disconnected
from pytensor_bcast.ops.base import TensorOp, TensorShapes
from pytensor_bcast.ops.lengths import unlabelled

V = TypeVar("V", bound=Variable)


class Checked(TensorOp):
    """Return the first input once the others, which raise when they fail, have been evaluated."""

    __props__ = ()
    view_map = {0: [0]}  # noqa: RUF012

    def make_node(self, *inputs: Variable) -> Apply:
        x, checks = as_tensor_variable(inputs[0]), inputs[1:]
        return Apply(self, [x, *checks], [x.type()])

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        outputs[0][0] = inputs[0]

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        if not isinstance(node.inputs[0].type, DenseTensorType):
            raise NotImplementedError("C code needs a dense tensor")
        return f"Py_INCREF({inputs[0]}); Py_XSETREF({outputs[0]}, {inputs[0]});"

    def output_shapes(self, node: Apply, input_shapes: TensorShapes) -> TensorShapes:
        return [input_shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], *([False] for _ in node.inputs[1:])]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        x, *checks = inputs
        [gradient] = cotangents
        if x.type.dtype[0] in "fc":  # `grad` must see that an integer's gradient is zero.
            gradient = checked(gradient, checks)
        return [gradient, *(disconnected_type() for _ in checks)]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        if is_disconnected(tangents[0]):
            return [disconnected_type()]
        return [checked(tangents[0], inputs[1:])]


@_vectorize_node.register(Checked)
def _vectorize_checked(op: Checked, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)


def carries_checks(x: Variable) -> bool:
    """Whether `checked` takes the variable: a tensor or an xtensor."""
    return isinstance(x.type, TensorType) or hasattr(x.type, "dims")


def checked(x: V, checks: Iterable[Variable]) -> V:
    """Return `x`, tied to `checks`."""
    distinct = dict.fromkeys(checks)
    if not distinct:
        return x
    out = Checked().output(unlabelled(x), *distinct)
    if hasattr(x.type, "dims"):
        from pytensor.xtensor.basic import xtensor_from_tensor

        out = xtensor_from_tensor(out, dims=x.type.dims)
    out.name = x.name
    return cast(V, out)
