"""Give every axis of a graph a symbolic length, and list the constraints between them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType, lscalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor, get_idx_list

from pytensor_bcast.compat import IfElse
from pytensor_bcast.dims import integers, provenance, rules  # noqa: F401 (registers the rules)
from pytensor_bcast.dims.constraints import Constraint
from pytensor_bcast.dims.inner import InnerGraph, has_inner_graph, inner_graph
from pytensor_bcast.dims.integers import Items
from pytensor_bcast.dims.regions import Region, find_regions
from pytensor_bcast.dims.registry import (
    Alignment,
    alignments,
    infers_lengths,
    needs_analysis,
    output_lengths,
    rival_operands,
)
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
    as_length,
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
    symbols: Symbols = field(default_factory=Symbols)
    #: Every constraint, each after those that its lengths depend on.
    constraints: list[Constraint] = field(default_factory=list)
    #: The inner lengths of each matrix product, which do not broadcast.
    products: list[tuple[Length, Length]] = field(default_factory=list)
    numbers: dict[Hashable, int] = field(default_factory=dict)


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
        self.constraints: dict[Apply, list[Constraint]] = {}
        #: Constraints between an inner input and output, by the output's position.
        self.state_constraints: dict[int, list[Constraint]] = {}
        self.inner: dict[Apply, Scope] = {}
        #: Whether this graph, or one inside it, has a constraint or one of our Ops.
        self.active = False
        self.conditional = False
        #: The nodes at which nothing may stretch, whatever their Op allows.
        self.rigid: set[Apply] = set()
        self.aliases: dict[Length, Length] = {}
        self.not_one: list[Length] = []
        if parent is not None and graph is not None:
            self.conditional = graph.conditional or parent.is_conditional(graph.node)
            # What a graph that may not run has checked says nothing about the outside.
            self.aliases = dict(parent.aliases) if self.conditional else parent.aliases
            self.not_one = list(parent.not_one) if self.conditional else parent.not_one
        self._numbers: dict[Variable, Hashable] = {v: object() for v in inputs}
        self._placeholders: dict[Length, Variable] = {}
        self._inferring = False

    def _always_reaches(self, node: Apply) -> bool:
        return node in self.regions and self.regions[node].branch_of is None

    def is_conditional(self, node: Apply) -> bool:
        """Whether the outermost graph may be evaluated without reaching a node of this one."""
        return self.conditional or not self._always_reaches(node)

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
            shape.append(length or symbols.opaque((self._number(variable), axis)))
        self.shapes[variable] = tuple(shape)

    def items(self, variable: Variable) -> Items | None:
        """Return the elements of a scalar or a short vector, where they can be followed."""
        items = self.values.get(variable)
        if items is None and isinstance(variable, Constant):
            items = integers.constant_items(self.symbols, variable)
        if items is None and getattr(variable.type, "dtype", "").startswith(("int", "uint")):
            count = integers.item_count(variable)
            if count is not None:
                key = self._number(variable)
                items = tuple(self.symbols.opaque((key, None, i), False) for i in range(count))
        return items

    def scalar(self, variable: Variable) -> Length:
        items = self.items(variable)
        return self.find(items[0] if items else self.symbols.opaque(self._number(variable)))

    def new_scalar(self, variable: Variable) -> Length:
        """Return the value of a scalar that was built on top of the graph after the analysis."""
        self._visit_new(variable, None)
        return self.scalar(variable)

    def enter_later(self, graph: InnerGraph) -> None:
        """Analyse a graph inside a node that the analysis has passed over."""
        self._enter(graph, [list(self.shape(v)) for v in graph.node.inputs], [])

    def _number(self, variable: Variable) -> Hashable:
        """Return a key shared by variables that are the same expression, such as two masks."""
        if variable in self._numbers:
            return self._numbers[variable]
        if isinstance(variable, Constant) and getattr(variable.data, "size", 2) == 1:
            return variable.type, variable.data.tobytes()
        return variable

    def run(self) -> None:
        nodes = list(toposort(self.outputs, blockers=self.inputs))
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

    def _visit_new(self, variable: Variable, region: Region | None) -> None:
        """Analyse the nodes that a rule or `infer_shape` built on top of the graph."""
        stack = [variable]
        while stack:
            node = stack[-1].owner
            if node is None or stack[-1] in self._numbers:
                stack.pop()
            elif waiting := [v for v in node.inputs if v.owner and v not in self._numbers]:
                stack += waiting
            else:
                if region is not None:
                    self.regions[node] = region
                self._visit(node)

    def _visit(self, node: Apply) -> None:
        op, outputs = node.op, node.outputs
        try:
            key = (op, *map(self._number, node.inputs))
            number = self.analysis.numbers.setdefault(key, len(self.analysis.numbers))
        except TypeError:  # An Op need not be hashable.
            number = id(node)
        for index, out in enumerate(outputs):
            self._numbers[out] = (number, index)

        shapes = [list(self.shape(v)) for v in node.inputs]
        leading = self._align(node, shapes)
        if not self._inferring:
            self.order.append(node)
        if isinstance(op, OUR_OPS):
            self.active = True
        results: Sequence[Sequence[Length | None]]
        if has_inner_graph(op) and (graph := inner_graph(op, node)) is not None:
            results = self._enter(graph, shapes, leading)
        else:
            results = self._output_shapes(node, shapes, leading)
        for out, lengths in zip(outputs, results, strict=True):
            if len(outputs) == 1 or out not in self.inputs:
                self.set_shape(out, lengths)
        if len(outputs) == 1 and (items := self._output_items(node, shapes)) is not None:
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
                self._visit_new(each.target, self.regions.get(node))
                check = FitLengths if each.refusal is None else check
                lengths = [self.scalar(each.target), *lengths]
            if not lengths:
                result = self.symbols.one
            elif all(length is lengths[0] for length in lengths):
                result = lengths[0]
            else:
                aligned = each._replace(operands=tuple(operands))
                result = self._constrain(check, lengths, node, each.axis, aligned).result
                for i, j in operands:
                    shapes[i][j] = result
            if each.in_outputs:
                leading.append(result)
        return leading

    def _constrain(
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
        if self._always_reaches(node):
            if check is EqualLengths:
                self._unify(lengths)
            elif check is UnequalLengths and self.symbols.one in lengths[1:]:
                self.not_one.append(lengths[0])
        return constraint

    def _unify(self, lengths: Sequence[Length]) -> None:
        def rank(length: Length) -> tuple[bool, bool, int]:
            return length.kind != "constant", not self.symbols.is_decided(length), length.index

        best, *others = sorted({self.find(length) for length in lengths}, key=rank)
        self.aliases.update((length, best) for length in others if length.kind != "constant")

    def _output_shapes(
        self, node: Apply, shapes: list[list[Length]], leading: list[Length]
    ) -> Sequence[Sequence[Length | None]]:
        op, outputs = node.op, node.outputs
        static = [getattr(out.type, "shape", ()) for out in outputs]
        if isinstance(op, Resize):
            return [self._resize(node, shapes[0])]
        if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
            pair = shapes[0][-1], shapes[1][-min(2, len(shapes[1]))]
            self.analysis.products.append(pair)
            if self.analysis.trust_products and self._always_reaches(node):
                self._unify(pair)
        if all(len(shape) == len(leading) for shape in static):
            return [leading] * len(outputs)
        unknown = [[*leading, *[None] * (len(shape) - len(leading))] for shape in static]
        if not any(None in shape for shape in static):
            return [[None] * len(shape) for shape in static]
        if isinstance(op, DimShuffle):
            return [[None if i == "x" else shapes[0][i] for i in op.new_order]]
        if isinstance(op, Subtensor):
            return [self._slice(node, shapes[0])]
        if isinstance(op, IfElse):
            sides = zip(shapes[1 : len(outputs) + 1], shapes[len(outputs) + 1 :], strict=True)
            return [[a if a is b else None for a, b in zip(*pair, strict=True)] for pair in sides]
        if isinstance(op, Blockwise):
            return [[*leading, *core] for core in self._core_shapes(node, shapes, len(leading))]
        inferred = self._infer(node, shapes) or unknown
        return [[*leading, *shape[len(leading) :]] for shape in inferred]

    def _core_shapes(
        self, node: Apply, shapes: list[list[Length]], batch_ndim: int
    ) -> list[list[Length | None]]:
        """Return the core lengths of a Blockwise: from its signature, else from its core Op."""
        op = node.op
        named: dict[str, Length] = {}
        for names, shape in zip(op.inputs_sig, shapes, strict=True):
            named = dict(zip(names, shape[batch_ndim:], strict=True)) | named
        found = [[named.get(name) for name in names] for names in op.outputs_sig]
        if not any(None in lengths for lengths in found):
            return found
        inputs = [TensorType(v.type.dtype, v.type.shape[batch_ndim:])() for v in node.inputs]
        for core, outer, shape in zip(inputs, node.inputs, shapes, strict=True):
            self._numbers[core] = (self._number(outer), "core", batch_ndim)
            self.set_shape(core, shape[batch_ndim:])
            if items := self._core_items(outer, core):
                self.values[core] = items
        was_inferring, self._inferring = self._inferring, True
        outputs = op.core_op.make_node(*inputs).outputs
        self._visit_new(outputs[0], None)
        self._inferring = was_inferring
        return [
            [known or inferred for known, inferred in zip(lengths, self.shape(out), strict=True)]
            for lengths, out in zip(found, outputs, strict=True)
        ]

    def _core_items(self, outer: Variable, core: Variable) -> Items | None:
        """Return the elements that every example of a batched input has."""
        items = self.uniform.get(outer) or self.items(outer)
        return integers.spread(items, integers.item_count(core))

    def _resize(self, node: Apply, shape: list[Length]) -> list[Length]:
        result = list(shape)
        for axis, variable in zip(node.op.axes, node.inputs[1:], strict=True):
            own = self.shape(variable)
            result[axis] = own[axis - len(shape)] if own else self.scalar(variable)
            large, small = (result, shape) if node.op.grows else (shape, result)
            if large[axis] is not small[axis]:
                self._constrain(FitLengths, (large[axis], small[axis]), node, axis)
        return result

    def _slice(self, node: Apply, shape: list[Length]) -> list[Length]:
        def bound(value: Variable | int | None) -> Length | None:
            if isinstance(value, Variable):
                return self.scalar(value)
            return None if value is None else self.symbols.constant(value)

        indices = get_idx_list(node.inputs, node.op.idx_list)
        return [
            integers.sliced(self.symbols, n, *map(bound, (index.start, index.stop, index.step)))
            for n, index in zip(shape, indices, strict=False)
            if isinstance(index, slice)
        ] + shape[len(indices) :]

    def _infer(self, node: Apply, shapes: list[list[Length]]) -> list[list[Length | None]] | None:
        """Run the Op's own `infer_shape` on placeholders, and read what it builds."""
        if not infers_lengths(node.op):
            return None
        given = [
            tuple(map(self._placeholder, shape)) if hasattr(v.type, "shape") else None
            for v, shape in zip(node.inputs, shapes, strict=True)
        ]
        was_inferring, self._inferring = self._inferring, True
        try:
            inferred = [
                [None if n is None else as_length(n) for n in shape] if shape is not None else None
                for shape in output_lengths(node.op, node, given)
            ]
        except Exception:  # Stock, too, takes any failure to mean that the shape is unknown.
            inferred = []
        results = []
        for out, lengths in zip(node.outputs, inferred, strict=False):
            ndim = len(getattr(out.type, "shape", ()))
            lengths = lengths if lengths is not None and len(lengths) == ndim else [None] * ndim
            for n in filter(lambda n: n is not None, lengths):
                self._visit_new(n, None)
            results.append([None if n is None else self.scalar(n) for n in lengths])
        self._inferring = was_inferring
        return results if len(results) == len(node.outputs) else None

    def _placeholder(self, length: Length) -> Variable:
        if length not in self._placeholders:
            is_static = length.kind == "constant" and length.nonnegative
            variable = as_length(int(length.source)) if is_static else lscalar()
            self._placeholders[length] = variable
            self._numbers[variable] = length
            self.values[variable] = (length,)
        return self._placeholders[length]

    def _output_items(self, node: Apply, shapes: list[list[Length]]) -> Items | None:
        op = node.op
        if isinstance(op, Shape):
            return tuple(shapes[0]) if hasattr(node.inputs[0].type, "shape") else None
        if isinstance(op, AxisLength | Shape_i):
            axis = op.axis if isinstance(op, AxisLength) else op.i
            return (shapes[0][axis],) if shapes[0] else None
        if isinstance(op, LengthCheck):
            lengths = [self.scalar(v) for v in node.inputs]
            return (self._constrain(type(op), lengths, node, 0).result,)
        out_type = node.outputs[0].type
        if getattr(out_type, "ndim", 2) > 1 and integers.item_count(node.outputs[0]) != 1:
            return None
        if not hasattr(out_type, "dtype") or out_type.dtype in ("float32", "float16"):
            return None
        if out_type.dtype[0] in "fc" and not any(v in self.values for v in node.inputs):
            return None
        return integers.node_items(self.symbols, node, [self.items(v) for v in node.inputs])

    def _enter(
        self, graph: InnerGraph, shapes: list[list[Length]], leading: list[Length]
    ) -> list[list[Length | None]]:
        node = graph.node
        inner = self.inner[node] = Scope(self.analysis, graph.inputs, graph.outputs, self, graph)
        for i, (variable, source) in enumerate(zip(graph.inputs, graph.sources, strict=True)):
            if source is None:
                continue
            ndim = len(getattr(variable.type, "shape", ()))
            inner.set_shape(variable, shapes[source][len(shapes[source]) - ndim :])
            if isinstance(node.op, Blockwise):
                items = self._core_items(node.inputs[source], variable)
            else:
                items = self.items(node.inputs[source]) if i in graph.invariant else None
            if items is not None:
                inner.values[variable] = items
        inner.run()
        self.active |= inner.active

        results = []
        for out, origin in zip(node.outputs, graph.origins, strict=True):
            known: list[Length | None] = []
            if origin.outer_input is not None:
                known += shapes[origin.outer_input]
            elif origin.inner_output is not None and isinstance(out.type, TensorType):
                # Read without the inner aliases: outside, they need not hold.
                inner.shape(result := graph.outputs[origin.inner_output])
                known += inner.shapes[result]
            front: list[Length | None] = list(leading)
            if origin.count_input is not None:
                front = [self.scalar(node.inputs[origin.count_input])]
            ndim = len(getattr(out.type, "shape", ()))
            results.append([*front, *[None] * (ndim - len(front) - len(known)), *known])
        return results
