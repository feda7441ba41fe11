"""Write elementwise functions, reductions and matrix products as steps."""

from collections.abc import Sequence

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Composite, ScalarOp
from pytensor.tensor import constant

from pytensor_bcast import compat
from pytensor_bcast.accelerate.functions import has_plain_types, name_of
from pytensor_bcast.accelerate.nest import Nest, Unsupported
from pytensor_bcast.accelerate.program import FIRST, Element


def elemwise(nest: Nest) -> None:
    [out, *others] = nest.node.outputs
    indices = nest.axes_of(out)
    operands = [nest.broadcast(x, indices) for x in nest.node.inputs]
    if others:
        raise Unsupported
    _scalar(nest, nest.node.op.scalar_op, operands, nest.result(indices))
    nest.is_plain = True


def _scalar(nest: Nest, op: ScalarOp, operands: Sequence[Element], target: Element) -> Element:
    """Add the steps of a scalar Op. Stock makes a `Composite` of an integer power."""
    if type(op) is not Composite:
        if (name := name_of(op, target.value.type.dtype)) is None:
            raise Unsupported
        return nest.add(name, operands, target)
    inputs, [result] = compat.inner_variables(op)
    elements = dict(zip(inputs, operands, strict=True))

    def element(x: Variable) -> Element:
        return Element(constant(x.data), ()) if isinstance(x, Constant) else elements[x]

    for node in toposort([result], inputs):
        if not has_plain_types(node) or len(node.outputs) > 1:
            raise Unsupported
        part = nest.temporary(node.outputs[0].type.dtype, target.indices)
        elements[node.outputs[0]] = _scalar(nest, node.op, list(map(element, node.inputs)), part)
    return nest.add("identity", [element(result)], target)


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
