"""Find the sites at which one function's calls stretch an unknown length, or do not broadcast."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.printing import Print
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis.describe import Author, SourceLine, listed
from pytensor_bcast.analysis.evaluator import Evaluator, UnknownValue, reached_nodes
from pytensor_bcast.analysis.findings import FAILS, STRETCHES, Finding
from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.sites import Operand, Site, Visit, broadcast_sites
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import Known, evaluate, extend
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.compat import Function
from pytensor_bcast.diagnostics.audit.history import Snapshot
from pytensor_bcast.diagnostics.audit.restore import Like, Restorer, Retyped
from pytensor_bcast.diagnostics.rows import shape_text
from pytensor_bcast.graphs import holds, package_of

#: Where the data decide, the first calls with the same shapes are all examined, and then a sample.
FIRST_CALLS, THEN_EVERY = 1000, 100
_REMEMBERED_SHAPES = 1024


class Definition(NamedTuple):
    """A variable of a PyMC model."""

    name: str
    line: SourceLine | None


@dataclass
class Candidates:
    """The sites that calls with certain shapes may hit, and the lengths that those shapes give."""

    sites: list[Site]
    known: Known
    calls: int = 0


class _Probe(Evaluator):
    """The values of one call."""

    def __init__(self, given: Mapping[Variable, object], outputs: Sequence[Variable]) -> None:
        super().__init__(given, _is_pure)
        self._outputs = outputs

    @cached_property
    def reached(self) -> set[Apply]:
        """The nodes that lie in no untaken branch."""
        return reached_nodes(self._outputs, self.operands)


class Examiner:
    """The graph of one function as it was written, and the sites that it has not yet reported."""

    def __init__(
        self,
        names: Sequence[str | None],
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        mode: Mode,
        definitions: Mapping[str, Definition],
    ) -> None:
        self.names, self.mode = names, mode
        self.graph = Snapshot(compat.clone_graph(inputs, outputs, inputs))
        restorer = Restorer({v: v for v in inputs})
        outputs = restorer.restored(self.graph, self.graph.outputs, {})
        #: The function's inputs, and then the shared variables that a rewrite dropped.
        self.inputs = list(restorer.inputs)
        dropped = self.inputs[len(inputs) :]
        self._dropped = [cast(SharedVariable, v).container.storage for v in dropped]
        self.scope = analyse(
            self.inputs, outputs, Analysis(trust_products=False, reads_marks=False)
        )
        sites = broadcast_sites(Visit.walk(self.scope))
        self.sites = _as_written([site for site in sites if not site.is_repeat and _is_open(site)])
        terms = {site.visit.term for site in self.sites} & definitions.keys()
        self._definitions = {term: definitions[term] for term in terms if term}
        self._candidates: dict[Hashable, Candidates] = {}
        # Stock's gradient of `ifelse` works on both branches, and may take its shape from either.
        stand_ins = [node.outputs[0] for node in self.scope.order if _is_derivative(node)]
        behind = set(toposort(stand_ins))
        self._differentiated = {s for s in self.sites if s.visit.outermost.node in behind}
        self._plan_reading()

    def for_outputs(self, n: int) -> "Examiner":
        """Return the examiner for a copy of the function, which may have lost its updates."""
        if n == len(self.graph.outputs):
            return self
        inputs, outputs = self.inputs[: len(self.names)], self.graph.outputs[:n]
        return Examiner(self.names, inputs, outputs, self.mode, self._definitions)

    def _plan_reading(self) -> None:
        """List the inputs that decide the sites' lengths, and the variables that have the rest."""
        stack = [n for site in self.sites for n in (site.result, *(o.length for o in site.arrays))]
        needed = set()
        while stack:
            if (length := stack.pop()) not in needed:
                needed.add(length)
                stack += length.args
        atoms = (n for n in needed if n.kind in ("axis", "item", "count"))
        self._deciding = sorted({(n.source[0], n.kind != "axis") for n in atoms})
        self._bearers: dict[Length, list[tuple[Variable, int]]] = {}
        for variable in (out for node in self.scope.order for out in node.outputs):
            for axis, length in enumerate(self.scope.shapes.get(variable, ())):
                if length in needed:
                    self._bearers.setdefault(length, []).append((variable, axis))

    def given(
        self, function: Function, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> list[Any]:
        """Return the value of each input in a call."""
        held = zip(self.names, function.input_storage, strict=True)
        values = [kwargs.get(name or "", container.storage[0]) for name, container in held]
        return [*args, *values[len(args) :], *(cell[0] for cell in self._dropped)]

    def candidates(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, object]
    ) -> Candidates:
        """Return the sites that a call's shapes may hit. Shapes seen before cost one look-up."""
        key: list[Hashable] = []
        for i, is_integer in self._deciding:
            if i < len(args):
                value = args[i]
            elif i < len(self.names):
                value = kwargs.get(self.names[i] or "", function.input_storage[i].storage[0])
            else:
                value = self._dropped[i - len(self.names)][0]
            if is_integer:
                key.append(np.asarray(value).tobytes())
            else:
                key.append(value.shape if type(value) is np.ndarray else np.shape(value))
        if (found := self._candidates.get(tuple(key))) is None:
            if len(self._candidates) == _REMEMBERED_SHAPES:
                self._candidates.clear()
            arrays = map(_array, self.given(function, args, kwargs))
            known = evaluate(self.scope, dict(enumerate(arrays)))
            sites = [site for site in self.sites if _missing(site, known) or _is_hit(site, known)]
            found = self._candidates[tuple(key)] = Candidates(sites, known)
        return found

    def confirm(self, candidates: Candidates, values: Sequence[object]) -> Iterator[Finding | str]:
        """Yield a finding for each operation that a call has hit, or a note on why that is unknown.

        One in an untaken branch is not `is_certain`: it counts only if a derivative is wrong.
        """
        probe = _Probe(dict(zip(self.inputs, values, strict=True)), self.scope.outputs)
        known, hits, untaken = dict(candidates.known), [], []
        for site in candidates.sites:
            try:
                if self._is_reached(site.visit, probe):
                    for length in _missing(site, known):
                        self._measure(length, known, probe)
                    if _is_hit(site, known):
                        hits.append(site)
                elif site in self._differentiated and _stretched(site, known):
                    self._differentiated.remove(site)
                    untaken.append(site)
            except UnknownValue as error:
                where, line = self._located(site.visit)
                if line is not None or site.visit.author is Author.USER:
                    yield f"{line or where}\n  was not examined, since {error}."
        for found in (hits, untaken):
            for node in dict.fromkeys(site.visit.node for site in found):
                yield self._finding(
                    [s for s in found if s.visit.node is node], known, found is hits
                )
        if hits:
            self.sites = [site for site in self.sites if site not in hits]
            self._candidates.clear()

    def _is_reached(self, visit: Visit, probe: _Probe) -> bool:
        *inner, (_, outermost) = visit.scope.enclosing(visit.node)
        if not self.scope.always_reaches(outermost) and outermost not in probe.reached:
            return False
        if isinstance(outermost.op, Scan) and inner and not probe.value(outermost.inputs[0]):
            return False
        if not all(scope.always_reaches(node) for scope, node in inner):
            raise UnknownValue("it lies in a branch within an inner graph")
        return True

    def _measure(self, length: Length, known: Known, probe: _Probe) -> None:
        """Add a length that depends on the data to `known`, unless its parts do not broadcast."""
        if length in known:
            return
        if length.kind == "join":
            for part in length.args:
                self._measure(part, known, probe)
            return extend(known, [length], {})
        for variable, axis in self._bearers.get(length, ()):
            if variable.owner in probe.reached:
                known[length] = probe.value(variable).shape[axis]
                return
        raise UnknownValue("a length depends on values that the audit cannot reach")

    def _located(self, visit: Visit) -> tuple[str, SourceLine | None]:
        """Return what to call an operation, and the user's line."""
        if visit.term is None:
            return visit.operation, visit.line
        name, line = self._definitions.get(visit.term, (visit.term, visit.line))
        return _density_of(name), line

    def _finding(self, sites: Sequence[Site], known: Known, is_taken: bool) -> Finding:
        """Describe one operation, given its sites that were hit. It keeps no graph alive."""
        visit = sites[0].visit
        where, line = self._located(visit)
        operands = listed(
            f"`{o.name}` of shape {shape_text(o.shape_for(known))}" for s in sites for o in s.arrays
        )
        what = "; ".join(dict.fromkeys(_event(site, known) for site in sites))
        subject: object = where, [o.name for o in sites[0].arrays]
        if visit.term is not None:
            subject = where
        elif isinstance(visit.node.op, RandomVariable) and (name := visit.node.outputs[1].name):
            subject = _density_of(name)  # A variable's draws and its density are one place.
        verdict = FAILS if any(site.fails(known) for site in sites) else STRETCHES
        problem = f"In {where}, with {operands}:\n{what}."
        cause = repr((line and line[:2], subject))  # The same in every function and process.
        return Finding(verdict, problem, line=line, cause=cause, is_certain=is_taken)


