"""Remove each length check that the other nodes of a graph make anyway."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_

from pytensor.graph.basic import Apply, Constant, Variable

from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length, Symbols
from pytensor_bcast.compat import IfElse
from pytensor_bcast.graphs import op_of
from pytensor_bcast.ops.checked import Checked, checked
from pytensor_bcast.ops.lengths import BroadcastLengths, EqualLengths, FitLengths, LengthCheck
from pytensor_bcast.rewrites.editor import Editor
from pytensor_bcast.rewrites.static import remake

#: What must hold for a node to be evaluated: the branches and the inner graphs that it lies in.
Conditions = frozenset[Hashable]


def _conditions(
    scope: Scope, outer: Conditions, entered: set[tuple[Scope, Conditions]], into_checks: bool
) -> Iterator[tuple[Scope, Apply, Conditions]]:
    """Yield each node that is evaluated, at any depth, under as few conditions as possible."""
    queue, seen = [(out, outer) for out in scope.outputs], set()
    for root, conditions in queue:
        stack = [root]
        while stack:
            variable = stack.pop()
            if (node := variable.owner) in seen or node not in scope.regions:
                continue
            seen.add(node)
            yield scope, node, conditions
            if (inner := scope.inner.get(node)) is not None and inner.graph is not None:
                own = conditions if inner.graph.checked_outside else conditions | {inner}
                if (inner, own) not in entered:
                    entered.add((inner, own))
                    yield from _conditions(inner, own, entered, into_checks)
            first, *others = node.inputs or [variable]
            stack.append(first)
            if isinstance(node.op, IfElse):
                for i, branch in enumerate(others):
                    side = scope.number(first), i < len(node.outputs)
                    queue.append((branch, conditions | {side}))
            elif into_checks or not isinstance(node.op, Checked):
                stack += others


class _Enforced:
    """The relations between lengths that hold if some constraints pass."""

    def __init__(self, symbols: Symbols, constraints: Sequence[Constraint]) -> None:
        self.symbols = symbols
        self.same: dict[Length, Length] = {}
        for constraint in constraints:
            if constraint.check is EqualLengths:
                first, *others = sorted({*map(self._root, constraint.lengths)}, key=self._rank)
                self.same.update(dict.fromkeys(others, first))
        #: By the atoms of a length, the atoms that equal it or are 1.
        self.fitting: dict[int, int] = {}
        for constraint in constraints:
            if constraint.check in (BroadcastLengths, FitLengths):
                result = self._atoms([constraint.result])
                self.fitting[result] = self.fitting.get(result, 0) | self._atoms(constraint.lengths)
        self.others = {(constraint.check, constraint.lengths) for constraint in constraints}

    @staticmethod
    def _rank(length: Length) -> tuple[bool, int]:
        return length.kind != "constant", length.index

    def _root(self, length: Length) -> Length:
        while length in self.same:
            length = self.same[length]
        return length

    def _atoms(self, lengths: Iterable[Length]) -> int:
        atoms = reduce(or_, (self._root(length).atoms for length in lengths))
        if not self.same:
            return atoms
        return reduce(or_, (self._root(atom).atoms for atom in self.symbols.each_atom(atoms)), 0)

    def implies(self, constraint: Constraint) -> bool:
        lengths = constraint.lengths
        if constraint.check is EqualLengths:
            return len({self._atoms([length]) for length in lengths}) == 1
        atoms = self._atoms(lengths)
        if constraint.check is FitLengths:
            target = self._atoms(lengths[:1])
            return not atoms & ~target & ~self.fitting.get(target, 0)
        if constraint.check is BroadcastLengths:
            return any(
                not atoms & ~fit for fit in (self._atoms(lengths[:1]), *self.fitting.values())
            )
        return (constraint.check, lengths) in self.others


def implied_checks(scope: Scope) -> set[Apply]:
    """Return the checks that are redundant, because an ordinary node fails whenever they do.

    The analysis must not have taken the checks themselves as facts.
    """
    made: dict[Conditions, list[Constraint]] = {}
    for own, node, conditions in _conditions(scope, frozenset(), set(), into_checks=False):
        found = made.setdefault(conditions, [])
        # A later rewrite may replace a strict node by a marked one, so its check has to stay.
        if node not in own.strict:
            found += own.constraints.get(node, ())
        if (inner := own.inner.get(node)) is not None:
            found += [c for states in inner.state_constraints.values() for c in states]
    enforced: dict[Conditions, _Enforced] = {}
    implied: dict[Apply, bool] = {}  # Several nodes may share the inner graph that holds a check.
    for own, node, conditions in _conditions(scope, frozenset(), set(), into_checks=True):
        if isinstance(node.op, LengthCheck):
            if conditions not in enforced:
                holding = [c for fewer in made if fewer <= conditions for c in made[fewer]]
                enforced[conditions] = _Enforced(scope.symbols, holding)
            if implied.get(node, True):
                implied[node] = enforced[conditions].implies(own.constraints[node][0])
    return {node for node, is_implied in implied.items() if is_implied}


class CheckRemover(Editor):
    """``Checked(x * y, BroadcastLengths(len(x), len(y)))`` becomes ``x * y``."""

    def __init__(self, scope: Scope, implied: set[Apply] | None = None) -> None:
        super().__init__(scope)
        self.implied = implied_checks(scope) if implied is None else implied

    def enter(self, scope: Scope) -> Editor:
        return CheckRemover(scope, self.implied)

    def visit(self, node: Apply) -> Sequence[Variable]:
        if not isinstance(node.op, Checked):
            outputs = super().visit(node)
            if node.inputs and isinstance(op_of(node.inputs[0]), Checked):
                return [_unwrapped(out) for out in outputs]
            return outputs
        x, checks = self.value(node.inputs[0]), list(map(self.value, self._needed(node.inputs[1:])))
        return remake(node, [x, *checks]) if checks == node.inputs[1:] else [checked(x, checks)]

    def _needed(self, checks: Sequence[Variable]) -> list[Variable]:
        """Return the checks that are not implied, including those that feed an implied one."""
        needed, stack, seen = [], list(checks)[::-1], set()
        while stack:
            if (check := stack.pop()) in seen or (node := self.value(check).owner) is None:
                continue
            seen.add(check)
            if check.owner in self.implied:
                stack += [n for n in check.owner.inputs if isinstance(op_of(n), LengthCheck)]
            elif not (isinstance(node.op, IfElse) and _all_constant(node.inputs[1:])):
                needed.append(check)
        return needed


def _unwrapped(variable: Variable) -> Variable:
    """Undo the round trip through a tensor by which `checked` tied an xtensor to its checks."""
    if hasattr(variable.type, "dims"):
        from pytensor.xtensor.basic import TensorFromXTensor, XTensorFromTensor

        if isinstance(op_of(variable), XTensorFromTensor):
            [values] = variable.owner.inputs
            if isinstance(op_of(values), TensorFromXTensor):
                if (source := values.owner.inputs[0]).type == variable.type:
                    return source
    return variable


def _all_constant(variables: Iterable[Variable]) -> bool:
    return all(isinstance(variable, Constant) for variable in variables)
