"""The rows of `explain` for a PyMC model.

Each of the user's own sites is a row, and all the sites of one distribution fold into one. What
`check` finds is then laid over these rows, so that the two always agree.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import Author
from pytensor_bcast.analysis.findings import FAILS, NEVER, STRETCHES, Finding, Kind, distinct
from pytensor_bcast.analysis.registry import Alignment
from pytensor_bcast.analysis.sites import Site, broadcast_sites
from pytensor_bcast.diagnostics.given_values import Given, bind
from pytensor_bcast.diagnostics.length_sources import LengthSources
from pytensor_bcast.diagnostics.model_warnings import examine
from pytensor_bcast.diagnostics.report import Report
from pytensor_bcast.diagnostics.verdicts import judge
from pytensor_bcast.ops.lengths import EqualLengths, LengthCheck, UnequalLengths
from pytensor_bcast.pymc.model_axes import ModelAxes, model_inputs
from pytensor_bcast.pymc.model_registry import line_of

#: The authors of a distribution's own nodes. The deepest have stack traces that end in PyTensor.
_INSIDE = (Author.DISTRIBUTION, Author.UNKNOWN)
_UNFIT = "The dims do not fit the shape of {}, though the log-density runs. `check` says more."


def explain_model(model: Model, values: Given, show_all: bool) -> Report:
    """Return the report on a model, for its data with `values` in their place."""
    axes, faults, warnings = examine(model, _new_data(model, values))
    table = _Table(axes, faults)
    # A log-density does without the variables that are only recorded.
    refused = [
        fault
        for fault in faults
        if fault.kind not in (Kind.DIMS, Kind.DATA)
        and (fault.visit or model[fault.variable] in model.basic_RVs)
    ]
    for finding in (*refused, *warnings):
        table.overlay(finding)
    causes = {fault.cause for fault in refused}
    others = [f"`{f.variable}`" for f in distinct(faults) if f.cause not in causes]
    note = _UNFIT.format(describe.listed(others)) if others else None
    return Report(table.rows.values(), axes.known, show_all, note=note, dims_of=axes.dim_names)


def _new_data(model: Model, values: Given) -> dict[Variable, object]:
    """Return the given values by input, with the dim lengths that `pm.set_data` would set."""
    inputs = model_inputs(model)
    data = {inputs[i]: value for i, value in bind(inputs, values).items()}
    resized: dict[Variable, object] = {}
    for variable, value in data.items():
        dims = model.named_vars_to_dims.get(variable.name, ())
        for dim, n in zip(dims, value.shape, strict=False):
            if isinstance(length := model.dim_lengths.get(dim), SharedVariable):
                resized[length] = n
    return resized | data


def _unify_lengths(axes: ModelAxes) -> None:
    """Tell the proofs that one dim has one length, and that the assumptions hold."""
    scope, model, known = axes.scope, axes.model, axes.known
    groups = {dim: [scope.scalar(length)] for dim, length in model.dim_lengths.items()}
    for data in model.data_vars:
        for dim, length in zip(axes.dims_of(data), scope.shape(data), strict=False):
            if dim in groups and known.get(length) == known.get(groups[dim][0]):
                groups[dim].append(length)
    for each in scope.analysis.constraints:
        if isinstance(each.node.op, LengthCheck) and each.scope.always_reaches(each.node):
            if each.check is EqualLengths and len(set(map(known.get, each.lengths))) == 1:
                each.scope.unify(each.lengths)
            elif each.check is UnequalLengths and scope.symbols.one in each.lengths[1:]:
                each.scope.not_one.append(each.lengths[0])
    joins = [length for length in scope.symbols.lengths if length.kind == "join"]
    for inner in (scope, *scope.analysis.entered.values()):
        for lengths in groups.values():
            if unknown := [length for length in lengths if length.kind != "constant"]:
                inner.unify(unknown)
        for join in joins:
            simpler = inner.find(scope.symbols.join(list(map(inner.find, join.args))))
            if simpler is not join and join not in inner.aliases:
                inner.aliases[join] = simpler


class _Table:
    """The rows of a model, each under its site or under its random variable."""

    def __init__(self, axes: ModelAxes, faults: Sequence[Finding]) -> None:
        self.axes, self.model, self.sources = axes, axes.model, LengthSources()
        self.rv_of = self._distribution_nodes()
        self.rows: dict[object, Finding] = {}
        _unify_lengths(axes)
        dims = {m.site: m.result.dim for visit in axes.visits for m in visit.meetings}
        sites = [site for site in broadcast_sites(axes.outer_visits) if site in dims]
        known, failed = axes.known, {fault.node for fault in faults}
        parts: dict[Variable, list[Finding]] = {}
        for site in sites:
            node = site.visit.outermost.node
            if (rv := self.rv_of.get(node)) is not None:
                own = [
                    judge(s, known, self.sources, dims[site]) for s in self._parameters(site, rv)
                ]
                # Some fail in the graph of a draw only, such as one component for three weights.
                own = [each for each in own if each.verdict != FAILS or node in failed]
                # Last first: of equal findings, the one at the variable's own node says the most.
                parts[rv] = own + parts.get(rv, [])
            elif not site.is_repeat:
                row = self.rows[site] = judge(site, known, self.sources, dims[site])
                if site.visit.author.is_pymc and row.verdict != STRETCHES:
                    row.declaration = None  # It may be about PyMC's own variables.
        self.rows |= {rv: self._folded(rv, found) for rv, found in parts.items() if found}

    def _distribution_nodes(self) -> dict[Apply | None, Variable]:
        """Map each node that PyMC built for a random variable to that variable."""
        model, rvs = self.model, {rv: rv for rv in self.model.basic_RVs}
        # A distribution may add deterministics of its own, as `LKJCholeskyCov` does.
        by_line = {line: rv for rv in model.basic_RVs if (line := line_of(model, rv))}
        for each in model.deterministics:
            if describe.author_of(each) is Author.DISTRIBUTION:
                if (line := line_of(model, each)) in by_line:
                    rvs[each] = by_line[line]
        return {
            visit.node: rvs[visit.owner]
            for visit in self.axes.outer_visits
            if visit.owner in rvs and (visit.node is visit.owner.owner or visit.author in _INSIDE)
        }

    def _parameters(self, site: Site, rv: Variable) -> Iterator[Site]:
        """Restate a site inside a distribution: one site for each parameter that meets there."""

        def is_outside(variable: Variable) -> bool:
            return self.rv_of.get(variable.owner) is not rv

        visit, known, shape = site.visit.outermost, self.axes.known, self.axes.scope.shape(rv)
        is_own = site.visit.node is rv.owner
        lengths, result = [known.get(n, n) for n in shape], known.get(site.result, site.result)
        for operand in site.arrays:
            if operand.axis >= 0:
                found = LengthSources(is_outside).of(operand)
            else:  # Inside, a parameter may be stretched along an axis that the user never sees.
                found = [operand] if is_own or site.result in shape else []
            for each in found:
                is_shown = is_own or not isinstance(each.variable, Constant)
                if each.scope is visit.scope and is_outside(each.variable) and is_shown:
                    axis = len(shape) - each.variable.type.ndim + each.axis
                    axes = [i for i, n in enumerate(lengths) if n == result] or [max(axis, 0)]
                    axis = site.axis if is_own else axis if axis in axes else axes[-1]
                    yield Site(visit, Alignment(axis, ()), [each], site.result)

    def _folded(self, rv: Variable, found: Sequence[Finding]) -> Finding:
        """Return a random variable's row, from the worst finding for each axis of a parameter."""
        worst: dict[object, Finding] = {}
        for each in sorted(found, key=lambda each: each.rank):
            worst.setdefault(
                (each.sites[0].operands[0].variable, each.sites[0].operands[0].axis), each
            )
        first, *_ = found = list(worst.values())
        alike, axis = [f for f in found if f.verdict == first.verdict], first.sites[0].axis
        reasons = [
            f.problem if f.sites[0].axis == axis else f"on axis {f.sites[0].axis}, {f.problem}"
            for f in (alike[:1] if first.verdict == NEVER else alike)
        ]
        declared = [f.declaration for f in found if f.declaration and first.verdict != FAILS]
        statements = [statement for each in declared for statement in each.split("; ")]
        return replace(
            first,
            problem="; ".join(dict.fromkeys(reasons)),
            line=line_of(self.model, rv),
            variable=rv.name,
            sites=[f.sites[0] for f in found],
            operation=_distribution_name(rv),
            stretched=list(dict.fromkeys(name for f in alike for name in f.stretched)),
            declaration="; ".join(dict.fromkeys(statements)) or None,
        )

    def overlay(self, finding: Finding) -> None:
        """Show a fault or a warning of `check` in its row, unless that row is as bad already."""
        owner, visit = self.model[finding.variable], finding.visit
        rv = self.rv_of.get(finding.node or owner.owner)
        key = next(iter(finding.sites), finding.cause) if rv is None else rv
        if (row := self.rows.get(key)) is not None:
            if row.rank > finding.rank:
                self.rows[key] = replace(
                    finding, variable=row.variable, operation=row.operation, sites=row.sites
                )
        elif rv is not None:
            self.rows[key] = replace(finding, sites=(), operation=_distribution_name(rv))
        elif visit is not None:
            self.rows[key] = replace(finding, variable=None, operation=visit.operation)
        else:
            self.rows[key] = finding


def _distribution_name(rv: Variable) -> str:
    return getattr(rv.owner.op, "_print_name", [describe.operation_name(rv.owner)])[0]
