"""Add reports of stretching to a graph that is about to be compiled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pytensor.graph.basic import Apply, NominalVariable, Variable
from pytensor.graph.traversal import applys_between, graph_inputs

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import Author, SourceLine
from pytensor_bcast.analysis.findings import Finding
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.sites import Operand, Site, Visit, all_alignments, broadcast_sites
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse, may_broadcast
from pytensor_bcast.diagnostics.length_sources import LengthSources
from pytensor_bcast.diagnostics.model_names import ModelNames
from pytensor_bcast.diagnostics.ops import Alarm, Record, ReportStretch
from pytensor_bcast.graphs import holds
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import as_length, axis_length, literal
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.rewrites.editor import Editor
from pytensor_bcast.rewrites.static import remake

if TYPE_CHECKING:
    from pymc import Model

Alarms = dict[Apply, list[tuple[Site, Operand, Alarm]]]


class Watcher:
    """The state of one `watch` block."""

    def __init__(self, action: str, allowed: frozenset[str]) -> None:
        self.action, self.allowed = action, allowed
        #: Lets Python's default filter show a warning once, though several functions give it.
        self.registry: dict[Any, Any] = {}
        #: The functions that `Variable.eval` has compiled in the block.
        self.evaluated: dict[Variable, dict[Any, Any]] = {}
        #: While a sampler runs, the record that all its functions share.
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
        # Some Ops compile their inner graph at their first call. It belongs to another function.
        inner = any(isinstance(v, NominalVariable) for v in inputs) or _has_reports(nodes)
        if inner or not (may_broadcast(nodes) or any(map(_subgraphs, nodes))):
            return None
        scope = analyse(inputs, outputs, Analysis(trust_products=False))
        record, symbols, sources = self._record(), scope.symbols, LengthSources()
        names = ModelNames(list(graph_inputs(outputs)), self.allowed)
        alarms: Alarms = {}
        inner_alarms: dict[tuple[Length, Length], Alarm] = {}
        for site in sorted(broadcast_sites(Visit.walk(scope)), key=lambda site: site.is_repeat):
            visit, decided = site.visit, all(symbols.is_decided(o.length) for o in site.arrays)
            # A sampler's functions would only repeat what was reported for its model.
            if (record.reported or self._is_excused) and decided and not visit.in_branch:
                continue
            for operand in (o for o in site.undeclared() if not names.allows(o)):
                change = operand.length, site.result
                if not site.is_repeat:
                    alarm = _operand_alarm(visit, operand, sources.of(operand), names, record)
                    if visit.parent is not None:
                        inner_alarms.setdefault(change, alarm)
                elif change in inner_alarms:
                    # A gradient may be computed without the node that holds the user's site.
                    alarm = inner_alarms[change]
                else:
                    continue
                alarms.setdefault(visit.node, []).append((site, operand, alarm))
        return _Instrumenter(scope, alarms).run() if alarms else None

    @contextmanager
    def sampling(self, model: "Model") -> Iterator[None]:
        """Report a model's stretches before its sampler starts, and swallowed errors afterwards.

        A sampler may freeze the data into constants, run in other processes, or swallow errors.
        """
        outer, record, is_excused = (self._shared, self._is_excused), self._record(), False
        for found, name, axis, length in _model_stretches(model):
            short = found.axes[0]
            if not self.allowed.isdisjoint([short.dim, *short.names]):
                is_excused = True
            else:
                where = f"the distribution of `{found.variable}`"
                if found.visit is not None and found.visit.outermost.author is Author.USER:
                    where = found.visit.operation
                _alarm(name, axis, short.names[:1] or [name], where, found.line, record)(length)
        self._shared, self._is_excused = record, is_excused
        try:
            yield
        finally:
            self._shared, self._is_excused = outer
            if record.error is not None:
                raise record.error


def _model_stretches(model: "Model") -> Iterator[tuple[Finding, str, int, int]]:
    """Yield the stretches that `check` finds outside branches, with name, axis and new length."""
    # These import PyMC.
    from pytensor_bcast.diagnostics.model_warnings import WarningFinder
    from pytensor_bcast.pymc.model_axes import ModelAxes

    finder = WarningFinder(ModelAxes(model))
    for meeting in (
        m for visit in finder.axes.visits if not visit.in_branch for m in visit.meetings
    ):
        for found in finder.stretches(meeting):
            operand = meeting.site.operands[meeting.operands.index(found.axes[0])]
            yield found, found.stretched[0], operand.axis, meeting.result.length or 0
    for found, axis in finder.observed():
        own, data = found.axes
        if own.length == 1 != data.length:
            yield found, str(found.variable), axis, data.length


def _subgraphs(node: Apply) -> list[Subgraph]:
    """Return the branches of a `cond`, the body of a `while_loop`, or nothing."""
    graphs = getattr(node.op, "graphs", None) or [getattr(node.op, "graph", None)]
    return [graph for graph in graphs if isinstance(graph, Subgraph)]


def _has_reports(nodes: Sequence[Apply]) -> bool:
    return holds(nodes, ReportStretch) or any(
        _has_reports(list(applys_between(graph.inputs, graph.outputs)))
        for node in nodes
        for graph in _subgraphs(node)
    )


def _operand_alarm(
    visit: Visit, operand: Operand, found: Sequence[Operand], names: ModelNames, record: Record
) -> Alarm:
    """Return the alarm for an operand that has its length from `found`."""
    sources, term, line = list(map(names.name, found)), visit.term, visit.line
    if line is None or term is not None or visit.author is Author.GRADIENT:
        term, defined = names.locate(visit, sources)
        line = defined or line
    where = visit.operation if term is None else f"the log-density of `{term}`"
    if sources != [source.name for source in found]:
        # The operand is an expression in a transformed value, which the user would not recognise.
        return _alarm(sources[0], found[0].axis, sources, where, line, record)
    return _alarm(operand.name, operand.axis, sources, where, line, record)


def _alarm(
    name: str,
    axis: int,
    sources: Sequence[str],
    where: str,
    line: SourceLine | None,
    record: Record,
) -> Alarm:
    quoted = describe.listed(f"`{source}`" for source in sources)
    derived = "" if list(sources) == [name] else f" It has that length from {quoted}."
    text = (
        f"`{literal(name)}` was stretched from length 1 to {{0}} on its axis "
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
    node: Apply, inputs: list[Variable], alarms: list[tuple[Site, Operand, Alarm]]
) -> list[Variable]:
    """Return a node's inputs, with a `ReportStretch` tied to each one that is watched."""
    aligned, tied = all_alignments(remake(node, inputs)[0].owner), list(inputs)
    for site, operand, alarm in alarms:
        each = aligned[site.visit.sites.index(site)]
        own = [(i, j) for i, j in each.operands if i == operand.position][:1]
        lengths = [axis_length(inputs[i], j) for i, j in [*own, *each.operands]]
        if each.target is not None:
            lengths[1:] = [as_length(each.target)]
        report = ReportStretch(alarm).make_node(*lengths).outputs
        tied[operand.position] = checked(tied[operand.position], report)
    return tied
