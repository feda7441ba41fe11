"""Write elementwise functions, reductions and matrix products as steps."""

from pytensor_bcast.accelerate.functions import name_of
from pytensor_bcast.accelerate.nest import Nest, Unsupported
from pytensor_bcast.accelerate.program import FIRST, Element


def elemwise(nest: Nest) -> None:
    [out, *others] = nest.node.outputs
    indices = nest.axes_of(out)
    operands = [nest.broadcast(x, indices) for x in nest.node.inputs]
    if others or (name := name_of(nest.node.op.scalar_op, out.type.dtype)) is None:
        raise Unsupported
    nest.add(name, operands, nest.result(indices))
    nest.is_plain = True


def reduction(nest: Nest) -> None:
    op, [x], [out] = nest.node.op, nest.node.inputs, nest.node.outputs
    indices = nest.axes_of(x)
    axes = range(x.type.ndim) if op.axis is None else [axis % x.type.ndim for axis in op.axis]
    target = nest.result([index for axis, index in enumerate(indices) if axis not in axes])
    dtype = getattr(op, "acc_dtype", None) or out.type.dtype
    name = name_of(op.scalar_op, dtype)
    if name not in ("add", "mul", "max", "min", "and", "or"):
        raise Unsupported
    nest.add("identity", [nest.broadcast(x, indices)], target, indices, dtype=dtype, reduce=name)
    nest.is_plain = True


def sum_to_shape(nest: Nest) -> None:
    node = nest.node
    [x, *targets], [out] = node.inputs, node.outputs
    if any(target.type.ndim for target in targets) or not out.type.dtype.startswith("float"):
        raise Unsupported
    indices, lengths = nest.axes_of(x), nest.known.of(out)
    stated = node.op.lengths(node.inputs)
    for axis, index in enumerate(indices):
        if axis in stated:
            lengths[axis].equate(nest.known.stated_by(stated[axis]))
            nest.stated.append((stated[axis], lengths[axis]))
            if index == FIRST:
                raise Unsupported
        else:
            lengths[axis].equate(nest.length(index))
    kept = [FIRST if n == 1 else index for n, index in zip(out.type.shape, indices, strict=True)]
    target = Element(out, tuple(kept), tuple(axis for axis in stated if kept[axis] != FIRST))
    nest.add(
        "identity", [nest.broadcast(x, indices)], target, indices, dtype="float64", reduce="add"
    )
    nest.is_plain = True


def product(nest: Nest) -> None:
    """``out[..., i, j] += x[..., i, k] * y[..., k, j]``."""
    [x, y], [out] = nest.node.inputs, nest.node.outputs
    if not x.type.ndim == y.type.ndim >= 2 or not out.type.dtype.startswith("float"):
        raise Unsupported
    *batch, row, column = indices = nest.axes_of(out)
    inner = nest.known.of(x)[-1]
    inner.equate(nest.known.of(y)[-2])
    nest.known.of(x)[-2].equate(nest.length(row))
    nest.known.of(y)[-1].equate(nest.length(column))
    summed = FIRST if inner.static == 1 else nest.axis(inner)
    operands = nest.broadcast(x, [*batch, row, summed]), nest.broadcast(y, [*batch, summed, column])
    nest.add("mul", operands, nest.result(indices), [*indices, summed], reduce="add")
