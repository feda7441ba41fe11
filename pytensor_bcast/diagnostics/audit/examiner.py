"""Find the places at which one function's calls stretch an unknown length, or do not fit."""

import sysconfig
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis.describe import SourceLine, library_path
from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.compat import Function
from pytensor_bcast.diagnostics.audit.history import Snapshot
from pytensor_bcast.diagnostics.audit.probe import Probe, Unknown
from pytensor_bcast.diagnostics.audit.restore import Like, Restorer, Retyped
from pytensor_bcast.diagnostics.credit import Author
from pytensor_bcast.diagnostics.findings import fails, listed, stretches_now
from pytensor_bcast.diagnostics.places import Operand, Place, find_places
from pytensor_bcast.diagnostics.values import evaluate
from pytensor_bcast.graphs import holds

#: Where the data decide, so many calls with the same shapes are examined, then one in so many.
FIRST_CALLS, THEN_EVERY = 1000, 100
_REMEMBERED_SHAPES = 1024
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"))


class Definition(NamedTuple):
    """A variable of a PyMC model."""

    name: str
    line: SourceLine | None


@dataclass
class Suspects:
    """The places that calls with certain shapes may have to be listed for."""

    places: list[Place]
    known: Known
    calls: int = 0


@dataclass
class Sighting:
    """A place that stretched, or did not fit, in words."""

    #: The same for a place in every function that holds it.
    key: str
    line: SourceLine | None
    what: str
    fails: bool
    #: Whether it lies in an untaken branch, and counts only if a derivative comes out wrong.
    is_untaken: bool


class Examiner:
    """The graph of one function as it was written, and its places that are not yet listed."""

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
        self.places = _distinct([place for place in find_places(self.scope) if _is_open(place)])
        terms = {place.term for place in self.places} & definitions.keys()
        self._definitions = {term: definitions[term] for term in terms if term}
        self._suspects: dict[Hashable, Suspects] = {}
        # Stock's gradient of `ifelse` works on both branches, and may take its shape from either.
        stand_ins = [node.outputs[0] for node in self.scope.order if type(node.op) is Like]
        behind = set(toposort(stand_ins))
        self._differentiated = {p for p in self.places if [*p.nodes()][-1][1] in behind}
        self._plan_reading()

    def for_outputs(self, n: int) -> "Examiner":
        """Return the examiner for a copy of the function, which may have lost its updates."""
        if n == len(self.graph.outputs):
            return self
        inputs, outputs = self.inputs[: len(self.names)], self.graph.outputs[:n]
        return Examiner(self.names, inputs, outputs, self.mode, self._definitions)

    def _plan_reading(self) -> None:
        """List the inputs whose shapes or values decide the places, and what shows the rest."""
        stack = [n for p in self.places for n in (p.result, *(o.length for o in p.operands))]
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

    def suspects(
        self, function: Function, args: Sequence[Any], kwargs: Mapping[str, object]
    ) -> Suspects:
        """Return the places that a call's shapes do not clear. Repeated ones cost one look-up."""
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
        if (found := self._suspects.get(tuple(key))) is None:
            if len(self._suspects) == _REMEMBERED_SHAPES:
                self._suspects.clear()
            arrays = map(_array, self.given(function, args, kwargs))
            known = evaluate(self.scope, dict(enumerate(arrays)))
            places = [p for p in self.places if _missing(p, known) or _is_hit(p, known)]
            found = self._suspects[tuple(key)] = Suspects(places, known)
        return found

    def confirm(self, suspects: Suspects, values: Sequence[object]) -> Iterator[Sighting | str]:
        """Yield each place that a call which did not raise has hit, or why that is not known."""
        probe = Probe(dict(zip(self.inputs, values, strict=True)), self.scope.outputs)
        known, hits, untaken = dict(suspects.known), [], []
        for place in suspects.places:
            try:
                if self._is_reached(place, probe):
                    for length in _missing(place, known):
                        self._measure(length, known, probe)
                    if _is_hit(place, known):
                        hits.append(place)
                elif place in self._differentiated and _stretched(place, known):
                    self._differentiated.remove(place)
                    untaken.append(place)
            except Unknown as error:
                where, line = self._located(place)
                if line is not None or place.author is Author.USER:
                    yield f"{line or where}\n  was not examined, since {error}."
        for found in (hits, untaken):
            for node in dict.fromkeys(place.node for place in found):
                yield self._sighting([p for p in found if p.node is node], known, found is untaken)
        if hits:
            self.places = [place for place in self.places if place not in hits]
            self._suspects.clear()

    def _is_reached(self, place: Place, probe: Probe) -> bool:
        *inner, (_, outermost) = place.nodes()
        if not self.scope.always_reaches(outermost) and outermost not in probe.reached:
            return False
        if isinstance(outermost.op, Scan) and inner and not probe.value(outermost.inputs[0]):
            return False
        if not all(scope.always_reaches(node) for scope, node in inner):
            raise Unknown("it lies in a branch within an inner graph")
        return True

    def _measure(self, length: Length, known: Known, probe: Probe) -> None:
        """Add a length that depends on the data to `known`, unless its parts do not broadcast."""
        if length in known:
            return
        if length.kind == "join":
            for part in length.args:
                self._measure(part, known, probe)
            if all(part in known for part in length.args):
                if len(longer := {known[part] for part in length.args} - {1}) < 2:
                    known[length] = min(longer, default=1)
            return
        for variable, axis in self._bearers.get(length, ()):
            if variable.owner in probe.reached:
                known[length] = probe.value(variable).shape[axis]
                return
        raise Unknown("a length depends on values that the audit cannot reach")

    def _located(self, place: Place) -> tuple[str, SourceLine | None]:
        """Return what to call a place, and the user's line."""
        if place.term is None:
            return place.operation, place.line
        name, line = self._definitions.get(place.term, (place.term, place.line))
        return _density_of(name), line

    def _sighting(self, places: Sequence[Place], known: Known, is_untaken: bool) -> Sighting:
        """Describe one operation, given its places on the axes that were hit."""
        first = places[0]
        where, line = self._located(first)
        operands = listed(
            f"`{o.name}` of shape {_shape(o, known)}" for p in places for o in p.operands
        )
        what = "; ".join(dict.fromkeys(_event(place, known) for place in places))
        subject: object = where, [o.name for o in first.operands]
        if first.term is not None:
            subject = where
        elif isinstance(first.node.op, RandomVariable) and (name := first.node.outputs[1].name):
            subject = _density_of(name)  # A variable's draws and its density are one place.
        key = repr((line and line[:2], subject))
        failed = any(fails(place, known) for place in places)
        return Sighting(key, line, f"In {where}, with {operands}:\n{what}.", failed, is_untaken)


