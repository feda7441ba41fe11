"""`Subgraph`: an inner graph that rewrites leave alone."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from pytensor_bcast.adoption import adopt, is_in_stock_gradient
from pytensor_bcast.graphs import substitute


class Subgraph:
    """A graph with inputs of its own. It is never changed, and rewrites do not enter it."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs = [variable.type(variable.name) for variable in inputs]
        self.outputs = substitute(outputs, dict(zip(inputs, self.inputs, strict=True)))
        self.has_marks = True

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        if "has_marks" not in state:  # Formats 1 and 2.
            adopt(applys_between(self.inputs, self.outputs), is_in_stock_gradient)

    def __call__(self, *arguments: Variable) -> list[Variable]:
        """Return the outputs as computed from `arguments`."""
        return substitute(self.outputs, dict(zip(self.inputs, arguments, strict=True)))
