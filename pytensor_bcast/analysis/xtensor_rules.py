"""The rules of xtensor. As in xarray, one dim name has one length, and nothing stretches."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.type_other import SliceType
from pytensor.xtensor import as_xtensor
from pytensor.xtensor.indexing import Index, IndexUpdate, index
from pytensor.xtensor.math import Dot
from pytensor.xtensor.reduction import XCumReduce, XReduce
from pytensor.xtensor.rewriting.indexing import to_basic_idx
from pytensor.xtensor.shape import Broadcast, Concat, ExpandDims, Squeeze, Stack, Transpose, UnStack
from pytensor.xtensor.vectorization import XRV, XBlockwise, XElemwise

from pytensor_bcast.analysis.registry import Alignment, alignments, output_lengths
from pytensor_bcast.ops.lengths import axis_length

#: By dim name, the inputs' positions and axes that have it.
Axes = dict[str, list[tuple[int, int]]]


def _dims(variable: Variable) -> tuple[str, ...]:
    return getattr(variable.type, "dims", ())


def _axes(node: Apply, first: int = 0, without: Iterable[str] = ()) -> Axes:
    found: Axes = {}
    for position in range(first, len(node.inputs)):
        for axis, dim in enumerate(_dims(node.inputs[position])):
            found.setdefault(dim, []).append((position, axis))
    return {dim: axes for dim, axes in found.items() if dim not in set(without)}


def one_length(dim: str) -> str:
    """Return the explanation for a dim that has two lengths."""
    return (
        f"The dim {dim!r} must have one length, as in xarray. To stretch an operand of length 1, "
        "squeeze that dim out of it."
    )


def _equal(dim: str, axes: Sequence[tuple[int, int]], target: Variable | None = None) -> Alignment:
    return Alignment(axes[0][1], tuple(axes), target, refusal=one_length(dim))


def _shared_axes(node: Apply) -> Axes:
    op = node.op
    if isinstance(op, Concat):
        return _axes(node, without=[op.dim])
    return _axes(node, without=op.exclude if isinstance(op, Broadcast) else ())


def _by_name(op: Op, node: Apply) -> Sequence[Alignment]:
    return [_equal(dim, axes) for dim, axes in _shared_axes(node).items() if axes[1:]]


def _index_axes(node: Apply, first: int) -> tuple[Axes, dict[str, Variable]]:
    """Return the axes that indexing passes on unchanged, and the lengths of the sliced ones."""
    x, indices = node.inputs[0], node.inputs[first:]
    axes = _axes(node, first)
    sliced: dict[str, Variable] = {}
    for axis, dim in enumerate(_dims(x)):
        if axis >= len(indices):
            axes.setdefault(dim, []).append((0, axis))
        elif isinstance(indices[axis].type, SliceType):
            part = as_xtensor(x).values[(slice(None),) * axis + (to_basic_idx(indices[axis]),)]
            sliced[dim] = axis_length(part, axis)
    return axes, sliced


@alignments.register(Index)
def _index(op: Op, node: Apply, first: int = 1) -> Sequence[Alignment]:
    axes, sliced = _index_axes(node, first)
    return [_equal(d, own, sliced.get(d)) for d, own in axes.items() if own[1:] or d in sliced]


@alignments.register(IndexUpdate)
def _index_update(op: Op, node: Apply) -> Sequence[Alignment]:
    x, value, *indices = node.inputs
    [region] = index.make_node(x, *indices).outputs
    written = [
        _equal(dim, [(1, axis)], axis_length(region, _dims(region).index(dim)))
        for axis, dim in enumerate(_dims(value))
    ]
    return [*_index(op, node, 2), *written]


def _lengths_by_name(op: Op, node: Apply, shapes: Sequence[Any]) -> Sequence[Any]:
    """Infer output lengths by dim name: from an input with that dim, or from the Op."""
    axes, made = _index_axes(node, 1) if isinstance(op, Index) else (_shared_axes(node), {})
    known: dict[str, Any] = {dim: shapes[i][axis] for dim, ((i, axis), *_) in axes.items()} | made
    if isinstance(op, Concat):
        parts = zip(map(_dims, node.inputs), shapes, strict=True)
        known[op.dim] = sum(s[dims.index(op.dim)] if op.dim in dims else 1 for dims, s in parts)
    elif isinstance(op, ExpandDims):
        known[op.dim] = node.inputs[1]
    elif isinstance(op, UnStack):
        known.update(zip(op.unstacked_dims, node.inputs[1:], strict=True))
    elif isinstance(op, Stack):
        known[op.new_dim_name] = prod(known[dim] for dim in op.stacked_dims)
    elif isinstance(op, XRV):
        known.update(zip(op.extra_dims, node.inputs[1:], strict=False))
    elif isinstance(op, XBlockwise):
        # A core dim may keep its name and change its length, as in a convolution.
        for dims in op.core_dims[1]:
            known.update(dict.fromkeys(dims))
    return [[known.get(dim) for dim in _dims(out)] for out in node.outputs]


@output_lengths.register(IndexUpdate)
def _updated_lengths(op: Op, node: Apply, shapes: Sequence[Any]) -> Sequence[Any]:
    return shapes[:1]


for _op_class in (Broadcast, Concat, Dot, XBlockwise, XElemwise, XRV):
    alignments.register(_op_class, _by_name)
    output_lengths.register(_op_class, _lengths_by_name)
for _unary in (ExpandDims, Index, Squeeze, Stack, Transpose, UnStack, XCumReduce, XReduce):
    output_lengths.register(_unary, _lengths_by_name)
