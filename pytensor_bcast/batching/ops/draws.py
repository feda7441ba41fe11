"""A graph of draws that says which states its generators end in."""

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.tensor.random.type import RandomType


class Draws(RNGConsumerOp, OpFromGraph):
    """An `OpFromGraph` whose n-th generator among the outputs is the next state of its n-th input.

    PyMC finds a generator's update by following its uses, and gives up where there are two.
    """

    def update(self, node: Apply) -> dict[Variable, Variable]:
        before, after = (
            [variable for variable in side if isinstance(variable.type, RandomType)]
            for side in (node.inputs, node.outputs)
        )
        return dict(zip(before, after, strict=False))
