"""Extract the graph of one example from the graph of a whole batch: the reverse of batching.

The index in `cost[i]` is pushed towards the inputs through every Op that treats the examples
independently. Where an Op mixes them, or has no plan, the index stays. That is always correct, but
a gradient through it costs one backward pass of the whole batch for each example.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import TensorVariable

from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.batching.traversal import downstream, outputs_of
from pytensor_bcast.compat import inner_variables
from pytensor_bcast.graphs import rebuild, substitute
from pytensor_bcast.ops.lengths import axis_length
from pytensor_bcast.transforms.scores import index_plans  # noqa: F401 (registers the plans)
from pytensor_bcast.transforms.scores.plans import Part, Request, is_planned_inside, plan

#: The most requests that are planned for one node. Each `x[1:] - x[:-1]` in a chain doubles them.
_MOST_PARTS = 16


def entry(x: Variable, axis: int, index: Variable) -> TensorVariable:
    """Index `x` on `axis`. If that axis has length 1 it is broadcast, and so gives entry 0."""
    x = pt.as_tensor(x)
    if x.type.shape[axis] == 1 and index.type.ndim == 0:
        return x.squeeze(axis)
    return x[(*[slice(None)] * axis, pt.switch(pt.eq(axis_length(x, axis), 1), 0, index))]


def _descendants(outputs: Sequence[Variable], sources: Collection[Variable]) -> list[Apply]:
    """Return the nodes between `sources` and `outputs`, in topological order."""
    return downstream(toposort(outputs, blockers=sources), sources)


def _inlined(outputs: Sequence[Variable], sources: Collection[Variable]) -> list[Variable]:
    """Inline the inner graph of each `OpFromGraph` that has no plan of its own."""
    opened = {node for node in _descendants(outputs, sources) if is_planned_inside(node)}
    if not opened:
        return list(outputs)

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if node not in opened:
            return None
        own_inputs, own_outputs = inner_variables(node.op)
        return substitute(own_outputs, dict(zip(own_inputs, inputs, strict=True)))

    return _inlined(rebuild(outputs, {v: v for v in sources}, visit).of(outputs), sources)


class Entries(NamedTuple):
    """The entries of a variable at some positions along an axis."""

    variable: Variable
    axis: int
    positions: Variable


def _resolved(part: Part, positions: Variable) -> Entries | Variable:
    """Return the entries that a part stands for, or its variable if all of that is needed."""
    x, axis = part.variable, part.axis
    if axis is None or x.type.shape[axis] == 1:
        return x
    return Entries(x, axis, positions if part.positions is None else part.positions)


class PlannedNode(NamedTuple):
    """A node, and how to compute some entries of its outputs from entries of its inputs."""

    node: Apply
    outputs: list[Entries]
    inputs: list[Entries | Variable]
    build: Callable[..., Sequence[Variable]]

    def derives(self, positions: Variable) -> bool:
        """Whether this is the step that turns other positions into these."""
        asked = [x.positions for x in self.inputs if isinstance(x, Entries)]
        return self.outputs[0].positions is not positions and positions in asked


class OneExample:
    """The graph of `cost[index]`, computed from `sources` with as few other examples as possible.

    Parameters
    ----------
    cost : Variable
    sources : collection of Variable
        What `cost` is to be differentiated for.
    split : collection of pairs of a source and an axis
        Where a source's own entry is wanted, and not an index into the whole source.
    index : Variable

    Attributes
    ----------
    value : Variable
    rows : dict
        The new inputs of its graph. Each stands for the entry of a variable on an axis.
    """

    def __init__(
        self,
        cost: Variable,
        sources: Collection[Variable],
        split: Collection[tuple[Variable, int | None]],
        index: Variable,
    ) -> None:
        [self.cost] = _inlined([cost], sources)
        self.sources, self.split, self.index = sources, split, index
        self.nodes = _descendants([self.cost], sources)
        self.affected = {*sources, *outputs_of(self.nodes)}
        self.rows: dict[tuple[Variable, int], Variable] = {}
        #: The example's own position. Others are derived from it.
        self.own = pt.expand_dims(index, 0)
        #: The positions that index a lookup table, such as group effects, and not the examples.
        self.in_tables: set[Variable] = set()
        self.looked_up: dict[Entries, TensorVariable] = {}
        self.goal = _resolved(Part(self.cost, 0), self.own)
        self.steps = self.make_plans()
        self.built: dict[Entries, Variable] = {}
        for step in reversed(self.steps):
            outputs = step.build(*map(self.build, step.inputs))
            self.built.update(zip(step.outputs, outputs, strict=True))
        self.value = pt.squeeze(self.build(self.goal), 0)

    @cached_property
    def scope(self) -> Scope:
        inputs = [v for v in graph_inputs([self.cost]) if not isinstance(v, Constant)]
        return analyse(inputs, [self.cost])

    def lengths(self, variable: Variable) -> Sequence[Length]:
        return self.scope.shape(variable)

    def make_plans(self) -> list[PlannedNode]:
        """Plan each node, from the cost back to the sources."""
        wanted: dict[Variable, list[Entries]] = defaultdict(list)

        def ask(parts: Sequence[Entries | Variable]) -> None:
            for part in parts:
                if isinstance(part, Entries):
                    wanted[part.variable].append(part)

        ask([self.goal])
        steps = []
        for node in reversed(self.nodes):
            requests = dict.fromkeys((x.axis, x.positions) for v in node.outputs for x in wanted[v])
            for axis, positions in requests if len(requests) <= _MOST_PARTS else ():
                look_up = partial(self.look_up, positions=positions)
                found = plan(node.op, node, Request(axis, positions, look_up, self.lengths))
                if found is None:
                    continue
                if found.is_lookup or positions in self.in_tables:
                    self.in_tables.update(
                        part.positions for part in found.parts if part.positions is not None
                    )
                inputs = [_resolved(part, positions) for part in found.parts]
                outputs = [Entries(output, axis, positions) for output in node.outputs]
                steps.append(PlannedNode(node, outputs, inputs, found.build))
                ask(inputs)
        return steps

    def look_up(self, array: Variable, axis: int, positions: Variable) -> TensorVariable:
        """Return entries of an array. The example's own entry becomes a new input of the graph."""
        if (entries := Entries(array, axis, positions)) not in self.looked_up:
            if positions is self.own:
                shape = array.type.shape
                self.rows[array, axis] = array.type.clone(shape=shape[:axis] + shape[axis + 1 :])()
                self.looked_up[entries] = pt.expand_dims(self.rows[array, axis], axis)
            else:
                self.looked_up[entries] = self.indexed(*entries)
        return self.looked_up[entries]

    def indexed(self, x: Variable, axis: int, positions: Variable) -> TensorVariable:
        if positions.type.shape != (1,):
            return entry(x, axis, positions)
        index = self.index if positions is self.own else pt.squeeze(positions, 0)
        return pt.expand_dims(entry(x, axis, index), axis)

    def build(self, part: Entries | Variable) -> Variable:
        if not isinstance(part, Entries):
            return part
        if part not in self.built:
            is_input = part[:2] in self.split or part.variable not in self.affected
            self.built[part] = (self.look_up if is_input else self.indexed)(*part)
        return self.built[part]
