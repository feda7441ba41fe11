"""The scalars that stand for symbolic lengths in an explicit graph, and the checks on them."""

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.compat import ifelse
from pytensor_bcast.dims.analysis import Scope
from pytensor_bcast.dims.constraints import Constraint
from pytensor_bcast.dims.facts import Facts, Verdict
from pytensor_bcast.dims.regions import Region
from pytensor_bcast.dims.symbols import Length
from pytensor_bcast.ops.checked import carries_checks, checked
from pytensor_bcast.ops.lengths import UnstretchedLengths, as_length, axis_length


class Lengths:
    """The lengths of one scope, as far as its explicit form has been built."""

    def __init__(self, scope: Scope, facts: Facts) -> None:
        self.scope, self.facts = scope, facts
        #: Where each length can be read: a scalar, or a variable and an axis.
        self.sources: dict[Length, Variable | tuple[Variable, int]] = {}
        self.checks: dict[tuple[type, tuple[Length, ...]], Variable] = {}
        self.anchors: dict[Region | None, list[Variable]] = {}

    def record(self, old: Variable, new: Variable) -> None:
        """Note that the lengths of `old` can be read from `new`."""
        for axis, length in enumerate(self.scope.shapes.get(old, ())):
            self.sources.setdefault(length, (new, axis))

    def scalar(self, length: Length) -> Variable:
        """Return a scalar for a length, read as near to the inputs as possible."""
        if self.facts.is_one(length):
            return as_length(1)
        if length.kind == "constant":
            return as_length(int(length.source))
        source = self.sources[length]
        if isinstance(source, tuple):
            source = self.sources[length] = axis_length(*source)
        return source

    def check(self, constraint: Constraint, region: Region | None) -> None:
        """Check a constraint in the graph if nothing else does, and record its result."""
        lengths, result = constraint.lengths, constraint.result
        if self.facts.needs_check(constraint):
            key = (constraint.check, lengths)
            if key not in self.checks:
                op = constraint.check(constraint.message)
                self.checks[key] = op.make_node(*map(self.scalar, lengths)).outputs[0]
            self.anchor(self.checks[key], region)
            self.sources.setdefault(result, self.checks[key])
            if constraint.check is UnstretchedLengths and region and region.branch_of is None:
                self.sources[result] = self.checks[key]  # So later checks run after this one.
        elif result not in self.sources and result.kind != "constant":
            verdicts = ((n, self.facts.verdict(self.scope, n, result)) for n in lengths)
            other = next(n for n, verdict in verdicts if verdict is Verdict.KEEPS)
            self.sources[result] = self.scalar(other)

    def target(self, constraint: Constraint) -> Variable:
        """Return the length that a constraint's operands stretch to, by way of its check."""
        check = self.checks.get((constraint.check, constraint.lengths))
        return self.scalar(constraint.result) if check is None else check

    def anchor(self, check: Variable, region: Region | None) -> None:
        """Have a check evaluated whenever a region is."""
        self.anchors.setdefault(region, []).append(check)

    def anchored(self, value: Variable, region: Region) -> Variable:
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
            regions = (Region(node, position) for position in range(first, first + count))
            checks = [check for region in regions for check in self.anchors.get(region, ())]
            sides.append(checked(as_length(0), checks))
        if any(side.owner is not None for side in sides):
            check = ifelse(condition, *sides)
            self.anchor(check, self.scope.regions.get(node))

    def repeat_checks(self, inner: Scope, region: Region | None) -> None:
        """Check an inner graph's lengths outside too, since a rewrite may drop its node."""
        if inner.graph is None or not inner.graph.checked_outside:
            return
        constraints: list[Constraint | Scope | None] = []
        for node in inner.order:
            if node in inner.regions and inner.regions[node].branch_of is None:
                constraints += [*inner.constraints.get(node, ()), inner.inner.get(node)]
        constraints += [c for own in inner.state_constraints.values() for c in own]
        for each in constraints:
            if isinstance(each, Scope):
                self.repeat_checks(each, region)
            elif each is not None and all(map(self._is_readable, each.lengths)):
                self.check(each, region)

    def _is_readable(self, length: Length) -> bool:
        return length in self.sources or length.kind == "constant" or self.facts.is_one(length)
