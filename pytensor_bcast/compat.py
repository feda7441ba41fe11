"""Every difference between the PyTensor releases that we support (2.38 to 3.4)."""

import inspect
from collections.abc import Sequence
from typing import Any

from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import Elemwise

#: 3.0 renamed `L_op` and `R_op`, and marks a missing tangent as disconnected instead of None.
HAS_PULLBACK = hasattr(Op, "pullback")
#: Releases before 3.3 pass `infer_shape` the function graph.
INFER_SHAPE_TAKES_FGRAPH = "fgraph" in inspect.signature(Elemwise.infer_shape).parameters


def is_disconnected(variable: Variable | None) -> bool:
    """Whether a tangent or cotangent is absent."""
    return variable is None or isinstance(variable.type, DisconnectedType)


def infer_shape(node: Apply, input_shapes: Sequence[Any]) -> Sequence[Any]:
    """Call the `infer_shape` of the node's Op."""
    if INFER_SHAPE_TAKES_FGRAPH:
        return node.op.infer_shape(None, node, input_shapes)
    return node.op.infer_shape(node, input_shapes)


class PortableOp:
    """Mixin, listed before `Op` or `COp`, that lets one Op definition serve every release.

    Define `output_shapes(node, input_shapes)` in place of `infer_shape`, and `pullback` and
    `pushforward` as PyTensor 3 spells them.
    """

    output_shapes: Any
    pullback: Any
    pushforward: Any

    def infer_shape(self, *args: Any) -> Any:
        return self.output_shapes(*args[-2:])

    if not HAS_PULLBACK:

        def L_op(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
            return self.pullback(inputs, outputs, cotangents)

        def R_op(self: Any, inputs: Any, eval_points: Any) -> Any:
            if not hasattr(self, "pushforward"):
                raise NotImplementedError(f"{self} has no forward derivative")
            tangents = [disconnected_type() if t is None else t for t in eval_points]
            results = self.pushforward(inputs, self.make_node(*inputs).outputs, tangents)
            return [None if is_disconnected(r) else r for r in results]
