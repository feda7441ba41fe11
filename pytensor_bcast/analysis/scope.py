"""The result of the analysis: a graph's symbolic lengths, and the constraints between them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable

from pytensor_bcast.analysis import integers
from pytensor_bcast.analysis.inner import InnerGraph
from pytensor_bcast.analysis.integers import ItemRows, Items
from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.analysis.registry import Alignment
from pytensor_bcast.analysis.symbols import Length, Symbols
from pytensor_bcast.ops.lengths import (
    EqualLengths,
    LengthCheck,
    UnequalLengths,
)

Lengths = tuple[Length, ...]


@dataclass(eq=False)
class Constraint:
    """Lengths that must pass `check`, because of `node`.

    The node is an Op that broadcasts (the constraint then has an `alignment`), one of our Ops, or a
    Scan (it then has a `state`).
    """

    check: type[LengthCheck]
    lengths: tuple[Length, ...]
    scope: "Scope" = field(repr=False)
    node: Apply = field(repr=False)
    axis: int
    alignment: Alignment | None = None
    #: The positions of the inner input and output that hold a Scan's state.
    state: tuple[int, int] | None = None

    @cached_property
    def result(self) -> Length:
        return self.scope.symbols.join(self.lengths) if self.check.stretches else self.lengths[0]

    @property
    def conditional(self) -> bool:
        """Whether the graph may be evaluated without reaching the constraint."""
        scope: Scope | None = self.scope
        # A state's constraint belongs to the inner graph as a whole.
        node = self.node if self.state is None else None
        while scope is not None:
            if node is not None and (node not in scope.regions or scope.regions[node].branch_of):
                return True
            if scope.graph is not None and not scope.graph.checked_outside:
                return True
            node = None if scope.graph is None else scope.graph.node
            scope = scope.parent
        return False

    @property
    def in_branch(self) -> bool:
        """Whether it lies in a branch of `ifelse`, at whatever depth."""
        regions = (scope.regions.get(node) for scope, node in self.scope.enclosing(self.node))
        return any(region is not None and region.branch_of is not None for region in regions)


@dataclass
class Analysis:
    """The options and results that a graph's analysis shares with those of its inner graphs."""

    #: Whether to take it as a fact that the inner lengths of a matrix product are equal. Nothing
    #: checks that once the product is rewritten away, so a guard must not rely on it.
    trust_products: bool
    #: Whether to treat the inputs of an `EqualLengths` node as equal. This is off when deciding
    #: whether such a node can be removed.
    trust_checks: bool = True
    #: Whether nodes without a mark are strict. If not, the analysis tells what NumPy would do.
    reads_marks: bool = True
    symbols: Symbols = field(default_factory=Symbols)
    #: Every constraint, each after those that its lengths depend on.
    constraints: list[Constraint] = field(default_factory=list)
    #: The pairs of lengths that a matrix product, a solve or the like needs to be equal.
    products: list[tuple[Length, Length]] = field(default_factory=list)
    #: The sizes before and after each `Reshape`. Stock drops some without comparing the two.
    sizes: list[tuple[Length, Length]] = field(default_factory=list)
    numbers: dict[Hashable, int] = field(default_factory=dict)
    #: A cache of analysed inner graphs, keyed by their Op and their inputs' lengths and values.
    entered: dict[Hashable, "Scope"] = field(default_factory=dict)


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
        self.tables: dict[Variable, ItemRows] = {}
        self.constraints: dict[Apply, list[Constraint]] = {}
        #: Constraints between an inner input and output, by the output's position.
        self.state_constraints: dict[int, list[Constraint]] = {}
        #: The graph inside each node. Calls of one Op on the same lengths share one.
        self.inner: dict[Apply, Scope] = {}
        #: How many symbolic lengths existed before this graph was analysed.
        self.known_before = len(self.symbols.lengths)
        #: Whether this graph, or one inside it, has a constraint or one of our Ops.
        self.active = False
        self.conditional = False
        #: The variables that are needed for more than their shapes.
        self.computed: set[Variable] = set()
        #: The nodes at which nothing may stretch, whatever their Op allows.
        self.strict: set[Apply] = set()
        self.aliases: dict[Length, Length] = {}
        self.not_one: list[Length] = []
        if parent is not None and graph is not None:
            self.conditional = graph.conditional or parent.is_conditional(graph.node)
            # The checks of a graph that may not run prove nothing outside it, so use copies.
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
        """Record a variable's lengths. Static ones take precedence; None makes an opaque length."""
        symbols, shape = self.symbols, []
        static_shape = getattr(variable.type, "shape", ())
        for axis, (static, length) in enumerate(zip(static_shape, lengths, strict=True)):
            if static is not None:
                length = symbols.constant(static)
            shape.append(length or symbols.opaque((self.number(variable), axis)))
        self.shapes[variable] = tuple(shape)

    def items(self, variable: Variable) -> Items | None:
        """Return the symbolic elements of a scalar or a short vector, if they are tracked."""
        items = self.values.get(variable)
        if items is None and isinstance(variable, Constant):
            items = integers.constant_items(self.symbols, variable)
        if items is None and getattr(variable.type, "dtype", "").startswith(("int", "uint")):
            count = integers.item_count(variable)
            if count is not None:
                key = self.number(variable)
                items = tuple(self.symbols.opaque((key, None, i), False) for i in range(count))
        return items

    def table(self, variable: Variable) -> ItemRows | None:
        """Return the symbolic rows of a small integer matrix, if they are tracked."""
        if isinstance(variable, Constant):
            return integers.constant_table(self.symbols, variable)
        return self.tables.get(variable)

    def scalar(self, variable: Variable) -> Length:
        items = self.items(variable)
        return self.find(items[0] if items else self.symbols.opaque(self.number(variable)))

    def number(self, variable: Variable) -> Hashable:
        """Return a value number: a key that variables share if they are the same expression."""
        if variable in self.numbers:
            return self.numbers[variable]
        data = variable.data if isinstance(variable, Constant) else None
        if isinstance(data, np.ndarray | np.generic) and data.size == 1:
            return variable.type, data.tobytes()
        return variable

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
