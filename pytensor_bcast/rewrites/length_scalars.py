"""Build the scalar variables and the checks for symbolic lengths in an explicit graph."""

from collections.abc import Hashable, Iterator

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import as_tensor_variable, constant

from pytensor_bcast.analysis import messages
from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.formulas import OPERATIONS, OVERFLOW
from pytensor_bcast.analysis.regions import CheckRegion
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length, lower
from pytensor_bcast.compat import ifelse
from pytensor_bcast.graphs import call
from pytensor_bcast.ops.checked import carries_checks, checked
from pytensor_bcast.ops.lengths import UnstretchedLengths, as_length, axis_length


class LengthScalars:
    """Tracks where each length of a scope can be read while its explicit form is built."""

    def __init__(self, scope: Scope, facts: Facts) -> None:
        self.scope, self.facts = scope, facts
        #: The branch of `ifelse` that is being built, or None outside all branches.
        self.branch: Hashable = None
        #: Where each length can be read, by branch: a scalar, or a variable and an axis. Reading
        #: it in another branch would evaluate work that the graph may have to skip.
        self.sources: dict[Length, dict[Hashable, Variable | tuple[Variable, int]]] = {}
        #: The integer inputs' elements, each with its input and its index.
        self.integers: dict[Length, tuple[Variable, int]] = {}
        self.checks: dict[tuple[type, tuple[Length, ...], Hashable], Variable] = {}
        self.targets: dict[Constraint, Variable] = {}
        self.anchors: dict[CheckRegion | None, list[Variable]] = {}

    def branch_of(self, node: Apply | None) -> Hashable:
        """Return a key for the branch that evaluates a node, or None if it always runs."""
        if node is None or self.scope.always_reaches(node):
            return None
        return self.scope.regions.get(node, "only for its shape")

    def offer(self, length: Length, source: Variable | tuple[Variable, int]) -> None:
        """Record a source for a length, unless the current branch has one already."""
        if not self._is_readable(length):
            self.sources.setdefault(length, {})[self.branch] = source

    def record(self, old: Variable, new: Variable) -> None:
        """Record that the lengths of `old` can be read from `new`."""
        for axis, length in enumerate(self.scope.shapes.get(old, ())):
            self.offer(length, (new, axis))

    def scalar(self, length: Length, user: Apply | None = None) -> Variable:
        """Return a scalar for a length, read as near to the inputs as possible.

        It is for the branch of the node `user`, or else for the current one.
        """
        if self.facts.is_one(length):
            return as_length(1)
        if length.kind == "constant":
            return as_length(length.source)
        sources = self.sources[length]
        own = self.branch if user is None else self.branch_of(user)
        branch = next(each for each in (own, None, *sources) if each in sources)
        if isinstance(source := sources[branch], tuple):
            source = sources[branch] = axis_length(*source)
        return source

    def check(self, constraint: Constraint, region: CheckRegion | None) -> None:
        """Check a constraint in the graph if nothing else does, and record its result."""
        lengths, result = constraint.lengths, constraint.result
        key = (constraint.check, lengths)
        check = self.checks.get((*key, self.branch), self.checks.get((*key, None)))
        if self.facts.needs_check(constraint):
            if check is None:
                op = constraint.check(messages.message(constraint))
                check = op.make_node(*map(self.scalar, lengths)).outputs[0]
                self.checks[*key, self.branch] = check
            self.targets[constraint] = check
            self.anchor(check, region)
            self.offer(result, check)
            if constraint.check is UnstretchedLengths and region and region.branch_of is None:
                self.sources[result] = {None: check}  # So later checks run after this one.
        elif not self._is_readable(result):
            verdicts = ((n, self.facts.verdict(self.scope, n, result)) for n in lengths)
            other = next(n for n, verdict in verdicts if verdict is Verdict.KEEPS)
            self.offer(result, self.scalar(other))

    def target(self, constraint: Constraint) -> Variable:
        """Return the length that a constraint's operands stretch to: its check's output, if any."""
        if constraint not in self.targets:
            self.targets[constraint] = self.scalar(constraint.result, constraint.node)
        return self.targets[constraint]

    def anchor(self, check: Variable, region: CheckRegion | None) -> None:
        """Attach a check to a region, so that it runs whenever the region does."""
        self.anchors.setdefault(region, []).append(check)

    def anchored(self, value: Variable, region: CheckRegion) -> Variable:
        """Return a region's value, tied to its checks."""
        checks = self.anchors.get(region, ())
        if not checks or not carries_checks(value):
            return value
        implied = {operand for check in checks for operand in check.owner.inputs}
        return checked(value, (check for check in checks if check not in implied))

    def check_branches(self, node: Apply, condition: Variable) -> None:
        """Move each branch's checks into an `ifelse` of their own, which no rewrite can drop."""
        count, sides = len(node.outputs), []
        for first in (1, 1 + count):
            regions = (CheckRegion(node, position) for position in range(first, first + count))
            checks = [check for region in regions for check in self.anchors.get(region, ())]
            sides.append(checked(as_length(0), checks))
        if any(side.owner is not None for side in sides):
            check = ifelse(condition, *sides)
            self.anchor(check, self.scope.regions.get(node))

    def repeat_checks(self, inner: Scope, region: CheckRegion | None) -> None:
        """Check an inner graph's lengths outside too, since a rewrite may drop its node."""
        for constraint in _checked_outside(inner, set()):
            if self.facts.needs_check(constraint):
                for length in constraint.lengths:
                    self._compute(length)
            if all(map(self._is_readable, constraint.lengths)):
                self.check(constraint, region)

    def _compute(self, length: Length) -> None:
        """Build a scalar for an inner graph's formula, if all its atoms are readable here."""

        def emit(each: Length, args: list[Variable | None]) -> Variable | None:
            if each.kind == "constant":
                return constant(each.source, dtype="int64") if abs(each.source) < OVERFLOW else None
            if self._is_readable(each):
                return self.scalar(each)
            if each in self.integers:
                variable, index = self.integers[each]
                return as_tensor_variable(variable).ravel()[index].astype("int64")
            if each.kind != "formula" or None in args:
                return None
            return call(OPERATIONS[each.source].op, *args).astype("int64")

        if (scalar := lower([length], emit)[length]) is not None:
            self.offer(length, scalar)

    def _is_readable(self, length: Length) -> bool:
        sources = self.sources.get(length, ())
        is_fixed = length.kind == "constant" or self.facts.is_one(length)
        return is_fixed or None in sources or self.branch in sources


def _checked_outside(inner: Scope, seen: set[Scope]) -> Iterator[Constraint]:
    """Yield the constraints that hold whenever the node around an inner graph is reached."""
    if inner in seen or inner.graph is None or not inner.graph.checked_outside:
        return
    seen.add(inner)
    for node in filter(inner.always_reaches, inner.order):
        yield from inner.constraints.get(node, ())
        if node in inner.inner:
            yield from _checked_outside(inner.inner[node], seen)
    for constraints in inner.state_constraints.values():
        yield from constraints
