"""Follow dim names and lengths through a model's generative graph. Nothing is compiled or drawn.

This adds an `Axis` to each operand of the walk in `analysis/sites.py`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import cast

import numpy as np
from pymc import Model
from pymc.data import MinibatchOp
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.simulator import SimulatorRV
from pymc.logprob.abstract import MeasurableOp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import graph_inputs
from pytensor.scalar import Cast
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast import compat, state
from pytensor_bcast.analysis import values
from pytensor_bcast.analysis.describe import Author, SourceLine
from pytensor_bcast.analysis.evaluator import Evaluator, UnknownValue, reached_nodes
from pytensor_bcast.analysis.findings import Finding
from pytensor_bcast.analysis.registry import Alignment
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.sites import Operand, Site, Visit
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse, new_scalar
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import AxisLength, axis_read_by
from pytensor_bcast.pymc import axes
from pytensor_bcast.pymc.axes import SPOILED, Axes, Axis, Misfit, Sources, merged
from pytensor_bcast.pymc.model_registry import line_of

#: Distributions whose parameters only the user's own functions can interpret.
BLACK_BOXES = (CustomDistRV, SimulatorRV)
#: Ops whose output has the elements of their first input.
SAME_ELEMENTS: tuple[type, ...] = (*axes.PASSING, DimShuffle, Cast)
SAME_ELEMENTS += (ScalarFromTensor, TensorFromScalar)
#: The Ops that are run on a model's data, to find the value of an index or of a condition.
_CHEAP = (*SAME_ELEMENTS, *compat.INDEX_READS, Elemwise, CAReduce, Join, Reshape, MakeVector)
_EQUAL = "The lengths must be equal."


@dataclass
class Meeting:
    """A site of a model, with what is known about the axes that meet there."""

    site: Site
    #: One for each of the site's operands.
    operands: list[Axis]
    #: What the operands stretch to. Without it, they stretch to one another.
    target: Axis | None = None

    @property
    def axes(self) -> list[Axis]:
        return [*([self.target] if self.target else []), *self.operands]

    @cached_property
    def clash(self) -> tuple[Axis, Axis] | None:
        """Two axes whose lengths do not fit, if there are any."""
        rivals = [a for a in self.axes if self.site.is_strict or a.length != 1 or a is self.target]
        rivals = [axis for axis in rivals if axis.length is not None]
        return next(((rivals[0], a) for a in rivals if a.length != rivals[0].length), None)

    @cached_property
    def result(self) -> Axis:
        if self.target is None:
            return SPOILED if self.clash else merged(self.axes)
        if self.clash or self.target.dim or self.target.length in (1, None):
            return self.target
        return merged(self.axes)

    @property
    def stretched(self) -> list[Axis]:
        """The axes that have length 1, and another length afterwards."""
        if self.clash or self.result.length in (1, None):
            return []
        return [axis for axis in self.operands if axis.length == 1]

    def name(self, axis: Axis) -> str:
        """Return what the user calls the operand that has an axis, or "" for a target."""
        visit, pairs = self.site.visit, zip(self.site.operands, self.operands, strict=True)
        text = next((operand.name for operand, own in pairs if own == axis), "")
        is_written = (
            visit.author is Author.USER and visit.parent is None and not self.site.is_strict
        )
        is_clear = is_written and 0 < len(text) <= 40 and "..." not in text
        return text if is_clear or not axis.names else axis.names[-1]

    def quoted(self, axis: Axis) -> str:
        """Return `name` for a message, with the variable that the length comes from."""
        visit, text = self.site.visit, self.name(axis)
        if not text:
            return f"`{visit.owner.name}`" if visit.node is visit.owner.owner else "the target"
        source = axis.misfit.name if axis.misfit else next(iter(axis.names), text)
        return f"`{text}`" + ("" if source == text else f" (through `{source}`)")


@dataclass(eq=False)
class ModelVisit(Visit):
    """A node of a model, with the axes of its inputs and outputs."""

    frame: "_Frame" = field(init=False)
    inputs: list[Axes] = field(default_factory=list)
    meetings: list[Meeting] = field(default_factory=list)
    outputs: list[Axes] = field(default_factory=list)
    #: The shape that the node is told to give its input, if the input cannot take it.
    impossible: tuple[int, ...] | None = None

    @property
    def where(self) -> str:
        """What a message calls the operation."""
        is_inside = isinstance(self.outermost.node.op, MeasurableOp)
        is_inside |= self.author is Author.DISTRIBUTION
        return "its distribution" if is_inside else self.operation

    @property
    def doubled_dim(self) -> str | None:
        """A dim that broadcasting puts on two axes, and that no operand has twice."""
        dims = [m.result.dim for m in self.meetings if not m.site.is_strict and not m.target]
        for dim in filter(None, dims):
            had = max(sum(axis.dim == dim for axis in own) for own in self.inputs)
            if dims.count(dim) > max(had, 1):
                return dim
        return None

    @property
    def is_certain(self) -> bool:
        """Whether its lengths must fit: any branch that holds it is taken for these data."""
        graph = self.scope.graph
        reached = self.node in self.frame.certain and (graph is None or graph.checked_outside)
        return reached and (self.parent is None or self.parent.is_certain)

    @property
    def is_possible(self) -> bool:
        """Whether it may be evaluated: it lies in no branch that the data leave untaken."""
        return self.node in self.frame.possible and (self.parent is None or self.parent.is_possible)


def model_inputs(model: Model, extra: Sequence[Variable] = ()) -> list[Variable]:
    """Return the variables without an owner, constants aside, that a model and `extra` read."""
    observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    outputs = [*model.named_vars.values(), *observed, *model.dim_lengths.values(), *extra]
    return [v for v in graph_inputs(outputs) if not isinstance(v, Constant)]


class ModelAxes:
    """The axes of every expression in a model.

    Parameters
    ----------
    data : mapping, optional
        Arrays, or objects with a `shape`, to take in place of the values of shared variables.
    extra : mapping, optional
        More graphs to walk, each with the model's variable that it belongs to.
    """

    def __init__(
        self,
        model: Model,
        data: Mapping[Variable, object] | None = None,
        extra: Mapping[Variable, Variable] | None = None,
    ) -> None:
        self.model = model
        self.names = {variable: name for name, variable in model.named_vars.items()}
        self.dims_by_length = {length: dim for dim, length in model.dim_lengths.items()}
        owners = {variable: variable for variable in self.names}
        for rv in model.observed_RVs:
            owners.setdefault(model.rvs_to_values[rv], rv)
        owners = {**owners, **{v: rv for v, rv in (extra or {}).items() if v not in owners}}
        inputs = model_inputs(model, list(extra or ()))
        self._given = values.shared_values(inputs)
        self._given |= {i: data[v] for i, v in enumerate(inputs) if data and v in data}
        self._known: values.Known = {}
        self._n_evaluated = 0
        #: For each axis that is declared on a dim: the variable, position, axis and dim.
        self.declarations: list[tuple[Variable, int, Axis, Axis]] = []
        with state.explicit_graph(False):
            analysis = Analysis(trust_products=False, trust_checks=False, reads_marks=False)
            self.scope = analyse(inputs, [*owners, *self.dims_by_length], analysis)
            self._dim_axes = self._measure_dims(inputs)
            #: The visits of the outermost graph, and those of inner graphs too.
            self.outer_visits = ModelVisit.walk(self.scope, owners)
            self.visits = [each for visit in self.outer_visits for each in visit.subtree()]
            for visit in self.visits:
                visit.owner = owners[visit.owner]
            self._frame = _Frame(self, self.scope, None)
            self._frame.evaluator.values.update({inputs[i]: v for i, v in self._given.items()})
            for variable in (v for v in self.names if v.owner is None):
                self.of(variable)
            self._frame.run(self.outer_visits)
        # The core of a `Blockwise` gets no axes.
        self.visits = [visit for visit in self.visits if hasattr(visit, "frame")]

    def of(self, variable: Variable) -> Axes:
        """Return the axes of a variable of the outermost graph."""
        return self._frame.axes(variable)

    def dim_names(self, variable: Variable) -> list[str | None]:
        """Return the dim of each of a variable's axes. One of an inner graph has none."""
        found = self._frame.found.get(variable)
        return [None] * variable.type.ndim if found is None else [axis.dim for axis in found]

    def with_data(self, rv: Variable) -> list[tuple[Axis, Axis]]:
        """Pair the axes of an observed variable with those of its data."""
        value = self.model.rvs_to_values[rv]
        given = self.of(value)
        if hasattr(value.type, "dims") and hasattr(rv.type, "dims"):
            by_dim = dict(zip(value.type.dims, given, strict=True))
            given = tuple(by_dim.get(dim, Axis()) for dim in rv.type.dims)
        return list(zip(self.of(rv), given, strict=False))

    @property
    def known(self) -> values.Known:
        """The values that the symbolic lengths have for the model's data."""
        lengths = self.scope.symbols.lengths
        values.extend(self._known, lengths[self._n_evaluated :], self._given)
        self._n_evaluated = len(lengths)
        return self._known

    def measured(self, length: Length) -> Axis:
        """Return a symbolic length as an axis without a dim."""
        n = self.known.get(length)
        return Axis(None if n is None or n < 0 else n, declared=length.kind == "constant")

    def finding(
        self, verdict: str, at: Meeting | ModelVisit | Variable, problem: str, fix: str
    ) -> Finding:
        """Return a finding that is located at a site, at a node, or at a variable as a whole."""
        found = Finding(verdict, problem, fix)
        line: SourceLine | None = None
        if isinstance(at, Meeting):
            found.sites, at = [at.site], cast(ModelVisit, at.site.visit)
            found.problem = f"in {at.where}, on axis {found.sites[0].axis}, {problem}"
        if isinstance(at, ModelVisit):
            found.visit, found.is_certain, line, at = at, at.is_certain, at.line, at.owner
        found.variable, found.line = self.names[at], line or line_of(self.model, at)
        return found

    def _measure_dims(self, inputs: Sequence[Variable]) -> dict[str | None, Axis]:
        """Analyse the dims alone: in the model, even a failing equality check unifies lengths."""
        lengths = self.model.dim_lengths
        scope = analyse(inputs, list(lengths.values()), Analysis(trust_products=False))
        found = {dim: scope.scalar(length) for dim, length in lengths.items()}
        known = values.evaluate(scope, self._given)
        return {d: Axis(known.get(n), d, declared=n.kind == "constant") for d, n in found.items()}

    def dim_axis(self, dim: str | None) -> Axis | None:
        """Return a dim as an axis, or None if the model has no such dim."""
        return self._dim_axes.get(dim)

    def dims_of(self, variable: Variable) -> Sequence[str | None]:
        """Return the dims that a variable is declared on."""
        dims = self.model.named_vars_to_dims.get(self.names.get(variable), ())
        return dims if len(dims) == len(getattr(variable.type, "shape", ())) else ()

    def declare(self, variable: Variable, found: Axes) -> Axes:
        """Put the name and the dims of one of the model's variables on its axes."""
        name, dims, result = self.names[variable], self.dims_of(variable), []
        is_data = variable in self.model.data_vars
        for position, axis in enumerate(found):
            dim = self.dim_axis(dims[position]) if dims else None
            new = replace(axis, names=tuple(dict.fromkeys([*axis.names, name])))
            if variable in self.model.rvs_to_values and not axis.misfit:
                new = replace(axis, names=(name,))
            if dim is not None and dim.dim is not None:
                self.declarations.append((variable, position, axis, dim))
                if axis.length is None or dim.length is None or axis.length == dim.length:
                    new = replace(new, dim=dim.dim)
                else:
                    misfit = Misfit(name, position, axis.length, dim.dim, dim.length, is_data)
                    label = dim.dim if is_data else axis.dim
                    new = replace(new, dim=label, misfit=axis.misfit or misfit)
            result.append(new)
        return tuple(result)


