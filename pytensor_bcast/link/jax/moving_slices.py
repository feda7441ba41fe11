"""Let JAX take a slice of fixed length at a start that is known only at run time.

``x[i : i + 3]`` becomes ``x[SlicePositions(len(x), i, 3)]``. This runs before any rewrite can
separate the two bounds, and before shape inference makes the length depend on the start.
"""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import applys_between
from pytensor.tensor import TensorType, TensorVariable
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast import compat
from pytensor_bcast.analysis.inner import has_inner_graph, inner_graph
from pytensor_bcast.analysis.regions import CheckRegion, find_regions
from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.graphs import call, cloned, holds, inherit, rebuild
from pytensor_bcast.indexing import INDEX_OPS, Indexing, is_mask
from pytensor_bcast.ops.checked import carries_checks, checked
from pytensor_bcast.ops.lengths import axis_length
from pytensor_bcast.ops.trace_time import SlicePositions
from pytensor_bcast.rewrites.explicit import replace_outputs


def index_moving_slices(fgraph: FunctionGraph) -> None:
    replace_outputs(fgraph, without_moving_slices(fgraph.outputs), "bcast_moving_slices")


def without_moving_slices(
    outputs: Sequence[Variable], bodies: dict[Op, Op] | None = None
) -> list[Variable]:
    """Return a graph with positions in place of such slices, in its inner graphs too."""
    if not holds(applys_between([], outputs), INDEX_OPS):
        return list(outputs)
    edited = {} if bodies is None else bodies
    # The positions check that a slice is whole. They are tied to an output or to a branch, since
    # a rewrite drops them if it needs only the slice's length.
    regions = find_regions([], outputs)
    checks: dict[CheckRegion, list[Variable]] = {}

    def tied(value: Variable, region: CheckRegion) -> Variable:
        return checked(value, checks.get(region, ())) if carries_checks(value) else value

    def visit(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        op = node.op
        if isinstance(op, compat.IfElse):
            inputs = [tied(value, CheckRegion(node, i)) for i, value in enumerate(inputs)]
        result: Variable | None = None
        if isinstance(op, INDEX_OPS):
            result = _indexed(op, inputs, inputs)
        elif isinstance(op, Blockwise) and isinstance(op.core_op, INDEX_OPS):
            result = _batched(node, inputs)
        elif has_inner_graph(op) and not isinstance(op, Blockwise):
            if op not in edited:
                edited[op] = _with_new_body(node, edited)
            if edited[op] is not op:
                clone = cloned(node, inputs)
                clone.op = edited[op]
                return clone.outputs
        if result is not None:
            made = (n for n in applys_between(inputs, [result]) if isinstance(n.op, SlicePositions))
            if node in regions:
                checks.setdefault(regions[node], []).extend(n.outputs[0] for n in made)
            return inherit(node, [node.outputs[0].type.filter_variable(result)])
        return None if inputs == node.inputs else cloned(node, inputs).outputs

    results = rebuild(outputs, visit=visit).of(outputs)
    return [tied(value, CheckRegion(None, i)) for i, value in enumerate(results)]


def _with_new_body(node: Apply, bodies: dict[Op, Op]) -> Op:
    graph = inner_graph(node.op, node)
    if graph is None or (outputs := without_moving_slices(graph.outputs, bodies)) == graph.outputs:
        return node.op
    return graph.rebuild(node.inputs, graph.inputs, outputs)[0].owner.op


def _batched(node: Apply, inputs: list[Variable]) -> Variable | None:
    """Rewrite the core of a `Blockwise`. Its bounds are related only outside it."""
    ndim = node.op.batch_ndim(node)
    cores = [TensorType(v.type.dtype, v.type.shape[ndim:])() for v in inputs]
    result = _indexed(node.op.core_op, cores, inputs)
    if result is None:
        return None
    return vectorize_graph([result], dict(zip(cores, inputs, strict=True)))[0]


def _indexed(
    op: Op, inputs: Sequence[Variable], outer: Sequence[Variable]
) -> TensorVariable | None:
    """Return what an indexing Op gives with its moving slices as positions, if it has any."""
    indexing = Indexing(op, inputs)
    try:
        indices = list(indexing.keys)
    except NotImplementedError:
        return None
    if any(map(is_mask, indices)):
        return None
    x, sources = pt.as_tensor(inputs[0]), dict(zip(inputs, outer, strict=True))
    positions: dict[int, TensorVariable] = {}
    for axis, index in enumerate(indices):
        if isinstance(index, slice) and (step := _step(sources.get(index.step))) > 0:
            span = fixed_span(sources.get(index.start), sources.get(index.stop))
            if span is not None and (inputs is outer or isinstance(span, Constant)):
                positions[axis] = call(
                    SlicePositions(step), axis_length(x, axis), index.start, span
                )
                indices[axis] = slice(None)
    if not positions:
        return None
    parts = [x]
    for axis, taken in positions.items():
        parts.append(parts[-1].take(taken, axis))
    result = indexing.apply(parts.pop(), indices)
    if not indexing.writes:
        return result
    for axis, taken in reversed(positions.items()):
        result = parts.pop()[(slice(None),) * axis + (taken,)].set(result)
    return result


def _step(step: Variable | None) -> int:
    """Return a slice's step, or 0 if it is not constant."""
    if step is None:
        return 1
    return int(np.asarray(step.data).item()) if isinstance(step, Constant) else 0
