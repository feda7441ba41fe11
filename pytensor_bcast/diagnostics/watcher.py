"""Add reports of stretching to a graph that is about to be compiled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pytensor.graph.basic import Apply, NominalVariable, Variable
from pytensor.graph.traversal import applys_between, graph_inputs

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse, may_broadcast
from pytensor_bcast.diagnostics.advice import Origins
from pytensor_bcast.diagnostics.control_flow import subgraphs
from pytensor_bcast.diagnostics.credit import Author
from pytensor_bcast.diagnostics.findings import fails, listed, stretches_now
from pytensor_bcast.diagnostics.model_names import ModelNames
from pytensor_bcast.diagnostics.models import ModelGraph
from pytensor_bcast.diagnostics.ops import Alarm, Record, ReportStretch
from pytensor_bcast.diagnostics.places import Operand, Place, find_places, stretchable
from pytensor_bcast.graphs import holds
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import as_length, axis_length, literal
from pytensor_bcast.rewrites.editor import Editor
from pytensor_bcast.rewrites.static import remake

if TYPE_CHECKING:
    from pymc import Model

Alarms = dict[Apply, list[tuple[Place, Operand, Alarm]]]


class Watcher:
    """The state of one `watch` block."""

    def __init__(self, action: str, allowed: frozenset[str]) -> None:
        self.action, self.allowed = action, allowed
        #: Lets Python's default filter show a warning once, though several functions give it.
        self.registry: dict[Any, Any] = {}
        #: The functions that `Variable.eval` has compiled in the block.
        self.evaluated: dict[Variable, dict[Any, Any]] = {}
        #: While a sampler runs, the one record of all its functions.
        self._shared: Record | None = None
        #: Whether the model that is being sampled has a stretch that is allowed.
        self._is_excused = False

    def _record(self) -> Record:
        return self._shared or Record(self.action, self.registry)

    def instrument(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> list[Variable] | None:
        """Return outputs that report each stretch of an unknown length, or None if none can."""
        nodes = list(applys_between(inputs, outputs))
        # Some Ops compile their inner graph when they first run. It is part of an older function.
        inner = any(isinstance(v, NominalVariable) for v in inputs) or _has_reports(nodes)
        if inner or not (may_broadcast(nodes) or any(map(subgraphs, nodes))):
            return None
        scope = analyse(inputs, outputs, Analysis(trust_products=False))
        record, symbols, origins = self._record(), scope.symbols, Origins()
        names = ModelNames(list(graph_inputs(outputs)), self.allowed)
        alarms: Alarms = {}
        inner_alarms: dict[tuple[Length, Length], Alarm] = {}
        for place in sorted(find_places(scope, repeats=True), key=lambda place: place.is_repeat):
            decided = all(symbols.is_decided(o.length) for o in place.operands)
            # A sampler's functions would repeat, in other words, what its model has reported.
            if (record.reported or self._is_excused) and decided and not place.in_branch:
                continue
            for operand in _watched(place):
                if names.allows(place, operand):
                    continue
                change = operand.length, place.result
                if not place.is_repeat:
                    alarm = _alarm(place, operand, record, origins, names)
                    if place.scope is not scope:
                        inner_alarms.setdefault(change, alarm)
                elif change in inner_alarms:
                    # A gradient may do without the node that holds the user's place.
                    alarm = inner_alarms[change]
                else:
                    continue
                alarms.setdefault(place.node, []).append((place, operand, alarm))
        return _Instrumenter(scope, alarms).run() if alarms else None

    @contextmanager
    def sampling(self, model: "Model") -> Iterator[None]:
        """Report what stretches in a model before its sampler starts, and what it hides after.

        A sampler may freeze the data into constants, run in other processes, or swallow errors.
        """
        outer, record = (self._shared, self._is_excused), self._record()
        graph, origins = ModelGraph(model, {}), Origins()
        names, is_excused = ModelNames([], self.allowed, model), False
        for place in graph.places():
            if not place.in_branch and not fails(place, graph.known):
                for operand in _watched(place):
                    if not stretches_now(place, operand, graph.known):
                        continue
                    if names.allows(place, operand):
                        is_excused = True
                    else:
                        _alarm(place, operand, record, origins, names)(graph.known[place.result])
        self._shared, self._is_excused = record, is_excused
        try:
            yield
        finally:
            self._shared, self._is_excused = outer
            if record.error is not None:
                raise record.error


def _has_reports(nodes: Sequence[Apply]) -> bool:
    return holds(nodes, ReportStretch) or any(
        _has_reports(list(applys_between(graph.inputs, graph.outputs)))
        for node in nodes
        for graph in subgraphs(node)
    )


def _watched(place: Place) -> Iterator[Operand]:
    """Yield the operands that may stretch although their types do not say so."""
    for operand in place.operands:
        if operand.is_unknown and operand.verdict is not Verdict.KEEPS:
            # Distributions stretch slices of their own making, such as `x[..., :1]`, on purpose.
            kinds = {atom.kind for atom in place.scope.symbols.each_atom(operand.length.atoms)}
            if place.author is not Author.PYMC or kinds - {"formula"}:
                yield operand


def _alarm(
    place: Place, operand: Operand, record: Record, origins: Origins, names: ModelNames
) -> Alarm:
    found = origins.of(place.scope, operand)
    sources, subject, term, line = (
        list(map(names.name, found)),
        operand.name,
        place.term,
        place.line,
    )
    if line is None or term is not None or place.author is Author.GRADIENT:
        term, defined = names.locate(place, sources)
        line = defined or line
    if any(name != origin.name for name, origin in zip(sources, found, strict=True)):
        subject = sources[0]  # The expression is over a transformed value, and says nothing.
    where = place.operation if term is None else f"the log-density of `{term}`"
    quoted = listed(f"`{name}`" for name in sources)
    derived = "" if sources == [subject] else f" It has that length from {quoted}."
    axis = operand.axis if subject == operand.name else found[0].axis
    text = (
        f"`{literal(subject)}` was stretched from length 1 to {{0}} on its axis "
        f"{axis}, in {literal(where)}.{literal(derived)} If that is meant, declare the "
        "length with pt.specify_broadcastable. If not, give it its full length."
    )
    return Alarm(describe.located(text, line), line and line[:2], record)


class _Instrumenter(Editor):
    """Rebuilds a graph with a `ReportStretch` before each operand that has an alarm."""

    def __init__(self, scope: Scope, alarms: Alarms) -> None:
        super().__init__(scope)
        self.alarms = alarms

    def enter(self, scope: Scope) -> Editor:
        return _Instrumenter(scope, self.alarms)

    def visit(self, node: Apply) -> Sequence[Variable]:
        inputs = list(map(self.value, node.inputs))
        if node in self.alarms:
            inputs = _with_reports(node, inputs, self.alarms[node])
        return self.copy(node, inputs)


def _with_reports(
    node: Apply, inputs: list[Variable], alarms: list[tuple[Place, Operand, Alarm]]
) -> list[Variable]:
    """Return a node's inputs, with a `ReportStretch` tied to each one that is watched."""
    aligned, tied = stretchable(remake(node, inputs)[0].owner), list(inputs)
    for place, operand, alarm in alarms:
        each = aligned[place.index]
        own = [(i, j) for i, j in each.operands if i == operand.position][:1]
        lengths = [axis_length(inputs[i], j) for i, j in [*own, *each.operands]]
        if each.target is not None:
            lengths[1:] = [as_length(each.target)]
        report = ReportStretch(alarm).make_node(*lengths).outputs
        tied[operand.position] = checked(tied[operand.position], report)
    return tied
