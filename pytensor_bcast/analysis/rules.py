"""The broadcasting rules of PyTensor's own Ops."""

from collections.abc import Callable, Sequence
from importlib import import_module

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorType, as_tensor_variable, eq, get_vector_length, switch
from pytensor.tensor.basic import Alloc, Choose, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import RavelMultiIndex, Repeat
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, IncSubtensor

from pytensor_bcast import compat
from pytensor_bcast.analysis import missing_shapes  # noqa: F401 (registers its rules)
from pytensor_bcast.analysis.registry import Alignment, align_leading, alignments, output_lengths
from pytensor_bcast.imports import when_imported
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.lengths import as_length, axis_length, static_length


@alignments.register(Elemwise)
def _elemwise(op: Op, node: Apply) -> Sequence[Alignment]:
    positions = range(len(node.inputs))
    return [
        Alignment(axis, tuple((i, axis) for i in positions), in_outputs=True)
        for axis in range(node.outputs[0].type.ndim)
    ]


def _symbolic_elemwise(op: Op, node: Apply) -> Sequence[Alignment]:
    return _for_body(node, align_leading(node, [0] * len(node.inputs)))


def is_outdated(node: Apply) -> bool:
    """Whether an input of an OpFromGraph is statically 1 where its body was not built for that."""
    pairs = zip(node.inputs, node.op.input_types, strict=True)
    return any((1, None) in zip(x.type.shape, built.shape, strict=True) for x, built in pairs)


def _for_body(node: Apply, found: list[Alignment]) -> list[Alignment]:
    """Require full lengths from inputs that became statically 1 after the body was built.

    This happens after `graph_replace`, which does not call `make_node`.
    """
    if not is_outdated(node):
        return found
    types = node.op.input_types
    return [
        each._replace(
            operands=tuple((i, j) for i, j in each.operands if types[i].shape[j] != 1), dense=True
        )
        for each in found
    ]


for _op_class in compat.SYMBOLIC_ELEMWISE:
    alignments.register(_op_class, _symbolic_elemwise)


@alignments.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> Sequence[Alignment]:
    return align_leading(node, [len(core) for core in op.inputs_sig])


def _stretch_to(
    node: Apply, position: int, ndim: int, length: Callable[[int], Variable]
) -> list[Alignment]:
    """Align an input's axes with the last of `ndim` lengths, given by `length(axis)`.

    A static length other than 1 cannot stretch, but an unknown target must be checked against it.
    """
    shape = node.inputs[position].type.shape
    extra = ndim - len(shape)
    found = []
    for axis, static in enumerate(shape):
        if static != 1 and axis + extra >= 0:
            target = length(axis + extra)
            if static is None or static_length(target) is None:
                found.append(Alignment(axis + extra, ((position, axis),), target=target))
    return found


@alignments.register(Alloc)
def _alloc(op: Op, node: Apply) -> Sequence[Alignment]:
    return _stretch_to(node, 0, len(node.inputs) - 1, lambda axis: node.inputs[axis + 1])


def _written_value(op: Op, node: Apply) -> list[Alignment]:
    write = Indexing.of(node)
    if all(write.value.type.broadcastable):
        return []
    region = write.region()
    return _stretch_to(node, 1, region.type.ndim, lambda axis: axis_length(region, axis))


def _index_arrays(op: Op, node: Apply) -> list[Alignment]:
    first = Indexing.of(node).first
    cores = [
        0 if i >= first and isinstance(v.type, TensorType) and v.type.dtype != "bool" else None
        for i, v in enumerate(node.inputs)
    ]
    return align_leading(node, cores, in_outputs=False)


alignments.register(AdvancedSubtensor, _index_arrays)
alignments.register(IncSubtensor, _written_value)
for _op_class in compat.ADVANCED_INC_SUBTENSOR_1:
    alignments.register(_op_class, _written_value)


