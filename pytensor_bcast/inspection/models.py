"""A PyMC model as a graph, with the internals of each distribution under its variable's name."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorType, add

from pytensor_bcast.dims import describe
from pytensor_bcast.dims.analysis import analyse
from pytensor_bcast.dims.facts import Verdict
from pytensor_bcast.inspection import findings, values
from pytensor_bcast.inspection.advice import Origins
from pytensor_bcast.inspection.findings import VERDICTS, Finding
from pytensor_bcast.inspection.places import Author, Place, author_of, find_places


def is_model(target: Any) -> bool:
    core = sys.modules.get("pymc.model.core")
    return core is not None and isinstance(target, getattr(core, "BaseModel", core.Model))


class ModelGraph:
    """The places of a model's generative graph, which holds the user's own lines."""

    def __init__(self, model: Any, given: Mapping[Any, Any]) -> None:
        self.model = model
        #: Stand-ins for the meeting of each observed variable with its data.
        self.meetings: dict[Apply, Variable] = dict(
            filter(None, map(self._meeting, model.observed_RVs))
        )
        outputs = [*model.basic_RVs, *model.deterministics, *model.potentials]
        outputs += [node.outputs[0] for node in self.meetings]
        roots = graph_inputs([*outputs, *model.data_vars, *model.dim_lengths.values()])
        inputs = [v for v in roots if not isinstance(v, Constant)]
        self.scope = analyse(inputs, outputs)
        self.places = find_places(self.scope)
        bound = values.bind(inputs, given)
        current = values.shared_values(inputs) | self._resized_dims(inputs, bound) | bound
        self.known = values.evaluate(self.scope, current)
        self.origins = Origins()
        self.owners = self._owners()
        for place in self.places:
            if (rv := self.owner(place)) is not None:
                self._rename(place, rv)

    def _meeting(self, rv: Variable) -> tuple[Apply, Variable] | None:
        data = self.model.rvs_to_values[rv]
        if not isinstance(data.type, TensorType) or not isinstance(rv.type, TensorType):
            return None
        try:
            node = add(rv, data).owner
        except ValueError:  # The static shapes differ, as a distribution's own logp may allow.
            return None
        node.outputs[0].tag.trace = []
        return node, rv

    def _resized_dims(self, inputs: Sequence[Variable], bound: Mapping[int, Any]) -> dict[int, int]:
        """Return the lengths that `pm.set_data` would give the dims of the new data."""
        resized = {}
        for position, value in bound.items():
            dims = self.model.named_vars_to_dims.get(inputs[position].name, ())
            for dim, n in zip(dims, value.shape, strict=False):
                if isinstance(length := self.model.dim_lengths.get(dim), SharedVariable):
                    resized[inputs.index(length)] = n
        return resized

    def _owners(self) -> dict[Apply, Variable]:
        """Assign the nodes that PyMC built for a distribution to its variable."""
        owners, named = dict(self.meetings), set(self.model.named_vars.values())
        for rv in self.model.basic_RVs:
            stack = [rv]
            while stack:
                variable = stack.pop()
                node = variable.owner
                if node is None or node in owners:
                    continue
                if variable is rv or (variable not in named and _is_internal(variable)):
                    owners[node] = rv
                    stack += node.inputs
        return owners

    def owner(self, place: Place) -> Variable | None:
        *_, (_, outermost) = place.nodes()
        return self.owners.get(outermost)

    def line(self, rv: Variable) -> describe.SourceLine | None:
        """Return the line that defines a variable.

        A trace has few frames, and a distribution may be built too deep for its own to reach the
        user. What is made when it is registered, or just before it, lies nearer.
        """
        value = self.model.rvs_to_values.get(rv)
        own = [] if value is None or value.name in self.model.named_vars else [value]
        made = [v for v in rv.owner.inputs if v.name is None and author_of(v) is Author.PYMC]
        return next(filter(None, map(describe.source_line, [*own, rv, *made])), None)

    def _rename(self, place: Place, rv: Variable) -> None:
        """Put a place under its variable, with operands named after the user's parameters."""
        op = rv.owner.op
        place.line = self.line(rv)
        place.operation = getattr(op, "_print_name", [describe.operation_name(rv.owner)])[0]
        for operand in place.operands:
            if place.node in self.meetings:
                if operand.variable.name in (None, rv.name) and operand.variable is not rv:
                    operand.name = "observed"
            elif place.scope.parent is not None or self.owners.get(operand.variable.owner) is rv:
                if operand.is_unknown:
                    found = self.origins.of(place.scope, operand)
                    operand.name = ", ".join(dict.fromkeys(origin.name for origin in found))

    def findings(self) -> list[Finding]:
        rows: list[Finding] = []
        groups: dict[Variable, list[Finding]] = {}
        for place in self.places:
            finding = findings.judge(place, self.known, self.origins)
            if (rv := self.owner(place)) is None:
                rows.append(finding)
            elif self._is_worth_showing(place, finding, rv):
                if place.node in self.meetings:
                    finding.declaration = None
                groups.setdefault(rv, []).append(finding)
        return rows + [_folded(rv, group) for rv, group in groups.items()]

    def _is_worth_showing(self, place: Place, finding: Finding, rv: Variable) -> bool:
        if place.node in self.meetings:
            return finding.verdict not in (findings.OPEN, findings.NEVER)
        if finding.verdict == findings.FAILS or (place.node is rv.owner):
            return True
        # What a distribution stretches of its own making is none of the user's concern.
        return finding.verdict == findings.NEVER or any(
            operand.verdict is not Verdict.KEEPS and self._is_parameter(place, operand, rv)
            for operand in place.operands
        )

    def _is_parameter(self, place: Place, operand: Any, rv: Variable) -> bool:
        if not operand.is_unknown:
            return operand.variable.name is not None and operand.variable.owner not in self.owners
        return any(
            origin.scope.parent is None and self.owners.get(origin.variable.owner) is not rv
            for origin in self.origins.of(place.scope, operand)
        )


def _is_internal(variable: Variable) -> bool:
    if author_of(variable) is Author.USER:
        return False
    paths = (describe.library_path(frame.file) or "" for frame in describe.frames(variable))
    in_distribution = any(path.startswith("pymc/distributions/") for path in paths)
    return in_distribution or describe.source_line(variable) is None


def _folded(rv: Variable, group: list[Finding]) -> Finding:
    """Merge the rows of one distribution. The gravest leads, and of equals the last."""
    group = sorted(group[::-1], key=lambda finding: VERDICTS.index(finding.verdict))
    first = group[0]
    alike = [f for f in group if f.verdict == first.verdict != findings.NEVER]
    reasons = [first.reason]
    stretched = list(first.stretched)
    for other in alike[1:]:
        if other.axis != first.axis and first.place and other.place in first.place.siblings:
            reasons.append(f"on axis {other.axis}, {other.reason}")
        elif set(other.stretched) - set(stretched):
            reasons.append(other.reason)
        stretched += other.stretched
    statements = [s for f in group if f.declaration for s in f.declaration.split("; ")]
    return replace(
        first,
        variable=rv.name,
        reason="; ".join(dict.fromkeys(reasons)),
        stretched=list(dict.fromkeys(stretched)),
        declaration="; ".join(dict.fromkeys(statements)) or None,
    )
