"""A PyMC model as a graph, with the internals of each distribution under its variable's name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorType, add

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import shared_values
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.diagnostics import values
from pytensor_bcast.diagnostics.advice import Origins
from pytensor_bcast.diagnostics.credit import Author, author_of, made_by_distribution
from pytensor_bcast.diagnostics.distributions import Distribution
from pytensor_bcast.diagnostics.findings import (
    FAILS,
    STRETCHES,
    Finding,
    failed_checks,
    fails,
    judge,
    listed,
    stretches_now,
)
from pytensor_bcast.diagnostics.places import Place, find_places
from pytensor_bcast.ops.lengths import LengthCheck
from pytensor_bcast.pymc.fault_kinds import Fault, Kind
from pytensor_bcast.pymc.model_lines import line_of

if TYPE_CHECKING:
    from pymc import Model

    from pytensor_bcast.pymc.dim_names import ModelAxes

_UNFIT = "The dims do not fit the shape of {}, though the log-density runs. `check` says more."


class ModelGraph:
    """The places of a model's generative graph, which holds the user's own lines."""

    def __init__(self, model: "Model", given: values.Given) -> None:
        from pytensor_bcast.pymc.dim_names import BLACK_BOXES  # It imports PyMC.

        self.model = model
        observations = {rv: node for rv in model.observed_RVs if (node := self._observation(rv))}
        outputs = [*model.basic_RVs, *model.deterministics, *model.potentials]
        outputs += [node.outputs[0] for node in observations.values()]
        roots = graph_inputs([*outputs, *model.data_vars, *model.dim_lengths.values()])
        inputs = [v for v in roots if not isinstance(v, Constant)]
        self.scope = analyse(inputs, outputs, Analysis(trust_products=True, reads_marks=False))
        bound = values.bind(inputs, given)
        current = shared_values(inputs) | self._resized_dims(inputs, bound) | bound
        self._data = {inputs[i]: value for i, value in current.items()}
        self.known = values.evaluate(self.scope, current)
        dims = self._unify_dims()
        self.known |= values.evaluate(self.scope, current)
        places = find_places(self.scope, repeats=True)
        for place in places:
            place.dim = dims.get(place.result)

        self._owners: dict[Apply, Distribution] = {}
        self._variables = {*model.basic_RVs, *model.data_vars}
        self.distributions = [Distribution(rv, self.scope) for rv in model.basic_RVs]
        for each in self.distributions:
            self._claim(each, each.rv)
            each.line = line_of(model, each.rv)
            if each.rv in observations:
                each.observation = observations[each.rv]
                self._owners[each.observation] = each
        # A distribution may add deterministics of its own, as `LKJCholeskyCov` does.
        by_line = {each.line: each for each in self.distributions if each.line}
        for variable in filter(made_by_distribution, model.deterministics):
            if (line := describe.source_line(variable)) in by_line:
                self._claim(by_line[line], variable)

        #: The places that belong to no distribution.
        self.own_places: list[Place] = []
        for place in places:
            *_, (_, outermost) = place.nodes()
            if isinstance(outermost.op, BLACK_BOXES):
                continue
            if outermost in self._owners:
                self._owners[outermost].places.append(place)
            elif not place.is_repeat:
                self.own_places.append(place)

    def _observation(self, rv: Variable) -> Apply | None:
        """Return a node that adds an observed variable to its data, to compare their shapes."""
        data = self.model.rvs_to_values[rv]
        if not isinstance(data.type, TensorType) or not isinstance(rv.type, TensorType):
            return None
        try:
            return add.make_node(rv, data)
        except ValueError:  # The static shapes differ, as a distribution's own logp may allow.
            return None

    def _resized_dims(
        self, inputs: Sequence[Variable], bound: Mapping[int, values.Shaped]
    ) -> dict[int, int | None]:
        """Return the lengths that `pm.set_data` would give the dims of the new data."""
        resized = {}
        for position, value in bound.items():
            dims = self.model.named_vars_to_dims.get(inputs[position].name, ())
            for dim, n in zip(dims, value.shape, strict=False):
                if isinstance(length := self.model.dim_lengths.get(dim), SharedVariable):
                    resized[inputs.index(length)] = n
        return resized

    def _unify_dims(self) -> dict[Length, str]:
        """Give each dim and the containers that fit it one length, and return these lengths."""
        scope, model = self.scope, self.model
        on_dim = {dim: [scope.scalar(length)] for dim, length in model.dim_lengths.items()}
        for data in model.data_vars:
            dims = model.named_vars_to_dims.get(data.name, ())
            for dim, length in zip(dims, scope.shape(data), strict=False):
                if dim in on_dim and self.known.get(length) == self.known.get(on_dim[dim][0]):
                    on_dim[dim].append(length)
        joins = [length for length in scope.symbols.lengths if length.kind == "join"]
        for each in (scope, *scope.analysis.entered.values()):
            for lengths in on_dim.values():
                if unknown := [length for length in lengths if length.kind != "constant"]:
                    each.unify(unknown)
            for join in joins:
                simpler = each.find(scope.symbols.join(list(map(each.find, join.args))))
                if simpler is not join and join not in each.aliases:
                    each.aliases[join] = simpler
        found = {scope.find(lengths[0]): dim for dim, lengths in on_dim.items()}
        return {length: dim for length, dim in found.items() if length.kind != "constant"}

    def _claim(self, distribution: Distribution, start: Variable) -> None:
        """Give a distribution the nodes that PyMC built for it. The rest are its parameters."""
        stack = [start]
        while stack:
            variable = stack.pop()
            node = variable.owner
            if variable is not start and (node is None or not self._is_internal(variable)):
                if variable is not distribution.rv and not isinstance(variable, Constant):
                    distribution.parameters.add(variable)
            elif node not in distribution.nodes:
                distribution.nodes[node] = None
                self._owners.setdefault(node, distribution)
                stack += node.inputs

    def _is_internal(self, variable: Variable) -> bool:
        if variable in self._variables or author_of(variable) is Author.USER:
            return False
        return made_by_distribution(variable) or (
            describe.source_line(variable) is None and variable.name not in self.model.named_vars
        )

    def places(self) -> Iterator[Place]:
        """Yield the user's own places, and one for each axis of a parameter that may stretch."""
        yield from self.own_places
        for each in self.distributions:
            yield from (f.place for f in each.findings(self.known, Origins()) if f.place)

    def findings(self) -> tuple[list[Finding], str | None]:
        """Return a row for each of the user's own places and for each distribution, and a note."""
        # These import PyMC.
        from pytensor_bcast.pymc.dim_names import ModelAxes
        from pytensor_bcast.pymc.fault_finder import all_faults
        from pytensor_bcast.pymc.faults import distinct

        origins, axes = Origins(), ModelAxes(self.model, self._data)
        rows: dict[object, Finding] = {p: judge(p, self.known, origins) for p in self.own_places}
        for place in self.own_places:
            if place.author is Author.PYMC and rows[place].verdict != STRETCHES:
                rows[place].declaration = None  # It may be about PyMC's own variables.
        for each in self.distributions:
            if folded := each.folded(self.known, origins):
                rows[each] = folded

        faults = all_faults(axes)
        self._excuse_mixtures(rows, axes, faults)
        # A log-density does without the variables that are only recorded.
        refused = [f for f in faults if f.kind not in (Kind.DIMS, Kind.DATA) and self._counts(f)]
        for fault in refused:
            reason = f"{fault.problem}. {fault.fix}".rstrip()
            found = [rows[key] for key in self._keys(fault) if key in rows]
            for row in found:
                if row.verdict != FAILS:
                    row.verdict, row.reason, row.stretched = FAILS, reason, []
                    row.declaration = None
            if not found and not isinstance(getattr(fault.node, "op", None), LengthCheck):
                row = Finding(fault.line, "check", None, FAILS, reason, variable=fault.variable)
                rows.setdefault(fault.cause, row)
        # Without a fault, a check that fails is one that only a draw would make.
        checks = failed_checks(self.scope, self.known) if refused else ()
        findings = [*checks, *rows.values()]
        for row in findings:
            row.dims = [
                [axis.dim for axis in axes.of(v)] if axes.has(v) else [None] * len(shape)
                for v, shape in zip(row.variables, row.shapes, strict=True)
            ]
        causes = {fault.cause for fault in refused}
        others = [f"`{f.variable}`" for f in distinct(faults) if f.cause not in causes]
        return findings, _UNFIT.format(listed(others)) if others else None

    def _excuse_mixtures(
        self, rows: Mapping[object, Finding], axes: "ModelAxes", faults: Sequence[Fault]
    ) -> None:
        """A mixture's density stretches one component over its weights, though its graph cannot."""
        failed = {fault.node for fault in faults}
        for step in axes.steps:
            row = rows.get(self._owners.get(step.node))
            if (
                row
                and row.verdict == FAILS
                and step.node not in failed
                and step.node in axes.scope.inner
            ):
                for meeting in filter(lambda each: each.target and each.stretched, step.meetings):
                    names = list(meeting.stretched[0].names[-1:])
                    row.verdict, row.stretched = STRETCHES, names
                    row.reason = f"one component stretches to {meeting.result.length} weights"

    def _counts(self, fault: Fault) -> bool:
        return fault.node is not None or self.model[fault.variable] in self.model.basic_RVs

    def _keys(self, fault: Fault) -> list[Place | Distribution]:
        """Return the places or the distribution whose row shows a fault."""
        node = fault.node or self.model[fault.variable].owner
        if node in self._owners:
            return [self._owners[node]]
        places = [place for place in self.own_places if list(place.nodes())[-1][1] is node]
        return [
            place
            for place in places
            if fails(place, self.known)
            or any(o.is_unknown and stretches_now(place, o, self.known) for o in place.operands)
        ]
