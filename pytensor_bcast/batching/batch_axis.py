"""The batch axis: find its length, and give it to the inputs and outputs of a batched graph."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor import TensorVariable

from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.lengths import (
    BROADCAST_RULE,
    BroadcastLengths,
    FitLengths,
    LengthCheck,
    as_length,
    literal,
    static_length,
)


def is_batched(new: Variable, old: Variable) -> bool:
    """Whether `new` holds a value of `old` for each example."""
    return getattr(new.type, "ndim", 0) > getattr(old.type, "ndim", 0)


def batched_flags(inputs: Sequence[Variable], node: Apply) -> list[bool]:
    """Return which of a node's new inputs are batched."""
    return [is_batched(new, old) for new, old in zip(inputs, node.inputs, strict=True)]


def with_batch_axis(new: Variable, old: Variable, size: Variable) -> TensorVariable:
    """Return `new` with a batch axis, repeating it if it is shared."""
    x = pt.as_tensor_variable(new)
    return x if is_batched(new, old) else pt.as_tensor(pt.alloc(x, size, *shape_of(x)))


def with_static_shape(x: Variable, shape: Sequence[int | None]) -> TensorVariable:
    """Add to a variable's type those lengths of `shape` that it lacks."""
    if any(want not in (None, have) for want, have in zip(shape, x.type.shape, strict=True)):
        x = pt.specify_shape(x, tuple(shape))
    return pt.as_tensor(x)


def as_result(new: Variable, old: Variable, size: Variable) -> TensorVariable:
    """Return the batched form of the output `old`, with a batch axis and every static length."""
    shape = (static_length(size), *old.type.shape)
    return with_static_shape(with_batch_axis(new, old, size), shape)


def batch_length(
    mapped: Sequence[tuple[str, Variable]], axis_size: int | Variable | None = None
) -> Variable:
    """Return the broadcast of the first axes of some arrays, each given with a label for errors.

    They must stretch to `axis_size` if it is given. Static lengths are checked at once.
    """
    labels = [literal(label) for label, _ in mapped]
    lengths: list[Variable] = [shape_of(rows)[0] for _, rows in mapped]
    if axis_size is not None:
        labels.insert(0, "axis_size")
        lengths.insert(0, as_length(axis_size))
    if not lengths:
        raise ValueError("vmap: no argument is mapped. Give an axis in in_axes, or an axis_size.")

    def check(indices: Sequence[int]) -> LengthCheck:
        found = "; ".join(f"{labels[index]} is {{}}" for index in indices)
        op = BroadcastLengths if axis_size is None or 0 not in indices else FitLengths
        return op(f"vmap: the mapped axes differ in length: {found}. {BROADCAST_RULE}")

    known = {i: int(n.data) for i, n in enumerate(lengths) if isinstance(n, Constant)}
    if known:
        static = check(list(known)).evaluate(*known.values())
        if len(known) == len(lengths):
            return as_length(static)
    candidates = [
        i for i in range(len(lengths)) if known.get(i) != 1 or (i == 0 and axis_size is not None)
    ]
    if len(candidates) == 1:
        return lengths[candidates[0]]
    return check(candidates).make_node(*(lengths[index] for index in candidates)).outputs[0]


def stretched(rows: Variable, size: Variable) -> Variable:
    """Return `rows` with its first axis broadcast to the length of the batch."""
    if rows.type.shape[0] == 1 and static_length(size) != 1:
        return pt.as_tensor(pt.alloc(rows, size, *shape_of(rows)[1:]))
    is_own_length = size.owner is not None and size.owner.inputs == [rows]
    if is_own_length or (isinstance(size, Constant) and rows.type.shape[0] == size.data):
        return rows
    return BroadcastTo([0]).make_node(rows, size).outputs[0]
