"""Recognise gradients that stock's rules built, before the import or after `disable()`.

They sum over nothing that stretches at run time, so nothing that they depend on may stretch.
PyTensor records a call stack on each variable. In a gradient it has the frame `STOCK_FRAME`, which
goes by another name while we are enabled.
"""

from collections.abc import Sequence

from pytensor.graph.basic import Apply

STOCK_FRAME = "access_term_cache"

REFUSAL = (
    "A gradient that depends on it was built without pytensor_bcast, and would be wrong if an "
    "operand stretched. Take the gradient again now that pytensor_bcast is enabled."
)


def _frames(node: Apply) -> list[str]:
    return [frame[2] for stack in getattr(node.outputs[0].tag, "trace", ())[:1] for frame in stack]


def is_in_gradient(node: Apply) -> bool:
    """Whether `grad` is known to have built a node, by stock's rules or by ours."""
    return any(name.startswith(STOCK_FRAME) for name in _frames(node))


def behind_stock_gradients(order: Sequence[Apply]) -> set[Apply]:
    """Return the nodes, given in order, that are in such a gradient or that one depends on."""
    found: set[Apply] = set()
    for node in reversed(order):
        if node in found or STOCK_FRAME in _frames(node):
            found.add(node)
            found.update(v.owner for v in node.inputs if v.owner is not None)
    return found
