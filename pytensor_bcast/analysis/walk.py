"""Walk a graph: give every axis a symbolic length, and list the constraints between them."""

from collections.abc import Iterable, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast import adoption, marks
from pytensor_bcast.analysis import inference, integers, rules  # noqa: F401 (registers the rules)
from pytensor_bcast.analysis.inner import InnerGraph, has_inner_graph, inner_graph
from pytensor_bcast.analysis.regions import CheckRegion, computed_variables
from pytensor_bcast.analysis.registry import alignments, needs_analysis, rival_operands
from pytensor_bcast.analysis.scope import Analysis, Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
    UnstretchedLengths,
)

OUR_OPS = (Resize, Checked, LengthCheck, AxisLength)


def may_broadcast(nodes: Iterable[Apply]) -> bool:
    """Whether a graph needs analysing at all. One with static shapes does not."""
    return any(
        isinstance(node.op, OUR_OPS)
        or has_inner_graph(node.op)
        or any(needs_analysis(node, each) for each in alignments(node.op, node))
        for node in nodes
    )


def analyse(
    inputs: Sequence[Variable], outputs: Sequence[Variable], analysis: Analysis | None = None
) -> Scope:
    """Analyse a whole graph. Lengths refer to `inputs` by position."""
    scope = Scope(analysis or Analysis(trust_products=True), inputs, outputs)
    symbols = scope.symbols
    for position, variable in enumerate(inputs):
        if isinstance(variable, Constant) or not hasattr(variable.type, "shape"):
            continue
        scope.set_shape(variable, [symbols.axis(position, i) for i in range(variable.type.ndim)])
        count = integers.item_count(variable)
        if count is not None and variable.type.ndim <= 1 and variable.type.dtype[0] in "iu":
            indices = range(count) if variable.type.ndim else [None]
            scope.values[variable] = tuple(symbols.item(position, i) for i in indices)
    _run(scope)
    return scope


def new_scalar(scope: Scope, variable: Variable) -> Length:
    """Return the value of a scalar that was built on top of the graph after the analysis."""
    visit_new(scope, variable)
    return scope.scalar(variable)


def _run(scope: Scope) -> None:
    nodes = list(toposort(scope.outputs, blockers=scope.inputs))
    scope.computed = computed_variables(scope.outputs, nodes)
    if scope.parent and scope.graph and scope.graph.node in scope.parent.strict:
        scope.strict = set(nodes)
    elif scope.analysis.reads_marks:
        scope.strict = adoption.strict_nodes(nodes)
    # Visit these first, so that a forbidden broadcast is reported before the mismatches that it
    # causes.
    first = [node.outputs[0] for node in nodes if isinstance(node.op, UnstretchedLengths)]
    for node in dict.fromkeys([*toposort(first, blockers=scope.inputs), *nodes]):
        _visit(scope, node)
    for read, write in scope.graph.states if scope.graph else ():
        pairs = zip(scope.shape(scope.inputs[read]), scope.shape(scope.outputs[write]), strict=True)
        for axis, lengths in enumerate(pairs):
            if lengths[0] is not lengths[1] and scope.graph is not None:
                constraint = Constraint(EqualLengths, lengths, scope, scope.graph.node, axis)
                constraint.state = (read, write)
                scope.state_constraints.setdefault(write, []).append(constraint)
                scope.analysis.constraints.append(constraint)
                scope.active = True


def visit_new(scope: Scope, variable: Variable, region: CheckRegion | None = None) -> None:
    """Analyse the nodes that a rule or `infer_shape` built on top of the graph."""
    stack = [variable]
    while stack:
        node = stack[-1].owner
        if node is None or stack[-1] in scope.numbers:
            stack.pop()
        elif waiting := [v for v in node.inputs if v.owner and v not in scope.numbers]:
            stack += waiting
        else:
            if region is not None:
                scope.regions[node] = region
            _visit(scope, node)


def _visit(scope: Scope, node: Apply) -> None:
    op, outputs = node.op, node.outputs
    try:
        key = (op, *map(scope.number, node.inputs))
        number = scope.analysis.numbers.setdefault(key, len(scope.analysis.numbers))
    except TypeError:  # An Op need not be hashable.
        number = id(node)
    for index, out in enumerate(outputs):
        scope.numbers[out] = (number, index)

    shapes = [list(scope.shape(v)) for v in node.inputs]
    leading = _align(scope, node, shapes)
    if not scope.inferring:
        scope.order.append(node)
    if isinstance(op, OUR_OPS):
        scope.active = True
    results: Sequence[Sequence[Length | None]]
    if has_inner_graph(op) and (inner := _inner_scope(scope, node, shapes)) is not None:
        scope.inner[node] = inner
        scope.active |= inner.active
        results = _outer_shapes(scope, node, inner, shapes, leading)
    else:
        results = inference.output_shapes(scope, node, shapes, leading, visit_new)
    for out, lengths in zip(outputs, results, strict=True):
        if len(outputs) == 1 or out not in scope.inputs:
            scope.set_shape(out, lengths)
    if table := inference.output_table(scope, node):
        scope.tables[outputs[0]] = table
    if len(outputs) == 1 and (items := inference.output_items(scope, node, shapes)) is not None:
        scope.values[outputs[0]] = items
    elif isinstance(outputs[0].type, TensorType) and outputs[0].type.dtype[0] in "iub":
        given = [scope.uniform.get(v) or scope.items(v) for v in node.inputs]
        if given and (items := integers.uniform_items(scope.symbols, node, given)):
            scope.uniform[outputs[0]] = items
            if elements := integers.spread(items, integers.item_count(outputs[0])):
                scope.values[outputs[0]] = elements


