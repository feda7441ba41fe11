"""Mark new nodes, and carry marks to the copies that PyTensor makes; see `marks.py`."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast import marks, state
from pytensor_bcast.adoption import frozen_graphs, strict_nodes
from pytensor_bcast.ops.lengths import shared_length


def marking_init(stock: Callable[..., None]) -> Callable[..., None]:
    """Return an `Apply.__init__` that marks the node. It runs for every node: keep it fast."""

    @wraps(stock)
    def init(node: Apply, /, *args: object, **kwargs: object) -> None:
        stock(node, *args, **kwargs)
        vars(node.tag)[marks.ATTRIBUTE] = True

    return init


def clone_with_new_inputs(stock: Callable, node: Apply, *args: object, **kwargs: object) -> Apply:
    """Clone a node with its mark, and record which variables the new outputs came from."""
    clone = stock(node, *args, **kwargs)
    marks.set_marks([clone], marks.mark_of(node))
    if (originals := state.originals.get()) is not None:
        for new, old in zip(clone.outputs, node.outputs, strict=False):
            originals[new] = originals.get(old, old)
    return clone


def vectorize_node(
    stock: Callable, op: Any, node: Apply, *inputs: Variable
) -> Apply | Sequence[Variable]:
    """Vectorise a node, and give the result the node's mark."""
    if hasattr(node.tag, "is_shared_length"):  # Stock would repeat it for each example.
        return [shared_length(inputs[0], op.i + inputs[0].type.ndim - node.inputs[0].type.ndim)]
    result = stock(op, node, *inputs)
    marks.copy_mark(node, inputs, result.outputs if isinstance(result, Apply) else result)
    return result


def freeze(
    stock: Callable, inputs: Any, outputs: Any, order: Any, *args: Any, **kwargs: Any
) -> Any:
    """Freeze a graph, and mark it unless an operand of a strict node in it might stretch."""
    order = list(order)
    frozen, is_marked = stock(inputs, outputs, order, *args, **kwargs), True
    if not all(map(marks.mark_of, order)):
        from pytensor_bcast.analysis.walk import may_broadcast

        is_marked = not may_broadcast(strict_nodes(order).intersection(order))
    marks.set_marks([frozen], is_marked)
    if is_marked:  # PyTensor also freezes graphs whose nodes are frozen already.
        marks.set_marks(frozen.apply_nodes, True)
    # Frozen nodes are interned, so one may hold an equal Op that was built before the import.
    for node, interned in zip(order, frozen.toposort(), strict=True):
        if interned.op is not node.op:
            pairs = zip(frozen_graphs(node.op), frozen_graphs(interned.op), strict=False)
            marks.set_marks((theirs for ours, theirs in pairs if marks.mark_of(ours)), True)
    return frozen


def bind(stock: Callable, frozen: Any, replace: Any, *, return_memo: bool = False) -> Any:
    """Build a frozen graph's nodes on other inputs, with the graph's mark."""
    outputs, memo = stock(frozen, replace, return_memo=True)
    if not (mark := marks.mark_of(frozen)):
        marks.set_marks((memo[node] for node in frozen.apply_nodes), mark)
    return (outputs, memo) if return_memo else outputs


def reduce_frozen(stock: Callable, frozen: Any) -> tuple[object, ...]:
    """Pickle a frozen graph with its mark, in a form that stock can load too."""
    return *stock(frozen), {marks.ATTRIBUTE: marks.mark_of(frozen)}
