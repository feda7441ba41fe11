"""Let the length analysis enter branches and loops, so that their graphs are specialised too."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.shape import Shape_i

from pytensor_bcast.analysis.inner import InnerGraph, Origin, inner_graph
from pytensor_bcast.batching.ops.examplewise import Examplewise
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.compat import IfElse
from pytensor_bcast.graphs import op_of, rebuild
from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.ops.subgraph import Subgraph


def _certain_length(node: Apply, positions: Sequence[int]) -> tuple[int, None] | None:
    """Find the input that gives a result's length whichever graph runs, unless the Op raises."""
    lengths = [node.inputs[i] for i in positions]
    if any(isinstance(n, Constant) and n.data == UNKNOWN for n in lengths):
        return None
    for position, n in zip(positions, lengths, strict=True):
        if isinstance(n, Constant) or isinstance(op_of(n), Shape_i | AxisLength):
            return position, None
    return None


def _side(outputs: Sequence[Variable], pred: Variable, index: int) -> list[Variable]:
    """Replace each `ifelse` on `pred` by its branch number `index`."""

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, IfElse) and inputs[0] is pred:
            return inputs[1 + index * len(node.outputs) :][: len(node.outputs)]
        return None

    return rebuild(outputs, visit=visit).of(outputs)


class _Branches(InnerGraph):
    """The graphs of an `Examplewise`. Two branches are presented as one graph, with `ifelse`."""

    conditional = True

    def __init__(self, op: Examplewise, node: Apply) -> None:
        first, *others = op.graphs
        pred, outputs = pt.scalar(dtype="bool"), first.outputs
        for other in others:
            outputs = IfElse(len(outputs)).make_node(pred, *outputs, *other(*first.inputs)).outputs
        super().__init__(node, [*first.inputs, pred], outputs)
        _, operands, expected = op.split(range(len(node.inputs)))
        self.sources = [*operands, None]
        self.invariant = {i for i, mapped in enumerate(op.mapped) if not mapped}
        self.some_rows = {i for i, mapped in enumerate(op.mapped) if mapped and op.row_ndim}
        rows = (0, 0 if op.row_ndim else None)
        self.origins = [
            Origin(
                given=[
                    *([rows] if result.kind == "rows" else []),
                    *(_certain_length(node, each) for each in zip(*shapes, strict=True)),
                ]
            )
            for result, shapes in zip(op.results, expected, strict=True)
        ]

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        op, (*operands, pred) = self.node.op, inputs
        graphs = [Subgraph(operands, _side(outputs, pred, i)) for i in range(len(op.graphs))]
        return op.with_bodies(graphs).make_node(*outer).outputs


class _LoopBody(InnerGraph):
    """The step of a `While`. The Op itself checks that the state keeps its shape."""

    conditional = True

    def __init__(self, op: While, node: Apply) -> None:
        super().__init__(node, op.graph.inputs, op.graph.outputs)
        self.some_rows = {i for i, mapped in enumerate(op.mapped) if mapped}
        self.invariant = set(range(len(node.outputs), len(node.inputs))) - self.some_rows
        self.origins = [Origin(outer_input=i) for i in range(len(node.outputs))]

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        return self.node.op.with_bodies([Subgraph(inputs, outputs)]).make_node(*outer).outputs


inner_graph.register(Examplewise, _Branches)
inner_graph.register(While, _LoopBody)
