"""The registry of batching rules, and the rules for shapes, checks, joins and reshapes.

An Op without a rule here is batched as `vectorize_graph` does it.

A rule gets the node, the length of the batch and the node's new inputs. A batched variable has one
more axis than the variable that it stands for: the first, at the batch's full length. Any other
variable is shared by the examples. A rule that raises NotImplementedError leaves its node to a
loop over the examples.
"""

from collections.abc import Sequence
from functools import reduce, singledispatch

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, Split, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.sort import ArgSortOp, SortOp

from pytensor_bcast.batching.batch_axis import is_batched, with_batch_axis
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.compat import axis_and_operands, on_axis
from pytensor_bcast.static_size.table import static_size_alternative

Variables = Sequence[Variable]


def _reshape(x: TensorVariable, lengths: Variables) -> TensorVariable:
    # Reshape's own shape inference tests each length for -1, which JAX cannot do while tracing.
    return pt.specify_shape(pt.reshape(x, lengths), tuple(lengths))


def _resolve(old: Variables, requested: Variables) -> list[Variable]:
    """Return the shape `requested`, with any -1 computed from the lengths `old`."""

    def resolve(axis: int, length: Variable) -> Variable:
        try:
            if (value := int(pt.get_scalar_constant_value(length))) >= 0:
                return pt.constant(value, dtype="int64")
        except NotScalarConstantError:
            pass
        lengths = [*old, *requested]
        op = ReshapeLength(len(old), axis)
        try:
            values = [int(pt.get_scalar_constant_value(n)) for n in lengths]
        except NotScalarConstantError:
            return op.make_node(*lengths).outputs[0]
        return pt.constant(op.measure(values), dtype="int64")

    return [resolve(axis, length) for axis, length in enumerate(requested)]


@singledispatch
def batch_node(op: Op, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    """Return the node's outputs for a whole batch."""
    result = _vectorize_node(op, node, *inputs)
    return result.outputs if isinstance(result, Apply) else result


vectorize = batch_node.dispatch(object)


def has_stock_rule(op: Op) -> bool:
    """Whether `vectorize_graph` has a rule for an Op, other than to make it a `Blockwise`."""
    return _vectorize_node.dispatch(type(op)) is not _vectorize_node.dispatch(Op)


def has_rule(op: Op) -> bool:
    """Whether an Op has a batching rule. Such a rule is trusted to refuse ragged results."""
    if isinstance(op, Blockwise):
        return static_size_alternative(op) is None
    return has_stock_rule(op) or batch_node.dispatch(type(op)) is not vectorize


@batch_node.register(Shape)
def _shape(op: Op, node: Apply, size: TensorVariable, x: TensorVariable) -> Variables:
    # The result has no batch axis, so that arrays built from it do not look ragged.
    return MakeVector("int64").make_node(*shape_of(x)[1:]).outputs


@batch_node.register(Shape_i)
def _shape_i(op: Shape_i, node: Apply, size: TensorVariable, x: TensorVariable) -> Variables:
    return [shape_of(x)[op.i + 1]]


@batch_node.register(ScalarFromTensor)
@batch_node.register(TensorFromScalar)
def _scalar_conversion(op: Op, node: Apply, size: TensorVariable, x: TensorVariable) -> Variables:
    return [x]


@batch_node.register(ScalarOp)
def _scalar_op(
    op: ScalarOp, node: Apply, size: TensorVariable, *inputs: TensorVariable
) -> Variables:
    return Elemwise(op).make_node(*inputs).outputs


@batch_node.register(ViewOp)
def _view(op: Op, node: Apply, size: TensorVariable, x: TensorVariable) -> Variables:
    return op.make_node(x).outputs


@batch_node.register(CheckAndRaise)
def _check(
    op: Op, node: Apply, size: TensorVariable, x: TensorVariable, *conditions: TensorVariable
) -> Variables:
    """Check all examples at once, but let only those that fail become -inf under PyMC.

    PyMC compiles its checks on parameters to a switch that gives -inf, or removes them. In
    ``where(passes, x, check(x, all(passes)))`` either rewrite reaches the failed examples alone.
    """
    old_x, *old = node.inputs
    [checked] = op.make_node(x, *map(pt.all, conditions)).outputs
    becomes_a_value = getattr(op, "can_be_replaced_by_ninf", False)
    if not becomes_a_value or not any(map(is_batched, conditions, old)):
        return [checked]
    passes = reduce(pt.and_, (condition.astype("bool") for condition in conditions))
    return [pt.where(pt.shape_padright(passes, old_x.type.ndim), x, checked)]


@batch_node.register(MakeVector)
def _make_vector(
    op: MakeVector, node: Apply, size: TensorVariable, *inputs: TensorVariable
) -> Variables:
    columns = [
        with_batch_axis(new, old, size) for new, old in zip(inputs, node.inputs, strict=True)
    ]
    return [pt.stack(columns, axis=1).astype(op.dtype)]


@batch_node.register(Join)
def _join(op: Op, node: Apply, size: TensorVariable, *inputs: TensorVariable) -> Variables:
    operands = axis_and_operands(node)[1]
    parts = [
        with_batch_axis(new, old, size) if old in operands else new
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    return vectorize(op, node, size, *parts)


@batch_node.register(Split)
@batch_node.register(SortOp)
@batch_node.register(ArgSortOp)
def _along_axis(op: Op, node: Apply, size: TensorVariable, *inputs: TensorVariable) -> Variables:
    axis, old = axis_and_operands(node)
    new = dict(zip(node.inputs, inputs, strict=True))
    if axis is None or any(is_batched(new[v], v) for v in old[1:]):
        raise NotImplementedError
    return on_axis(op, axis + 1, [new[v] for v in old])


@batch_node.register(Reshape)
def _reshape_rule(
    op: Op, node: Apply, size: TensorVariable, x: TensorVariable, shape: TensorVariable
) -> Variables:
    requested = [shape[axis] for axis in range(node.outputs[0].type.ndim)]
    length, *old = shape_of(x)
    return [_reshape(x, [length, *_resolve(old, requested)])]


@batch_node.register(JoinDims)
def _join_dims(op: JoinDims, node: Apply, size: TensorVariable, x: TensorVariable) -> Variables:
    lengths = shape_of(x)
    start, stop = op.start_axis + 1, op.start_axis + 1 + op.n_axes
    joined = _resolve(lengths[start:stop], [pt.constant(-1)])
    return [_reshape(x, [*lengths[:start], *joined, *lengths[stop:]])]


@batch_node.register(SplitDims)
def _split_dims(
    op: SplitDims, node: Apply, size: TensorVariable, x: TensorVariable, shape: TensorVariable
) -> Variables:
    lengths, axis = shape_of(x), op.axis + 1
    requested = [shape[i] for i in range(node.outputs[0].type.ndim - node.inputs[0].type.ndim + 1)]
    parts = _resolve([lengths[axis]], requested)
    return [_reshape(x, [*lengths[:axis], *parts, *lengths[axis + 1 :]])]
