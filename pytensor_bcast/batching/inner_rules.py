"""Batching rules for `Scan`, `OpFromGraph` and `Einsum`, which batch the inner graph."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from string import ascii_letters

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Alloc, AllocEmpty
from pytensor.tensor.einsum import Einsum
from pytensor.tensor.subtensor import IncSubtensor
from pytensor.tensor.type import TensorType

from pytensor_bcast.analysis.inner import scan_with
from pytensor_bcast.batching.batch_axis import batched_flags, is_batched, with_batch_axis
from pytensor_bcast.batching.interpreter import batch_graph
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.rules import Variables, batch_node, has_stock_rule, vectorize
from pytensor_bcast.batching.subgraphs import is_value, pull_back
from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.compat import (
    LOG_ADD_EXP,
    has_own_pullback,
    inner_variables,
    is_generated_derivative,
    with_pullback,
)
from pytensor_bcast.graphs import op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.rewrites.einsum import explicit_subscripts


class InnerInputs:
    """New inputs for an inner graph, of which those in `flags` have a batch axis.

    If none has, the length of the batch is one more input, and `extra` holds its outer value.
    """

    def __init__(self, inputs: Variables, flags: Sequence[bool], size: Variable) -> None:
        self.static = int(size.data) if isinstance(size, Constant) else None
        self.inputs = [
            self.batched_type(old)(old.name) if flag else old.type(old.name)
            for old, flag in zip(inputs, flags, strict=True)
        ]
        self.extra: list[Variable] = []
        self.size: Variable
        if any(flags):
            # In a `RowCond` the last input is the predicate, whose rows are cheapest to gather.
            self.size = shape_of(list(compress(self.inputs, flags))[-1])[0]
        elif self.static is not None:
            self.size = size
        else:
            self.size, self.extra = size.type(), [size]
            self.inputs.append(self.size)

    def batched_type(self, old: Variable) -> TensorType:
        return TensorType(old.type.dtype, (self.static, *getattr(old.type, "shape", ())))

    def batch(self, inputs: Variables, outputs: Variables) -> list[Variable]:
        return batch_graph(outputs, dict(zip(inputs, self.inputs, strict=False)), self.size)

    def with_batch_axis(self, new: Variable, old: Variable) -> Variable:
        return (
            new
            if is_rng(old)
            else self.batched_type(old).filter_variable(with_batch_axis(new, old, self.size))
        )


def swap_leading(x: Variable) -> Variable:
    """Swap the first two axes."""
    return pt.swapaxes(x, 0, 1)


def batch_loop(
    inputs: Variables,
    outputs: Variables,
    flags: Sequence[bool],
    feeds: Sequence[tuple[list[int], list[int]]],
    size: Variable,
) -> tuple[InnerInputs, list[Variable], list[bool]]:
    """Batch the step of a loop, repeating until the set of batched states stops growing.

    `feeds` has for each state the positions of the inputs that read it and the outputs that write
    it. Returns the new inputs, the new outputs, and which inputs are batched.
    """
    flags = list(flags)
    while True:
        inner = InnerInputs(inputs, flags, size)
        new = inner.batch(inputs, outputs)
        grown = {
            index
            for reads, writes in feeds
            if any(is_batched(new[i], outputs[i]) for i in writes)
            for index in reads
            if not flags[index]
        }
        if not grown:
            break
        flags = [flag or index in grown for index, flag in enumerate(flags)]
    for reads, writes in feeds:
        for index in writes if any(flags[i] for i in reads) else ():
            new[index] = inner.with_batch_axis(new[index], outputs[index])
    return inner, new, flags


def _fresh_buffer(new: Variable, old: Variable, size: Variable) -> Variable | None:
    """Batch a Scan buffer of the form ``empty[:taps].set(start)``, with the steps' axis first.

    PyTensor shortens a buffer to the steps that are read only if it has this form. Each step is
    then contiguous too. Returns None for any other form.
    """
    if not all(isinstance(op_of(v), IncSubtensor) for v in (old, new)):
        return None
    write = Indexing.of(old.owner)
    if not write.sets or len(write.keys) != 1 or 0 not in write.slices:
        return None
    (empty, start, *bounds), old_start = new.owner.inputs, write.value
    if is_batched(new, old) and isinstance(op_of(empty), Alloc):
        empty = empty.owner.inputs[0]
    if not isinstance(op_of(empty), AllocEmpty):
        return None
    if not empty.type.ndim == old_start.type.ndim == old.type.ndim:
        return None
    steps, *lengths = empty.owner.inputs
    start = swap_leading(with_batch_axis(start, old_start, size))
    return write.op.make_node(empty.owner.op(steps, size, *lengths), start, *bounds).outputs[0]


@batch_node.register(Scan)
def _scan(op: Scan, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    own_inputs, own_outputs = inner_variables(op)
    links = op.get_oinp_iinp_iout_oout_mappings()
    readers = links["inner_inp_from_outer_inp"]
    flags = [False] * len(own_inputs)
    for index, flag in enumerate(batched_flags(inputs, node)):
        if flag and not readers[index]:
            raise NotImplementedError  # The number of steps differs between the examples.
        for reader in readers[index]:
            flags[reader] = flag
    writers = links["inner_out_from_outer_out"]
    feeds = [(links["inner_inp_from_outer_out"][i], writers[i]) for i in range(len(node.outputs))]
    inner, outputs, flags = batch_loop(own_inputs, own_outputs, flags, feeds, size)
    if op.info.as_while and is_batched(outputs[-1], own_outputs[-1]):
        raise NotImplementedError

    arguments = list(inputs)
    for index, old in enumerate(node.inputs):
        if readers[index] and flags[reader := readers[index][0]]:
            rows = inner.batched_type(old).filter_variable(
                with_batch_axis(inputs[index], old, size)
            )
            if old.type.ndim > own_inputs[reader].type.ndim:
                rows = swap_leading(rows)
                if (buffer := _fresh_buffer(inputs[index], old, size)) is not None:
                    rows = rows.type.filter_variable(buffer)
            arguments[index] = rows
    info = replace(op.info, n_non_seqs=op.info.n_non_seqs + len(inner.extra))
    batched = scan_with(op, inner.inputs, outputs, info)
    results = batched.make_node(*arguments, *inner.extra).outputs
    return [
        swap_leading(new)
        if is_batched(new, old) and old.type.ndim > own_outputs[writers[i][0]].type.ndim
        else new
        for i, (new, old) in enumerate(zip(results, node.outputs, strict=True))
    ]


class _BatchedPullback:
    """The hand-written pullback of an Op, applied to each example."""

    def __init__(self, op: Op, inputs: Variables) -> None:
        self.op = op
        self.types = [variable.type for variable in inputs]

    def __call__(
        self, inputs: Variables, outputs: Variables, cotangents: Variables
    ) -> list[Variable]:
        own = [kind() for kind in self.types]
        own_outputs = self.op.make_node(*own).outputs
        seeds = [
            o.type() if is_value(c) else c for o, c in zip(own_outputs, cotangents, strict=True)
        ]
        gradients = pull_back(own_outputs, own, seeds)
        values = dict(
            zip([*own, *own_outputs, *seeds], [*inputs, *outputs, *cotangents], strict=True)
        )
        batched = next(x for x, old in zip(inputs, own, strict=True) if is_batched(x, old))
        size = shape_of(batched)[0]
        live = [index for index, gradient in enumerate(gradients) if is_value(gradient)]
        for index, new in zip(
            live, batch_graph([gradients[i] for i in live], values, size), strict=True
        ):
            rows = with_batch_axis(new, gradients[index], size)
            gradients[index] = rows if is_batched(inputs[index], own[index]) else rows.sum(0)
        return gradients


def _logaddexp_pullback(node: Apply, own_inputs: Variables) -> list[Variable] | None:
    """Return a quicker inner graph if a node is the pullback of ``logaddexp(a, b)``.

    PyTensor also differentiates the maximum that it subtracts. That leaves two exponentials and
    three quotients, which XLA cannot fuse, where one sigmoid is enough.
    """
    if not is_generated_derivative(node.op) or (len(node.inputs), len(node.outputs)) != (4, 2):
        return None
    forward = node.inputs[2].owner
    if forward is None or type(forward.op) not in LOG_ADD_EXP or forward.inputs != node.inputs[:2]:
        return None
    a, b, _, cotangent = map(pt.as_tensor, own_inputs)
    if not all(x.type.dtype.startswith("float") for x in (a, b)):
        return None
    terms = [cotangent * pt.sigmoid(a - b), cotangent * pt.sigmoid(b - a)]
    # The pullback of `a + b` sums a term over the axes on which its operand was broadcast.
    return [
        pt.cast(pull_back([a + b], [x], [term])[0], out.type.dtype)
        for x, term, out in zip((a, b), terms, node.outputs, strict=True)
    ]


@batch_node.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    if has_stock_rule(op):
        return vectorize(op, node, size, *inputs)
    own_inputs, own_outputs = inner_variables(op)
    own_outputs = _logaddexp_pullback(node, own_inputs) or own_outputs
    if any(map(is_rng, inputs)) or not has_own_pullback(op):
        return batch_graph(own_outputs, dict(zip(own_inputs, inputs, strict=True)), size)
    inner = InnerInputs(own_inputs, batched_flags(inputs, node), size)
    outputs = list(map(inner.with_batch_axis, inner.batch(own_inputs, own_outputs), own_outputs))
    pullback = with_pullback(_BatchedPullback(op, node.inputs))
    batched = OpFromGraph(inner.inputs, outputs, inline=True, on_unused_input="ignore", **pullback)
    return batched.make_node(*inputs).outputs


@batch_node.register(Einsum)
def _einsum(op: Einsum, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    """Add a subscript for the batch. The inner graph is not used, since it does not broadcast."""
    terms, result = explicit_subscripts(op)
    batch = next(label for label in ascii_letters if label not in "".join(terms))
    flags = batched_flags(inputs, node)
    given = ",".join(batch * flag + term for flag, term in zip(flags, terms, strict=True))
    return [pt.einsum(f"{given}->{batch}{result}", *inputs)]
