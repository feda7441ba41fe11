"""Arithmetic on lengths that JAX is to do with NumPy, while it traces."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op, OutputStorageType

from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.state import explicit_graph


class TraceTime(Op):
    """The one output of a graph whose inputs are lengths. Only JAX's last rewrite creates it."""

    __props__ = ("graph",)

    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph

    def __str__(self) -> str:
        return "TraceTime"

    def make_node(self, *lengths: Variable) -> Apply:
        return Apply(self, list(lengths), [self.graph.outputs[0].type()])

    @explicit_graph()
    def function(self) -> Callable[..., Sequence[np.ndarray]]:
        """Compile the graph, which has been rewritten already, for Python."""
        mode = Mode(linker="py", optimizer="None")
        return pytensor.function(self.graph.inputs, self.graph.outputs, mode=mode)

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        [outputs[0][0]] = self.function()(*inputs)