def _align(scope: Scope, node: Apply, shapes: list[list[Length]]) -> list[Length]:
    """Record a node's constraints, and change `shapes` to what broadcasting makes of them.

    Returns the leading lengths of the outputs, where the rule gives them.
    """
    leading = []
    for each in alignments(node.op, node):
        operands = rival_operands(node, each)
        if node in scope.strict and each.refusal is None:
            each = each._replace(refusal=marks.REFUSAL)
        lengths = [shapes[i][j] for i, j in operands]
        check: type[LengthCheck] = BroadcastLengths if each.refusal is None else EqualLengths
        if each.target is not None:
            visit_new(scope, each.target, scope.regions.get(node))
            check = FitLengths if each.refusal is None else check
            lengths = [scope.scalar(each.target), *lengths]
        if not lengths:
            result = scope.symbols.one
        elif all(length is lengths[0] for length in lengths):
            result = lengths[0]
        else:
            aligned = each._replace(operands=tuple(operands))
            result = scope.constrain(check, lengths, node, each.axis, aligned).result
            for i, j in operands:
                shapes[i][j] = result
        if each.in_outputs:
            leading.append(result)
    return leading


def _inner_scope(scope: Scope, node: Apply, shapes: list[list[Length]]) -> Scope | None:
    """Return the analysis of a node's inner graph. Calls on the same lengths share one."""
    given = tuple(
        (v.type, tuple(shape), scope.items(v), scope.uniform.get(v), scope.table(v))
        for v, shape in zip(node.inputs, shapes, strict=True)
    )
    place = scope.always_reaches(node) or scope.regions.get(node)
    # Ops compare equal whatever the marks in their graphs.
    inner_mark = adoption.is_inner_graph_marked(node.op)
    key = (node.op, given, id(scope.aliases), place, node in scope.strict, inner_mark)
    if key not in scope.analysis.entered:
        if (graph := inner_graph(node.op, node)) is None:
            return None
        scope.analysis.entered[key] = _enter(scope, graph, shapes)
    return scope.analysis.entered[key]


def _enter(scope: Scope, graph: InnerGraph, shapes: list[list[Length]]) -> Scope:
    node = graph.node
    inner = Scope(scope.analysis, graph.inputs, graph.outputs, scope, graph)
    for i, (variable, source) in enumerate(zip(graph.inputs, graph.sources, strict=True)):
        if source is None:
            continue
        ndim = len(getattr(variable.type, "shape", ()))
        lengths = shapes[source][len(shapes[source]) - ndim :]
        if i in graph.some_rows:
            lengths[0] = scope.symbols.opaque((graph, "rows"))
        inner.set_shape(variable, lengths)
        if isinstance(node.op, Blockwise):
            items = inference.core_items(scope, node.inputs[source], variable)
        elif i in graph.invariant:
            items = scope.items(node.inputs[source])
            if table := scope.table(node.inputs[source]):
                inner.tables[variable] = table
        else:
            items = None
        if items is not None:
            inner.values[variable] = items
    _run(inner)
    return inner


def _outer_shapes(
    scope: Scope, node: Apply, inner: Scope, shapes: list[list[Length]], leading: list[Length]
) -> list[list[Length | None]]:
    graph, symbols = inner.graph, scope.symbols
    assert graph is not None

    def holds_here(length: Length) -> bool:
        """Whether a length is valid here, and not one that another call's data gave."""
        is_new = length.index >= inner.known_before
        return graph.node is node or not is_new or symbols.is_decided(length)

    def read(position: int, axis: int | None) -> Length:
        return scope.scalar(node.inputs[position]) if axis is None else shapes[position][axis]

    results = []
    for out, origin in zip(node.outputs, graph.origins, strict=True):
        known: list[Length | None] = [source and read(*source) for source in origin.given]
        if origin.outer_input is not None:
            known += shapes[origin.outer_input]
        elif origin.inner_output is not None and isinstance(out.type, TensorType):
            # Read without the inner aliases: outside, they need not hold.
            inner.shape(result := graph.outputs[origin.inner_output])
            known += [n if holds_here(n) else None for n in inner.shapes[result]]
        front: list[Length | None] = list(leading)
        if origin.count_input is not None:
            front = [scope.scalar(node.inputs[origin.count_input])]
        ndim = len(getattr(out.type, "shape", ()))
        results.append([*front, *[None] * (ndim - len(front) - len(known)), *known])
    return results
