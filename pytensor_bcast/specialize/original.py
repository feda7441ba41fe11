"""What `explain` needs of a function that keeps no source."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort


class Original:
    """A note of each node's inputs, taken before the rewrites change them in place.

    It is far cheaper than a copy of the graph, and is left out of pickles.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.edges = [(node, tuple(node.inputs)) for node in toposort(outputs, blockers=inputs)]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def graph(self) -> tuple[list[Variable], list[Variable]]:
        """Return the inputs, and a copy of the outputs as they were."""
        memo = {variable: variable for variable in self.inputs}
        for node, inputs in self.edges:
            twin = node.clone()
            twin.inputs = [memo.get(v, v) for v in inputs]
            for old, new in zip(node.outputs, twin.outputs, strict=True):
                memo.setdefault(old, new)
        return self.inputs, [memo.get(out, out) for out in self.outputs]
