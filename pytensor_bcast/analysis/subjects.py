"""Build error messages for nodes that a library made, which the user would not recognise.

Such a node is tagged with its *subject*: what it computes, as in "the log-density of `y`".
"""

from collections.abc import Iterable
from itertools import islice

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import walk

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.graphs import op_of
from pytensor_bcast.ops.lengths import AxisLength, literal

#: How many ancestors are searched for a subject. It is small, as each check of a graph searches.
_REACH = 24
_FIX = (
    "Give the variable, its value and its parameters one length on each axis. A column of shape "
    "(n, 1) does not match a vector of shape (n,)."
)


def attribute(nodes: Iterable[Apply], subject: str, line: SourceLine | None) -> None:
    """Tag nodes with their subject, and with the user's line that defines it."""
    for node in nodes:
        node.outputs[0].tag.subject = (subject, line and tuple(line))


def _derived_from(variable: Variable) -> list[Variable]:
    """Return the inputs to search next: none if the user built the variable, outside `grad`."""
    files = [describe.library_path(frame.file) for frame in describe.frames(variable)]
    is_users = None in files and "pytensor/gradient.py" not in files
    return [] if is_users or variable.owner is None else variable.owner.inputs


def _subject(node: Apply) -> tuple[str, tuple[str, int, str] | None] | None:
    """Return a node's subject and line. A node of a gradient takes its nearest ancestor's."""
    nearest = islice(walk([node.outputs[0]], _derived_from), _REACH)
    return next((v.tag.subject for v in nearest if hasattr(v.tag, "subject")), None)


def _reads(scope: Scope, variable: Variable, length: Length) -> bool:
    return isinstance(op_of(variable), AxisLength) and scope.scalar(variable) is length


def _source(scope: Scope, variable: Variable, length: Length) -> str:
    """Name the user's variable from which a library's variable has one of its lengths."""
    while variable.owner is not None and _subject(variable.owner):
        inputs = variable.owner.inputs
        holders = [v for v in inputs if length in scope.shape(v)]
        holders += [v.owner.inputs[0] for v in inputs if _reads(scope, v, length)]
        holders += [v for v in inputs if any(n.atoms & length.atoms for n in scope.shape(v))]
        if not holders:
            return "its shape"
        variable = holders[0]
    if isinstance(variable, Constant) and variable.name is None:
        return "an array"
    return f"`{literal(describe.operand_name(variable))}`"


def message(constraint: Constraint) -> str | None:
    """Return the error's template, or None if the constraint's node has no subject."""
    *_, (scope, node) = constraint.scope.enclosing(constraint.node)
    if constraint.state is not None or (found := _subject(node)) is None:
        return None
    (subject, line), alignment = found, constraint.alignment
    starts = [node.outputs[0]] * len(constraint.lengths)
    if alignment is not None and constraint.scope is scope:
        starts[-len(alignment.operands) :] = [node.inputs[i] for i, _ in alignment.operands]
    sources = [_source(scope, *pair) for pair in zip(starts, constraint.lengths, strict=True)]
    if alignment is not None and alignment.target is not None:
        sources[0] = "its shape"
    lengths = " and ".join(f"{source} has length {{{i}}}" for i, source in enumerate(sources))
    fix = literal((alignment and alignment.refusal) or _FIX)
    text = f"Lengths do not broadcast in {literal(subject)}, axis {constraint.axis}: {lengths}."
    return describe.located(f"{text} {fix}", line and SourceLine(*line))
