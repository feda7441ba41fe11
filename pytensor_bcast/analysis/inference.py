"""Infer the symbolic shapes and integer values of a node's outputs from its inputs."""

from collections.abc import Callable, Sequence

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Invert
from pytensor.tensor import TensorType, lscalar
from pytensor.tensor.basic import Alloc, ARange, Nonzero
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast.analysis import integers
from pytensor_bcast.analysis.integers import ItemRows, Items
from pytensor_bcast.analysis.registry import infers_lengths, output_lengths
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.compat import IfElse
from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.lengths import AxisLength, FitLengths, LengthCheck, as_length, axis_read_by

#: Analyses the nodes that were built on top of the graph to compute a variable.
Visit = Callable[[Scope, Variable], None]


def output_shapes(
    scope: Scope, node: Apply, shapes: list[list[Length]], leading: list[Length], visit: Visit
) -> Sequence[Sequence[Length | None]]:
    op, outputs = node.op, node.outputs
    static = [getattr(out.type, "shape", ()) for out in outputs]
    if isinstance(op, Resize):
        return [_resize(scope, node, shapes[0])]
    if isinstance(op.core_op if isinstance(op, Blockwise) else op, Dot):
        pair = shapes[0][-1], shapes[1][-min(2, len(shapes[1]))]
        scope.analysis.products.append(pair)
        is_evaluated = scope.always_reaches(node) and outputs[0] in scope.computed
        if scope.analysis.trust_products and is_evaluated:
            scope.unify(pair)
    elif isinstance(op, Blockwise):
        _note_core_lengths(scope, op, shapes)
    if isinstance(op, Reshape):
        _note_sizes(scope, node, shapes[0])
    if all(len(shape) == len(leading) for shape in static):
        return [leading] * len(outputs)
    unknown = [[*leading, *[None] * (len(shape) - len(leading))] for shape in static]
    if not any(None in shape for shape in static):
        return [[None] * len(shape) for shape in static]
    if isinstance(op, DimShuffle):
        return [[None if i == "x" else shapes[0][i] for i in op.new_order]]
    if isinstance(op, Subtensor):
        return [_slice(scope, node, shapes[0])]
    if isinstance(op, ARange):
        # Stock's `infer_shape` divides floats, and lets a negative stop through as the length.
        if not all(map(integers.is_integer, node.inputs)):
            return [[scope.symbols.opaque((ARange, op.dtype, *map(scope.number, node.inputs)))]]
        return [[integers.range_length(scope.symbols, *map(scope.scalar, node.inputs))]]
    if isinstance(op, Nonzero):
        if (count := _true_count(scope, node.inputs[0])) is not None:
            return [[count]] * len(outputs)
        return [[scope.symbols.opaque((scope.number(outputs[0]), 0))]] * len(outputs)
    if isinstance(op, IfElse):
        sides = zip(shapes[1 : len(outputs) + 1], shapes[len(outputs) + 1 :], strict=True)
        return [[a if a is b else None for a, b in zip(*pair, strict=True)] for pair in sides]
    if isinstance(op, Blockwise):
        return [
            [*leading, *core] for core in _core_shapes(scope, node, shapes, len(leading), visit)
        ]
    inferred = _infer(scope, node, shapes, visit) or unknown
    return [[*leading, *shape[len(leading) :]] for shape in inferred]


def _true_count(scope: Scope, mask: Variable) -> Length | None:
    """Return the number of true entries of a shared mask or of its inverse, or None.

    The guard can count these. Models select observations with such masks, and without the count
    their graphs would keep run-time broadcasts.
    """
    if scope.parent is not None or mask.type.dtype != "bool":
        return None
    if isinstance(scalar_op_of(mask.owner), Invert):
        if (inverse := _true_count(scope, mask.owner.inputs[0])) is not None:
            size = integers.product(scope.symbols, scope.shape(mask))
            return scope.symbols.formula("sub", [size, inverse], nonnegative=True)
    elif isinstance(mask, SharedVariable) and mask in scope.inputs:
        return scope.symbols.count(scope.inputs.index(mask))
    return None


def _note_core_lengths(scope: Scope, op: Blockwise, shapes: list[list[Length]]) -> None:
    """Record that the core lengths with one label in the signature must be equal.

    The guard needs this, because stock rewrites a solve of size 1 to an unchecked division.
    """
    first: dict[str, Length] = {}
    for labels, shape in zip(op.inputs_sig, shapes, strict=True):
        for label, length in zip(labels[::-1], shape[::-1], strict=False):
            if first.setdefault(label, length) is not length:
                scope.analysis.products.append((first[label], length))


def _note_sizes(scope: Scope, node: Apply, shape: list[Length]) -> None:
    """Record the sizes before and after a `Reshape`, unless they are sure to be equal."""
    wanted = scope.items(node.inputs[1]) or ()
    if wanted and not scope.inferring and not any(n.is_constant(-1) for n in wanted):
        before, after = (integers.product(scope.symbols, each) for each in (shape, wanted))
        if before is not after:
            scope.analysis.sizes.append((before, after))


