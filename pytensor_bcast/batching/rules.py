"""Batching rules, where those of `vectorize_graph` fall short.

A rule gets the node, the length of the batch and the node's new inputs. A batched variable has one
more axis than the variable that it stands for: the first, at the batch's full length. Any other
variable is shared by the examples. A rule that raises NotImplementedError leaves its node to a
loop over the examples.
"""

from collections.abc import Sequence
from functools import singledispatch

import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, Split, TensorFromScalar
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.math import Dot
from pytensor.tensor.random.basic import PermutationRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.sort import ArgSortOp, SortOp
from pytensor.tensor.type_other import NoneTypeT

from pytensor_bcast.batching.lengths import measured
from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.static_size.table import static_size_alternative

Variables = Sequence[Variable]


def is_batched(new: Variable, old: Variable) -> bool:
    """Whether `new` holds a value of `old` for each example."""
    return getattr(new.type, "ndim", 0) > getattr(old.type, "ndim", 0)


def batched_flags(inputs: Variables, node: Apply) -> list[bool]:
    """Return which of a node's new inputs are batched."""
    return [is_batched(new, old) for new, old in zip(inputs, node.inputs, strict=True)]


def for_each(new: Variable, old: Variable, size: Variable) -> Variable:
    """Return `new` with a batch axis, repeating it if it is shared."""
    if is_batched(new, old):
        return new
    new = pt.as_tensor_variable(new)
    return pt.alloc(new, size, *measured(new))


def _reshape(x: Variable, lengths: Variables) -> Variable:
    # Reshape's own shape inference tests each length for -1, which JAX cannot do while tracing.
    return pt.specify_shape(pt.reshape(x, lengths), lengths)


def _product(lengths: Variables) -> Variable:
    return ReshapeLength(len(lengths), 0)(*lengths, -1)


def _resolve(old: Variables, requested: Variables) -> list[Variable]:
    """Return `requested` with any -1 worked out from the lengths `old`."""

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
            return op(*lengths)
        return pt.constant(op.measure(values), dtype="int64")

    return [resolve(axis, length) for axis, length in enumerate(requested)]


