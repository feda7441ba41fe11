"""`StretchedElemwise`, which only the pickled functions of formats 1 and 2 hold."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pytensor import function
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar import ScalarOp
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.state import explicit_graph


class StretchedElemwise(Op):
    """Broadcast operands, apply a scalar Op, and sum the outputs. It runs as those three steps.

    The node's inputs are the operands, then the length on each of `given_axes`, then one length for
    each "?" in `outputs`. A layout has, for each axis, ":" for the full length, "1" for length 1,
    and "?" for either.
    """

    __props__ = ("scalar_op", "inputs", "outputs", "given_axes")
    scalar_op: ScalarOp
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    given_axes: tuple[int, ...]

    def expanded(self, node: Apply) -> FunctionGraph:
        """Return the graph that a node stands for."""
        inputs: list[Variable] = [v.type() for v in node.inputs]
        scalars = iter(inputs[len(self.inputs) :])
        given = {axis: next(scalars) for axis in self.given_axes}
        operands = [BroadcastTo(given)(x, *given.values()) for x in inputs[: len(self.inputs)]]
        results = Elemwise(self.scalar_op).make_node(*operands).outputs
        outputs = []
        for result, layout in zip(results, self.outputs, strict=True):
            axes = [axis for axis, kind in enumerate(layout) if kind != ":"]
            lengths = [next(scalars) if layout[axis] == "?" else 1 for axis in axes]
            outputs.append(SumToShape(axes)(result, *lengths) if axes else result)
        return FunctionGraph(inputs, outputs, clone=False)

    @cached_property
    def _functions(self) -> dict[Apply, Callable]:
        return {}

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        if node not in self._functions:
            graph = self.expanded(node)
            with explicit_graph():
                self._functions[node] = function(graph.inputs, graph.outputs, Mode("vm", "None"))
        for cell, value in zip(outputs, self._functions[node](*inputs), strict=True):
            cell[0] = value
