"""`Checked`: ties length checks to a value, so that rewrites cannot drop them."""

from collections.abc import Iterable
from typing import Any, ClassVar

from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor import TensorType, as_tensor_variable
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast.compat import PortableOp, is_disconnected
from pytensor_bcast.ops.c_code import SelfVersionedCOp


class Checked(PortableOp, SelfVersionedCOp):
    """Return the first input once the others, which raise when they fail, have been evaluated."""

    __props__ = ()
    view_map: ClassVar = {0: [0]}

    def make_node(self, x: Any, *checks: Variable) -> Apply:
        x = as_tensor_variable(x)
        return Apply(self, [x, *checks], [x.type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[0]

    def c_code(self, node: Apply, name: str, inputs: Any, outputs: Any, sub: Any) -> str:
        if not isinstance(node.inputs[0].type, DenseTensorType):
            raise NotImplementedError("C code needs a dense tensor")
        return f"Py_INCREF({inputs[0]}); Py_XSETREF({outputs[0]}, {inputs[0]});"

    def output_shapes(self, node: Apply, input_shapes: Any) -> list[Any]:
        return [input_shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], *([False] for _ in node.inputs[1:])]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Variable]:
        x, *checks = inputs
        [gradient] = cotangents
        if x.type.dtype[0] in "fc":  # `grad` must see that an integer's gradient is zero.
            gradient = checked(gradient, checks)
        return [gradient, *(disconnected_type() for _ in checks)]

    def pushforward(self, inputs: Any, outputs: Any, tangents: Any) -> list[Variable]:
        if is_disconnected(tangents[0]):
            return [disconnected_type()]
        return [checked(tangents[0], inputs[1:])]


@_vectorize_node.register(Checked)
def _vectorize_checked(op: Checked, node: Apply, *inputs: Variable) -> Apply:
    return op.make_node(*inputs)


def carries_checks(x: Variable) -> bool:
    """Whether `checked` takes the variable: a tensor or an xtensor."""
    return isinstance(x.type, TensorType) or hasattr(x.type, "dims")


def checked(x: Variable, checks: Iterable[Variable]) -> Variable:
    """Return `x`, tied to `checks`."""
    distinct = dict.fromkeys(checks)
    if not distinct:
        return x
    if hasattr(x.type, "dims"):
        from pytensor.xtensor.basic import xtensor_from_tensor

        out = xtensor_from_tensor(checked(x.values, distinct), dims=x.type.dims)
    else:
        out = Checked().make_node(x, *distinct).outputs[0]
    out.name = x.name
    return out
