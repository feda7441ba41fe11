"""Compute shapes with NumPy during tracing, so that JAX gets them as concrete values.

JAX takes a shape only as concrete numbers, and PyTensor turns most arithmetic into tracers::

    Alloc(0, maximum(n, 1))    becomes    Alloc(0, TraceTime(n))

The linker then keeps `n` concrete. A graph that stock PyTensor can run is left as it is.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, toposort
from pytensor.link.jax.dispatch.shape import JAXShapeTuple
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, extra_ops
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from pytensor_bcast import compat
from pytensor_bcast.analysis import describe
from pytensor_bcast.graphs import call, cloned, holds, inherit, op_of, rebuild, scalar_op_of
from pytensor_bcast.indexing import INDEX_OPS
from pytensor_bcast.link.jax.moving_slices import without_moving_slices
from pytensor_bcast.link.jax.static_inputs import (
    NEED_CONSTANTS,
    NEED_NUMPY,
    bodies,
    static_inputs,
)
from pytensor_bcast.ops.lengths import LengthCheck, LengthOp, literal
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.ops.trace_time import TraceTime, WithConstants

_REASON = "bcast_concrete_lengths"

#: Ops that give JAX a concrete value, though their inputs may be traced.
_CONCRETE = (Shape_i, LengthOp, TraceTime)
#: Scalar Ops that PyTensor runs with Python's operators.
_OPERATORS = (ps.Add, ps.Sub, ps.Mul, ps.IntDiv, ps.Mod)

_FIXED_FORMS: dict[type, str] = {
    basic.Nonzero: "`pytensor_bcast.nonzero(x, size=...)`",
    extra_ops.Unique: "`pytensor_bcast.unique(x, size=...)`",
    extra_ops.Repeat: "`pytensor_bcast.repeat(x, repeats, total_repeat_length=...)`",
    basic.ARange: "`start + step * arange(size)`, and mask what lies past the end",
}
_FOR_MASK = "`pytensor_bcast.compress(mask, x, size=...)`, or `where(mask, x, fill)`"
_FOR_SLICE = "a slice of fixed length, `x[i : i + size]`, or `where` over the whole axis"
_FOR_OTHERS = "an integer input for it, or `pytensor_bcast.bincount(x, length=...)` and the like"


class _Need(NamedTuple):
    """An input of a node that JAX should get as a concrete value."""

    node: Apply
    position: int
    #: Whether the node may run without it: a check, or a node whose inner graph might need it.
    is_optional: bool = False
    #: Whether the node looks at the elements of an array, as a mask does.
    reads_data: bool = False


def _is_concrete(value: Variable) -> bool:
    """Whether stock's JAX code keeps a value concrete."""
    if (node := value.owner) is None or isinstance(node.op, (Shape, *_CONCRETE)):
        return node is not None or isinstance(value, Constant)
    is_operator = isinstance(scalar_op_of(node), _OPERATORS) and isinstance(node.op, Elemwise)
    keeps = (is_operator and not value.type.ndim) or isinstance(node.op, JAXShapeTuple)
    return keeps and all(map(_is_concrete, node.inputs))


def _needs_constants(op: Op) -> bool:
    blockwise = compat.blockwise_of(op)
    return blockwise is not None or isinstance(op, (Scan, *NEED_CONSTANTS, *compat.LAZY_IF_ELSE))


def _suits_stock(node: Apply, value: Variable) -> bool:
    op = node.op
    if isinstance(value, Constant) or isinstance(op_of(value), TraceTime):
        return True
    if isinstance(op, Reshape | RandomVariable):
        return isinstance(op_of(value), Shape | JAXShapeTuple) and _is_concrete(value)
    if isinstance(op, basic.ARange):
        return isinstance(op_of(value), Shape_i)
    return (isinstance(op, Scan) or not _needs_constants(op)) and _is_concrete(value)


def _needs(nodes: Sequence[Apply], known: dict[Op, dict[int, bool]]) -> Iterator[_Need]:
    """Yield the inputs that must be concrete. `known` caches them for Ops with inner graphs."""
    for node in nodes:
        own = set(static_inputs(node.op, node))
        for position in sorted(own):
            value = node.inputs[position]
            if not _suits_stock(node, value):
                is_mask = getattr(value.type, "dtype", None) == "bool" and value.type.ndim > 0
                reads_data = isinstance(node.op, NEED_NUMPY) or (
                    is_mask and isinstance(node.op, INDEX_OPS)
                )
                yield _Need(node, position, isinstance(node.op, LengthCheck), reads_data)
        for position, reads_data in _inner_needs(node, known).items():
            value = node.inputs[position]
            if position not in own and not isinstance(op_of(value), TraceTime):
                yield _Need(node, position, True, reads_data)


def _inner_needs(node: Apply, known: dict[Op, dict[int, bool]]) -> dict[int, bool]:
    """Return the inputs that a node's inner graphs need, and whether they read data from each."""
    if bodies.dispatch(type(node.op)) is bodies.dispatch(object):
        return {}
    if node.op in known and compat.blockwise_of(node.op) is None:
        return known[node.op]
    found = known[node.op] = {}
    for body in bodies(node.op, node):
        nodes = list(toposort(without_moving_slices(body.outputs), blockers=body.inputs))
        wanted = [
            (v, n.op.reads_data)
            for n in nodes
            if isinstance(n.op, TraceTime)
            for v in n.op.leaves(n)
        ]
        needs = list(_needs(nodes, known))
        for need, (graph, leaves) in zip(needs, _numpy_forms(needs), strict=True):
            # The graph has not been rewritten yet. A mask may still become a `where`.
            if not need.reads_data and not _reads_data(graph):
                wanted += [(leaf, False) for leaf in leaves]
        sources = dict(zip(body.inputs, body.sources, strict=True))
        for leaf, reads_data in wanted:
            if (position := sources.get(leaf)) is not None:
                found[position] = found.get(position, False) or reads_data
    return found


