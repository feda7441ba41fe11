"""Compute with `x[mask]` at the full length of `x`, since JAX has no arrays of varying length.

``log(x[mask]).sum()`` becomes ``where(mask, log(where(mask, x, 1)), 0).sum()``.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.op import Op
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Max, Min, Prod, Sum
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, Subtensor

from pytensor_bcast.graphs import rebuild
from pytensor_bcast.indexing import Indexing, is_mask
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.checked import Checked, checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, UnequalLengths, axis_read_by


class _Selected(NamedTuple):
    """The entries of `full` where the vector `mask` holds, along `axis`."""

    full: TensorVariable
    mask: TensorVariable
    axis: int

    def filled(self, value: TensorLike) -> TensorVariable:
        """Return `full` with `value` in the places that are not selected."""
        mask = pt.shape_padright(self.mask, self.full.type.ndim - self.axis - 1)
        return pt.where(mask, self.full, pt.cast(value, self.full.type.dtype))

    def length(self, axis: int) -> Variable:
        if axis != self.axis:
            return self.full.shape[axis]
        count = self.mask.sum(dtype="int64")
        count.tag.counts = self.mask
        return count


#: A node's input or output in the new graph.
_Value = TensorVariable | _Selected


def _common(values: Sequence[_Value]) -> _Selected:
    """Return the first selection among `values`, all of which must have the same mask."""
    first, *others = (value for value in values if isinstance(value, _Selected))
    if not all(equal_computations([first.mask], [other.mask]) for other in others):
        raise NotImplementedError
    return first


def _select(indexing: Indexing) -> _Selected:
    """Interpret `x[:, ..., mask]`. A mask with several axes must cover all of `x`."""
    x = indexing.array
    if any(isinstance(value, _Selected) for value in (x, *indexing.variables)):
        raise NotImplementedError
    index = indexing.sole_index
    if index is None or not is_mask(index.key) or len(index.axes) not in (1, x.type.ndim):
        raise NotImplementedError
    mask, axis = index.key, index.axes.start
    shape = [mask.shape[a - axis] if a in index.axes else None for a in range(x.type.ndim)]
    x = pt.specify_shape(x, shape)
    return (
        _Selected(x, mask, axis) if mask.type.ndim == 1 else _Selected(x.ravel(), mask.ravel(), 0)
    )


@singledispatch
def _apply(op: Op, node: Apply, *inputs: object) -> Variable | _Selected:
    """Return a node's output, given inputs of which some are selections."""
    raise NotImplementedError


@_apply.register(AdvancedSubtensor)
def _read(op: Op, node: Apply, x: TensorVariable, *indices: Variable) -> _Selected:
    selected = _select(Indexing(op, [x, *indices]))
    # Fill the other entries with 1, which gives no NaN if JAX differentiates what follows.
    return selected._replace(full=selected.filled(1))


@_apply.register(AdvancedIncSubtensor)
def _write(
    op: AdvancedIncSubtensor, node: Apply, x: TensorVariable, y: _Value, *indices: Variable
) -> Variable:
    target = _select(Indexing(op, [x, y, *indices]))
    if not isinstance(y, _Selected):
        y = pt.atleast_Nd(y, n=target.full.type.ndim)
    new = _elementwise(pt.second if op.set_instead_of_inc else pt.add, node, target, y)
    result = new.filled(target.full).astype(x.type.dtype)
    return result if result.type.ndim == x.type.ndim else result.reshape(x.shape)


@_apply.register(Elemwise)
def _elementwise(op: Callable[..., TensorVariable], node: Apply, *inputs: _Value) -> _Selected:
    first = _common(inputs)
    for x in inputs:
        fits = x.axis == first.axis if isinstance(x, _Selected) else x.type.shape[first.axis] == 1
        if not fits or (isinstance(x, _Selected) and x.full.type.ndim != first.full.type.ndim):
            raise NotImplementedError
    return first._replace(full=op(*(x.full if isinstance(x, _Selected) else x for x in inputs)))


@_apply.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, x: _Selected) -> _Selected:
    if x.axis not in op.new_order:
        raise NotImplementedError
    return _Selected(pt.as_tensor(op(x.full)), x.mask, op.new_order.index(x.axis))


@_apply.register(CAReduce)
def _reduce(op: CAReduce, node: Apply, x: _Selected) -> Variable | _Selected:
    if op.axis is not None and x.axis not in op.axis:
        return _Selected(
            pt.as_tensor(op(x.full)), x.mask, x.axis - sum(a < x.axis for a in op.axis)
        )
    dtype = x.full.type.numpy_dtype
    low, high = (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    )
    neutral = {
        Sum: 0,
        pt.math.Any: 0,
        Prod: 1,
        All: 1,
        Max: 0 if dtype.kind == "b" else low,
        Min: high,
    }
    if type(op) not in neutral:
        raise NotImplementedError
    return pt.as_tensor(op(x.filled(np.asarray(neutral[type(op)], dtype))))


