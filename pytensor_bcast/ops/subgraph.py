"""An inner graph that an Op keeps as it was built."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable

from pytensor_bcast.graphs import substitute


class Subgraph:
    """A graph with inputs of its own. It is never changed, and rewrites do not enter it."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs = [variable.type(variable.name) for variable in inputs]
        self.outputs = substitute(outputs, dict(zip(inputs, self.inputs, strict=True)))

    def __call__(self, *arguments: Variable) -> list[Variable]:
        """Return the outputs as computed from `arguments`."""
        return substitute(self.outputs, dict(zip(self.inputs, arguments, strict=True)))
