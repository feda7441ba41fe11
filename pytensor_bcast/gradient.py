"""Derivatives that allow for stretching on the axes that the types leave open."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from pytensor import config, gradient
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import _is_zero
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Second
from pytensor.tensor import TensorType
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis import rules  # noqa: F401 (registers the rules)
from pytensor_bcast.analysis.registry import alignments, open_axes
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape, sum_axes
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths, static_length


def unbroadcast(term: Any, x: Variable, axes: Sequence[int]) -> Any:
    """Sum a gradient term to the shape of `x`, which may have been stretched on `axes`."""
    if not isinstance(getattr(term, "type", None), TensorType) or _is_filled_like(term, x):
        return term
    if (extra := term.type.ndim - x.type.ndim) < 0:
        return term  # `grad` reports the wrong rank.
    term = sum_axes(term, range(extra), keepdims=False)
    unsummed = [axis for axis, n in enumerate(term.type.shape) if n != 1]
    term = sum_axes(term, [axis for axis in unsummed if x.type.shape[axis] == 1])
    return SumToShape.like(term, x, [axis for axis in axes if axis in unsummed])


def _is_filled_like(term: Variable, x: Variable) -> bool:
    node = term.owner
    return (
        node is not None
        and isinstance(getattr(node.op, "scalar_op", None), Second)
        and node.inputs[0] is x
        and all(node.inputs[1].type.broadcastable)
    )


def _node(op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Apply:
    node = outputs[0].owner
    if node is not None and node.op is op and node.inputs == list(inputs):
        return node
    return op.make_node(*inputs)


def _summed(node: Apply, terms: Sequence[Any], axes: dict[int, list[int]]) -> list[Any]:
    terms = list(terms)
    discrete = all(getattr(out.type, "dtype", "f")[0] in "iub" for out in node.outputs)
    for position, (x, term) in enumerate(zip(node.inputs, terms, strict=False)):
        if not isinstance(x.type, TensorType) or position not in axes:
            continue
        if discrete and isinstance(term.type, TensorType) and _is_zero(term) == "yes":
            # `grad` must still be able to see that it is zero.
            terms[position] = term if _is_filled_like(term, x) else x.zeros_like(term.type.dtype)
        else:
            terms[position] = unbroadcast(term, x, axes[position])
    return terms


def summed_pullback(stock: Callable, op: Op, inputs: Any, outputs: Any, cotangents: Any) -> Any:
    """The reverse derivative of an Op whose own one is right when its operands broadcast."""
    terms = stock(op, inputs, outputs, cotangents)
    if not any(None in getattr(x.type, "shape", ()) for x in inputs):
        return terms
    node = _node(op, inputs, outputs)
    return _summed(node, terms, open_axes(node))


def stretched_pullback(stock: Callable, op: Op, inputs: Any, outputs: Any, cotangents: Any) -> Any:
    """The reverse derivative of an Op whose own one needs operands of equal lengths."""
    node = _node(op, inputs, outputs)
    axes = open_axes(node)
    terms = stock(op, stretched_inputs(node), outputs, cotangents)
    aligned = {i for each in alignments(op, node) for i, _ in each.operands}
    return _summed(node, terms, {position: axes.get(position, []) for position in aligned})


def sparse_sum_pullback(stock: Callable, op: Op, inputs: Any, outputs: Any, cotangents: Any) -> Any:
    """Sum the gradient of the dense operand that is added to a sparse matrix."""
    sparse, dense = stock(op, inputs, outputs, cotangents)
    unknown = [axis for axis, n in enumerate(inputs[1].type.shape) if n is None]
    return [sparse, unbroadcast(dense, inputs[1], unknown)]


def stretched_pushforward(stock: Callable, op: Op, inputs: Any, *args: Any) -> Any:
    """The forward derivative of an Op whose own one needs operands of equal lengths."""
    *outputs, tangents = args
    node = op.make_node(*inputs)
    stretched, tangents = stretched_inputs(node), list(tangents)
    for position, (x, old) in enumerate(zip(stretched, node.inputs, strict=True)):
        if x is not old and not compat.is_disconnected(tangents[position]):
            tangents[position] = x.owner.op(tangents[position], *x.owner.inputs[1:])
    return stock(op, stretched, *outputs, tangents)


def stretched_inputs(node: Apply) -> list[Variable]:
    """Return a node's inputs, broadcast on their open axes."""
    inputs, axes = list(node.inputs), open_axes(node)
    lengths: dict[tuple[int, int], Variable] = {}
    for each in alignments(node.op, node):
        if each.refusal is not None:
            continue
        length = each.target
        if length is None:
            length = broadcast_lengths(*(axis_length(inputs[i], j) for i, j in each.operands))
        lengths |= dict.fromkeys(each.operands, length)
        for i, j in each.operands if each.dense else ():
            if inputs[i].type.shape[j] == 1 and static_length(length) != 1:
                axes[i] = sorted([*axes.get(i, ()), j])
    for position, opened in axes.items():
        targets = (lengths[position, axis] for axis in opened)
        inputs[position] = BroadcastTo(opened)(inputs[position], *targets)
    return inputs


