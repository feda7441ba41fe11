"""Follow dim names and lengths through a model's generative graph. Nothing is compiled or drawn."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from pymc.data import MinibatchOp
from pymc.distributions.custom import CustomDistRV
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.simulator import SimulatorRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Cast
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast import state
from pytensor_bcast.analysis import values
from pytensor_bcast.analysis.registry import Alignment, align_leading, alignments
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse, new_scalar
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import AxisLength, axis_read_by
from pytensor_bcast.pymc import axes
from pytensor_bcast.pymc.axes import SPOILED, Axes, Axis, Misfit, Sources, merged

if TYPE_CHECKING:
    from pymc import Model

#: Distributions whose parameters only the user's own functions can interpret.
BLACK_BOXES = (CustomDistRV, SimulatorRV)


class Operand(NamedTuple):
    variable: Variable
    #: The position of `axis` among the variable's axes.
    position: int
    axis: Axis


@dataclass
class Meeting:
    """Axes that one operation lines up."""

    position: int
    operands: list[Operand]
    #: What the operands stretch to. Without it, they stretch to one another.
    target: Axis | None = None
    #: Whether the lengths must be equal.
    strict: bool = False

    @property
    def axes(self) -> list[Axis]:
        return [*([self.target] if self.target else []), *(o.axis for o in self.operands)]

    @property
    def clash(self) -> tuple[Axis, Axis] | None:
        """Two axes whose lengths do not fit, if there are any."""
        rivals = [
            axis
            for axis in self.axes
            if axis.length is not None and (self.strict or axis.length != 1 or axis is self.target)
        ]
        return next(((rivals[0], a) for a in rivals if a.length != rivals[0].length), None)

    @property
    def result(self) -> Axis:
        if self.target is None:
            return SPOILED if self.clash else merged(self.axes)
        if self.clash or self.target.dim or self.target.length in (1, None):
            return self.target
        return merged(self.axes)

    @property
    def stretched(self) -> list[Axis]:
        """The axes that have length 1, and another one afterwards."""
        if self.clash or self.result.length in (1, None):
            return []
        return [o.axis for o in self.operands if o.axis.length == 1]


@dataclass(eq=False)
class Step:
    """One node, as it is reached from the model."""

    node: Apply
    scope: Scope
    #: The step whose inner graph holds this one.
    parent: "Step | None"
    #: The first variable of the model that needs it.
    owner: Variable
    inputs: list[Axes]
    meetings: list[Meeting] = field(default_factory=list)
    outputs: list[Axes] = field(default_factory=list)
    #: The shape that the node is told to give its input, if the input cannot take it.
    impossible: tuple[int, ...] | None = None

    @property
    def outermost(self) -> "Step":
        return self if self.parent is None else self.parent.outermost

    @property
    def doubled_dim(self) -> str | None:
        """A dim that broadcasting puts on two axes, and that no operand has twice."""
        dims = [each.result.dim for each in self.meetings if not each.strict and not each.target]
        for dim in filter(None, dims):
            had = max(sum(axis.dim == dim for axis in own) for own in self.inputs)
            if dims.count(dim) > max(had, 1):
                return dim
        return None

    @property
    def is_certain(self) -> bool:
        """Whether its lengths must fit whichever way the model's conditions go."""
        graph = self.scope.graph
        reached = self.scope.always_reaches(self.node) and (graph is None or graph.checked_outside)
        return reached and (self.parent is None or self.parent.is_certain)


