"""Decide which nodes are strict, and add marks to old graphs that are safe to broadcast.

Two kinds of graph have no marks and must still broadcast: functions and gradients that releases up
to 0.3 pickled, and PyMC models that were built before the import. Their recorded call stacks are
the only evidence of whether stock's `grad` built them, so this module reads those. Any other graph
without marks stays strict.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytensor import gradient
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar import ScalarOp, Second

from pytensor_bcast.graphs import is_our_op, scalar_op_of
from pytensor_bcast.marks import mark_of, set_marks

#: The function of `grad` that calls each Op's pullback, and its name under releases up to 0.3.
_STOCK_FRAME = "access_term_cache"
_RELEASED_FRAME = "access_term_cache_with_broadcasting"


@dataclass
class _GradClock:
    """Tells from PyTensor's timer whether `grad` has run while we were not enabled."""

    at_disable: float = 0.0
    has_stock_run: bool = False

    def on_enable(self) -> None:
        self.has_stock_run |= gradient.grad_time != self.at_disable

    def on_disable(self) -> None:
        self.at_disable = gradient.grad_time


grad_clock = _GradClock()


def frame_names(node: Apply, stacks: int | None = None) -> set[str]:
    """Return the functions in a node's call stacks. The first stack is the one that made it."""
    traces = getattr(node.outputs[0].tag, "trace", ())
    return {frame[2] for stack in traces[:stacks] for frame in stack}


def is_in_stock_gradient(node: Apply, stacks: int | None = None) -> bool:
    """Whether the call stacks of a node without a mark show stock's `grad`."""
    return _STOCK_FRAME in frame_names(node, stacks)


def may_be_in_stock_gradient(node: Apply) -> bool:
    """Whether an unmarked node is part of a stock gradient, or is a copy that might be."""
    names = frame_names(node, stacks=1)
    # `FunctionGraph` records why it imported a node. For a rewrite, that is its name.
    reason, *_ = getattr(node.tag, "imported_by", ["init"])
    is_copy = not names or "vectorize_graph" in names or reason not in ("init", "None")
    return is_copy or is_in_stock_gradient(node) or any(map(_fills, frozen_graphs(node.op)))


def _fills(graph: FunctionGraph) -> bool:
    """Whether a graph holds a `ones_like`, with which every gradient of a cost starts."""
    return any(isinstance(scalar_op_of(node), Second) for node in graph.apply_nodes)


def _inner_graph(op: Op) -> Any:
    """Return the graph of tensors inside an Op, frozen or not, or None if it has none."""
    op = getattr(op, "core_op", op)
    return None if isinstance(op, ScalarOp) else getattr(op, "fgraph", None)


def frozen_graphs(op: Op) -> Iterator[FunctionGraph]:
    """Yield the frozen graph of an Op, with those that it holds."""
    if not isinstance(graph := _inner_graph(op), FunctionGraph | None):
        yield graph
        for node in graph.apply_nodes:
            yield from frozen_graphs(node.op)


def adopt(nodes: Iterable[Apply], is_suspect: Callable[[Apply], bool]) -> None:
    """Mark all unmarked nodes, in inner graphs too. Those that `is_suspect` become strict."""
    for node in nodes:
        if mark_of(node) is None:
            set_marks([node], not is_suspect(node))
            if not mark_of(node):
                continue
            if isinstance(graph := _inner_graph(node.op), FunctionGraph):
                adopt(graph.apply_nodes, is_suspect)
            set_marks((each for each in frozen_graphs(node.op) if mark_of(each) is None), True)


def suspects_here() -> Callable[[Apply], bool]:
    """Return the test for stock gradients: the cautious one if stock's `grad` has ever run."""
    return may_be_in_stock_gradient if grad_clock.has_stock_run else is_in_stock_gradient


def _with_ancestors(order: Sequence[Apply], found: set[Apply]) -> set[Apply]:
    for node in reversed(order):
        if node in found:
            found.update(v.owner for v in node.inputs if v.owner is not None)
    return found


def adopt_released(order: Sequence[Apply]) -> None:
    """Mark a graph if it holds an Op or a gradient that an earlier release pickled."""
    unmarked = [node for node in order if mark_of(node) is None]
    released: set[Apply] = set()
    for node in unmarked:
        follows = any(v.owner in released for v in node.inputs)
        if is_our_op(node.op) or follows or _RELEASED_FRAME in frame_names(node):
            released.add(node)
    if released:
        # Without such a frame, our Ops may have been applied after `disable()`.
        is_certain = any(_RELEASED_FRAME in frame_names(node) for node in released)
        is_suspect = is_in_stock_gradient if is_certain else suspects_here()
        adopt(_with_ancestors(unmarked, released), is_suspect)
        adopt(unmarked, may_be_in_stock_gradient)  # The other outputs may come from anywhere.


def strict_nodes(order: Sequence[Apply]) -> set[Apply]:
    """Return the nodes, given in order, that are not marked or that such a node depends on."""
    if all(map(mark_of, order)):
        return set()
    adopt_released(order)
    return _with_ancestors(order, {node for node in order if not mark_of(node)})


def is_inner_graph_marked(op: Op) -> bool:
    """Whether the graph inside an Op, if it has one, is marked throughout."""
    if isinstance(graph := _inner_graph(op), FunctionGraph):
        return all(map(mark_of, graph.apply_nodes))
    return graph is None or bool(mark_of(graph))
