"""Look through the nodes that only rearrange or repeat elements, so that no loop runs them."""

from collections.abc import Callable, Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast.accelerate.lengths import Length, Lengths
from pytensor_bcast.accelerate.program import FIRST, Element, Index
from pytensor_bcast.ops.broadcast import BroadcastTo

#: Scalars that state a length. A loop that looks through their node checks them in its place.
Stated = list[tuple[Variable, Length]]


class Unsupported(Exception):
    """A node cannot be written as steps, and keeps stock's code."""


def is_view(node: Apply | None) -> bool:
    if node is None or type(node.inputs[0].type if node.inputs else None) is not TensorType:
        return False
    if type(node.op) is BroadcastTo:
        # A second one might stretch, or not, what the first did.
        is_lowered = not any(length.type.ndim for length in node.inputs[1:])
        return is_lowered and not _is_stretched(node.inputs[0])
    return type(node.op) in (DimShuffle, SpecifyShape, Alloc)


def _is_stretched(variable: Variable) -> bool:
    """Whether a variable views one that has other lengths."""
    while is_view(node := variable.owner):
        if isinstance(node.op, BroadcastTo | Alloc):
            return True
        variable = node.inputs[0]
    return False


def viewed(variable: Variable) -> Variable:
    """Return the variable that holds the elements of a view."""
    while is_view(variable.owner):
        variable = variable.owner.inputs[0]
    return variable


def _sources(node: Apply) -> list[int | None]:
    """Return, for each axis of a view's input, the output's axis that runs along it."""
    x, out = node.inputs[0].type, node.outputs[0].type
    if isinstance(node.op, DimShuffle):
        order = list(node.op.new_order)
        return [order.index(axis) if axis in order else None for axis in range(x.ndim)]
    grows = isinstance(node.op, Alloc | BroadcastTo)
    return [None if grows and n == 1 else axis for axis, n in enumerate(x.shape, out.ndim - x.ndim)]


def _stated(node: Apply) -> dict[int, Variable]:
    if isinstance(node.op, BroadcastTo):
        return node.op.lengths(node.inputs)
    return {axis: n for axis, n in enumerate(node.inputs[1:]) if hasattr(n.type, "dtype")}


def _open_axes(node: Apply) -> list[int]:
    axes = node.op.axes if isinstance(node.op, BroadcastTo) else ()
    return [axis for axis in axes if node.inputs[0].type.shape[axis] != 1]


def relate(node: Apply, lengths: Lengths) -> None:
    """Record the lengths that a view requires to be equal."""
    before, after = lengths.of(node.inputs[0]), lengths.of(node.outputs[0])
    for axis, source in enumerate(_sources(node)):
        if axis not in _open_axes(node):
            before[axis].equate(Length(1) if source is None else after[source])
    for axis, scalar in _stated(node).items():
        after[axis].equate(lengths.stated_by(scalar))


def element(
    variable: Variable,
    indices: Sequence[Index],
    lengths: Lengths,
    stated: Stated,
    extent: Callable[[Index], Length],
) -> Element:
    """Return an element of what a variable views, and add the lengths on the way to `stated`."""
    stretched: list[int] = []
    while is_view(node := variable.owner):
        sources = _sources(node)
        # A loop finds out whether an axis stretches by comparing it with its own extent.
        for axis in _open_axes(node):
            if not extent(indices[axis]).is_same(lengths.of(variable)[axis]):
                raise Unsupported
        stated += [(n, lengths.of(variable)[axis]) for axis, n in _stated(node).items()]
        indices = [FIRST if source is None else indices[source] for source in sources]
        stretched = [axis for axis, source in enumerate(sources) if source in stretched]
        stretched += _open_axes(node)
        variable = node.inputs[0]
    return Element(variable, tuple(indices), tuple(stretched))
