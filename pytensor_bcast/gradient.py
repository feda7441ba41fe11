"""The gradient rule: what is stretched in the forward pass is summed in the backward pass.

PyTensor applies that rule to an axis whose length is 1 in its type. We also apply it to each *open*
axis: one whose length is unknown, and meets another length in the Op (`analysis.registry` says
which do). There the gradient gets a `SumToShape`, which sums only if the length turns out to be 1::

    grad((x * y).sum(), x)  ->  SumToShape(g * y, x)

Forward derivatives mirror this with `BroadcastTo`. Each rule wraps an Op's own method, which it
receives as `stock`. `patches/table.py` says which Op gets which rule.
"""

from collections.abc import Callable, Mapping, Sequence

from pytensor.gradient import _is_zero
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.scalar import Second
from pytensor.tensor import TensorType, zeros_like

from pytensor_bcast import compat, state
from pytensor_bcast.analysis import rules  # noqa: F401 (fills the registry)
from pytensor_bcast.analysis.origins import label_graph, recorded_origin
from pytensor_bcast.analysis.registry import alignments, open_axes
from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape, sum_axes
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths, static_length

Variables = Sequence[Variable]
#: An Op's own `pullback`, unbound: ``stock(op, inputs, outputs, cotangents)``.
Pullback = Callable[[Op, Variables, Variables, Variables], Variables]


def unbroadcast(term: Variable, x: Variable, axes: Sequence[int]) -> Variable:
    """Sum a gradient term to the shape of `x`, which may have been stretched on `axes`."""
    if not _is_tensor(term) or _is_filled_like(term, x):
        return term
    if (extra := term.type.ndim - x.type.ndim) < 0:
        return term  # `grad` reports the wrong rank.
    # The types decide for the leading axes that `x` lacks, and for those that are statically 1.
    term = sum_axes(term, range(extra), keepdims=False)
    unsummed = [axis for axis, n in enumerate(term.type.shape) if n != 1]
    term = sum_axes(term, [axis for axis in unsummed if x.type.shape[axis] == 1])
    # The run-time lengths of `x` decide for the rest.
    return SumToShape.like(term, x, [axis for axis in axes if axis in unsummed])


def summed_pullback(
    stock: Pullback, op: Op, inputs: Variables, outputs: Variables, cotangents: Variables
) -> Variables:
    """Return an Op's gradients, each summed over its input's open axes.

    This is the rule for `Elemwise`, and for any Op whose own pullback works while operands stretch.
    """
    terms = stock(op, inputs, outputs, cotangents)
    if state.switches.accelerate and (origin := recorded_origin(_node(op, inputs, outputs))):
        label_graph([*filter(_is_tensor, terms)], origin, {*inputs, *outputs, *cotangents})
    if not any(map(unknown_axes, inputs)):
        return terms
    node = _node(op, inputs, outputs)
    return _unbroadcast_each(node, terms, open_axes(node))


def stretched_pullback(
    stock: Pullback, op: Op, inputs: Variables, outputs: Variables, cotangents: Variables
) -> Variables:
    """Return an Op's gradients, taken at broadcast inputs and summed back.

    This is the rule for an Op whose own pullback needs operands of equal lengths, such as `Einsum`.
    """
    node = _node(op, inputs, outputs)
    axes = open_axes(node)
    terms = stock(op, stretched_inputs(node), outputs, cotangents)
    aligned = {i for each in alignments(op, node) for i, _ in each.operands}
    return _unbroadcast_each(node, terms, {i: axes.get(i, []) for i in aligned})


def opaque_pullback(
    stock: Pullback, op: Op, inputs: Variables, outputs: Variables, cotangents: Variables
) -> Variables:
    """Return an Op's gradients, each summed over all the axes whose lengths are unknown.

    This is the rule for a hand-written pullback of an `OpFromGraph`, in which any axis may stretch.
    """
    terms = stock(op, inputs, outputs, cotangents)
    axes = dict(enumerate(map(unknown_axes, inputs)))
    return _unbroadcast_each(_node(op, inputs, outputs), terms, axes)


# The forward rules take `*args`: `(outputs, tangents)` in PyTensor 3, and `(tangents,)` before it.


def elemwise_pushforward(stock: Callable, op: Op, inputs: Variables, *args: Variables) -> Variables:
    """Return an `Elemwise`'s tangents, broadcast to the shapes of its outputs.

    Stock's tangent of ``x + y`` with respect to `x` alone has the shape of `x`.
    """
    tangents = stock(op, inputs, *args)
    node = op.make_node(*inputs)
    axes = sorted({axis for opened in open_axes(node).values() for axis in opened})
    return [
        BroadcastTo.like(tangent, out, axes) if _is_tensor(tangent) else tangent
        for tangent, out in zip(tangents, node.outputs, strict=True)
    ]


def stretched_pushforward(
    stock: Callable, op: Op, inputs: Variables, *args: Variables
) -> Variables:
    """Return an Op's tangents, taken at broadcast inputs and tangents."""
    node = op.make_node(*inputs)
    stretched, tangents = stretched_inputs(node), list(args[-1])
    for i, (x, old) in enumerate(zip(stretched, node.inputs, strict=True)):
        if x is not old and not compat.is_disconnected(tangents[i]):
            tangents[i] = x.owner.op(tangents[i], *x.owner.inputs[1:])
    return stock(op, stretched, *args[:-1], tangents)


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
        # An Op that cannot stretch a static 1 by itself needs that axis broadcast too.
        for i, j in each.operands if each.dense else ():
            if inputs[i].type.shape[j] == 1 and static_length(length) != 1:
                axes[i] = sorted([*axes.get(i, ()), j])
    for i, opened in axes.items():
        inputs[i] = BroadcastTo(opened)(inputs[i], *(lengths[i, axis] for axis in opened))
    return inputs


def unknown_axes(x: Variable) -> list[int]:
    """Return the axes whose lengths a variable's type does not give."""
    return [axis for axis, n in enumerate(getattr(x.type, "shape", ())) if n is None]


def _unbroadcast_each(node: Apply, terms: Variables, axes: Mapping[int, list[int]]) -> Variables:
    """Apply `unbroadcast` to the gradient of each input whose position is in `axes`."""
    terms = list(terms)
    discrete = all(getattr(out.type, "dtype", "f")[0] in "iub" for out in node.outputs)
    for i, (x, term) in enumerate(zip(node.inputs, terms, strict=False)):
        if not _is_tensor(x) or i not in axes:
            continue
        if discrete and _is_tensor(term) and _is_zero(term) == "yes":
            # `grad` insists on seeing that the gradient through an integer output is zero.
            terms[i] = term if _is_filled_like(term, x) else zeros_like(x, term.type.dtype)
        else:
            terms[i] = unbroadcast(term, x, axes[i])
    return terms


def _node(op: Op, inputs: Variables, outputs: Variables) -> Apply:
    """Return the node that is being differentiated, or one like it if `outputs` are stand-ins."""
    node = outputs[0].owner
    if node is not None and node.op is op and node.inputs == list(inputs):
        return node
    return op.make_node(*inputs)


def _is_tensor(term: Variable | None) -> bool:
    """Whether a derivative is a tensor, and not disconnected, undefined or absent."""
    return isinstance(getattr(term, "type", None), TensorType)


def _is_filled_like(term: Variable, x: Variable) -> bool:
    """Whether a term is one value filled to the shape of `x`, as ``x.zeros_like()`` is."""
    return (
        isinstance(scalar_op_of(term.owner), Second)
        and term.owner.inputs[0] is x
        and all(term.owner.inputs[1].type.broadcastable)
    )