@_apply.register(Dot)
@_apply.register(Blockwise)
def _product(op: Op, node: Apply, *inputs: Any) -> Any:
    if not isinstance(getattr(op, "core_op", op), Dot) or node.outputs[0].type.ndim != 2:
        raise NotImplementedError
    x, y = inputs
    match [operand.axis if isinstance(operand, _Selected) else None for operand in (x, y)]:
        case [1, 0]:
            _common([x, y])
            return op(x.filled(0), y.filled(0))
        case [0, None]:
            return x._replace(full=op(x.full, y))
        case [None, 1]:
            return y._replace(full=op(x, y.full))
    raise NotImplementedError


@_apply.register(Shape)
def _shape(op: Op, node: Apply, x: _Selected) -> Variable:
    return MakeVector("int64").make_node(*map(x.length, range(x.full.type.ndim))).outputs[0]


@_apply.register(Shape_i)
@_apply.register(AxisLength)
def _length(op: Shape_i | AxisLength, node: Apply, x: _Selected) -> Variable:
    return x.length(axis_read_by(op))


@_apply.register(SpecifyShape)
def _specify_shape(op: Op, node: Apply, x: _Selected, *shape: Variable) -> _Selected:
    if hasattr(shape[x.axis].type, "dtype"):
        raise NotImplementedError
    return x._replace(full=pt.as_tensor(op(x.full, *shape)))


def _counted(length: Variable) -> TensorVariable | None:
    """Return the mask whose true entries `length` counts, or None."""
    node = length.owner
    if node is not None and isinstance(node.op, Subtensor) and (vector := node.inputs[0].owner):
        [index] = Indexing.of(node).keys
        if isinstance(vector.op, MakeVector) and isinstance(index, Constant):
            length = vector.inputs[int(index.data)]
    return getattr(length.tag, "counts", None)


@_apply.register(Resize)
@_apply.register(Alloc)
def _resize(op: Op, node: Apply, x: Any, *given: Any) -> Any:
    """Where a target length is a mask's count, resize to the mask's full length instead."""
    ndim = node.outputs[0].type.ndim
    axes = op.axes if isinstance(op, Resize) else range(ndim)
    lengths = [
        n.length((axis - ndim) % n.full.type.ndim) if isinstance(n, _Selected) else n
        for n, axis in zip(given, axes, strict=True)
    ]
    masks = list(map(_counted, lengths))
    targets = [
        _Selected(x, mask, axis) for mask, axis in zip(masks, axes, strict=True) if mask is not None
    ]
    if not targets and not isinstance(x, _Selected):
        return op(x, *lengths)
    if isinstance(x, _Selected):
        if x.full.type.ndim != ndim or (x.axis in axes and [t.axis for t in targets] != [x.axis]):
            raise NotImplementedError
        target, x = _common([x, *targets]), x.full
    elif len(targets) == 1 and pt.atleast_Nd(x, n=ndim).type.shape[targets[0].axis] == 1:
        [target] = targets
    else:
        raise NotImplementedError
    if any(other.axis != target.axis for other in targets):
        raise NotImplementedError
    full = [n if mask is None else mask.shape[0] for n, mask in zip(lengths, masks, strict=True)]
    return target._replace(full=pt.as_tensor(op(x, *full)))


@_apply.register(LengthCheck)
def _check(op: LengthCheck, node: Apply, *lengths: Variable) -> Variable:
    """Drop a check between lengths that count the same mask."""
    masks = [mask for mask in map(_counted, lengths) if mask is not None]
    is_one_mask = all(equal_computations([masks[0]], [mask]) for mask in masks)
    if isinstance(op, UnequalLengths) or len(masks) < len(lengths) or not is_one_mask:
        raise NotImplementedError
    return lengths[0]


@_apply.register(Checked)
def _checked(op: Checked, node: Apply, x: _Value, *checks: Variable) -> _Value:
    kept = [check for check in checks if _counted(check) is None]
    return x._replace(full=checked(x.full, kept)) if isinstance(x, _Selected) else checked(x, kept)


def _is_affected(node: Apply, inputs: Sequence[Any]) -> bool:
    if any(isinstance(value, _Selected) for value in inputs):
        return True
    if isinstance(node.op, AdvancedSubtensor | AdvancedIncSubtensor):
        indices = Indexing(node.op, inputs).variables
        return any(is_mask(index) and not isinstance(index, Constant) for index in indices)
    takes_lengths = isinstance(node.op, Alloc | Resize | LengthCheck | Checked)
    lengths = inputs if isinstance(node.op, LengthCheck) else inputs[1:]
    return takes_lengths and any(_counted(n) is not None for n in lengths)


def without_masks(outputs: Sequence[Variable]) -> list[Variable]:
    """Remove boolean indexing from a graph. If any use of it has no rule, change nothing."""
    selections: dict[Variable, _Selected] = {}

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        values = [selections.get(variable, variable) for variable in inputs]
        if not _is_affected(node, values):
            return None
        if len(node.outputs) != 1:
            raise NotImplementedError
        result = _apply(node.op, node, *values)
        if not isinstance(result, _Selected):
            return [result]
        selections[node.outputs[0]] = result
        return node.outputs

    try:
        results = rebuild(outputs, visit=visit).of(outputs)
    except NotImplementedError:
        return list(outputs)
    return list(outputs) if selections.keys() & results else results
