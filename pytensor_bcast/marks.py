"""Record on each node whether its operands may stretch.

A gradient that stock built has no conditional sums, so it is wrong if an operand stretches. Once it
has been rewritten, vectorised or frozen, nothing tells it from a forward graph. So a node is marked
when it is built while we are enabled, and only marked nodes broadcast. The others are *strict*:
their lengths must be equal, as on stock.

The mark is an attribute of a node's tag, which clones and pickles keep. A frozen inner graph has no
tags, and has one mark for all of its nodes. The attribute is True, False for a node that must stay
strict, or absent for one that was built without us. `adoption.py` may mark the last kind.
"""

from collections.abc import Iterable, Sequence

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

ATTRIBUTE = "may_stretch"

REFUSAL = (
    "This graph, or one that depends on it, was built without pytensor_bcast or taken from a "
    "compiled function, so it may hold a gradient that is wrong if an operand stretches. Import "
    "pytensor_bcast first, and then build the graph again. Take the gradient again too."
)


def _record(holder: object) -> dict[str, object]:
    return vars(getattr(holder, "tag", holder))


def mark_of(holder: object) -> bool | None:
    """Return the mark of a node or of a frozen graph."""
    mark = _record(holder).get(ATTRIBUTE)
    return None if mark is None else bool(mark)


def set_marks(holders: Iterable[object], mark: bool | None) -> None:
    """Give nodes or frozen graphs a mark, or remove theirs."""
    for holder in holders:
        if mark is None:
            _record(holder).pop(ATTRIBUTE, None)
        else:
            _record(holder)[ATTRIBUTE] = mark


def copy_mark(source: object, inputs: Iterable[Variable], outputs: Sequence[Variable]) -> None:
    """Give the mark of a node or a frozen graph to the new nodes that stand for it."""
    mark = mark_of(source)
    if any(out.owner is not None and mark_of(out.owner) is not mark for out in outputs):
        set_marks(applys_between(list(inputs), outputs), mark)
