"""Batching rules for Ops with inner graphs: the batch moves inside."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, zip_longest

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node
from pytensor.scan.op import Scan
from pytensor.tensor.type import TensorType

from pytensor_bcast.analysis.inner import scan_with
from pytensor_bcast.batching.interpreter import batch_graph
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.examplewise import Cond, Examplewise, RowCond, RowLoop
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.batching.rules import (
    Variables,
    batch_node,
    batched_flags,
    is_batched,
    vectorize,
    with_batch_axis,
)
from pytensor_bcast.batching.subgraphs import is_value, pull_back
from pytensor_bcast.batching.tracing import is_rng
from pytensor_bcast.batching.vmap import vmap
from pytensor_bcast.compat import has_own_pullback, inner_variables, with_pullback
from pytensor_bcast.ops.subgraph import Subgraph


class _InnerInputs:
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
            # The last, since that is the predicate where rows are gathered: it is the cheapest.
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


def _swap_leading(x: Variable) -> Variable:
    return pt.swapaxes(x, 0, 1)


def _partition(op: Cond, node: Apply, inputs: Variables) -> Variables:
    """Batch a `Cond` whose predicate differs between the examples."""
    pred, operands, expected = op.split(inputs)
    _, mapped, _ = op.split(batched_flags(inputs, node))
    # A branch that reads no operand's rows still needs to know how many it has.
    operands, mapped = [*operands, pred], [*mapped, True]
    graphs = []
    for graph in op.graphs:
        inner = _InnerInputs([*graph.inputs, node.inputs[0]], mapped, pt.lscalar())
        outputs = map(
            inner.with_batch_axis, inner.batch(graph.inputs, graph.outputs), graph.outputs
        )
        graphs.append(Subgraph(inner.inputs, list(outputs)))
    results = [r if r.kind == "rng" else r._replace(kind="rows") for r in op.results]
    return RowCond(graphs, mapped, results).apply(pred, operands, expected)


@batch_node.register(Examplewise)
def _examplewise(op: Examplewise, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    selector, operands, expected = op.split(inputs)
    selector_varies, flags, _ = op.split(batched_flags(inputs, node))
    if any(batched_flags(inputs, node)[1 + len(operands) :]):
        raise NotImplementedError
    if selector_varies and isinstance(op, Cond):
        return _partition(op, node, inputs)
    if selector_varies or isinstance(op, RowLoop):
        # Joining the two batch axes would copy whatever only one of them maps.
        raise NotImplementedError

    # The Op's own rows stay first, in its operands and in its results.
    inner = _InnerInputs(op.graphs[0].inputs, flags, size)
    swapped = [flag and mapped for flag, mapped in zip(flags, op.mapped, strict=True)]
    operands = [_swap_leading(x) if swap else x for x, swap in zip(operands, swapped, strict=True)]
    outputs = [inner.batch(graph.inputs, graph.outputs) for graph in op.graphs]
    varies = [
        any(
            is_batched(new[i], graph.outputs[i])
            for new, graph in zip(outputs, op.graphs, strict=True)
        )
        for i in range(len(op.results))
    ]
    rows = [result.kind == "rows" for result in op.results]
    own = [_swap_leading(x).type() if swap else x for x, swap in zip_longest(inner.inputs, swapped)]
    arguments = [_swap_leading(x) if swap else x for x, swap in zip_longest(own, swapped)]
    graphs = []
    for new, graph in zip(outputs, op.graphs, strict=True):
        for i in filter(varies.__getitem__, range(len(new))):
            new[i] = inner.with_batch_axis(new[i], graph.outputs[i])
            new[i] = _swap_leading(new[i]) if rows[i] else new[i]
        graphs.append(Subgraph(own, Subgraph(inner.inputs, new)(*arguments)))
    expected = [
        [[size, *shape] for shape in shapes] if flag else shapes
        for shapes, flag in zip(expected, varies, strict=True)
    ]
    batched = type(op)(graphs, [*op.mapped, *[False] * len(inner.extra)], op.results)
    results = batched.apply(selector, [*operands, *inner.extra], expected)
    return [
        _swap_leading(x) if flag and row else x
        for x, flag, row in zip(results, varies, rows, strict=True)
    ]


def _batch_loop(
    inputs: Variables,
    outputs: Variables,
    flags: Sequence[bool],
    feeds: Sequence[tuple[list[int], list[int]]],
    size: Variable,
) -> tuple[_InnerInputs, list[Variable], list[bool]]:
    """Batch the step of a loop, giving a batch axis to each state that any step gives one.

    `feeds` has for each state the positions of the inputs that read it and the outputs that write
    it. Returns the new inputs, the new outputs, and which inputs are batched.
    """
    flags = list(flags)
    while True:
        inner = _InnerInputs(inputs, flags, size)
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


@batch_node.register(While)
def _while(op: While, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    feeds = [([index], [index]) for index in range(len(node.outputs))]
    inner, outputs, flags = _batch_loop(
        op.graph.inputs, op.graph.outputs, batched_flags(inputs, node), feeds, size
    )
    arguments = [
        with_batch_axis(new, old, size) if flag else new
        for new, old, flag in zip(inputs, node.inputs, flags, strict=True)
    ]
    batched = While(Subgraph(inner.inputs, outputs), op.mismatches, op.max_steps)
    return batched.make_node(*arguments, *inner.extra).outputs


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
    inner, outputs, flags = _batch_loop(own_inputs, own_outputs, flags, feeds, size)
    if op.info.as_while and is_batched(outputs[-1], own_outputs[-1]):
        raise NotImplementedError

    arguments = list(inputs)
    for index, old in enumerate(node.inputs):
        if readers[index] and flags[reader := readers[index][0]]:
            argument = inner.batched_type(old).filter_variable(
                with_batch_axis(inputs[index], old, size)
            )
            has_steps = old.type.ndim > own_inputs[reader].type.ndim
            arguments[index] = _swap_leading(argument) if has_steps else argument
    info = replace(op.info, n_non_seqs=op.info.n_non_seqs + len(inner.extra))
    batched = scan_with(op, inner.inputs, outputs, info)
    results = batched.make_node(*arguments, *inner.extra).outputs
    return [
        _swap_leading(new)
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


@batch_node.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    if _vectorize_node.dispatch(type(op)) is not _vectorize_node.dispatch(Op):
        return vectorize(op, node, size, *inputs)
    own_inputs, own_outputs = inner_variables(op)
    if any(map(is_rng, inputs)) or not has_own_pullback(op):
        return batch_graph(own_outputs, dict(zip(own_inputs, inputs, strict=True)), size)
    inner = _InnerInputs(own_inputs, batched_flags(inputs, node), size)
    outputs = list(map(inner.with_batch_axis, inner.batch(own_inputs, own_outputs), own_outputs))
    pullback = with_pullback(_BatchedPullback(op, node.inputs))
    batched = OpFromGraph(inner.inputs, outputs, inline=True, on_unused_input="ignore", **pullback)
    return batched.make_node(*inputs).outputs


@_vectorize_node.register(Examplewise)
@_vectorize_node.register(While)
def _vectorize_with_vmap(op: Op, node: Apply, *inputs: Variable) -> Variables:
    """Serve `vectorize_graph`, whose inputs have any number of batch axes, aligned on the right."""
    depths = [
        getattr(new.type, "ndim", 0) - getattr(old.type, "ndim", 0)
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    if not any(depths):
        return op.make_node(*inputs).outputs
    if any(map(is_rng, inputs)):
        raise NotImplementedError(f"Only vmap can batch a {op} that makes random draws.")
    axes = [0 if depth == max(depths) else None for depth in depths]
    return vmap(partial(_vectorize_with_vmap, op, node), in_axes=axes)(*inputs)