def _numpy_forms(needs: Sequence[_Need]) -> list[tuple[Subgraph, list[Variable]]]:
    """Return a graph for each value that NumPy can run, and the variables to run it on.

    Those variables are inputs of the outer graph, or lengths, which JAX knows for any array.
    """
    leaves: dict[Variable, Variable] = {}

    def stand_in(variable: Variable) -> Variable:
        leaves[own := variable.type(variable.name)] = variable
        return own

    def visit(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        if isinstance(node.op, _CONCRETE):
            return [stand_in(node.outputs[0])]
        if isinstance(node.op, CheckAndRaise):  # JAX skips it, and its condition may be traced.
            return inputs[:1]
        if isinstance(node.op, Shape):
            x = node.inputs[0]
            inputs = [stand_in(call(Shape_i(axis), x)) for axis in range(x.type.ndim)]
        if isinstance(node.op, Shape | JAXShapeTuple):
            return [call(basic.MakeVector("int64"), *(pt.cast(n, "int64") for n in inputs))]
        if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Composite):
            return _unfused(node.op.scalar_op, inputs)
        return cloned(node, inputs).outputs

    values = [need.node.inputs[need.position] for need in needs]
    roots = [v for v in ancestors(values) if v.owner is None and not isinstance(v, Constant)]
    forms = []
    for value in rebuild(values, {v: stand_in(v) for v in roots}, visit).of(values):
        used = [v for v in ancestors([value]) if v in leaves]
        forms.append((Subgraph(used, [value]), [leaves[v] for v in used]))
    return forms


def _unfused(op: ps.Composite, inputs: Sequence[Variable]) -> list[Variable]:
    """Expand a `Composite` into separate nodes, since an output may not need all inputs."""
    inner_inputs, inner_outputs = compat.inner_variables(op)

    def visit(node: Apply, operands: list[Variable]) -> Sequence[Variable]:
        return Elemwise(node.op).make_node(*map(pt.as_tensor_variable, operands)).outputs

    new = rebuild(inner_outputs, dict(zip(inner_inputs, inputs, strict=True)), visit)
    return [pt.as_tensor_variable(out) for out in new.of(inner_outputs)]


def _reads_data(graph: Subgraph) -> bool:
    """Whether a value is found by searching an array: by a mask, a maximum or the like."""
    for node in toposort(graph.outputs):
        is_array = any(None in getattr(v.type, "shape", ()) for v in node.inputs)
        is_search = isinstance(node.op, CAReduce) and not isinstance(
            scalar_op_of(node), ps.Add | ps.Mul
        )
        is_test = any(getattr(out.type, "dtype", None) == "bool" for out in node.outputs)
        if isinstance(node.op, NEED_NUMPY) or (is_array and (is_search or is_test)):
            return True
    return False


def _message(need: _Need) -> str:
    """Return the error template for a traced length. `{0}` is the input that it depends on."""
    node, value = need.node, need.node.inputs[need.position]
    advice = _FIXED_FORMS.get(type(getattr(node.op, "core_op", node.op)), _FOR_OTHERS)
    if isinstance(node.op, INDEX_OPS):
        advice = _FOR_MASK if need.reads_data else _FOR_SLICE
    lines = map(describe.source_line, [node.outputs[0], *ancestors([value])])
    operation = literal(describe.operation_name(node))
    text = (
        f"JAX needs every length before it runs, but one in {operation} depends on the values of "
        f"{{0}}. Use a fixed size: {advice}."
    )
    return describe.located(text, next(filter(None, lines), None))


def make_lengths_concrete(fgraph: FunctionGraph) -> None:
    """Apply the rewrite to a whole graph."""
    needs = list(_needs(fgraph.toposort(), {}))
    searches = [need for need in needs if isinstance(need.node.op, NEED_NUMPY)]
    # Stock's code for a `Blockwise` fails on the list that a Scan with several outputs returns.
    changed: dict[Apply, list[int]] = {
        node: []
        for node in fgraph.toposort()
        if node.outputs[1:]
        and isinstance(getattr(compat.blockwise_of(node.op), "core_op", 0), Scan)
    }
    for need, (graph, leaves) in reversed(list(zip(needs, _numpy_forms(needs), strict=True))):
        node, position = need.node, need.position
        if node not in fgraph.apply_nodes:
            continue
        reads_data, value = need.reads_data or _reads_data(graph), node.inputs[position]
        if need in searches:
            for old, new in zip(node.outputs, cloned(node, graph.outputs).outputs, strict=True):
                op = TraceTime(Subgraph(graph.inputs, [new]), _message(need), reads_data)
                fgraph.replace(old, call(op, *leaves), reason=_REASON)
            continue
        # Stock keeps a length concrete through an OpFromGraph whose other inputs are traced.
        if need.is_optional or holds(toposort(graph.outputs), OpFromGraph):
            new = call(TraceTime(graph, None, reads_data), *leaves, value)
        else:
            new = call(TraceTime(graph, _message(need), reads_data), *leaves)
        fgraph.change_node_input(node, position, new, reason=_REASON, check=False)
        changed.setdefault(node, []).append(position)
    for node, positions in changed.items():
        if node in fgraph.apply_nodes and _needs_constants(node.op):
            positions += static_inputs(node.op, node)
            outputs = [out.type() for out in node.outputs]
            Apply(WithConstants(node.op, tuple(sorted(set(positions)))), node.inputs, outputs)
            pairs = zip(node.outputs, inherit(node, outputs), strict=True)
            fgraph.replace_all(pairs, reason=_REASON)