def _core_shapes(
    scope: Scope, node: Apply, shapes: list[list[Length]], batch_ndim: int, visit: Visit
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
        scope.numbers[core] = (scope.number(outer), "core", batch_ndim)
        scope.set_shape(core, shape[batch_ndim:])
        if items := core_items(scope, outer, core):
            scope.values[core] = items
    was_inferring, scope.inferring = scope.inferring, True
    outputs = op.core_op.make_node(*inputs).outputs
    visit(scope, outputs[0])
    scope.inferring = was_inferring
    return [
        [known or inferred for known, inferred in zip(lengths, scope.shape(out), strict=True)]
        for lengths, out in zip(found, outputs, strict=True)
    ]


def core_items(scope: Scope, outer: Variable, core: Variable) -> Items | None:
    """Return the integer elements of a batched input, if all examples have the same ones."""
    items = scope.uniform.get(outer) or scope.items(outer)
    return integers.spread(items, integers.item_count(core))


def _resize(scope: Scope, node: Apply, shape: list[Length]) -> list[Length]:
    result = list(shape)
    for axis, variable in zip(node.op.axes, node.inputs[1:], strict=True):
        own = scope.shape(variable)
        result[axis] = own[axis - len(shape)] if own else scope.scalar(variable)
        large, small = (result, shape) if node.op.grows else (shape, result)
        if large[axis] is not small[axis]:
            scope.constrain(FitLengths, (large[axis], small[axis]), node, axis)
    return result


def _slice(scope: Scope, node: Apply, shape: list[Length]) -> list[Length]:
    def bound(value: Variable | int | None) -> Length | None:
        if isinstance(value, Variable):
            return scope.scalar(value)
        return None if value is None else scope.symbols.constant(value)

    return [
        integers.sliced(scope.symbols, shape[axis], *map(bound, (key.start, key.stop, key.step)))
        for axis, key in Indexing.of(node).slices.items()
    ]


def _infer(
    scope: Scope, node: Apply, shapes: list[list[Length]], visit: Visit
) -> list[list[Length | None]] | None:
    """Call the Op's `infer_shape` on placeholders, and analyse the graph that it returns."""
    if not infers_lengths(node.op):
        return None
    given = [
        tuple(_placeholder(scope, n) for n in shape) if hasattr(v.type, "shape") else None
        for v, shape in zip(node.inputs, shapes, strict=True)
    ]
    was_inferring, scope.inferring = scope.inferring, True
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
        for n in lengths:
            if n is not None:
                visit(scope, n)
        results.append([None if n is None else scope.scalar(n) for n in lengths])
    scope.inferring = was_inferring
    return results if len(results) == len(node.outputs) else None


def _placeholder(scope: Scope, length: Length) -> Variable:
    if length not in scope.placeholders:
        is_static = length.kind == "constant" and length.nonnegative
        variable = as_length(int(length.source)) if is_static else lscalar()
        scope.placeholders[length] = variable
        scope.numbers[variable] = length
        scope.values[variable] = (length,)
    return scope.placeholders[length]


def output_table(scope: Scope, node: Apply) -> ItemRows | None:
    """Return the rows of a small matrix that is broadcast from known elements."""
    if not isinstance(node.op, Alloc) or not integers.is_table(node.outputs[0]):
        return None
    value, (n_rows, n_columns) = node.inputs[0], node.outputs[0].type.shape
    given = scope.table(value) or (scope.items(value),)
    rows = [row for each in given if (row := integers.spread(each, n_columns))]
    if len(rows) != len(given) or len(rows) not in (1, n_rows):
        return None
    return tuple(rows) * (n_rows // len(rows))


def output_items(scope: Scope, node: Apply, shapes: list[list[Length]]) -> Items | None:
    op = node.op
    if isinstance(op, Shape):
        return tuple(shapes[0]) if hasattr(node.inputs[0].type, "shape") else None
    if isinstance(op, AxisLength | Shape_i):
        return (shapes[0][axis_read_by(op)],) if shapes[0] else None
    if isinstance(op, LengthCheck):
        lengths = [scope.scalar(v) for v in node.inputs]
        return (scope.constrain(type(op), lengths, node, 0).result,)
    out_type = node.outputs[0].type
    if isinstance(op, Sum) and not out_type.ndim and out_type.dtype == "int64":
        if (count := _true_count(scope, node.inputs[0])) is not None:
            return (count,)
    if getattr(out_type, "ndim", 2) > 1 and integers.item_count(node.outputs[0]) != 1:
        return None
    if not integers.is_integer(node.outputs[0]):
        return None
    if isinstance(op, Subtensor) and (table := scope.table(node.inputs[0])):
        return integers.table_items(node, table, [scope.items(v) for v in node.inputs[1:]])
    return integers.node_items(scope.symbols, node, [scope.items(v) for v in node.inputs])
