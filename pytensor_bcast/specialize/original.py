"""Record a function's graph as it was before the rewrites, for `explain`."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pytensor_bcast.graphs import Replacements, cloned


class Original:
    """Each node's inputs, recorded before the rewrites change them in place.

    It is far cheaper than a copy of the graph, and is left out of pickles.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.edges = [(node, tuple(node.inputs)) for node in toposort(outputs, blockers=inputs)]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(None), ()

    def graph(self) -> tuple[list[Variable], list[Variable]]:
        """Return the inputs, and a copy of the outputs as they were."""
        new = Replacements({variable: variable for variable in self.inputs})
        for node, inputs in self.edges:  # The nodes' own inputs have changed since.
            for old, copy in zip(node.outputs, cloned(node, new.of(inputs)).outputs, strict=True):
                new.setdefault(old, copy)
        return self.inputs, new.of(self.outputs)
