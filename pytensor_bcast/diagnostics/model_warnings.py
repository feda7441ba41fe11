"""Find what is legal in a PyMC model, but more often a mistake than meant."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import combinations

import numpy as np
from pymc import Model
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.logprob.abstract import _logprob
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis.describe import Author, operand_name
from pytensor_bcast.analysis.findings import FAILS, STRETCHES, SUSPECT, Finding, Kind
from pytensor_bcast.analysis.sites import Operand
from pytensor_bcast.graphs import op_of, scalar_op_of
from pytensor_bcast.pymc import axes, fixes
from pytensor_bcast.pymc.axes import Axis
from pytensor_bcast.pymc.error_context import SHAPE_ERRORS
from pytensor_bcast.pymc.fault_finder import (
    FaultFinder,
    index_values,
    indices,
    matrix_parts,
    unlike_data,
)
from pytensor_bcast.pymc.model_axes import SAME_ELEMENTS, Meeting, ModelAxes, ModelVisit


def examine(
    model: Model, data: Mapping[Variable, object] | None = None, predictions: bool = False
) -> tuple[ModelAxes, list[Finding], list[Finding]]:
    """Walk a model, and return the walk, the certain faults and the warnings.

    A fault in a branch that may not be taken is a warning. The walk includes the graph that each
    `CustomDist`'s own `logp` function builds. With `predictions`, only what draws need counts.
    """
    extra: dict[Variable, Variable] = {}
    errors: dict[Variable, Exception] = {}
    for rv in () if predictions else model.basic_RVs:
        op = op_of(rv)
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV) and type(op) in _logprob.registry:
            value = model.rvs_to_values[rv] if rv in model.observed_RVs else rv
            try:
                with suppress(NotImplementedError):  # It was given no `logp`.
                    extra[as_tensor_variable(_logprob(op, [value], *rv.owner.inputs))] = rv
            except SHAPE_ERRORS as error:
                errors[rv] = error
    walk = ModelAxes(model, data, extra)
    found = FaultFinder(walk).run()
    for rv, reason in errors.items():
        problem = f"its `logp` function raises {type(reason).__name__}: {reason}".rstrip(".")
        found.append(fault := walk.finding(FAILS, rv, problem, ""))
        fault.kind, fault.cause = Kind.LENGTHS, rv
    faults = [each for each in found if each.is_certain]
    causes = {fault.cause for fault in faults}
    warnings = [each for each in found if each.cause not in causes]
    warnings += WarningFinder(walk).run(found)
    if predictions:
        nodes = {v.owner for v in ancestors([*model.basic_RVs, *model.deterministics])}
        faults, warnings = (
            [f for f in fs if _affects_draws(f, nodes)] for fs in (faults, warnings)
        )
    return walk, faults, warnings


def _affects_draws(finding: Finding, drawn: Collection[Apply]) -> bool:
    is_read = finding.node is None or finding.node in drawn
    return is_read and finding.kind not in (Kind.OBSERVED, Kind.COPIES, Kind.DENSITY)


def names_to_allow(finding: Finding) -> list[str]:
    """Return the dims and variables of which `allow` must name one to silence a warning."""
    return [name for axis in finding.axes for name in (axis.dim, *axis.names) if name]


def _stem(dim: str) -> str:
    """Return a dim's name without what tells it from its copy, as in `k_bis`, `k2` and `k'`."""
    return re.sub(r"(_[^_]*|[\d']+)$", "", dim)


class WarningFinder:
    """Applies one rule for each kind of warning to each node and variable of a model."""

    def __init__(self, model: ModelAxes) -> None:
        self.axes, self.model = model, model.model

    def run(self, faults: Sequence[Finding]) -> list[Finding]:
        """Return the warnings, except for those that are part of a fault or follow from one."""
        failed = {fault.node or self.model[fault.variable].owner for fault in faults}
        owners, found = {self.model[fault.variable] for fault in faults}, []
        for visit in self.axes.visits:
            follows = visit.owner in owners and visit.author is not Author.USER
            if visit.outermost.node not in failed and not follows:
                doubled = list(self._doubled(visit))
                found += [*doubled, *self._missing_codes(visit)]
                for meeting in visit.meetings:
                    found += self._two_dims(visit, meeting)
                    for each in self.stretches(meeting):
                        if not any(each.axes[0] in other.axes for other in doubled):
                            found.append(each)
        whole = [*self._declared(), *(each for each, _ in self.observed())]
        found += [each for each in whole if self.model[each.variable].owner not in failed]
        return [each for each in found if not any(axis.misfit for axis in each.axes)]

    def _warning(
        self,
        at: Meeting | ModelVisit | Variable,
        problem: str,
        fix: str,
        named: Sequence[Axis],
        cause: Hashable,
        verdict: str = SUSPECT,
    ) -> Finding:
        found = self.axes.finding(verdict, at, problem, fix)
        found.axes, found.cause = named, cause
        return found

    @cached_property
    def _matrices(self) -> set[Variable]:
        """The variables that end up in linear algebra or in a covariance, or under two dims."""
        found = [v for v in self.model.deterministics if len(set(self.axes.dims_of(v))) > 1]
        found = [v for v in found if self._is_square(v)]
        for node in (visit.node for visit in self.axes.visits):
            found += [v for v, c in zip(node.inputs, axes.core_labels(node), strict=False) if c[1:]]
        return matrix_parts(self.axes, found)

    def _is_square(self, variable: Variable) -> bool:
        """Whether a deterministic is given a value that has one dim twice."""
        dims = [axis.dim for v, _, axis, _ in self.axes.declarations if v is variable and axis.dim]
        return len(set(dims)) < len(dims)

    def _are_alike(self, first: str, second: str) -> bool:
        """Whether two dims are one, under the two names that a square matrix needs.

        Equal labels show that, unless they only count. Then the names or the use must show it.
        """
        labels, others = (self.model.coords.get(dim) for dim in (first, second))
        if labels is not None and others is not None:
            if list(labels) != list(others):
                return False
            if list(labels) not in (list(range(n, len(labels) + n)) for n in (0, 1)):
                return True
        if first == _stem(second) or second == _stem(first):
            return True
        return any({first, second} <= set(self.axes.dims_of(v)) for v in self._matrices)

    def _differ(self, first: Axis, second: Axis) -> bool:
        """Whether two equally long axes are on different dims."""
        if first.dim is None or second.dim is None or first.dim == second.dim:
            return False
        return first.length == second.length and not self._are_alike(first.dim, second.dim)

    def stretches(self, meeting: Meeting) -> Iterator[Finding]:
        """Yield the stretches of a length that is not declared as 1."""
        visit = meeting.site.visit
        for short in meeting.stretched:
            # Libraries stretch slices of their own making, such as `x[..., :1]`, on purpose.
            if not short.declared and (short.names or short.dim or visit.author is Author.USER):
                problem = f"{meeting.quoted(short)} has {short}, and stretches to {meeting.result}"
                fix, cause = "Give it its full length, or index it.", short.names[:1] or visit.node
                found = self._warning(meeting, problem, fix, [short], cause, STRETCHES)
                found.stretched = [meeting.name(short)]
                yield found

    def _two_dims(self, visit: ModelVisit, meeting: Meeting) -> Iterator[Finding]:
        """Yield the pairs of different dims that meet on one axis."""
        for pair in combinations(meeting.axes, 2):
            if self._differ(*pair) and not any(a.declared and a.length == 1 for a in pair):
                first, second = (f"the dim `{a.dim}` of {meeting.quoted(a)}" for a in pair)
                problem = (
                    f"{first} meets {second}. Both have length {pair[0].length}, so their entries "
                    "are paired by position"
                )
                fix = "Index one to match the other, or give each its own axis with `[:, None]`."
                cause: Hashable = frozenset((a.dim, a.names[:1]) for a in pair)
                named = list(pair)
                if meeting.target is not None:  # A variable's `dims` show at its declaration too.
                    cause = frozenset([visit.owner, *(a.dim for a in pair)])
                    named = [*pair[::-1], Axis(names=(self.axes.names[visit.owner],))]
                yield self._warning(meeting, problem, fix, named, cause)

    def _doubled(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield a broadcast that puts one dim on two axes."""
        if (dim := visit.doubled_dim) is None or visit.node.outputs[-1] in self._matrices:
            return
        is_meant = visit.author not in (Author.USER, Author.DISTRIBUTION)
        if is_meant and (visit.parent or not isinstance(visit.node.op, RandomVariable)):
            return  # A kernel, for example.
        meetings = [each for each in visit.meetings if each.result.dim == dim]
        shorts = [short for each in meetings for short in each.stretched if not short.declared]
        names = " and ".join(dict.fromkeys(each.quoted(each.result) for each in meetings))
        problem = (
            f"in {visit.where}, broadcasting {names} puts the dim `{dim}` on two axes, which gives "
            f"the shape {tuple(axis.length for axis in visit.outputs[-1])}"
        )
        named = [*(each.result for each in meetings), *shorts]
        found = self._warning(visit, problem, fixes.COLUMN, named, (visit.owner, dim))
        found.sites = [meetings[0].site]
        yield found

    def _missing_codes(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield the arrays of group codes that hold -1, pandas' code for an unseen category."""
        for position, index in indices(visit) if visit.is_possible else ():
            codes, entries = index_values(visit, index)
            if not entries.ndim or entries.min(initial=0) != -1:
                continue
            while codes.owner and isinstance(
                scalar_op_of(codes.owner) or codes.owner.op, (*SAME_ELEMENTS, *compat.INDEX_READS)
            ):
                codes = codes.owner.inputs[0]
            # Arithmetic, or a list such as `[0, -1]`, counts from the end on purpose.
            is_array = isinstance(codes, Constant) and len(np.unique(entries)) < entries.size
            if codes in self.model.data_vars or (is_array and visit.author is Author.USER):
                own = visit.inputs[0][position]
                x, by = Operand(visit.scope, visit.node.inputs[0], 0).name, operand_name(codes)
                problem = (
                    f"the index `{by}` holds -1, which picks the last entry of `{x}`"
                    + (f" on the dim `{own.dim}`" if own.dim else "")
                    + ". pandas gives that code to a missing or unseen category"
                )
                fix = "Give such rows a group of their own, or drop them."
                named = [Axis(names=(codes.name,) if codes.name else ()), own]
                yield self._warning(visit, problem, fix, named, codes)

    def _declared(self) -> Iterator[Finding]:
        """Yield the axes that are on another dim than their variable is declared on."""
        for variable, position, axis, dim in self.axes.declarations:
            if self._differ(axis, dim) and not self._is_square(variable):
                problem = (
                    f"on axis {position}, it is declared on the dim `{dim.dim}`, but has "
                    f"{axis}{axis.origin}"
                )
                fix = "Declare the dim that it has, or transpose or index it to match."
                named = [axis, self.axes.of(variable)[position]]
                cause = frozenset([variable, axis.dim, dim.dim])
                yield self._warning(variable, problem, fix, named, cause)

    def observed(self) -> Iterator[tuple[Finding, int]]:
        """Yield each axis on which a variable and its observed data stretch, or differ in dim."""
        for rv in self.model.observed_RVs:
            for position, (own, data) in enumerate(self.axes.with_data(rv)):
                lengths = {own.length, data.length} - {None}
                is_meant = own.declared and own.length == 1
                stretches = len(lengths) == 2 and 1 in lengths and not is_meant
                if stretches or self._differ(own, data):
                    problem = unlike_data(position, own, data)
                    fix = "Give one observation for each entry, on the same dims."
                    verdict = STRETCHES if stretches else SUSPECT
                    found = self._warning(rv, problem, fix, [own, data], (rv, position), verdict)
                    found.kind = Kind.OBSERVED
                    yield found, position
