"""Batching rules for `cond`, `while_loop` and loops over examples."""

from itertools import zip_longest
from math import prod

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import _vectorize_node

from pytensor_bcast.batching.batch_axis import (
    as_result,
    batch_length,
    batched_flags,
    is_batched,
    stretched,
)
from pytensor_bcast.batching.inner_rules import InnerInputs, batch_loop, swap_leading
from pytensor_bcast.batching.interpreter import batch_graph
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.ops.examplewise import Cond, Examplewise, RowCond, RowLoop
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.batching.rules import Variables, batch_node
from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.ops.subgraph import Subgraph

#: The most elements per example of an operand that is copied in order to merge two batch axes.
_MOST_COPIED = 16


def _reshaped(x: Variable, leading: Variables, skip: int) -> Variable:
    """Reshape the first `skip` axes of `x` to the lengths `leading`."""
    return pt.reshape(x, (*leading, *shape_of(x)[skip:]))


def _joined(node: Apply, size: Variable, inputs: Variables, has_rows: dict[int, bool]) -> Variables:
    """Batch a node that is batched already, by merging its rows with the new batch axis.

    `has_rows` says, for each input that the unbatched Op takes, whether it has the node's own
    batch axis. An input with only one of the two axes must be copied. If it is large, the node is
    left to a loop over the examples.
    """
    if (example := node.op.example) is None:
        raise NotImplementedError
    flags = batched_flags(inputs, node)
    count = shape_of(inputs[0])[int(flags[0])]
    own, flat = [], []
    for position, rows in has_rows.items():
        x, kind = inputs[position], node.inputs[position].type
        own.append(kind.clone(shape=kind.shape[1:])() if rows else kind())
        if rows != flags[position]:
            shape = x.type.shape[1:]
            if None in shape or prod(shape) > _MOST_COPIED:
                raise NotImplementedError
            x = pt.as_tensor(pt.alloc(pt.expand_dims(x, 0 if rows else 1), size, count, *shape))
        flat.append(_reshaped(x, [size * count], 2) if rows or flags[position] else x)
    one = example.make_node(*own)
    return [
        _reshaped(new, [size, count], 1) if is_batched(new, old) else new
        for new, old in zip(batch_node(example, one, size * count, *flat), one.outputs, strict=True)
    ]


def _partition(op: Cond, node: Apply, inputs: Variables) -> Variables:
    """Batch a `Cond` whose predicate differs between the examples."""
    pred, operands, expected = op.split(inputs)
    _, mapped, _ = op.split(batched_flags(inputs, node))
    # A branch that reads no operand's rows still needs to know how many it has.
    operands, mapped = [*operands, pred], [*mapped, True]
    graphs = []
    for graph in op.graphs:
        inner = InnerInputs([*graph.inputs, node.inputs[0]], mapped, pt.lscalar())
        outputs = map(
            inner.with_batch_axis, inner.batch(graph.inputs, graph.outputs), graph.outputs
        )
        graphs.append(Subgraph(inner.inputs, list(outputs)))
    results = [r if r.kind == "rng" else r._replace(kind="rows") for r in op.results]
    batched = RowCond(graphs, mapped, results)
    batched.example = op
    return batched.apply(pred, operands, expected)


