"""The registry of broadcasting rules: for each Op, which operand axes meet.

The gradients, the first pass and the guard all read it.
"""

from collections.abc import Iterator, Sequence
from functools import singledispatch
from typing import NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op

from pytensor_bcast import compat


class Alignment(NamedTuple):
    """Operand axes that meet on one axis of an operation."""

    #: The axis of the result, or of the region written to.
    axis: int
    #: For each operand, its position among the node's inputs and its own axis.
    operands: tuple[tuple[int, int], ...]
    #: A length that the operands stretch to, built from the node's inputs. Without one, they
    #: stretch to one another.
    target: Variable | None = None
    #: Whether every output has the broadcast length on `axis`.
    in_outputs: bool = False
    #: Whether the Op cannot broadcast by itself, so that even a static 1 must be copied out.
    dense: bool = False
    #: If set, nothing may stretch, not even a static 1, and this is the error's explanation.
    refusal: str | None = None


@singledispatch
def alignments(op: Op, node: Apply) -> Sequence[Alignment]:
    """Return the alignments of a node. Add a rule with `alignments.register`."""
    return ()


@singledispatch
def output_lengths(op: Op, node: Apply, shapes: compat.Shapes) -> compat.Shapes:
    """Infer the outputs' shapes. An Op without `infer_shape` can register a rule here."""
    return compat.infer_shape(node, shapes)


def infers_lengths(op: Op) -> bool:
    registered = output_lengths.dispatch(type(op)) is not output_lengths.dispatch(object)
    return registered or hasattr(op, "infer_shape")


def has_rule(op: Op | type) -> bool:
    cls = op if isinstance(op, type) else type(op)
    return alignments.dispatch(cls) is not alignments.dispatch(object)


def align_leading(
    node: Apply, core_ndims: Sequence[int | None], in_outputs: bool = True, dense: bool = False
) -> list[Alignment]:
    """Align the inputs' leading axes from the right, as a generalised ufunc does.

    `core_ndims` gives each input's number of trailing axes that take no part, or None to leave
    the input out.
    """
    batch = {
        position: node.inputs[position].type.ndim - core
        for position, core in enumerate(core_ndims)
        if core is not None
    }
    ndim = max(batch.values(), default=0)
    return [
        Alignment(
            axis,
            tuple((i, axis - ndim + n) for i, n in batch.items() if axis >= ndim - n),
            in_outputs=in_outputs,
            dense=dense,
        )
        for axis in range(ndim)
    ]


def rival_operands(node: Apply, alignment: Alignment) -> list[tuple[int, int]]:
    """Return the operands whose lengths must be compared: all but those free to stretch."""
    strict = alignment.dense or alignment.refusal is not None
    return [(i, j) for i, j in alignment.operands if strict or node.inputs[i].type.shape[j] != 1]


def open_operands(node: Apply, alignment: Alignment) -> Iterator[tuple[int, int]]:
    """Yield the operands that may or may not stretch, as far as their static types tell."""
    inputs = node.inputs
    rivals = {(inputs[i], j) for i, j in rival_operands(node, alignment)}
    if alignment.target is not None or len(rivals) > 1:
        for position, axis in alignment.operands:
            if inputs[position].type.shape[axis] is None:
                yield position, axis


def needs_analysis(node: Apply, alignment: Alignment) -> bool:
    """Whether the static types leave an operand to be stretched or checked."""
    static = {node.inputs[i].type.shape[j] for i, j in rival_operands(node, alignment)}
    if alignment.target is not None:
        return bool(static)
    return (1 in static and len(static) > 1) or any(open_operands(node, alignment))


def open_axes(node: Apply) -> dict[int, list[int]]:
    """Return, by input position, the axes that may or may not stretch."""
    found: dict[int, list[int]] = {}
    for alignment in alignments(node.op, node):
        if alignment.refusal is None:
            for position, axis in open_operands(node, alignment):
                found.setdefault(position, []).append(axis)
    return {position: sorted(axes) for position, axes in found.items()}
