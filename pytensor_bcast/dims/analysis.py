"""Give every axis of a graph a symbolic length, and list the constraints between them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast.dims import inference, integers, provenance, rules  # noqa: F401 (registers the rules)
from pytensor_bcast.dims.constraints import Constraint
from pytensor_bcast.dims.inner import InnerGraph, has_inner_graph, inner_graph
from pytensor_bcast.dims.integers import Items, Table
from pytensor_bcast.dims.regions import Region, computed_variables, find_regions
from pytensor_bcast.dims.registry import Alignment, alignments, needs_analysis, rival_operands
from pytensor_bcast.dims.symbols import Length, Symbols
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
    UnequalLengths,
    UnstretchedLengths,
)

Lengths = tuple[Length, ...]

OUR_OPS = (Resize, Checked, LengthCheck, AxisLength)


def may_broadcast(nodes: Iterable[Apply]) -> bool:
    """Whether a graph needs analysing at all. One with static shapes does not."""
    return any(
        isinstance(node.op, OUR_OPS)
        or has_inner_graph(node.op)
        or any(needs_analysis(node, each) for each in alignments(node.op, node))
        for node in nodes
    )


@dataclass
class Analysis:
    """What all the scopes of one graph share."""

    #: Whether to take it as a fact that the inner lengths of a matrix product are equal. Nothing
    #: checks that once the product is rewritten away, so a guard must not rely on it.
    trust_products: bool
    #: Whether an `EqualLengths` node makes its lengths one. Not if the node itself is in question.
    trust_checks: bool = True
    symbols: Symbols = field(default_factory=Symbols)
    #: Every constraint, each after those that its lengths depend on.
    constraints: list[Constraint] = field(default_factory=list)
    #: The inner lengths of each matrix product, which do not broadcast.
    products: list[tuple[Length, Length]] = field(default_factory=list)
    #: The sizes before and after each `Reshape`. Stock drops some without comparing the two.
    sizes: list[tuple[Length, Length]] = field(default_factory=list)
    numbers: dict[Hashable, int] = field(default_factory=dict)
    #: The inner graphs that have been analysed, by their Op and all that they were given.
    entered: dict[Hashable, "Scope"] = field(default_factory=dict)


def analyse(
    inputs: Sequence[Variable], outputs: Sequence[Variable], analysis: Analysis | None = None
) -> "Scope":
    """Analyse a whole graph. Lengths refer to `inputs` by position."""
    scope = Scope(analysis or Analysis(trust_products=True), inputs, outputs)
    symbols = scope.symbols
    for position, variable in enumerate(inputs):
        if isinstance(variable, Constant) or not hasattr(variable.type, "shape"):
            continue
        scope.set_shape(variable, [symbols.axis(position, i) for i in range(variable.ndim)])
        count = integers.item_count(variable)
        if count is not None and variable.ndim <= 1 and variable.type.dtype[0] in "iu":
            indices = range(count) if variable.ndim else [None]
            scope.values[variable] = tuple(symbols.item(position, i) for i in indices)
    scope.run()
    return scope


class Scope:
    """The lengths of one graph: the outermost, or the one inside a node."""

    def __init__(
        self,
        analysis: Analysis,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        parent: "Scope | None" = None,
        graph: InnerGraph | None = None,
    ) -> None:
        self.analysis, self.symbols = analysis, analysis.symbols
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.parent, self.graph = parent, graph
        self.regions = find_regions(inputs, outputs)
        #: The graph's nodes in order, each after any that were built to express its targets.
        self.order: list[Apply] = []
        self.shapes: dict[Variable, Lengths] = {}
        self.values: dict[Variable, Items] = {}
        #: The values of integer tensors that are the same for every example of a batch.
        self.uniform: dict[Variable, Items] = {}
        #: The rows of small integer matrices, such as the widths that `pad` is given.
        self.tables: dict[Variable, Table] = {}
        self.constraints: dict[Apply, list[Constraint]] = {}
        #: Constraints between an inner input and output, by the output's position.
        self.state_constraints: dict[int, list[Constraint]] = {}
        #: The graph inside each node. Calls of one Op on the same lengths share one.
        self.inner: dict[Apply, Scope] = {}
        #: How many lengths there were before this graph was entered.
        self.known_before = len(self.symbols.lengths)
        #: Whether this graph, or one inside it, has a constraint or one of our Ops.
        self.active = False
        self.conditional = False
        #: The variables that are needed for more than their shapes.
        self.computed: set[Variable] = set()
        #: The nodes at which nothing may stretch, whatever their Op allows.
        self.rigid: set[Apply] = set()
        self.aliases: dict[Length, Length] = {}
        self.not_one: list[Length] = []
        if parent is not None and graph is not None:
            self.conditional = graph.conditional or parent.is_conditional(graph.node)
            # What a graph that may not run has checked says nothing about the outside.
            self.aliases = dict(parent.aliases) if self.conditional else parent.aliases
            self.not_one = list(parent.not_one) if self.conditional else parent.not_one
        self.numbers: dict[Variable, Hashable] = {v: object() for v in inputs}
        self.placeholders: dict[Length, Variable] = {}
        self.inferring = False

    def always_reaches(self, node: Apply) -> bool:
        return node in self.regions and self.regions[node].branch_of is None

    def is_conditional(self, node: Apply) -> bool:
        """Whether the outermost graph may be evaluated without reaching a node of this one."""
        return self.conditional or not self.always_reaches(node)

    def enclosing(self, node: Apply) -> Iterator[tuple["Scope", Apply]]:
        """Yield a node of this graph and then those that hold it, each with its scope."""
        scope = self
        yield scope, node
        while scope.parent is not None and scope.graph is not None:
            node, scope = scope.graph.node, scope.parent
            yield scope, node

    def find(self, length: Length) -> Length:
        """Return the representative of the lengths known to equal this one."""
        while (alias := self.aliases.get(length)) is not None:
            length = alias
        return length

    def shape(self, variable: Variable) -> Lengths:
        """Return a variable's lengths: none if it has no shape."""
        if variable not in self.shapes:
            self.set_shape(variable, [None] * len(getattr(variable.type, "shape", ())))
        shape = self.shapes[variable]
        return tuple(map(self.find, shape)) if self.aliases else shape

    def set_shape(self, variable: Variable, lengths: Sequence[Length | None]) -> None:
        """Record lengths. The static type wins, and None stands for an opaque length."""
        symbols, shape = self.symbols, []
        static_shape = getattr(variable.type, "shape", ())
        for axis, (static, length) in enumerate(zip(static_shape, lengths, strict=True)):
            if static is not None:
                length = symbols.constant(static)
            shape.append(length or symbols.opaque((self.number(variable), axis)))
        self.shapes[variable] = tuple(shape)

    def items(self, variable: Variable) -> Items | None:
        """Return the elements of a scalar or a short vector, where they can be followed."""
        items = self.values.get(variable)
        if items is None and isinstance(variable, Constant):
            items = integers.constant_items(self.symbols, variable)
        if items is None and getattr(variable.type, "dtype", "").startswith(("int", "uint")):
            count = integers.item_count(variable)
            if count is not None:
                key = self.number(variable)
                items = tuple(self.symbols.opaque((key, None, i), False) for i in range(count))
        return items

    def table(self, variable: Variable) -> Table | None:
        """Return the rows of a small integer matrix, where they can be followed."""
        if isinstance(variable, Constant):
            return integers.constant_table(self.symbols, variable)
        return self.tables.get(variable)

    def scalar(self, variable: Variable) -> Length:
        items = self.items(variable)
        return self.find(items[0] if items else self.symbols.opaque(self.number(variable)))

    def new_scalar(self, variable: Variable) -> Length:
        """Return the value of a scalar that was built on top of the graph after the analysis."""
        self.visit_new(variable, None)
        return self.scalar(variable)

    def enter_later(self, graph: InnerGraph) -> None:
        """Analyse a graph inside a node that the analysis has passed over."""
        self.inner[graph.node] = self._enter(
            graph, [list(self.shape(v)) for v in graph.node.inputs]
        )

    def number(self, variable: Variable) -> Hashable:
        """Return a key shared by variables that are the same expression, such as two masks."""
        if variable in self.numbers:
            return self.numbers[variable]
        data = variable.data if isinstance(variable, Constant) else None
        if isinstance(data, np.ndarray | np.generic) and data.size == 1:
            return variable.type, data.tobytes()
        return variable

    def run(self) -> None:
        nodes = list(toposort(self.outputs, blockers=self.inputs))
        self.computed = computed_variables(self.outputs, nodes)
        inherited = self.parent and self.graph and self.graph.node in self.parent.rigid
        self.rigid = set(nodes) if inherited else provenance.behind_stock_gradients(nodes)
        # A forbidden broadcast is reported before the mismatches that follow from it.
        first = [node.outputs[0] for node in nodes if isinstance(node.op, UnstretchedLengths)]
        for node in dict.fromkeys([*toposort(first, blockers=self.inputs), *nodes]):
            self._visit(node)
        for read, write in self.graph.states if self.graph else ():
            pairs = zip(self.shape(self.inputs[read]), self.shape(self.outputs[write]), strict=True)
            for axis, lengths in enumerate(pairs):
                if lengths[0] is not lengths[1] and self.graph is not None:
                    constraint = Constraint(EqualLengths, lengths, self, self.graph.node, axis)
                    constraint.state = (read, write)
                    self.state_constraints.setdefault(write, []).append(constraint)
                    self.analysis.constraints.append(constraint)
                    self.active = True

    def visit_new(self, variable: Variable, region: Region | None) -> None:
        """Analyse the nodes that a rule or `infer_shape` built on top of the graph."""
        stack = [variable]
        while stack:
            node = stack[-1].owner
            if node is None or stack[-1] in self.numbers:
                stack.pop()
            elif waiting := [v for v in node.inputs if v.owner and v not in self.numbers]:
                stack += waiting
            else:
                if region is not None:
                    self.regions[node] = region
                self._visit(node)

    def _visit(self, node: Apply) -> None:
        op, outputs = node.op, node.outputs
        try:
            key = (op, *map(self.number, node.inputs))
            number = self.analysis.numbers.setdefault(key, len(self.analysis.numbers))
        except TypeError:  # An Op need not be hashable.
            number = id(node)
        for index, out in enumerate(outputs):
            self.numbers[out] = (number, index)

        shapes = [list(self.shape(v)) for v in node.inputs]
        leading = self._align(node, shapes)
        if not self.inferring:
            self.order.append(node)
        if isinstance(op, OUR_OPS):
            self.active = True
        results: Sequence[Sequence[Length | None]]
        if has_inner_graph(op) and (inner := self._inner_scope(node, shapes)) is not None:
            self.inner[node] = inner
            self.active |= inner.active
            results = self._outer_shapes(node, inner, shapes, leading)
        else:
            results = inference.output_shapes(self, node, shapes, leading)
        for out, lengths in zip(outputs, results, strict=True):
            if len(outputs) == 1 or out not in self.inputs:
                self.set_shape(out, lengths)
        if table := inference.output_table(self, node):
            self.tables[outputs[0]] = table
        if len(outputs) == 1 and (items := inference.output_items(self, node, shapes)) is not None:
            self.values[outputs[0]] = items
        elif isinstance(outputs[0].type, TensorType) and outputs[0].type.dtype[0] in "iub":
            given = [self.uniform.get(v) or self.items(v) for v in node.inputs]
            if given and (items := integers.uniform_items(self.symbols, node, given)):
                self.uniform[outputs[0]] = items
                if elements := integers.spread(items, integers.item_count(outputs[0])):
                    self.values[outputs[0]] = elements

    def _align(self, node: Apply, shapes: list[list[Length]]) -> list[Length]:
        """Record a node's constraints, and change `shapes` to what broadcasting makes of them.

        Returns the leading lengths of the outputs, where the rule gives them.
        """
        leading = []
        for each in alignments(node.op, node):
            operands = rival_operands(node, each)
            if node in self.rigid and each.refusal is None:
                each = each._replace(refusal=provenance.REFUSAL)
            lengths = [shapes[i][j] for i, j in operands]
            check: type[LengthCheck] = BroadcastLengths if each.refusal is None else EqualLengths
            if each.target is not None:
                self.visit_new(each.target, self.regions.get(node))
                check = FitLengths if each.refusal is None else check
                lengths = [self.scalar(each.target), *lengths]
            if not lengths:
                result = self.symbols.one
            elif all(length is lengths[0] for length in lengths):
                result = lengths[0]
            else:
                aligned = each._replace(operands=tuple(operands))
                result = self.constrain(check, lengths, node, each.axis, aligned).result
                for i, j in operands:
                    shapes[i][j] = result
            if each.in_outputs:
                leading.append(result)
        return leading

    def constrain(
        self,
        check: type[LengthCheck],
        lengths: Sequence[Length],
        node: Apply,
        axis: int,
        alignment: Alignment | None = None,
    ) -> Constraint:
        constraint = Constraint(check, tuple(lengths), self, node, axis, alignment)
        self.analysis.constraints.append(constraint)
        self.constraints.setdefault(node, []).append(constraint)
        self.active = True
        is_trusted = self.analysis.trust_checks or not isinstance(node.op, LengthCheck)
        if is_trusted and self.always_reaches(node):
            if check is EqualLengths:
                self.unify(lengths)
            elif check is UnequalLengths and self.symbols.one in lengths[1:]:
                self.not_one.append(lengths[0])
        return constraint

    def unify(self, lengths: Sequence[Length]) -> None:
        def rank(length: Length) -> tuple[bool, bool, int]:
            return length.kind != "constant", not self.symbols.is_decided(length), length.index

        best, *others = sorted({self.find(length) for length in lengths}, key=rank)
        self.aliases.update((length, best) for length in others if length.kind != "constant")

    def _inner_scope(self, node: Apply, shapes: list[list[Length]]) -> "Scope | None":
        """Return the analysis of the graph inside a node: an earlier call's, if it is alike."""
        given = tuple(
            (v.type, tuple(shape), self.items(v), self.uniform.get(v), self.table(v))
            for v, shape in zip(node.inputs, shapes, strict=True)
        )
        place = self.always_reaches(node) or self.regions.get(node)
        key = (node.op, given, id(self.aliases), place, node in self.rigid)
        if key not in self.analysis.entered:
            if (graph := inner_graph(node.op, node)) is None:
                return None
            self.analysis.entered[key] = self._enter(graph, shapes)
        return self.analysis.entered[key]

    def _enter(self, graph: InnerGraph, shapes: list[list[Length]]) -> "Scope":
        node = graph.node
        inner = Scope(self.analysis, graph.inputs, graph.outputs, self, graph)
        for i, (variable, source) in enumerate(zip(graph.inputs, graph.sources, strict=True)):
            if source is None:
                continue
            ndim = len(getattr(variable.type, "shape", ()))
            inner.set_shape(variable, shapes[source][len(shapes[source]) - ndim :])
            if isinstance(node.op, Blockwise):
                items = inference.core_items(self, node.inputs[source], variable)
            elif i in graph.invariant:
                items = self.items(node.inputs[source])
                if table := self.table(node.inputs[source]):
                    inner.tables[variable] = table
            else:
                items = None
            if items is not None:
                inner.values[variable] = items
        inner.run()
        return inner

    def _outer_shapes(
        self, node: Apply, inner: "Scope", shapes: list[list[Length]], leading: list[Length]
    ) -> list[list[Length | None]]:
        graph, symbols = inner.graph, self.symbols
        assert graph is not None

        def holds_here(length: Length) -> bool:
            """What another call's data gave says nothing about this one's."""
            is_new = length.index >= inner.known_before
            return graph.node is node or not is_new or symbols.is_decided(length)

        results = []
        for out, origin in zip(node.outputs, graph.origins, strict=True):
            known: list[Length | None] = []
            if origin.outer_input is not None:
                known += shapes[origin.outer_input]
            elif origin.inner_output is not None and isinstance(out.type, TensorType):
                # Read without the inner aliases: outside, they need not hold.
                inner.shape(result := graph.outputs[origin.inner_output])
                known += [n if holds_here(n) else None for n in inner.shapes[result]]
            front: list[Length | None] = list(leading)
            if origin.count_input is not None:
                front = [self.scalar(node.inputs[origin.count_input])]
            ndim = len(getattr(out.type, "shape", ()))
            results.append([*front, *[None] * (ndim - len(front) - len(known)), *known])
        return results
