"""Build the stock forms that replace our Ops on axes that are proved to stretch."""

from collections.abc import Mapping, Sequence

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import as_tensor_variable, expand_dims, specify_broadcastable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import has_rule
from pytensor_bcast.graphs import call, cloned, inherit
from pytensor_bcast.ops.broadcast import sum_axes
from pytensor_bcast.rewrites.einsum import planned_for


def declare_ones(x: Variable, axes: Sequence[int]) -> Variable:
    """Return `x` with a static length of 1 on axes where it is known to have that length."""
    missing = [axis for axis in axes if x.type.shape[axis] != 1]
    return specify_broadcastable(x, *missing) if missing else x


def pin_ones(x: Variable, axes: Sequence[int]) -> Variable:
    """Like `declare_ones`, for lengths that are proved to be 1, in a form that rewrites keep.

    Stock moves a `SpecifyShape` into the node before it, and may then drop that node. Here the axis
    is removed and put back, and every rewrite keeps a variable's rank.
    """
    missing = [axis for axis in axes if x.type.shape[axis] != 1]
    if not missing:
        return x
    index = tuple(0 if axis in missing else slice(None) for axis in range(max(missing) + 1))
    return expand_dims(as_tensor_variable(x)[index], missing)


def stretch(x: Variable, lengths: Mapping[int, Variable]) -> Variable:
    """Broadcast axes that are statically 1 to the given lengths, as stock PyTensor does."""
    if not lengths:
        return x
    shape, own = enumerate(x.type.shape), as_tensor_variable(x).shape
    return call(Alloc(), x, *(lengths.get(i, own[i] if n is None else n) for i, n in shape))


def collapse(x: Variable, axes: Sequence[int]) -> Variable:
    """Sum axes to length 1. If `x` is itself a sum with kept axes, merge the two."""
    axes = [axis for axis in axes if x.type.shape[axis] != 1]
    if axes and x.owner is not None and isinstance(x.owner.op, DimShuffle):
        total = x.owner.inputs[0].owner
        kept = [i for i in x.owner.op.new_order if i != "x"]
        if total is not None and type(total.op) is Sum and kept == list(range(len(kept))):
            source, summed = total.inputs[0], total.op.axis
            restored = summed is not None and list(summed) == list(x.owner.op.augment)
            if restored and source.type.ndim == x.type.ndim and source.dtype == x.type.dtype:
                return sum_axes(source, sorted({*axes, *summed}))
    return sum_axes(x, axes)


def remake(node: Apply, inputs: Sequence[Variable], retype: bool = False) -> Sequence[Variable]:
    """Return the outputs of `node` on other inputs, typed as if it had been built on them."""
    pairs = list(zip(node.inputs, inputs, strict=True))
    if not retype and all(old is new for old, new in pairs):
        return node.outputs
    op = node.op
    retype = retype or any(old.type != new.type for old, new in pairs)
    if retype and isinstance(op, Einsum):
        op = planned_for(op, inputs)
    if retype and compat.builds_own_body(op):
        return inherit(node, op(*inputs, return_list=True))
    if retype and (not isinstance(op, OpFromGraph) or has_rule(op)):
        return inherit(node, op.make_node(*inputs).outputs)
    return cloned(node, inputs).outputs
