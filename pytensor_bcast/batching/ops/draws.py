"""An `OpFromGraph` of random draws that declares the next state of each generator."""

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.op import RNGConsumerOp

from pytensor_bcast.batching.traversal import is_rng


class Draws(RNGConsumerOp, OpFromGraph):
    """An `OpFromGraph` whose n-th generator among the outputs is the next state of its n-th input.

    PyMC finds a generator's update by following its uses, and gives up where there are two.
    """

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return dict(zip(filter(is_rng, node.inputs), filter(is_rng, node.outputs), strict=False))
