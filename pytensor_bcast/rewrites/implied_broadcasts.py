"""Remove each `BroadcastTo` whose work the Ops after it would do anyway."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape_i

from pytensor_bcast.analysis.facts import FactsAfterChecks, Verdict
from pytensor_bcast.analysis.registry import alignments
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.graphs import call, cloned
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, axis_read_by
from pytensor_bcast.rewrites.editor import Editor
from pytensor_bcast.rewrites.placement import is_pointwise
from pytensor_bcast.rewrites.static import remake


class Deferred(NamedTuple):
    """A postponed broadcast of one axis."""

    #: The length that the axis has without it.
    length: Length
    #: The length to stretch to.
    target: Variable


class BroadcastRemover(Editor):
    """``B(x, n) * B(y, n)`` becomes ``x * y``, and ``exp(B(x, n))`` becomes ``B(exp(x), n)``.

    Each broadcast is postponed through elementwise work. It is dropped when an Op's other operands,
    or its target, bring the axis to the full length. Otherwise it is built for the client that
    needs it.
    """

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self.facts = FactsAfterChecks(scope.analysis)
        #: For each variable, by axis, the broadcasts that its new form lacks.
        self.deferred: dict[Variable, dict[int, Deferred]] = {}
        self._made: dict[tuple[Variable, tuple[int, ...]], Variable] = {}

    def value(self, variable: Variable, short_axes: Iterable[int] = ()) -> Variable:
        """Return the new form of a variable, at its full lengths except on `short_axes`."""
        new, deferred = super().value(variable), self.deferred.get(variable, {})
        if not (axes := tuple(sorted(deferred.keys() - set(short_axes)))):
            return new
        if (variable, axes) not in self._made:
            targets = (deferred[axis].target for axis in axes)
            made = self._made[variable, axes] = call(BroadcastTo(axes), new, *targets)
            made.name, made.tag.trace = variable.name, getattr(variable.tag, "trace", [])
        return self._made[variable, axes]

    def visit(self, node: Apply) -> Sequence[Variable]:
        op = node.op
        if isinstance(op, BroadcastTo) and self._is_removable(node):
            return [self._defer(node)]
        if not any(map(self.deferred.get, node.inputs)) or op.destroy_map:
            return super().visit(node)
        x, *others = node.inputs
        short, deferred = self.new[x], self.deferred.get(x, {})
        if isinstance(op, AxisLength | Shape_i):
            axis = axis_read_by(op)
            return [deferred[axis].target] if axis in deferred else remake(node, [short])
        if isinstance(op, DimShuffle):
            order = enumerate(op.new_order)
            self.deferred[node.outputs[0]] = {i: deferred[j] for i, j in order if j in deferred}
            return remake(node, [short])
        if isinstance(op, Checked):
            self.deferred[node.outputs[0]] = deferred
            return remake(node, [short, *map(self.value, others)])
        return self._broadcasting(node)

    def _is_removable(self, node: Apply) -> bool:
        """Whether a `BroadcastTo` neither changes the static 1s nor makes a check of its own."""
        targets = node.op.lengths(node.inputs)
        return node.inputs[0].type.broadcastable == node.outputs[0].type.broadcastable and all(
            isinstance(targets[c.axis].owner and targets[c.axis].owner.op, LengthCheck)
            for c in self.scope.constraints.get(node, ())
            if self.facts.needs_check(c)
        )

    def _length(self, variable: Variable, axis: int) -> Length:
        """Return the length that the new form of a variable has."""
        deferred = self.deferred.get(variable, {})
        own = deferred[axis].length if axis in deferred else self.scope.shape(variable)[axis]
        return self.scope.find(own)

    def _is_full(self, length: Length, full: Length) -> bool:
        return self.facts.verdict(self.scope, length, full) is Verdict.KEEPS

    def _defer(self, node: Apply) -> Variable:
        x, [out] = node.inputs[0], node.outputs
        deferred = self.deferred[out] = dict(self.deferred.get(x, {}))
        for axis, target in node.op.lengths([x, *map(self.value, node.inputs[1:])]).items():
            deferred[axis] = Deferred(self._length(x, axis), target)
            if self._is_full(deferred[axis].length, self.scope.shape(out)[axis]):
                del deferred[axis]
        return self.new[x]

    def _broadcasting(self, node: Apply) -> Sequence[Variable]:
        """Rebuild a node, leaving short the operands that it stretches by itself."""
        scope, inputs = self.scope, node.inputs
        # Ask the rule about the operands before their broadcasts: it may skip static lengths, and a
        # broadcast can make a length static.
        trial = cloned(node, self.new.of(inputs))
        short: dict[int, list[int]] = {}
        for each in alignments(node.op, trial):
            waiting = [
                d for i, j in each.operands if (d := self.deferred.get(inputs[i], {}).get(j))
            ]
            if not waiting or each.refusal is not None:
                continue
            length = scope.symbols.join([self._length(inputs[i], j) for i, j in each.operands])
            full = scope.symbols.join([scope.shape(inputs[i])[j] for i, j in each.operands])
            if each.target is None and not self._is_full(length, full):
                if not (isinstance(node.op, Elemwise) and is_pointwise(node)):
                    continue
                own = self.deferred.setdefault(node.outputs[0], {})
                own[each.axis] = Deferred(length, waiting[0].target)
            for i, j in each.operands:
                short.setdefault(i, []).append(j)
        return self.copy(node, [self.value(v, short.get(i, ())) for i, v in enumerate(inputs)])
