"""Find the user's line, and the variable of a model, that each node of a graph works for.

Rewrites carry over nothing but stack traces, and only some of those. So a variable's name travels
as one more trace, and a node that has lost its traces takes after its neighbours.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import DimShuffle

from pytensor_bcast.analysis.describe import LABEL, Author, SourceLine, author_of, library_path
from pytensor_bcast.graphs import op_of

#: A line that reached a node through these files only asked for a graph to be derived.
_DERIVING = (
    *("pymc/model/", "pymc/logprob/", "pymc/pytensorf.py", "pytensor/gradient.py"),
    *("pytensor/graph/rewriting/", "pytensor_bcast/analysis/"),
    *("pytensor_bcast/rewrites/", "pytensor_bcast/specialize/", "pytensor_bcast/diagnostics/"),
)


class Origin(NamedTuple):
    #: The variable in whose density the work is.
    variable: str | None = None
    line: SourceLine | None = None


def label(variable: Variable, origin: Origin) -> None:
    """Record the origin of a variable that the user's own code has not built."""
    file, line, text = origin.line or ("", 0, "")
    stack = [(file, line, LABEL + (origin.variable or ""), text)]
    variable.tag.trace = [*getattr(variable.tag, "trace", ()), stack]


def label_graph(outputs: Sequence[Variable], origin: Origin, stops: Collection = ()) -> None:
    """Label the nodes behind some outputs, as far as `stops` and those that have a label."""

    def visit(variable: Variable) -> Sequence[Variable]:
        if variable.owner is None or variable in stops or _label_of(variable) is not None:
            return ()
        label(variable, origin)
        return variable.owner.inputs

    for _ in walk(outputs, visit):
        pass


def _label_of(variable: Variable) -> Origin | None:
    """Return a variable's label. Where equal nodes were merged, that of the earliest line."""
    frames = (frame for stack in getattr(variable.tag, "trace", ()) for frame in stack[:1])
    labels = [frame for frame in frames if frame[2].startswith(LABEL)]
    if not labels:
        return None
    file, line, name, text = min(labels, key=lambda frame: frame[1])
    return Origin(name.removeprefix(LABEL) or None, SourceLine(file, line, text) if file else None)


def _written_at(variable: Variable) -> SourceLine | None:
    for stack in getattr(variable.tag, "trace", ()):
        # For a user's own Op, the line that applies it says more than its `make_node`.
        outer = list(takewhile(lambda frame: frame[2] != "make_node", stack))
        for file, line, name, text in reversed(outer):
            path = library_path(file)
            if name.startswith(LABEL) or (path or "").startswith(_DERIVING):
                break
            if path is None:
                return SourceLine(file, line, text or "")
    return None


def recorded_origin(node: Apply) -> Origin | None:
    """Return what a node's own stack traces say."""
    for out in node.outputs:
        found, line = _label_of(out), _written_at(out)
        if found or line:
            return Origin(found and found.variable, line or (found and found.line))
    return None


def origins(
    nodes: Sequence[Apply], guess: Callable[[Apply], Origin | None] = lambda node: None
) -> dict[Apply, Origin]:
    """Return the origin of each node of a graph, which is given in topological order.

    `guess` is asked about a node without a trace, before its neighbours are.
    """
    found = {node: origin for node in nodes if (origin := recorded_origin(node) or guess(node))}
    clients: dict[Variable, list[Apply]] = defaultdict(list)
    for node in reversed(nodes):
        # A rewrite passes the trace on to the last node of its replacement at most.
        users = [found[user] for out in node.outputs for user in clients[out] if user in found]
        if node not in found and users and author_of(node.outputs[0]) is not Author.GRADIENT:
            found[node] = min(users, key=_order)
        for x in node.inputs:
            clients[x].append(node)
    traced = dict(found)

    @cache
    def touching(x: Variable) -> set[Origin]:
        """Return the origins of the nodes that compute or read a variable, in any layout."""
        while isinstance(op_of(x), DimShuffle):
            x = x.owner.inputs[0]
        views = walk([x], lambda v: [n.out for n in clients[v] if isinstance(n.op, DimShuffle)])
        return {traced[n] for v in views for n in (v.owner, *clients[v]) if n in traced}

    for node in (node for node in nodes if node not in traced):
        inferred = [x for x in node.inputs if x.owner in found and x.owner not in traced]
        passed = {found[x.owner] for x in inferred} - {Origin()}
        beside = (touching(x) for x in node.inputs if x not in inferred and not _is_number(x))
        found[node] = _backward_origin(passed, [*filter(None, beside)])
    return found


def _order(origin: Origin) -> tuple[int, str]:
    return origin.line.line if origin.line else 0, origin.variable or ""


def _backward_origin(passed: set[Origin], beside: Sequence[set[Origin]]) -> Origin:
    """Return the origin of a node that no trace places, which is mostly part of a gradient.

    A backward pass moves towards earlier lines, and reads what those lines read or compute.
    `passed` has the origins of its operands from that pass, and `beside` those of the nodes that
    touch each of its other operands. Work that serves several variables belongs to none.
    """
    if len(names := {origin.variable for origin in passed}) != 1:
        passed = set()
        names = {origin.variable for origin in set.intersection(*beside or [set()])}
    if len(names) != 1:
        return Origin()
    own = ({origin for origin in near if origin.variable in names} for near in beside)
    reached = [max(near, key=_order) for near in own if near and not near & passed]
    return min([*passed, *reached], key=_order)


def _is_number(x: Variable) -> bool:
    """Whether a variable is a constant that unrelated lines may share."""
    return isinstance(x, Constant) and getattr(x.data, "size", 1) == 1