def _density_of(name: str) -> str:
    return f"the log-density of `{name}`"


def _array(value: object) -> object:
    return np.asarray(value) if isinstance(value, list | tuple | int | float) else value


def _is_derivative(node: Apply) -> bool:
    return isinstance(node.op, Like) and not isinstance(node.op, Retyped)


def _is_pure(op: Op) -> bool:
    """Whether an Op is known to have no side effects. Only its package can tell us that."""
    op = getattr(op, "core_op", op)
    op = getattr(op, "scalar_op", op)
    inner = op.fgraph.toposort() if hasattr(op, "fgraph") else ()
    return (
        package_of(type(op)) in ("pytensor", "pytensor_bcast", "pymc")
        and not isinstance(op, FromFunctionOp | Print)
        and all(_is_pure(node.op) for node in inner)
    )


def _is_open(site: Site) -> bool:
    """Whether a site may stretch an unknown length, or fail."""
    if site.visit.term and any((o.variable.name or "").endswith("_jacobian") for o in site.arrays):
        return False  # PyMC may add zeros of another shape, and relies on their being dropped.
    lengths = {site.result, *(o.length for o in site.arrays)}
    return bool(_watched(site)) or len(lengths - {site.visit.scope.symbols.one}) > 1


def _as_written(sites: Sequence[Site]) -> list[Site]:
    """Leave out the copies that PyMC's rewrites made of a site that is there as it was written."""

    def is_written(site: Site) -> bool:
        return getattr(site.visit.node.tag, "imported_by", ["init"])[0] in ("init", "None")

    written = {(site.visit.line, site.result) for site in sites if is_written(site)}
    return [s for s in sites if is_written(s) or (s.visit.line, s.result) not in written]


