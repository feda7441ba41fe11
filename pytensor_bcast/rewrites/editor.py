"""Rebuild an analysed graph node by node, inner graphs included."""

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.graphs import Replacements, inherit
from pytensor_bcast.rewrites.static import remake


class Editor:
    """Copies the nodes of one scope whose inputs have changed. Subclasses override `visit`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        #: The new form of each variable.
        self.new = Replacements()
        #: For each inner graph, which several nodes may share, a node that holds its new form.
        self._edited: dict[Scope, Apply | None] = {}

    def run(self) -> list[Variable]:
        """Return the new outputs."""
        for node in self.scope.order:
            for old, new in zip(node.outputs, self.visit(node), strict=True):
                if old not in self.scope.inputs:
                    self.new[old] = new
        return list(map(self.value, self.scope.outputs))

    def value(self, variable: Variable) -> Variable:
        """Return what has the value of `variable` in the new graph."""
        return self.new[variable]

    def visit(self, node: Apply) -> Sequence[Variable]:
        """Return the new forms of a node's outputs."""
        return self.copy(node, list(map(self.value, node.inputs)))

    def enter(self, scope: Scope) -> "Editor":
        """Return the editor for an inner graph."""
        return type(self)(scope)

    def copy(self, node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
        """Return the outputs of a node on other inputs, with its inner graph edited."""
        inner = self.scope.inner.get(node)
        if inner is None or not inner.active or inner.graph is None:
            return remake(node, inputs)
        if inner in self._edited:
            return inherit(node, remake(self._edited[inner] or node, inputs))
        editor = self.enter(inner)
        editor._edited = self._edited
        if (outputs := editor.run()) == inner.outputs:
            self._edited[inner] = None
            return remake(node, inputs)
        results = inner.graph.rebuild(inputs, inner.inputs, outputs)
        if (new := results[0].owner) is not None and new.inputs == list(inputs):
            self._edited[inner] = new
        return inherit(node, results)
