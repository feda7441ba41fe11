"""Attribute a node to the code that built it, and to the operation that the user wrote."""

import os
import re
import sys
from collections.abc import Sequence
from enum import Enum

import pytensor.gradient
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast import gradient
from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.registry import has_rule
from pytensor_bcast.ops import broadcast
from pytensor_bcast.ops.broadcast import BroadcastTo

_GRADIENT_FILES = (pytensor.gradient.__file__, gradient.__file__)
# PyMC names a term after its value, and a transformed value after its transform.
_TERM_NAME = re.compile(r"(.+?)(_[^_]+__)?_logprob", re.DOTALL)


class Author(Enum):
    """Whose code built a node."""

    USER = "user"
    PYMC = "pymc"
    GRADIENT = "gradient"
    UNKNOWN = "unknown"


def _files(variable: Variable) -> list[str]:
    return [frame.file for frame in describe.frames(variable)]


def author_of(variable: Variable) -> Author:
    """Return whose code built a variable, judged by its stack trace."""
    files = _files(variable)
    if any(file in _GRADIENT_FILES for file in files):
        return Author.GRADIENT
    for file in files:
        if describe.library_path(file) is None:
            return Author.USER
        if _is_in(file, "pymc"):
            return Author.PYMC
    return Author.UNKNOWN


def made_by_distribution(variable: Variable) -> bool:
    """Whether one of PyMC's distributions made a variable, and no code of the user's within it."""
    for file in _files(variable):
        if describe.library_path(file) is None:
            return False
        if _is_in(file, "pymc.distributions"):
            return True
    return False


def _is_in(file: str, package: str) -> bool:
    folders = getattr(sys.modules.get(package), "__path__", ())
    return any(file.startswith(os.path.join(folder, "")) for folder in folders)


def broadcast_clients(order: Sequence[Apply]) -> dict[Apply, Apply]:
    """Map each `BroadcastTo` that a rewrite left to the next operation that broadcasts its value.

    One stays where `rewrite_graph` dropped an operand, as in ``x * y / y``, and in a compiled
    graph. It has no source line, so it is reported at that operation's.
    """
    ahead: dict[Variable, Apply] = {}
    found = {}
    for node in reversed(order):
        arrays = [v for v in node.inputs if not all(getattr(v.type, "broadcastable", ()))]
        client = ahead.get(node.outputs[0])
        if isinstance(node.op, BroadcastTo):
            arrays = arrays[:1]
            if client and broadcast.__file__ not in _files(node.outputs[0]):
                found[node] = client
        elif not isinstance(node.op, Elemwise | DimShuffle) or len(arrays) > 1:
            client = node if has_rule(node.op) else None
        if client is not None:
            ahead.update(dict.fromkeys(arrays, client))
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
