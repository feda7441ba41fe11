"""Read and check the lengths in a Scan's body once, and not at every step."""

from dataclasses import replace

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis.inner import inner_graph, scan_with
from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.graphs import call
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, axis_length, axis_read_by


def hoist_scan_lengths(fgraph: FunctionGraph) -> None:
    """``Scan[check(len(x), len(y))](xs, y)`` becomes ``Scan[n](xs, y, n=check(...))``.

    A step's row of a sequence or a state has the same lengths each time, which stock's own
    rewrites do not use.
    """
    for node in fgraph.toposort():
        if isinstance(node.op, Scan) and (new := _hoisted(node)) is not None:
            pairs = zip(node.outputs, new.outputs, strict=True)
            fgraph.replace_all(pairs, reason="bcast_hoist_scan_lengths")


def _hoisted(node: Apply) -> Apply | None:
    body = inner_graph(node.op, node)
    assert body is not None
    sources = {
        v: node.inputs[i] for v, i in zip(body.inputs, body.sources, strict=True) if i is not None
    }
    # For each loop-invariant inner variable, the outer variable with its value.
    outer = {body.inputs[i]: sources[body.inputs[i]] for i in body.invariant}
    regions = find_regions(body.inputs, body.outputs)
    order = list(toposort(body.outputs, blockers=body.inputs))
    moved = set()
    for each in order:
        op, out = each.op, each.outputs[0]
        if isinstance(op, AxisLength | Shape_i) and (x := each.inputs[0]) in sources:
            if isinstance(x.type, DenseTensorType):
                outer[out] = axis_length(sources[x], axis_read_by(op) - x.type.ndim)
                moved.add(each)
        elif isinstance(op, LengthCheck) and each in regions and regions[each].branch_of is None:
            if all(v in outer or isinstance(v, Constant) for v in each.inputs):
                outer[out] = call(op, *(outer.get(v, v) for v in each.inputs))
                moved.add(each)
    if not any(isinstance(each.op, LengthCheck) for each in moved):
        return None
    used = [v for each in order if each not in moved for v in each.inputs] + body.outputs
    passed: list[Variable] = [v for v in dict.fromkeys(used) if v.owner in moved]
    inputs = [*body.inputs, *(v.type() for v in passed)]
    outputs = compat.clone_graph([*body.inputs, *passed], body.outputs, inputs)
    info = replace(node.op.info, n_non_seqs=node.op.info.n_non_seqs + len(passed))
    return scan_with(node.op, inputs, outputs, info).make_node(
        *node.inputs, *map(outer.get, passed)
    )