class _Frame:
    """Gives axes to the variables of one graph: the model's, or the one inside a node."""

    def __init__(self, model: ModelAxes, scope: Scope, parent: ModelVisit | None) -> None:
        self.model, self.scope, self.parent = model, scope, parent
        self.found: dict[Variable, Axes] = {}
        #: The axes whose lengths are the elements of an integer scalar or vector.
        self.lengths: dict[Variable, Sources] = {}
        self.evaluator = Evaluator({}, _is_cheap, self._outer_value)

    def _outer_value(self, variable: Variable) -> object:
        """Return the value of an inner input, if it is the same in every step."""
        graph = self.scope.graph
        if graph is not None and self.parent is not None and variable in graph.inputs:
            position = graph.inputs.index(variable)
            source, node = graph.sources[position], self.parent.node
            if source is not None and position in graph.invariant:
                if node.inputs[source].type.ndim == variable.type.ndim:
                    return self.parent.frame.evaluator.value(node.inputs[source])
        raise UnknownValue(f"the data do not give the value of `{variable}`")

    def _reached(self, with_open_branches: bool) -> set[Apply]:
        def operands(node: Apply) -> list[Variable]:
            try:
                return self.evaluator.operands(node)
            except UnknownValue:
                return node.inputs if with_open_branches else node.inputs[:1]

        return reached_nodes(self.scope.outputs, operands) & self.scope.regions.keys()

    @cached_property
    def certain(self) -> set[Apply]:
        """The nodes that are evaluated whenever the graph is, for the model's data."""
        return self._reached(with_open_branches=False)

    @cached_property
    def possible(self) -> set[Apply]:
        """The nodes that may be evaluated, for the model's data."""
        return self._reached(with_open_branches=True)

    def axes(self, variable: Variable) -> Axes:
        if variable not in self.found:
            self._set(variable, ())
        return self.found[variable]

    def elements(self, variable: Variable) -> Axes:
        """Return the axes whose lengths are the elements of an integer variable."""
        if (dim := self.model.dims_by_length.get(variable)) and (axis := self.model.dim_axis(dim)):
            return (axis,)
        followed, items = self.lengths.get(variable, ()), self.scope.items(variable) or ()
        if len(followed) != len(items):
            followed = [SPOILED if SPOILED in followed else None] * len(items)
        return tuple(a or self.model.measured(n) for a, n in zip(followed, items, strict=True))

    def _set(self, variable: Variable, sources: Sources, spoiled: bool = False) -> None:
        self.scope.shape(variable)
        lengths, result = self.scope.shapes[variable], []
        if len(sources) != len(lengths):
            sources = [None] * len(lengths)
        for source, length in zip(sources, lengths, strict=True):
            own = self.model.measured(length)
            if source is None:
                source = SPOILED if spoiled else own
            elif source.length is None and not source.spoiled:
                source = replace(source, length=own.length)
            result.append(source)
        for i, dim in enumerate(getattr(variable.type, "dims", ())):
            # A slice of an xtensor keeps the name of its dim.
            whole = self.model.dim_axis(dim)
            if not result[i].misfit:
                is_whole = whole is not None and whole.length == result[i].length
                result[i] = replace(result[i], dim=dim if is_whole else None)
        self.found[variable] = tuple(result)
        if variable in self.model.names:
            self.found[variable] = self.model.declare(variable, tuple(result))

    def run(self, visits: Sequence[ModelVisit]) -> None:
        for visit in visits:
            self._visit(visit)

    def _visit(self, visit: ModelVisit) -> None:
        node = visit.node
        visit.frame, visit.inputs = self, list(map(self.axes, node.inputs))
        sources: Sequence[Sources] = []
        # The rules call `infer_shape` of any Op, which may raise anything. Such a node gets new
        # axes, and no faults.
        with suppress(Exception):
            visit.meetings = list(self._meetings(visit))
            sources = self._sources(visit)
            self._follow_lengths(visit)
            visit.impossible = self._impossible(visit)
        given = [*visit.inputs, *(self.lengths.get(v, ()) for v in node.inputs)]
        spoiled = any(axis and axis.spoiled for each in given for axis in each)
        for i, out in enumerate(node.outputs):
            shape = self.scope.shape(out)
            own = sources[i] if i < len(sources) and len(sources[i]) == len(shape) else ()
            own = [
                SPOILED if visit.impossible is not None else axis or self._as_long(visit, length)
                for axis, length in zip(own or [None] * len(shape), shape, strict=True)
            ]
            self._set(out, own, spoiled)
            if spoiled and out not in self.lengths and out in self.scope.values:
                self.lengths[out] = [SPOILED]
        visit.outputs = [self.found[out] for out in node.outputs]

    def _as_long(self, visit: ModelVisit, length: Length) -> Axis | None:
        """Return the merged axes of a node's inputs that are proved to have this length."""
        found = []
        for v, own in zip(visit.node.inputs, visit.inputs, strict=True):
            pairs = [*zip(self.scope.shape(v), own, strict=True)]
            if v in self.lengths or v in self.model.dims_by_length:
                pairs += zip(self.scope.items(v) or (), self.elements(v), strict=False)
            found += [axis for n, axis in pairs if n is length and n.kind != "constant"]
        return merged(found) if found else None

    def _impossible(self, visit: ModelVisit) -> tuple[int, ...] | None:
        node, before = visit.node, [axis.length for own in visit.inputs[:1] for axis in own]
        if not isinstance(node.op, Reshape | SpecifyShape) or None in before:
            return None
        lengths = self.scope.shapes[node.outputs[0]]
        if isinstance(node.op, Reshape):
            if SPOILED in self.elements(node.inputs[1]):
                return None
            lengths = self.scope.items(node.inputs[1]) or lengths
        after = [n for n in map(self.model.known.get, lengths) if n is not None]
        old, new = prod(n or 0 for n in before), prod(after)
        fits = old == new or (-1 in after and (not new or old % new == 0))
        fits = fits if isinstance(node.op, Reshape) else before == after
        return None if fits or len(after) < len(lengths) else tuple(after)

    def _meetings(self, visit: ModelVisit) -> Iterator[Meeting]:
        node, op = visit.node, visit.node.op

        def meeting(site: Site, target: Axis | None = None) -> Meeting:
            return Meeting(site, [visit.inputs[i][j] for i, j in site.alignment.operands], target)

        if isinstance(op, BLACK_BOXES):
            return
        if isinstance(op, RandomVariable | Alloc):
            size = self._size(visit)
            yield from (
                meeting(s, size[s.axis] if size else None) for s in visit.sites if not s.is_strict
            )
            return
        if isinstance(op, MixtureRV) and len(node.inputs) == 3 and visit.inputs[1]:
            weights, axis = visit.inputs[1][-1], len(visit.inputs[2]) - op.ndim_supp - 1
            if visit.inputs[2][axis].length == 1 and weights.length != 1:
                yield meeting(visit.site(Alignment(axis, ((2, axis),))), weights)
        for site in visit.sites:
            target = site.alignment.target
            yield meeting(site, None if target is None else self._length(target))
        equal: dict[object, list[tuple[int, int]]] = {}
        for i, labels in enumerate(axes.core_labels(node)):
            for j, label in enumerate(labels, len(visit.inputs[i]) - len(labels)):
                equal.setdefault(label, []).append((i, j))
        if isinstance(op, Join) and (joined := axes.joined(node))[0] is not None:
            others = set(range(node.outputs[0].type.ndim)) - {joined[0]}
            equal = {j: [(i, j) for i in joined[1]] for j in sorted(others)}
        if isinstance(op, MinibatchOp):
            equal[0] = [(i, 0) for i, own in enumerate(visit.inputs) if own]
        for operands in equal.values():
            if operands[1:]:
                yield meeting(
                    visit.site(Alignment(operands[0][1], tuple(operands), refusal=_EQUAL))
                )

    def _length(self, variable: Variable) -> Axis:
        length = new_scalar(self.scope, variable)
        return next(iter(self.elements(variable)), None) or self.model.measured(length)

    def _size(self, visit: ModelVisit) -> Axes:
        """Return the axes that an `Alloc` or a random variable is asked to have."""
        node = visit.node
        if isinstance(node.op, Alloc):
            return tuple(map(self._length, node.inputs[1:]))
        if not isinstance(node.inputs[1].type, TensorType):
            return ()
        size = list(self.elements(node.inputs[1]))
        for i, name in enumerate(self.model.dims_of(node.outputs[-1])[: len(size)]):
            dim = self.model.dim_axis(name)
            if dim is not None and size[i].dim is None and dim.length == size[i].length:
                size[i] = replace(size[i], dim=name)
        return tuple(size)

    def _sources(self, visit: ModelVisit) -> Sequence[Sources]:
        node, op = visit.node, visit.node.op
        loose = [each for each in visit.meetings if not each.site.is_strict]
        met = tuple(each.result for each in loose)
        if isinstance(op, RandomVariable | Alloc):
            batch = list(self._size(visit) or met)
            for each in loose:
                batch[each.site.axis] = each.result
            return [batch] if isinstance(op, Alloc) else [(), [*batch, *self._support(visit)]]
        if isinstance(op, BroadcastTo):
            new = {each.site.axis: each.result for each in loose}
            return [[new.get(i, axis) for i, axis in enumerate(visit.inputs[0])]]
        if isinstance(op, MinibatchRandomVariable):
            return visit.inputs[:1]
        if isinstance(op, MixtureRV) and met:
            return []  # The density stretches one component over the weights. A draw does not.
        if node in self.scope.inner and not isinstance(op, Blockwise):
            return self._enter(visit, self.scope.inner[node])
        if any(hasattr(v.type, "dims") for v in (*node.inputs[:1], *node.outputs)):
            return [self._by_dim_name(visit, out) for out in node.outputs]
        if met and [site.alignment.in_outputs for site in visit.sites] == [True] * len(met):
            if all(out.type.ndim == len(met) for out in node.outputs):
                return [met] * len(node.outputs)
        if not any(visit.inputs) or not any(getattr(v.type, "ndim", 0) for v in node.outputs):
            return []
        found = axes.sources(op, node, visit.inputs, met)
        clashing = [axis for each in visit.meetings if each.clash for axis in each.axes]
        return [[SPOILED if axis in clashing else axis for axis in each] for each in found]

    def _support(self, visit: ModelVisit) -> Sources:
        """Return the axes of a draw that its parameters' core axes give."""
        op = visit.node.op
        labelled: dict[str, Axis] = {}
        for labels, own in zip(op.inputs_sig, visit.inputs[2:], strict=False):
            labelled = dict(zip(labels[::-1], own[::-1], strict=False)) | labelled
        if isinstance(op, BLACK_BOXES):
            return [Axis()] * op.ndim_supp
        return [labelled.get(label) for label in op.output_sig]

    def _by_dim_name(self, visit: ModelVisit, out: Variable) -> Sources:
        """Return the axes of an xtensor Op's output: those of the inputs, if lengths are kept."""
        node = visit.node
        if not all(hasattr(v.type, "dims") for v in (*node.inputs[:1], out)):
            return visit.inputs[0] if len(node.inputs) == 1 else ()
        kept: dict[str, list[Axis]] = {}
        wanted = set(zip(out.type.dims, self.scope.shape(out), strict=True))
        for v, own in zip(node.inputs, visit.inputs, strict=True):
            for dim, n, axis in zip(
                getattr(v.type, "dims", ()), self.scope.shape(v), own, strict=False
            ):
                if (dim, n) in wanted:
                    kept.setdefault(dim, []).append(axis)
        return [merged(kept[dim]) if dim in kept else None for dim in out.type.dims]

    def _enter(self, visit: ModelVisit, scope: Scope) -> Sequence[Sources]:
        graph, inner = scope.graph, _Frame(self.model, scope, visit)
        assert graph is not None
        for i, (variable, source) in enumerate(zip(graph.inputs, graph.sources, strict=True)):
            outer = () if source is None else visit.inputs[source]
            inner._set(variable, outer[len(outer) - getattr(variable.type, "ndim", 0) :])
            if source is not None and i in graph.invariant:
                inner.lengths[variable] = self.elements(visit.node.inputs[source])
        inner.run(visit.children)
        for read, write in graph.states:
            ends = graph.inputs[read], graph.outputs[write]
            for j in range(ends[0].type.ndim):
                operands = [Operand(scope, v, j) for v in ends]
                site = Site(visit, Alignment(j, (), refusal=_EQUAL), operands)
                visit.meetings.append(Meeting(site, [inner.axes(v)[j] for v in ends]))
        results: list[Sources] = []
        for out, origin in zip(visit.node.outputs, graph.origins, strict=True):
            last: Axes = ()
            if origin.outer_input is not None:
                last = visit.inputs[origin.outer_input]
            elif origin.inner_output is not None:
                last = inner.axes(graph.outputs[origin.inner_output])
            results.append([*[None] * (getattr(out.type, "ndim", 0) - len(last)), *last])
        return results

    def _follow_lengths(self, visit: ModelVisit) -> None:
        """Record, for a shape or a part of one, the axis whose length each element is."""
        node, op, out = visit.node, visit.node.op, visit.node.outputs[0]
        if isinstance(op, Shape | Shape_i | AxisLength):
            own = self.axes(node.inputs[0])
            self.lengths[out] = own = own if isinstance(op, Shape) else (own[axis_read_by(op)],)
            if None not in (lengths := [axis.length for axis in own]):
                self.evaluator.values[out] = np.array(lengths, "int64").reshape(out.type.shape)
        elif out not in self.scope.values:
            pass
        elif isinstance(op, MakeVector | Join):
            parts = [node.inputs[i] for i in axes.joined(node)[1]] if isinstance(op, Join) else None
            self.lengths[out] = [axis for v in parts or node.inputs for axis in self.elements(v)]
        elif isinstance(op, Subtensor):
            [index], whole = Indexing.of(node).keys, self.elements(node.inputs[0])
            if isinstance(index, slice):
                bounds = index.start, index.stop, index.step
                self.lengths[out] = whole[slice(*map(self._constant, bounds))]
            elif (position := self._constant(index)) is not None:
                self.lengths[out] = [whole[position]]
        elif isinstance(getattr(op, "scalar_op", op), SAME_ELEMENTS):
            self.lengths[out] = self.elements(node.inputs[0])
        elif any(found := [self._as_long(visit, n) for n in self.scope.values[out]]):
            self.lengths[out] = found

    def _constant(self, index: object) -> int | None:
        if not isinstance(index, Variable):
            return index if isinstance(index, int) else None
        return self.model.known[self.scope.scalar(index)]


def _is_cheap(op: Op) -> bool:
    return isinstance(op, _CHEAP)