def _density_of(name: str) -> str:
    return f"the log-density of `{name}`"


def _array(value: object) -> object:
    return np.asarray(value) if isinstance(value, list | tuple | int | float) else value


def _is_open(place: Place) -> bool:
    """Whether a place may stretch an unknown length, or fail."""
    if place.term and any((o.variable.name or "").endswith("_jacobian") for o in place.operands):
        return False  # PyMC may add zeros of another shape, and relies on their being dropped.
    lengths = {place.result, *(o.length for o in place.operands if o.axis >= 0)}
    ones = [o for o in place.operands if o.is_unknown and o.verdict is not Verdict.KEEPS]
    return bool(ones) or len(lengths - {place.scope.symbols.one}) > 1


def _distinct(places: Sequence[Place]) -> list[Place]:
    """Leave out what PyMC's rewrites made of a place that is there as it was written."""

    def is_written(place: Place) -> bool:
        return getattr(place.node.tag, "imported_by", ["init"])[0] in ("init", "None")

    def lengths(place: Place) -> tuple[object, ...]:
        return place.line, place.result

    written = {lengths(place) for place in places if is_written(place)}
    return [place for place in places if is_written(place) or lengths(place) not in written]


def _missing(place: Place, known: Known) -> list[Length]:
    """Return the lengths that only running the graph gives."""
    lengths = [o.length for o in place.operands] + [place.result]
    return [n for n in lengths if n not in known and not place.scope.symbols.is_decided(n)]


def _stretched(place: Place, known: Known) -> list[Operand]:
    stretched = [o for o in place.operands if o.is_unknown and stretches_now(place, o, known)]
    return [operand for operand in stretched if not _is_meant(place, operand)]


def _is_meant(place: Place, operand: Operand) -> bool:
    """Whether a library stretches a length of its own making, such as that of `x[..., :1]`."""
    if place.author is not Author.PYMC and not (place.line and is_installed(place.line.file)):
        return False
    if kinds := {atom.kind for atom in place.scope.symbols.each_atom(operand.length.atoms)}:
        return kinds == {"formula"}
    return not holds(toposort([operand.variable]), Retyped)


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, or to Python."""
    return library_path(file) is not None or file.startswith(_INSTALLED)


def _is_hit(place: Place, known: Known) -> bool:
    return fails(place, known) or bool(_stretched(place, known))


def _shape(operand: Operand, known: Known) -> str:
    lengths = [str(known.get(n, "?")) for n in operand.shape]
    return f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"


def _event(place: Place, known: Known) -> str:
    if fails(place, known):
        lengths = [o.length for o in place.operands] + [place.result] * place.has_target
        found = listed(str(known[n]) for n in lengths if known.get(n, 1) != 1 or n is place.result)
        return (
            f"lengths {found} do not broadcast on axis {place.axis}, and the mismatch was dropped"
        )
    names = listed(f"`{operand.name}`" for operand in _stretched(place, known))
    return f"{names} was stretched from length 1 to {known[place.result]} on axis {place.axis}"
