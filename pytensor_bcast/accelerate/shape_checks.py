"""Check static shapes with an Op that is quick to compile."""

from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor import TensorType
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast.accelerate.op import KnownShape


def simplify_shape_checks(fgraph: FunctionGraph) -> None:
    """``SpecifyShape(x, None, 3)`` becomes ``KnownShape{(None, 3)}(x)``."""
    for node in fgraph.toposort():
        if type(node.op) is SpecifyShape and type((x := node.inputs[0]).type) is TensorType:
            if all(isinstance(length, Constant) for length in node.inputs[1:]):
                new = KnownShape(node.outputs[0].type.shape).make_node(x)
                fgraph.replace(node.outputs[0], new.outputs[0], reason="bcast_known_shapes")
