"""Rebuild a function's graph as the user wrote it, from the notes that `history` keeps."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op

from pytensor_bcast import adoption
from pytensor_bcast.analysis.inner import has_inner_graph
from pytensor_bcast.compat import PortableOp, Shapes
from pytensor_bcast.diagnostics.audit.history import Derivation, Snapshot
from pytensor_bcast.graphs import cloned, inherit, substitute

Roots = Mapping[Variable, Variable]


class Like(PortableOp, Op):
    """Stands for a value that has the shape of the first input, and depends on all the inputs."""

    __props__ = ()

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        raise NotImplementedError("The right value is not known while the program runs.")

    def output_shapes(self, node: Apply, input_shapes: Shapes) -> Shapes:
        return input_shapes[:1]


class Retyped(Like):
    """Returns its input, with the type of the variable that the input has replaced."""

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[0]


class Restorer:
    """Undoes stock's rewrites, and replaces a derivative by the expression it was taken of.

    The result is for the analysis. Shared variables that a rewrite dropped are added to `inputs`.
    """

    def __init__(self, inputs: Roots) -> None:
        self.inputs = dict(inputs)
        self._copies: dict[tuple[object, ...], Sequence[Variable]] = {}
        self._graphs: dict[tuple[object, ...], dict[Variable, Variable]] = {}

    def restored(
        self, graph: Snapshot, outputs: Sequence[Variable], roots: Roots
    ) -> list[Variable]:
        """Return variables of `graph` as written, with `roots` replaced."""
        new = self._graphs.setdefault((graph, frozenset(roots.items())), dict(roots))
        for output in outputs:
            stack, underived = [output], set()
            while stack:
                variable = stack[-1]
                if variable in new:
                    stack.pop()
                elif variable.owner is None:
                    new[variable] = self.inputs.get(variable, variable)
                elif variable not in underived:
                    if (derived := self._derived(graph, variable, roots)) is not None:
                        new[variable] = derived
                    else:
                        underived.add(variable)
                        stack += graph.nodes[variable.owner].inputs
                else:
                    inputs = [new[v] for v in graph.nodes[variable.owner].inputs]
                    if (key := (variable.owner, *inputs)) not in self._copies:
                        self._copies[key] = self._copy(variable.owner, inputs)
                    new[variable] = self._copies[key][variable.owner.outputs.index(variable)]
        return [new[output] for output in outputs]

    def _derived(self, graph: Snapshot, variable: Variable, outer: Roots) -> Variable | None:
        """Return the original of a variable that stock derived, if it can be traced."""
        if (origin := graph.nodes[variable.owner].origins.get(variable.index)) is None:
            return None
        derivation, position = origin
        if (found := derivation.replaced_roots(position, variable, graph)) is None:
            return None
        before, parts = derivation.before, derivation.parts[position]
        roots = {}
        for root in before.roots(parts):
            if root in found:
                [now] = self.restored(graph, [found[root]], outer)
            elif isinstance(root, SharedVariable) and root not in outer:
                now = self.inputs.setdefault(root, root)
            elif isinstance(root, Constant) or root in outer or root in self.inputs:
                now = outer.get(root, self.inputs.get(root, root))
            else:
                return None
            roots[root] = self._in_place_of(root, now)
        if derivation.retake is None:
            return self.restored(before, parts, roots)[0]
        return self._stand_in(derivation, position, roots)

    def _copy(self, node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
        return cloned(node, inputs).outputs

    def _in_place_of(self, root: Variable, now: Variable) -> Variable:
        """Keep a root's name and type: declaring a 1 is too late once the gradient is taken."""
        if now.type == root.type:
            if now.owner is not None and now.name is None:
                now.name = root.name
            return now
        if (root, now) not in self._copies:
            self._copies[root, now] = Apply(Retyped(), [now], [root.type(root.name)]).outputs
        return self._copies[root, now][0]

    def _stand_in(self, derivation: Derivation, position: int, roots: Roots) -> Variable:
        result, parts = derivation.after.outputs[position], derivation.parts[position]
        inputs = self.restored(derivation.before, parts, roots)
        return Apply(Like(), inputs, [result.type(result.name or "gradient")]).outputs[0]


class Retaker(Restorer):
    """Also takes each derivative again, to give a graph that compiles. Enable the package first."""

    def __init__(self, inputs: Roots) -> None:
        super().__init__(inputs)
        self._retaken: dict[Derivation, tuple[Roots, list[Variable]]] = {}

    def _copy(self, node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
        copy = node.clone_with_new_inputs(inputs, strict=False)
        outputs = inherit(node, copy.outputs)
        adoption.adopt([copy], _is_stock_derivative)
        return outputs

    def _in_place_of(self, root: Variable, now: Variable) -> Variable:
        return now

    def _stand_in(self, derivation: Derivation, position: int, roots: Roots) -> Variable:
        assert derivation.retake is not None
        before = derivation.before
        if derivation not in self._retaken:
            # The roots were replaced after differentiation, so the derivative stops at them.
            given = before.roots(before.outputs)
            free: Roots = {v: v.type(v.name) for v in given if not isinstance(v, Constant)}
            results = derivation.retake(self.restored(before, before.outputs, free))
            self._retaken[derivation] = free, results
        free, results = self._retaken[derivation]
        return substitute([results[position]], {free[v]: roots[v] for v in roots if v in free})[0]


def _is_stock_derivative(node: Apply) -> bool:
    """Whether a restored node may be part of a derivative that could not be taken again."""
    if hasattr(node.tag, "audit_in_derivative") or adoption.is_in_stock_gradient(node, stacks=1):
        return True
    # The audit records each rewrite, but not what goes on inside these.
    is_opaque = has_inner_graph(node.op) or "vectorize_graph" in adoption.frame_names(node)
    return is_opaque and adoption.suspects_here()(node)