@batch_node.register(Examplewise)
def _examplewise(op: Examplewise, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    selector, operands, expected = op.split(inputs)
    selector_varies, flags, _ = op.split(batched_flags(inputs, node))
    if any(batched_flags(inputs, node)[1 + len(operands) :]):
        raise NotImplementedError
    if selector_varies and isinstance(op, Cond):
        return _partition(op, node, inputs)
    if selector_varies and isinstance(op, RowCond):
        # The last operand is the predicate once more, which the Op for one example does not take.
        positions = [i for i in range(len(inputs)) if i != len(operands)]
        mapped = [True, *op.mapped, *[False] * (len(inputs) - len(operands) - 1)]
        return _joined(node, size, inputs, {i: mapped[i] for i in positions})
    if selector_varies or isinstance(op, RowLoop):
        raise NotImplementedError

    # The selector is shared, so batch the inner graphs. The Op's own rows stay the first axis.
    inner = InnerInputs(op.graphs[0].inputs, flags, size)
    swapped = [flag and mapped for flag, mapped in zip(flags, op.mapped, strict=True)]
    operands = [swap_leading(x) if swap else x for x, swap in zip(operands, swapped, strict=True)]
    outputs = [inner.batch(graph.inputs, graph.outputs) for graph in op.graphs]
    varies = [
        any(
            is_batched(new[i], graph.outputs[i])
            for new, graph in zip(outputs, op.graphs, strict=True)
        )
        for i in range(len(op.results))
    ]
    rows = [result.kind == "rows" for result in op.results]
    own = [swap_leading(x).type() if swap else x for x, swap in zip_longest(inner.inputs, swapped)]
    arguments = [swap_leading(x) if swap else x for x, swap in zip_longest(own, swapped)]
    graphs = []
    for new, graph in zip(outputs, op.graphs, strict=True):
        for i in filter(varies.__getitem__, range(len(new))):
            new[i] = inner.with_batch_axis(new[i], graph.outputs[i])
            new[i] = swap_leading(new[i]) if rows[i] else new[i]
        graphs.append(Subgraph(own, Subgraph(inner.inputs, new)(*arguments)))
    expected = [
        [[size, *shape] for shape in shapes] if flag else shapes
        for shapes, flag in zip(expected, varies, strict=True)
    ]
    batched = type(op)(graphs, [*op.mapped, *[False] * len(inner.extra)], op.results)
    results = batched.apply(selector, [*operands, *inner.extra], expected)
    return [
        swap_leading(x) if flag and row else x
        for x, flag, row in zip(results, varies, rows, strict=True)
    ]


def _repeated(x: Variable, size: Variable) -> Variable:
    # Without the new axis, Numba takes seconds to compile an error message for `Alloc`.
    return pt.as_tensor(pt.alloc(pt.expand_dims(x, 0), size, *shape_of(x)))


@batch_node.register(While)
def _while(op: While, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    feeds = [([index], [index]) for index in range(len(node.outputs))]
    # The number of rows is left out of the types, since it falls as examples stop.
    any_size = pt.lscalar()
    inner, outputs, flags = batch_loop(
        op.graph.inputs, op.graph.outputs, batched_flags(inputs, node), feeds, any_size
    )
    if flags[0] and op.mapped:
        return _joined(node, size, inputs, dict(enumerate(op.mapped)))
    arguments = [
        _repeated(new, size) if flag and not is_batched(new, old) else new
        for new, old, flag in zip(inputs, node.inputs, flags, strict=True)
    ]
    stop_apart = flags[0] and node.inputs[0].type.ndim == 0
    graph = Subgraph(inner.inputs, outputs)
    batched = While(graph, op.mismatches, op.max_steps, flags if stop_apart else ())
    batched.example = op if stop_apart else None
    return batched.make_node(*arguments, *(size for _ in inner.extra)).outputs


@_vectorize_node.register(Examplewise)
@_vectorize_node.register(While)
def _vectorize(op: Op, node: Apply, *inputs: Variable) -> Variables:
    """Batch a node for `vectorize_graph`, one batch axis at a time, from the outermost."""
    depths = [
        getattr(new.type, "ndim", 0) - getattr(old.type, "ndim", 0)
        for new, old in zip(inputs, node.inputs, strict=True)
    ]
    if not any(depths):
        return op.make_node(*inputs).outputs
    if any(map(is_rng, inputs)):
        raise NotImplementedError(f"Only vmap can batch a {op} that makes random draws.")
    mapped = {i: x for i, x in enumerate(inputs) if depths[i] == max(depths)}
    size = batch_length([(f"the length of axis 0 of argument {i}", x) for i, x in mapped.items()])
    own = [
        x.type.clone(shape=x.type.shape[1:])() if i in mapped else x for i, x in enumerate(inputs)
    ]
    replace = {v: stretched(mapped[i], size) if i in mapped else v for i, v in enumerate(own)}
    outputs = _vectorize(op, node, *own)
    batched = batch_graph(outputs, replace, size, check_at_run_time=True)
    return [as_result(new, old, size) for new, old in zip(batched, outputs, strict=True)]
