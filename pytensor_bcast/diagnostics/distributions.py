"""Tell what happens inside a PyMC distribution in terms of the parameters that it was given."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.advice import Origins
from pytensor_bcast.diagnostics.findings import (
    FAILS,
    NEVER,
    OPEN,
    Cell,
    Finding,
    Strip,
    fails,
    judge,
    picture,
    rank,
)
from pytensor_bcast.diagnostics.places import Operand, Place


class Distribution:
    """The part of a model's graph that PyMC built for one variable."""

    def __init__(self, rv: Variable, scope: Scope) -> None:
        self.rv, self.scope = rv, scope
        self.line: describe.SourceLine | None = None
        #: Its nodes, as an ordered set.
        self.nodes: dict[Apply, None] = {}
        self.parameters: set[Variable] = set()
        #: The node that adds the variable to its observed data, so that their shapes meet.
        self.observation: Apply | None = None
        self.places: list[Place] = []

    @property
    def name(self) -> str:
        op = self.rv.owner.op
        return getattr(op, "_print_name", [describe.operation_name(self.rv.owner)])[0]

    def findings(self, known: Known, origins: Origins) -> list[Finding]:
        """Return the worst finding for each axis of each parameter, worst first."""
        worst: dict[object, Finding] = {}
        to_parameters = Origins(stop=self.parameters)
        # Last first: of equal findings, the one at the variable's own node says the most.
        for place in reversed(self.places):
            if place.node is self.observation:
                found = dict(self._observed(place, known, origins))
            else:
                found = {
                    (o.variable, o.axis): judge(self._place_of(o, place, known), known, origins)
                    for o in self._parameters_at(place, to_parameters)
                }
                if fails(place, known) and all(f.verdict != FAILS for f in found.values()):
                    found[FAILS, 0] = self._mismatch(place, list(found.values()), known, origins)
            for key, finding in found.items():
                worst[key] = min(worst.get(key, finding), finding, key=rank)
        return sorted(worst.values(), key=rank)

    def _parameters_at(self, place: Place, to_parameters: Origins) -> Iterator[Operand]:
        facts = Facts(self.scope.analysis)
        for operand in place.operands:
            found = to_parameters.of(place.scope, operand) if operand.axis >= 0 else []
            found = [origin for origin in found if origin.variable in self.parameters]
            for origin in found:
                kept = operand.verdict is Verdict.KEEPS and origin.length is operand.length
                verdict = facts.verdict(place.scope, origin.length, place.result)
                verdict = Verdict.KEEPS if kept else verdict
                _, x, axis = origin
                yield Operand(0, x, axis, origin.length, verdict, origin.name, self.scope.shape(x))
            direct = place.node is self.rv.owner and operand.variable.owner not in self.nodes
            # Inside, a parameter may be stretched along an axis that the user never sees.
            visible = place.result in self.scope.shape(self.rv)
            if not found and (direct or (visible and operand.variable in self.parameters)):
                yield operand

    def _place_of(self, operand: Operand, place: Place, known: Known) -> Place:
        """Return a place at which one parameter stretches to what it meets inside."""
        *_, (scope, node) = place.nodes()
        own = replace(place, scope=scope, node=node, operands=[operand], siblings=[])
        own.has_target, own.line, own.term = True, self.line, None
        own.siblings.append(own)
        own.operation = f"`{self.rv.name}` ~ {self.name}"
        if place.node is not self.rv.owner and place.node is not self.observation:
            shape = [known.get(n, n) for n in self.scope.shape(self.rv)]
            axes = [i for i, n in enumerate(shape) if n == known.get(place.result, place.result)]
            from_right = len(shape) - operand.variable.type.ndim + operand.axis
            if axes:
                own.axis = from_right if from_right in axes else axes[-1]
            else:  # The variable lacks a length that is known, such as a mixture's components.
                own.axis = max(from_right + (place.result in known), 0)
        return own

    def _mismatch(
        self, place: Place, parameters: list[Finding], known: Known, origins: Origins
    ) -> Finding:
        """Describe parameters that clash with one another, or with a constant."""
        operands = [f.place.operands[0] for f in parameters if f.place]
        named = replace(place, operands=operands, line=self.line)
        finding = judge(named if operands and fails(named, known) else place, known, origins)
        return replace(finding, place=None, draw=list, axis=None)

    def _observed(
        self, place: Place, known: Known, origins: Origins
    ) -> Iterator[tuple[object, Finding]]:
        if len(place.operands) < 2:
            return
        own, data = place.operands
        if data.variable.name in (None, self.rv.name):
            data = replace(data, name="observed")
        finding = judge(
            self._place_of(data, replace(place, result=own.length), known), known, origins
        )
        if finding.verdict == FAILS and known.get(own.length) == 1:
            finding = judge(self._place_of(own, place, known), known, origins)
        if finding.verdict not in (OPEN, NEVER):
            yield (self.observation, place.axis), replace(finding, declaration=None)

    def folded(self, known: Known, origins: Origins) -> Finding | None:
        """Return the variable's one row, or None if it has no parameter that could stretch."""
        found = self.findings(known, origins)
        if not found:
            return None
        first = found[0]
        alike = [f for f in found if f.verdict == first.verdict]
        reasons = [
            f.reason if f.axis == first.axis else f"on axis {f.axis}, {f.reason}" for f in alike
        ]
        shapes = {
            name: shape for f in found for name, shape in zip(f.operands, f.shapes, strict=True)
        }
        variables = {n: v for f in found for n, v in zip(f.operands, f.variables, strict=True)}
        declared = [f.declaration for f in found if f.declaration and first.verdict != FAILS]
        statements = [statement for each in declared for statement in each.split("; ")]
        return Finding(
            self.line,
            self.name,
            first.axis,
            first.verdict,
            "; ".join(dict.fromkeys(reasons[:1] if first.verdict == NEVER else reasons)),
            operands=list(shapes),
            shapes=list(shapes.values()),
            stretched=list(dict.fromkeys(name for f in alike for name in f.stretched)),
            declaration="; ".join(dict.fromkeys(statements)) or None,
            variable=self.rv.name,
            variables=[variables[name] for name in shapes],
            draw=partial(self._picture, found, known),
        )

    def _picture(self, found: list[Finding], known: Known) -> list[Strip]:
        strips: dict[str, Strip] = {}
        offsets: dict[str, int] = {}
        for place in filter(None, (finding.place for finding in found)):
            strip, _ = picture(place, known)
            cells = strips.setdefault(strip.name, strip).cells
            offset = place.axis - place.operands[0].axis
            if offsets.setdefault(strip.name, offset) == offset and place.axis in strip.cells:
                cells[place.axis] = strip.cells[place.axis]
        shape = enumerate(self.scope.shape(self.rv))
        own = {axis: Cell(str(known.get(length, "?")), "plain") for axis, length in shape}
        return [*strips.values(), Strip(str(self.rv.name), own)]