def own_pullback(stock: Callable, op: Op, inputs: Any, outputs: Any, cotangents: Any) -> Any:
    """A hand-written derivative of an OpFromGraph knows nothing of what stretches inside."""
    terms = stock(op, inputs, outputs, cotangents)
    unknown = {
        position: [axis for axis, n in enumerate(getattr(x.type, "shape", ())) if n is None]
        for position, x in enumerate(inputs)
    }
    return _summed(_node(op, inputs, outputs), terms, unknown)


def fresh_derivative(stock: Callable, op: OpFromGraph, *args: Any) -> Any:
    """Build a derivative with caches of our own: stock's sum nothing, and ours hold our Ops."""
    stocks = op._lop_op_cache, op._rop_op_cache
    # They live inside stock's, so that whatever resets that one resets them.
    op._lop_op_cache, op._rop_op_cache = stocks[0].get(__package__, ({}, None))
    try:
        return stock(op, *args)
    finally:
        stocks[0][__package__] = op._lop_op_cache, op._rop_op_cache
        op._lop_op_cache, op._rop_op_cache = stocks


def op_from_graph_pullback(stock: Callable, op: OpFromGraph, *args: Any) -> Any:
    if compat.has_pullback_override(op):
        return fresh_derivative(lambda *a: own_pullback(stock, *a), op, *args)
    return fresh_derivative(stock, op, *args)


def elemwise_pushforward(stock: Callable, op: Op, inputs: Any, *args: Any) -> Any:
    """A term that is zero has the shape of its input, and not of the output."""
    results = list(stock(op, inputs, *args))
    node = op.make_node(*inputs)
    axes = sorted({axis for opened in open_axes(node).values() for axis in opened})
    for i, (result, out) in enumerate(zip(results, node.outputs, strict=True)):
        if isinstance(getattr(result, "type", None), TensorType):
            results[i] = BroadcastTo.like(result, out, axes)
    return results


def pushforward_through_pullback(
    stock: Callable,
    outputs: Sequence[Variable],
    inputs: Sequence[Variable],
    tangents: Sequence[Variable],
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Any:
    """Stock loses a tangent if one input's gradient is another's, or is computed from it.

    That is so for `g` and `SumToShape(g)`, the gradients of a sum.
    """
    pullback = gradient.pullback if compat.HAS_PULLBACK else gradient.Lop
    seeds = [out.zeros_like(dtype=config.floatX) for out in outputs]
    terms = pullback(_independent(outputs), list(inputs), seeds, None, disconnected_outputs, "zero")
    return pullback(_independent(terms), seeds, tangents, None, "ignore", return_disconnected)


def _independent(variables: Sequence[Variable]) -> list[Variable]:
    """Copy each tensor that is listed twice, or from which another is computed."""
    used = set(ancestors(x for v in variables if v.owner is not None for x in v.owner.inputs))
    used.update(v for v, count in Counter(variables).items() if count > 1)
    return [v.copy() if v in used and isinstance(v.type, DenseTensorType) else v for v in variables]


def has_foreign_pullback(cls: type) -> bool:
    """Whether a subclass of OpFromGraph from another library has a gradient of its own."""
    return not cls.__module__.startswith(("pytensor.", "pytensor_bcast.")) and any(
        name in vars(cls) for name in ("pullback", "L_op", "grad")
    )
