"""Whose code made a node, and which operation of theirs it stands for."""

import re
from collections.abc import Sequence
from enum import Enum

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.registry import has_rule
from pytensor_bcast.ops.broadcast import BroadcastTo

_GRADIENT_FILES = ("pytensor/gradient.py", "pytensor_bcast/gradient.py")
# PyMC names a term after its value, and a transformed value after its transform.
_TERM_NAME = re.compile(r"(.+?)(_[^_]+__)?_logprob", re.DOTALL)


class Author(Enum):
    """Whose code built a node."""

    USER = "user"
    PYMC = "pymc"
    GRADIENT = "gradient"
    UNKNOWN = "unknown"


def _paths(variable: Variable) -> list[str | None]:
    return [describe.library_path(frame.file) for frame in describe.frames(variable)]


def author_of(variable: Variable) -> Author:
    paths = _paths(variable)
    if any(path in _GRADIENT_FILES for path in paths):
        return Author.GRADIENT
    for path in paths:
        if path is None:
            return Author.USER
        if path.startswith("pymc/"):
            return Author.PYMC
    return Author.UNKNOWN


def meetings(order: Sequence[Apply]) -> dict[Apply, Apply]:
    """Map each `BroadcastTo` of our first pass to the operation at which its value meets another.

    PyMC runs that pass before it compiles, and a broadcast may have moved far from its cause.
    """
    ahead: dict[Variable, Apply] = {}
    found = {}
    for node in reversed(order):
        arrays = [v for v in node.inputs if not all(getattr(v.type, "broadcastable", ()))]
        meeting = ahead.get(node.outputs[0])
        if isinstance(node.op, BroadcastTo):
            arrays = arrays[:1]
            if meeting and "pytensor_bcast/ops/broadcast.py" not in _paths(node.outputs[0]):
                found[node] = meeting
        elif not isinstance(node.op, Elemwise | DimShuffle) or len(arrays) > 1:
            meeting = node if has_rule(node.op) else None
        if meeting is not None:
            ahead.update(dict.fromkeys(arrays, meeting))
    return found


def log_density_terms(order: Sequence[Apply]) -> dict[Apply | None, str]:
    """Map the nodes of a PyMC log-density to the variable whose term first needs them."""
    terms: dict[Apply | None, str] = {}
    for node in reversed(order):
        if match := _TERM_NAME.fullmatch(node.outputs[0].name or ""):
            terms[node] = match[1]
        if node in terms:
            terms.update((v.owner, terms[node]) for v in node.inputs)
    return terms