@alignments.register(AdvancedIncSubtensor)
def _advanced_inc_subtensor(op: Op, node: Apply) -> Sequence[Alignment]:
    return [*_index_arrays(op, node), *_written_value(op, node)]


@alignments.register(RandomVariable)
def _random_variable(op: RandomVariable, node: Apply) -> Sequence[Alignment]:
    found = align_leading(node, [None, None, *op.ndims_params], in_outputs=False)
    size = node.inputs[1]
    if not isinstance(size.type, TensorType):
        return found
    extra = get_vector_length(size) - len(found)
    return [
        each._replace(axis=each.axis + extra, target=_element(size, each.axis + extra))
        for each in found
        if any(node.inputs[i].type.shape[axis] is None for i, axis in each.operands)
    ]


def _element(vector: Variable, index: int) -> Variable:
    if isinstance(vector, Constant):
        return as_length(vector.data[index])
    if vector.owner is not None and isinstance(vector.owner.op, MakeVector):
        return vector.owner.inputs[index]
    return as_tensor_variable(vector)[index]


@alignments.register(Choose)
def _choose(op: Op, node: Apply) -> Sequence[Alignment]:
    index, choices = node.inputs
    if not isinstance(choices.type, TensorType):
        return ()
    ndim = max(index.type.ndim, choices.type.ndim - 1)
    found = []
    for back in range(1, ndim + 1):
        axes = [(0, index.type.ndim - back, 0), (1, choices.type.ndim - back, 1)]
        operands = tuple((position, axis) for position, axis, first in axes if axis >= first)
        found.append(Alignment(ndim - back, operands, in_outputs=True))
    return found[::-1]


@alignments.register(RavelMultiIndex)
def _ravel_multi_index(op: Op, node: Apply) -> Sequence[Alignment]:
    return align_leading(node, [0] * (len(node.inputs) - 1), dense=True)


@alignments.register(Repeat)
def _repeat(op: Repeat, node: Apply) -> Sequence[Alignment]:
    x, repeats = node.inputs
    if repeats.type.ndim != 1 or repeats.type.shape[0] not in (None, 1):
        return ()
    return [Alignment(op.axis, ((1, 0),), target=axis_length(x, op.axis), dense=True)]


@output_lengths.register(Repeat)
def _repeated_lengths(op: Repeat, node: Apply, shapes: compat.Shapes) -> compat.Shapes:
    """Infer the shape of `Repeat`. Unlike stock, apply a single count to every element."""
    counts, shape = node.inputs[1], list(shapes[0] or ())
    each = switch(eq((shapes[1] or ())[0], 1), shape[op.axis], 1)
    shape[op.axis] = as_tensor_variable(counts).astype("int64").sum() * each
    return [shape]


@alignments.register(Einsum)
def _einsum(op: Einsum, node: Apply) -> Sequence[Alignment]:
    terms = op.subscripts.replace(" ", "").partition("->")[0].split(",")
    labelled: dict[str | int, list[tuple[int, int]]] = {}
    found = []
    for position, (term, x) in enumerate(zip(terms, node.inputs, strict=True)):
        head, dots, tail = term.partition("...")
        hidden = x.type.ndim - len(head) - len(tail) if dots else 0
        own: dict[str | int, list[tuple[int, int]]] = {}
        for axis, label in enumerate([*head, *range(-hidden, 0), *tail]):
            own.setdefault(label, []).append((position, axis))
            labelled.setdefault(label, []).append((position, axis))
        refusal = "A subscript that is repeated within one operand needs equal lengths."
        found += [
            Alignment(axes[0][1], tuple(axes), refusal=refusal) for axes in own.values() if axes[1:]
        ]
    shared = [Alignment(axes[0][1], tuple(axes)) for axes in labelled.values()]
    return found + _for_body(node, shared)


when_imported("pytensor.sparse", lambda: import_module(f"{__package__}.sparse_rules"))
when_imported("pytensor.xtensor", lambda: import_module(f"{__package__}.xtensor_rules"))
