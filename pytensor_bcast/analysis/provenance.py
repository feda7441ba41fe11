"""Recognise gradients that stock's rules built, before the import or after `disable()`.

They sum over nothing that stretches at run time, so nothing that they depend on may stretch.
PyTensor records call stacks on each variable. In a gradient one has the frame `STOCK_FRAME`, which
goes by another name while we are enabled. `patches/provenance.py` gives that frame to the nodes
that have lost it.
"""

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable

STOCK_FRAME = "access_term_cache"

REFUSAL = (
    "A gradient that depends on it was, or may have been, built without pytensor_bcast, and would "
    "be wrong if an operand stretched. Take the gradient again now that pytensor_bcast is enabled, "
    "or import pytensor_bcast before you build any graph."
)


def frame_names(node: Apply, stacks: int | None = None) -> set[str]:
    """Return the functions in a node's call stacks. The first stack is the one that made it."""
    traces = getattr(node.outputs[0].tag, "trace", ())
    return {frame[2] for stack in traces[:stacks] for frame in stack}


def is_in_stock_gradient(node: Apply) -> bool:
    """Whether stock's rules built a node, or one that it stands for."""
    return STOCK_FRAME in frame_names(node)


def mark_as_stock_gradient(variable: Variable) -> None:
    """Add the frame to a variable's call stacks, with which it is copied and pickled."""
    stack = [(__file__, 1, STOCK_FRAME, None)]
    variable.tag.trace = [*getattr(variable.tag, "trace", ()), stack]


def behind_stock_gradients(order: Sequence[Apply]) -> set[Apply]:
    """Return the nodes, given in order, that are in such a gradient or that one depends on."""
    found: set[Apply] = set()
    for node in reversed(order):
        if node in found or is_in_stock_gradient(node):
            found.add(node)
            found.update(v.owner for v in node.inputs if v.owner is not None)
    return found