class ModelAxes:
    """The axes of every expression in a model.

    Parameters
    ----------
    data : mapping, optional
        Arrays, or objects with a `shape`, to take in place of the values of shared variables.
    """

    def __init__(self, model: "Model", data: Mapping[Variable, object] | None = None) -> None:
        self.model = model
        self.names = {variable: name for name, variable in model.named_vars.items()}
        self.dims_by_length = {length: dim for dim, length in model.dim_lengths.items()}
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        outputs = [*self.names, *observed, *self.dims_by_length]
        inputs = [v for v in graph_inputs(outputs) if not isinstance(v, Constant)]
        self.given = values.shared_values(inputs)
        self.given |= {i: data[v] for i, v in enumerate(inputs) if data and v in data}
        self.known: values.Known = {}
        self._n_evaluated = 0
        self.steps: list[Step] = []
        #: Each axis of a model's variable that is declared on a dim: as it came, and the dim's.
        self.declarations: list[tuple[Variable, int, Axis, Axis]] = []
        with state.explicit_graph(False):
            analysis = Analysis(trust_products=False, trust_checks=False, reads_marks=False)
            self.scope = analyse(inputs, outputs, analysis)
            self._dim_axes = self._measure_dims(inputs)
            self._walk = _Walk(self, self.scope, None)
            for variable in self.names:
                self._walk.reach([variable, model.rvs_to_values.get(variable, variable)], variable)

    def of(self, variable: Variable) -> Axes:
        """Return the axes of a variable of the outermost graph."""
        return self._walk.axes(variable)

    def has(self, variable: Variable) -> bool:
        """Whether a variable belongs to the outermost graph."""
        return variable in self._walk.found

    def with_data(self, rv: Variable) -> list[tuple[Axis, Axis]]:
        """Pair the axes of an observed variable with those of its data."""
        value = self.model.rvs_to_values[rv]
        given = self.of(value)
        if hasattr(value.type, "dims") and hasattr(rv.type, "dims"):
            by_dim = dict(zip(value.type.dims, given, strict=True))
            given = tuple(by_dim.get(dim, Axis()) for dim in rv.type.dims)
        return list(zip(self.of(rv), given, strict=False))

    def value(self, length: Length) -> int | None:
        """Return the value that a symbolic length has for the model's data."""
        lengths = self.scope.symbols.lengths
        values.extend(self.known, lengths[self._n_evaluated :], self.given)
        self._n_evaluated = len(lengths)
        return self.known.get(length)

    def measured(self, length: Length) -> Axis:
        n = self.value(length)
        return Axis(None if n is None or n < 0 else n, declared=length.kind == "constant")

    def _measure_dims(self, inputs: Sequence[Variable]) -> dict[str | None, Axis]:
        """Analyse the dims on their own: in the model, a demand that fails makes lengths one."""
        lengths = self.model.dim_lengths
        scope = analyse(inputs, list(lengths.values()), Analysis(trust_products=False))
        found = {dim: scope.scalar(length) for dim, length in lengths.items()}
        known: values.Known = {}
        values.extend(known, scope.symbols.lengths, self.given)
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