def _missing(site: Site, known: Known) -> list[Length]:
    """Return the lengths that only running the graph gives."""
    lengths = [o.length for o in site.arrays] + [site.result]
    return [n for n in lengths if n not in known and not site.visit.scope.symbols.is_decided(n)]


def _watched(site: Site) -> list[Operand]:
    """Return `site.undeclared()`, and the lengths that were declared only after a derivative."""
    late = [o for o in site.arrays if o.is_unknown and not o.length.atoms]
    return site.undeclared() + [o for o in late if holds(toposort([o.variable]), Retyped)]


def _stretched(site: Site, known: Known) -> list[Operand]:
    return [operand for operand in _watched(site) if site.stretches(operand, known)]


def _is_hit(site: Site, known: Known) -> bool:
    return site.fails(known) or bool(_stretched(site, known))


def _event(site: Site, known: Known) -> str:
    if site.fails(known):
        lengths = [o.length for o in site.arrays] + [site.result] * site.has_target
        found = listed(str(known[n]) for n in lengths if known.get(n, 1) != 1 or n is site.result)
        return f"lengths {found} do not broadcast on axis {site.axis}, and the mismatch was dropped"
    names = listed(f"`{operand.name}`" for operand in _stretched(site, known))
    return f"{names} was stretched from length 1 to {known[site.result]} on axis {site.axis}"
