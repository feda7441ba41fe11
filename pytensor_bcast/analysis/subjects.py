"""Word an error in a library's nodes by what they compute, since the user never wrote them."""

from collections.abc import Iterable

from pytensor.graph.basic import Apply, Constant, Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.ops.lengths import literal

_FIX = (
    "Give the variable, its value and its parameters one length on each axis. A column of shape "
    "(n, 1) does not match a vector of shape (n,)."
)


def attribute(nodes: Iterable[Apply], subject: str, line: SourceLine | None) -> None:
    """Note that nodes compute a subject, such as "the log-density of `y`", defined at `line`."""
    for node in nodes:
        node.outputs[0].tag.subject = (subject, line and tuple(line))


def _subject(node: Apply) -> tuple[str, tuple[str, int, str] | None] | None:
    return getattr(node.outputs[0].tag, "subject", None)


def _source(scope: Scope, variable: Variable, length: Length) -> str:
    """Return the words for the user's variable from which a library's has one of its lengths."""
    while variable.owner is not None and _subject(variable.owner):
        inputs = variable.owner.inputs
        holders = [v for v in inputs if length in scope.shape(v)]
        holders += [v for v in inputs if any(n.atoms & length.atoms for n in scope.shape(v))]
        if not holders:
            return "its shape"
        variable = holders[0]
    if isinstance(variable, Constant) and variable.name is None:
        return "an array"
    return f"`{literal(describe.operand_name(variable))}`"


def message(constraint: Constraint) -> str | None:
    """Return the template of the error, if the constraint lies in a node that has a subject."""
    *_, (scope, node) = constraint.scope.enclosing(constraint.node)
    if constraint.alignment is None or (found := _subject(node)) is None:
        return None
    subject, line = found
    sources = [] if constraint.alignment.target is None else ["its shape"]
    for position, axis in constraint.alignment.operands:
        operand = constraint.node.inputs[position]
        length = constraint.scope.shape(operand)[axis]
        start = operand if constraint.scope is scope else node.outputs[0]
        sources.append(_source(scope, start, length))
    lengths = " and ".join(f"{source} has length {{{i}}}" for i, source in enumerate(sources))
    fix = literal(constraint.alignment.refusal or _FIX)
    text = f"Lengths do not broadcast in {literal(subject)}, axis {constraint.axis}: {lengths}."
    return describe.located(f"{text} {fix}", line and SourceLine(*line))