@singledispatch
def batch_node(op: Op, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    """Return the node's outputs for a whole batch."""
    result = _vectorize_node(op, node, *inputs)
    return result.outputs if isinstance(result, Apply) else result


vectorize = batch_node.dispatch(object)


def has_rule(op: Op) -> bool:
    """Whether an Op has a batching rule of its own, which then answers for ragged results."""
    if isinstance(op, Blockwise):
        return static_size_alternative(op) is None
    generic = _vectorize_node.dispatch(type(op)) is _vectorize_node.dispatch(Op)
    return not generic or batch_node.dispatch(type(op)) is not vectorize


@batch_node.register(Shape)
def _shape(op: Op, node: Apply, size: Variable, x: Variable) -> Variables:
    # Shared, so that what is built from a shape is not taken for ragged.
    return [MakeVector("int64")(*measured(x)[1:])]


@batch_node.register(Shape_i)
def _shape_i(op: Shape_i, node: Apply, size: Variable, x: Variable) -> Variables:
    return [measured(x)[op.i + 1]]


@batch_node.register(ScalarFromTensor)
@batch_node.register(TensorFromScalar)
def _scalar_conversion(op: Op, node: Apply, size: Variable, x: Variable) -> Variables:
    return [x]


@batch_node.register(ScalarOp)
def _scalar_op(op: ScalarOp, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    return Elemwise(op).make_node(*inputs).outputs


@batch_node.register(ViewOp)
def _view(op: Op, node: Apply, size: Variable, x: Variable) -> Variables:
    return [op(x)]


@batch_node.register(CheckAndRaise)
def _check(op: Op, node: Apply, size: Variable, x: Variable, *conditions: Variable) -> Variables:
    return [op(x, *(pt.all(condition) for condition in conditions))]


@batch_node.register(MakeVector)
def _make_vector(op: MakeVector, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    columns = [for_each(new, old, size) for new, old in zip(inputs, node.inputs, strict=True)]
    return [pt.stack(columns, axis=1).astype(op.dtype)]


@batch_node.register(Join)
def _join(op: Op, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    # In some releases the first input is the axis, and it is the only scalar.
    parts = [
        for_each(new, old, size) if old.type.ndim else new
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    return vectorize(op, node, size, *parts)


@batch_node.register(Split)
def _split(op: Split, node: Apply, size: Variable, x: Variable, *inputs: Variable) -> Variables:
    *axis, sizes = inputs
    if not axis:
        return vectorize(op, node, size, x, sizes)
    # The releases in which the axis is an input have no rule.
    if not isinstance(axis[0], Constant):
        raise NotImplementedError
    return op.make_node(x, int(axis[0].data) % node.inputs[0].type.ndim + 1, sizes).outputs


@batch_node.register(Reshape)
def _reshape_rule(op: Op, node: Apply, size: Variable, x: Variable, shape: Variable) -> Variables:
    requested = [shape[axis] for axis in range(node.outputs[0].type.ndim)]
    length, *old = measured(x)
    return [_reshape(x, [length, *_resolve(old, requested)])]


@batch_node.register(JoinDims)
def _join_dims(op: JoinDims, node: Apply, size: Variable, x: Variable) -> Variables:
    lengths = measured(x)
    start, stop = op.start_axis + 1, op.start_axis + 1 + op.n_axes
    joined = _resolve(lengths[start:stop], [pt.constant(-1)])
    return [_reshape(x, [*lengths[:start], *joined, *lengths[stop:]])]


@batch_node.register(SplitDims)
def _split_dims(
    op: SplitDims, node: Apply, size: Variable, x: Variable, shape: Variable
) -> Variables:
    lengths, axis = measured(x), op.axis + 1
    requested = [shape[i] for i in range(node.outputs[0].type.ndim - node.inputs[0].type.ndim + 1)]
    parts = _resolve([lengths[axis]], requested)
    return [_reshape(x, [*lengths[:axis], *parts, *lengths[axis + 1 :]])]


@batch_node.register(SortOp)
@batch_node.register(ArgSortOp)
def _sort(op: Op, node: Apply, size: Variable, x: Variable, *axis: Variable) -> Variables:
    if not axis:
        return [type(op)(**{**op._props_dict(), "axis": op.axis + (op.axis >= 0)})(x)]
    if not isinstance(axis[0], Constant):
        raise NotImplementedError
    return [op(x, int(axis[0].data) % node.inputs[0].type.ndim + 1)]


def _rows_times_matrix(x: Variable, w: Variable) -> Variable:
    """Multiply a stack of matrices by one matrix, in a single product."""
    if x.type.shape[1] == 1:
        return pt.dot(x.squeeze(1), w)[:, None]
    size, rows, columns = measured(x)
    product = pt.dot(_reshape(x, [_product([size, rows]), columns]), w)
    return _reshape(product, [size, rows, measured(w)[1]])


@batch_node.register(Dot)
def _dot(op: Op, node: Apply, size: Variable, x: Variable, y: Variable) -> Variables:
    # The gradient of a batched product builds one copy of a shared operand for each example.
    x_batched, y_batched = batched_flags([x, y], node)
    if x.type.shape[-1] == 1 and y.type.shape[-2] == 1:
        return [x * y]
    if not y_batched:
        return [_rows_times_matrix(x, y)]
    if not x_batched:
        return [_rows_times_matrix(y.mT, x.T).mT]
    return [pt.matmul(x, y)]


@batch_node.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    if isinstance(op.core_op, Dot) and op.batch_ndim(node) == 0:
        return _dot(op, node, size, *inputs)
    return op.make_node(*inputs).outputs


@batch_node.register(RandomVariable)
def _draw(
    op: RandomVariable,
    node: Apply,
    size: Variable,
    rng: Variable,
    shape: Variable,
    *params: Variable,
) -> Variables:
    if not isinstance(shape.type, NoneTypeT):
        shape = (size, *shape)
    elif not any(map(is_batched, params, op.dist_params(node))):
        shape = (size, *op._infer_shape(shape, params)[: op.batch_ndim(node)])
    return op.make_node(rng, shape, *params).outputs


@batch_node.register(PermutationRV)
def _permutation(op: PermutationRV, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    rng, shape, x = inputs
    if op.ndims_params[0] == 0:
        # PyTensor cannot make several permutations of a number, only of an array.
        x = pt.arange(x.ravel()[0], dtype=op.dtype)
        op = PermutationRV(signature="(x)->(x)", dtype=op.dtype)
        node = op.make_node(node.inputs[0], node.inputs[1], x)
        x = node.inputs[2]
    return _draw(op, node, size, rng, shape, x)
