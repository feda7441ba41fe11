"""Keep stock's gradients recognisable; `analysis/provenance.py` says how they are recognised."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType

from pytensor import gradient
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.scalar import Second

from pytensor_bcast.analysis.provenance import (
    STOCK_FRAME,
    frame_names,
    is_in_stock_gradient,
    mark_as_stock_gradient,
)
from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.patches.base import Changes


def with_renamed_frame(code: CodeType) -> CodeType:
    """Return a function's code with another name for its inner function `STOCK_FRAME`."""
    constants = list(code.co_consts)
    inner = {value.co_name: i for i, value in enumerate(constants) if isinstance(value, CodeType)}
    position = inner[STOCK_FRAME]
    constants[position] = constants[position].replace(co_name=f"{STOCK_FRAME}_with_broadcasting")
    return code.replace(co_consts=tuple(constants))


def vectorize_node(
    stock: Callable, op: Op, node: Apply, *inputs: Variable
) -> Apply | Sequence[Variable]:
    """Vectorise a node, and mark the result if the node is in a stock gradient."""
    result = stock(op, node, *inputs)
    if is_in_stock_gradient(node):
        for new in result.outputs if isinstance(result, Apply) else result:
            if new.owner is not None and new not in inputs:
                mark_as_stock_gradient(new.owner.outputs[0])
    return result


@dataclass
class _Pause:
    """Where PyTensor's counters stood when we were last disabled, or when the process began."""

    variables: int = 0
    grad_time: float = 0.0
    #: Whether `grad` has run in this pause or in an earlier one.
    saw_gradient: bool = False

    def begin(self) -> None:
        self.variables, self.grad_time = next(Variable.__count__), gradient.grad_time

    def made(self, node: Apply) -> bool:
        name = getattr(next(iter(getattr(node, "outputs", ())), None), "auto_name", "")
        return name.startswith("auto_") and int(name.removeprefix("auto_")) >= self.variables


_pause = _Pause()


def mark_untraceable_nodes(changes: Changes) -> None:
    """Mark the nodes made while we were off that may stand for a stock gradient, if one was taken.

    Nothing links such a node to the one that it replaced, and no list holds it but the collector's.
    """
    _pause.saw_gradient |= gradient.grad_time != _pause.grad_time
    if _pause.saw_gradient:
        for each in gc.get_objects():
            if type(each) is Apply and _pause.made(each) and _is_untraceable(each):
                mark_as_stock_gradient(each.outputs[0])
    changes.on_revert(_pause.begin)


def _is_untraceable(node: Apply) -> bool:
    """Whether a node's call stacks do not show if it comes from a gradient."""
    names = frame_names(node, stacks=1)
    # A function graph notes why it took a node in. A rewrite gives its name.
    reason, *_ = getattr(node.tag, "imported_by", ["init"])
    rewritten = reason not in ("init", "None")
    return not names or "vectorize_graph" in names or rewritten or _hides_gradient(node.op)


def _hides_gradient(op: Op) -> bool:
    """Whether an inner graph is frozen, and so has no call stacks, and fills as `grad` does."""
    inner = getattr(getattr(op, "core_op", op), "fgraph", None)
    return not isinstance(inner, FunctionGraph | None) and any(
        isinstance(scalar_op_of(node), Second) or _hides_gradient(node.op)
        for node in inner.toposort()
    )
