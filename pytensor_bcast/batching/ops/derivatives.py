"""The derivatives of a `RowsOp`: the same Op over the derivatives of its graphs."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor import config
from pytensor.gradient import disconnected_type, grad_not_implemented
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.op import io_connection_pattern
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.type import TensorType

from pytensor_bcast.batching.ops.results import Expected, Result
from pytensor_bcast.batching.ops.rows import RowsOp
from pytensor_bcast.batching.subgraphs import (
    is_dense,
    is_differentiable,
    is_value,
    pull_back,
    push_forward,
)
from pytensor_bcast.compat import is_disconnected
from pytensor_bcast.ops.lengths import axis_length, literal
from pytensor_bcast.ops.subgraph import Subgraph


def connection_pattern(op: RowsOp, node: Apply) -> list[list[bool]]:
    """Return whether each input reaches each output, through any of the graphs."""
    # The selector is left disconnected: zeros sent back through it could meet an infinity.
    pattern = [[False] * len(op.results) for _ in node.inputs]
    for graph in op.graphs:
        for row, connected in zip(
            pattern[1:], io_connection_pattern(graph.inputs, graph.outputs), strict=False
        ):
            row[:] = [a or b for a, b in zip(row, connected, strict=True)]
    # An operand that no graph reads was passed so that it gets a zero gradient (see `build_cond`).
    read = set(graph_inputs([output for graph in op.graphs for output in graph.outputs]))
    for row, *own in zip(pattern[1:], *(graph.inputs for graph in op.graphs), strict=False):
        if is_differentiable(own[0]) and read.isdisjoint(own):
            row[:] = map(is_differentiable, node.outputs)
    return pattern


def _derived(
    op: RowsOp,
    inputs: Sequence[Variable],
    output: Variable,
    extra: Sequence[tuple[Variable, bool]],
    graphs: Sequence[tuple[list[Variable], list[Variable]]],
    results: Sequence[Result],
    expected: Expected,
) -> list[Variable]:
    """Apply the same Op to derivatives of the graphs, which take `extra` operands.

    The generators stay among the results, so that the derivative repeats the same draws.
    """
    selector, operands, _ = op.split(inputs)
    rngs = [index for index, result in enumerate(op.results) if result.kind == "rng"]
    origin = pt.scalar()
    origin.auto_name = output.auto_name
    replays = [
        r._replace(origin=origin if r.origin is None else r.origin)
        for r in op.results
        if r.kind == "rng"
    ]
    derived = type(op)(
        (
            Subgraph([*graph.inputs, *seeds], [*outputs, *(graph.outputs[i] for i in rngs)])
            for graph, (seeds, outputs) in zip(op.graphs, graphs, strict=True)
        ),
        [*op.mapped, *(mapped for _, mapped in extra)],
        [*results, *replays],
    )
    return derived.apply(selector, [*operands, *(seed for seed, _ in extra)], expected)[
        : len(results)
    ]


def _inner_type(op: RowsOp, outer: Variable, dtype: str, mapped: bool) -> TensorType:
    shape = outer.type.shape
    return TensorType(dtype, (None,) * op.row_ndim + shape[1:] if mapped else shape)


def pullback(
    op: RowsOp,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    cotangents: Sequence[Variable],
) -> list[Variable]:
    """Return the gradient for each input. That for a shared operand is summed over the runs."""
    _, operands, _ = op.split(inputs)
    live = [i for i, c in enumerate(cotangents) if is_value(c) and is_differentiable(outputs[i])]
    extra = [(cotangents[i], op.results[i].kind == "rows") for i in live]
    seeds = [
        _inner_type(op, outputs[i], cotangent.type.dtype, mapped)()
        for i, (cotangent, mapped) in zip(live, extra, strict=True)
    ]
    inner = [pull_back([g.outputs[i] for i in live], g.inputs, seeds) for g in op.graphs]

    gradients = [disconnected_type() for _ in inputs]
    pattern = connection_pattern(op, outputs[0].owner)
    wanted, dtypes = [], {}
    for index, (operand, *terms) in enumerate(zip(operands, *inner, strict=True)):
        reached = zip(pattern[1 + index], cotangents, strict=True)
        if not any(connected and not is_disconnected(c) for connected, c in reached):
            continue
        nulls = [term for term in terms if isinstance(term.type, NullType)]
        if nulls:
            gradients[1 + index] = nulls[0].type()
        elif not is_dense(operand):
            gradients[1 + index] = grad_not_implemented(op, 1 + index, operand)
        else:
            dtypes[index] = operand.type.dtype if is_differentiable(operand) else config.floatX
            gradients[1 + index] = pt.zeros_like(operand, dtype=dtypes[index])
            wanted += [index] if any(map(is_value, terms)) else []
    if not wanted:
        return gradients

    graphs = [
        (
            seeds,
            [
                pt.as_tensor(
                    terms[i] if is_value(terms[i]) else pt.zeros_like(graph.inputs[i])
                ).astype(dtypes[i])
                for i in wanted
            ],
        )
        for graph, terms in zip(op.graphs, inner, strict=True)
    ]
    mismatch = literal(f"A gradient of {op}") + " has the shapes {} and {}."
    results = [Result("rows" if op.mapped[i] else "sum", mismatch) for i in wanted]
    expected = [
        [[axis_length(operands[i], axis) for axis in range(op.mapped[i], operands[i].type.ndim)]]
        * len(op.graphs)
        for i in wanted
    ]
    for index, gradient in zip(
        wanted, _derived(op, inputs, outputs[0], extra, graphs, results, expected), strict=True
    ):
        gradients[1 + index] = (
            operands[index].type.clone(dtype=dtypes[index]).filter_variable(gradient)
        )
    return gradients


def pushforward(
    op: RowsOp,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    tangents: Sequence[Variable],
) -> list[Variable]:
    """Return the tangent of each output."""
    _, operands, expected = op.split(inputs)
    live = [i for i, x in enumerate(operands) if is_value(tangents[1 + i]) and is_differentiable(x)]
    wanted = [index for index, output in enumerate(outputs) if is_differentiable(output)]
    found = [disconnected_type() for _ in outputs]
    if not live or not wanted:
        return found
    graphs = []
    for graph in op.graphs:
        wrt = [graph.inputs[i] for i in live]
        seeds = [variable.type() for variable in wrt]
        graphs.append((seeds, push_forward([graph.outputs[i] for i in wanted], wrt, seeds)))
    extra = [
        (pt.as_tensor(tangents[1 + i]).astype(operands[i].type.dtype), op.mapped[i]) for i in live
    ]
    derived = _derived(
        op,
        inputs,
        outputs[0],
        extra,
        graphs,
        [op.results[i] for i in wanted],
        [expected[i] for i in wanted],
    )
    for index, tangent in zip(wanted, derived, strict=True):
        found[index] = tangent
    return found