class _Walk:
    """Gives axes to the variables of one graph: the model's, or one inside a node."""

    def __init__(self, model: ModelAxes, scope: Scope, parent: Step | None) -> None:
        self.model, self.scope, self.parent = model, scope, parent
        self.found: dict[Variable, Axes] = {}
        #: The axes whose lengths are the elements of an integer scalar or vector.
        self.lengths: dict[Variable, Sources] = {}

    def axes(self, variable: Variable) -> Axes:
        if variable not in self.found:
            self._set(variable, ())
        return self.found[variable]

    def elements(self, variable: Variable) -> Axes:
        """Return the axes whose lengths a variable holds."""
        if (dim := self.model.dims_by_length.get(variable)) and (axis := self.model.dim_axis(dim)):
            return (axis,)
        followed, items = self.lengths.get(variable, ()), self.scope.items(variable) or ()
        if len(followed) != len(items):
            followed = [SPOILED if SPOILED in followed else None] * len(items)
        return tuple(a or self.model.measured(n) for a, n in zip(followed, items, strict=True))

    def reach(self, outputs: Sequence[Variable], owner: Variable) -> None:
        for node in list(toposort(outputs, blockers=self.found)):
            self._visit(node, owner)
        for variable in outputs:
            self.axes(variable)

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

    def _visit(self, node: Apply, owner: Variable) -> None:
        step = Step(node, self.scope, self.parent, owner, list(map(self.axes, node.inputs)))
        self.model.steps.append(step)
        sources: Sequence[Sources] = []
        with suppress(Exception):  # An Op that a rule cannot read has new axes, and no faults.
            step.meetings = list(self._meetings(step))
            sources = self._sources(step)
            self._follow_lengths(step)
            step.impossible = self._impossible(step)
        given = [*step.inputs, *(self.lengths.get(v, ()) for v in node.inputs)]
        spoiled = any(axis and axis.spoiled for each in given for axis in each)
        for i, out in enumerate(node.outputs):
            shape = self.scope.shape(out)
            own = sources[i] if i < len(sources) and len(sources[i]) == len(shape) else ()
            own = [
                SPOILED if step.impossible is not None else axis or self._as_long(step, length)
                for axis, length in zip(own or [None] * len(shape), shape, strict=True)
            ]
            self._set(out, own, spoiled)
            if spoiled and out not in self.lengths and out in self.scope.values:
                self.lengths[out] = [SPOILED]
        step.outputs = [self.found[out] for out in node.outputs]

    def _as_long(self, step: Step, length: Length) -> Axis | None:
        """Return the axis of a node's inputs that is proved to have a length, whatever the data."""
        found = []
        for v, own in zip(step.node.inputs, step.inputs, strict=True):
            pairs = [*zip(self.scope.shape(v), own, strict=True)]
            if v in self.lengths or v in self.model.dims_by_length:
                pairs += zip(self.scope.items(v) or (), self.elements(v), strict=False)
            found += [axis for n, axis in pairs if n is length and n.kind != "constant"]
        return merged(found) if found else None

    def _impossible(self, step: Step) -> tuple[int, ...] | None:
        node, before = step.node, [axis.length for own in step.inputs[:1] for axis in own]
        if not isinstance(node.op, Reshape | SpecifyShape) or None in before:
            return None
        lengths = self.scope.shapes[node.outputs[0]]
        if isinstance(node.op, Reshape):
            if SPOILED in self.elements(node.inputs[1]):
                return None
            lengths = self.scope.items(node.inputs[1]) or lengths
        after = [n for n in map(self.model.value, lengths) if n is not None]
        old, new = prod(n or 0 for n in before), prod(after)
        fits = old == new or (-1 in after and (not new or old % new == 0))
        fits = fits if isinstance(node.op, Reshape) else before == after
        return None if fits or len(after) < len(lengths) else tuple(after)

    def _meetings(self, step: Step) -> Iterator[Meeting]:
        node, op = step.node, step.node.op

        def meeting(each: Alignment, target: Axis | None, strict: bool = False) -> Meeting:
            operands = [Operand(node.inputs[i], j, step.inputs[i][j]) for i, j in each.operands]
            return Meeting(each.axis, operands, target, strict)

        if isinstance(op, BLACK_BOXES):
            return
        if isinstance(op, RandomVariable | Alloc):
            # Their rules leave out the static lengths, which nothing compares before a draw.
            cores = [0] if isinstance(op, Alloc) else [None, None, *op.ndims_params]
            found, size = align_leading(node, cores), self._size(step)
            for each in found:
                position = each.axis + max(len(size) - len(found), 0)
                yield meeting(each._replace(axis=position), size[position] if size else None)
            return
        if isinstance(op, MixtureRV) and len(node.inputs) == 3 and step.inputs[1]:
            weights, axis = step.inputs[1][-1], len(step.inputs[2]) - op.ndim_supp - 1
            if step.inputs[2][axis].length == 1 and weights.length != 1:
                yield meeting(Alignment(axis, ((2, axis),)), weights)
        if isinstance(op, BroadcastTo):
            for axis, length in op.lengths(node.inputs).items():
                yield meeting(Alignment(axis, ((0, axis),)), self._length(length))
        for each in alignments(op, node):
            target = None if each.target is None else self._length(each.target)
            yield meeting(each, target, each.refusal is not None)
        equal: dict[object, list[tuple[int, int]]] = {}
        for i, labels in enumerate(axes.core_labels(node)):
            for j, label in enumerate(labels, len(step.inputs[i]) - len(labels)):
                equal.setdefault(label, []).append((i, j))
        if isinstance(op, Join) and (joined := axes.joined(node))[0] is not None:
            others = set(range(node.outputs[0].type.ndim)) - {joined[0]}
            equal = {j: [(i, j) for i in joined[1]] for j in sorted(others)}
        if isinstance(op, MinibatchOp):
            equal[0] = [(i, 0) for i, own in enumerate(step.inputs) if own]
        for operands in equal.values():
            if operands[1:]:
                yield meeting(Alignment(operands[0][1], tuple(operands)), None, strict=True)

    def _length(self, variable: Variable) -> Axis:
        length = new_scalar(self.scope, variable)
        return next(iter(self.elements(variable)), None) or self.model.measured(length)

    def _size(self, step: Step) -> Axes:
        """Return the axes that an `Alloc` or a random variable is asked to have."""
        node = step.node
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

    def _sources(self, step: Step) -> Sequence[Sources]:
        node, op = step.node, step.node.op
        loose = [each for each in step.meetings if not each.strict]
        met = tuple(each.result for each in loose)
        if isinstance(op, RandomVariable | Alloc):
            batch = list(self._size(step) or met)
            for each in loose:
                batch[each.position] = each.result
            return [batch] if isinstance(op, Alloc) else [(), [*batch, *self._support(step)]]
        if isinstance(op, BroadcastTo):
            new = {each.position: each.result for each in loose}
            return [[new.get(i, axis) for i, axis in enumerate(step.inputs[0])]]
        if isinstance(op, MinibatchRandomVariable):
            return step.inputs[:1]
        if isinstance(op, MixtureRV) and met:
            return []  # The density stretches one component over the weights. A draw does not.
        if node in self.scope.inner and not isinstance(op, Blockwise):
            return self._enter(step, self.scope.inner[node])
        if any(hasattr(v.type, "dims") for v in (*node.inputs[:1], *node.outputs)):
            return [self._by_dim_name(step, out) for out in node.outputs]
        if met and [each.in_outputs for each in alignments(op, node)] == [True] * len(met):
            if all(out.type.ndim == len(met) for out in node.outputs):
                return [met] * len(node.outputs)
        if not any(step.inputs) or not any(getattr(v.type, "ndim", 0) for v in node.outputs):
            return []
        found = axes.sources(op, node, step.inputs, met)
        clashing = [axis for each in step.meetings if each.clash for axis in each.axes]
        return [[SPOILED if axis in clashing else axis for axis in each] for each in found]

    def _support(self, step: Step) -> Sources:
        """Return the axes of a draw that its parameters' core axes give."""
        op = step.node.op
        labelled: dict[str, Axis] = {}
        for labels, own in zip(op.inputs_sig, step.inputs[2:], strict=False):
            labelled = dict(zip(labels[::-1], own[::-1], strict=False)) | labelled
        if isinstance(op, BLACK_BOXES):
            return [Axis()] * op.ndim_supp
        return [labelled.get(label) for label in op.output_sig]

    def _by_dim_name(self, step: Step, out: Variable) -> Sources:
        """Return the axes of an xtensor Op's output: those of the inputs, if lengths are kept."""
        node = step.node
        if not all(hasattr(v.type, "dims") for v in (*node.inputs[:1], out)):
            return step.inputs[0] if len(node.inputs) == 1 else ()
        kept: dict[str, list[Axis]] = {}
        wanted = set(zip(out.type.dims, self.scope.shape(out), strict=True))
        for v, own in zip(node.inputs, step.inputs, strict=True):
            for dim, n, axis in zip(
                getattr(v.type, "dims", ()), self.scope.shape(v), own, strict=False
            ):
                if (dim, n) in wanted:
                    kept.setdefault(dim, []).append(axis)
        return [merged(kept[dim]) if dim in kept else None for dim in out.type.dims]

    def _enter(self, step: Step, scope: Scope) -> Sequence[Sources]:
        graph, inner = scope.graph, _Walk(self.model, scope, step)
        assert graph is not None
        for i, (variable, source) in enumerate(zip(graph.inputs, graph.sources, strict=True)):
            outer = () if source is None else step.inputs[source]
            inner._set(variable, outer[len(outer) - getattr(variable.type, "ndim", 0) :])
            if source is not None and i in graph.invariant:
                inner.lengths[variable] = self.elements(step.node.inputs[source])
        inner.reach(graph.outputs, step.owner)
        for read, write in graph.states:
            ends = graph.inputs[read], graph.outputs[write]
            for j in range(ends[0].type.ndim):
                operands = [Operand(v, j, inner.axes(v)[j]) for v in ends]
                step.meetings.append(Meeting(j, operands, strict=True))
        results: list[Sources] = []
        for out, origin in zip(step.node.outputs, graph.origins, strict=True):
            last: Axes = ()
            if origin.outer_input is not None:
                last = step.inputs[origin.outer_input]
            elif origin.inner_output is not None:
                last = inner.axes(graph.outputs[origin.inner_output])
            results.append([*[None] * (getattr(out.type, "ndim", 0) - len(last)), *last])
        return results

    def _follow_lengths(self, step: Step) -> None:
        """Note which axes the elements of a shape, or of a part of one, are the lengths of."""
        node, op, out = step.node, step.node.op, step.node.outputs[0]
        if isinstance(op, Shape):
            self.lengths[out] = self.axes(node.inputs[0])
        elif isinstance(op, Shape_i | AxisLength):
            self.lengths[out] = [self.axes(node.inputs[0])[axis_read_by(op)]]
        elif out not in self.scope.values:
            pass
        elif isinstance(op, MakeVector | Join):
            parts = [node.inputs[i] for i in axes.joined(node)[1]] if isinstance(op, Join) else None
            self.lengths[out] = [axis for v in parts or node.inputs for axis in self.elements(v)]
        elif isinstance(op, Subtensor):
            [(_, index)], whole = axes.indexed_axes(node), self.elements(node.inputs[0])
            if isinstance(index, slice):
                bounds = index.start, index.stop, index.step
                self.lengths[out] = whole[slice(*map(self._constant, bounds))]
            elif (position := self._constant(index)) is not None:
                self.lengths[out] = [whole[position]]
        elif isinstance(getattr(op, "scalar_op", op), (Cast, *_SAME_ELEMENTS)):
            self.lengths[out] = self.elements(node.inputs[0])
        elif any(found := [self._as_long(step, n) for n in self.scope.values[out]]):
            self.lengths[out] = found

    def _constant(self, index: object) -> int | None:
        if not isinstance(index, Variable):
            return index if isinstance(index, int) else None
        return self.model.known[self.scope.scalar(index)]


_SAME_ELEMENTS: tuple[type, ...] = (*axes.PASSING, DimShuffle, ScalarFromTensor, TensorFromScalar)
