"""Judge each place: its verdict, the reason for it, and a picture of the shapes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe, messages
from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.advice import Origins, declaration
from pytensor_bcast.diagnostics.credit import Author
from pytensor_bcast.diagnostics.places import Operand, Place
from pytensor_bcast.ops.lengths import BroadcastLengths, FitLengths

FAILS = "fails for these values"
STRETCHES = "stretches for these values"
ALWAYS = "proved to stretch"
OPEN = "decided at run time"
NEVER = "proved not to stretch"
#: In the order of a report's rows.
VERDICTS = (FAILS, STRETCHES, ALWAYS, OPEN, NEVER)


class Cell(NamedTuple):
    text: str
    state: Literal["plain", "stretched", "open", "failed"]


class Strip(NamedTuple):
    """A shape, with its cells by the axis of the operation that they lie on."""

    name: str
    cells: dict[int, Cell]


@dataclass
class Finding:
    """One row of a report."""

    line: describe.SourceLine | None
    operation: str
    axis: int | None
    verdict: str
    reason: str
    operands: list[str] = field(default_factory=list)
    shapes: list[list[int | None]] = field(default_factory=list)
    stretched: list[str] = field(default_factory=list)
    declaration: str | None = None
    #: The PyMC variable whose distribution the row stands for.
    variable: str | None = None
    place: Place | None = None
    #: Returns the shapes to show: the operands', and then the result's.
    draw: Callable[[], list[Strip]] = list
    #: In a model, the dim of each axis of each operand.
    dims: list[list[str | None]] | None = None
    #: The operands themselves.
    variables: list[Variable] = field(default_factory=list)

    @property
    def is_harmless(self) -> bool:
        """Whether it is settled, or is open only inside a library and nothing stretches."""
        place = self.place
        is_inside = place is not None and (place.author is Author.PYMC or place.term is not None)
        return self.verdict in (ALWAYS, NEVER) or (self.verdict == OPEN and is_inside)


def rank(finding: Finding) -> int:
    return VERDICTS.index(finding.verdict)


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *first, last = dict.fromkeys(words)
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def _names(operands: Iterable[Operand], conjunction: str = "and") -> str:
    return listed((f"`{operand.name}`" for operand in operands), conjunction)


def fails(place: Place, known: Known) -> bool:
    """Whether the known lengths do not broadcast."""
    lengths = [known[o.length] for o in place.operands if o.length in known]
    if place.has_target and place.result in known:
        return FitLengths.fold([known[place.result], *lengths]) is None
    return BroadcastLengths.fold([1, *lengths]) is None


def stretches_now(place: Place, operand: Operand, known: Known) -> bool:
    """Whether the values make an operand stretch."""
    return known.get(operand.length) == 1 and known.get(place.result, 1) != 1


def _stretches(place: Place, operand: Operand, known: Known) -> bool:
    return operand.verdict is Verdict.STRETCHES or stretches_now(place, operand, known)


def judge(place: Place, known: Known, origins: Origins) -> Finding:
    """Return what happens at a place, given the lengths that are known."""
    opened = [o for o in place.operands if o.verdict is Verdict.OPEN]
    stretched = [o for o in place.operands if _stretches(place, o, known)]
    if fails(place, known):
        verdict, reason, stretched = FAILS, _why_it_fails(place, known), []
    elif stretched:
        verdict = STRETCHES if any(o in opened for o in stretched) else ALWAYS
        reason = "; ".join(dict.fromkeys(_why_it_stretches(place, o, known) for o in stretched))
    elif opened:
        verdict, reason = OPEN, _why_open(place, opened, known)
    else:
        verdict, reason = NEVER, _why_not(place)
    if verdict in (FAILS, STRETCHES) and place.in_branch:
        reason += ", if this is evaluated"
    return Finding(
        place.line,
        place.operation,
        place.axis,
        verdict,
        reason,
        operands=[o.name for o in place.operands],
        shapes=[_shape(o, known) for o in place.operands],
        stretched=list(dict.fromkeys(o.name for o in stretched)),
        declaration=None if verdict == FAILS else declaration(place, known, origins),
        place=place,
        variables=[o.variable for o in place.operands],
        draw=partial(picture, place, known),
    )


def _shape(operand: Operand, known: Known) -> list[int | None]:
    return [int(known[n]) if n in known else None for n in operand.shape]


def _why_it_fails(place: Place, known: Known) -> str:
    found = listed(
        f"`{o.name}` has length {known[o.length]}"
        for o in place.operands
        if known.get(o.length, 1) != 1
    )
    if place.has_target and place.result in known:
        return f"{found}, but the target has length {known[place.result]}"
    return found


def _why_it_stretches(place: Place, operand: Operand, known: Known) -> str:
    if operand.axis < 0:
        cause = "lacks this axis"
    elif operand.verdict is Verdict.OPEN:
        cause = "has length 1"
    else:
        cause = "always has length 1" if operand.is_unknown else "is declared with length 1"
    length = known.get(place.result, 1)
    return f"`{operand.name}` {cause}" + (f" and stretches to {length}" if length != 1 else "")


def _why_open(place: Place, opened: Sequence[Operand], known: Known) -> str:
    if all(known.get(o.length, 1) != 1 for o in opened):
        return f"nothing stretches for these values, but {_names(opened, 'or')} would at length 1"
    if known.get(place.result) == 1:
        return "nothing stretches for these values, since every length is 1"
    if ones := [o for o in opened if known.get(o.length) == 1]:
        return f"{_names(ones)} will stretch from length 1, unless every length is 1"
    opened = [o for o in opened if o.length not in known]
    reason = f"{_names(opened, 'or')} stretches if its length is 1"
    if hidden := [o for o in opened if not place.scope.symbols.is_decided(o.length)]:
        reason += f", and only running the graph gives the length of {_names(hidden)}"
    return reason


def _why_not(place: Place) -> str:
    lengths = {o.length for o in place.operands} | {place.result}
    if not any(o.is_unknown for o in place.operands):
        fixed = listed(str(o.length.source) for o in place.operands)
        return f"the length is declared as {fixed}"
    if len(lengths) == 1 and place.dim is not None:
        return f"all are on the dim `{place.dim}`, which has one length"
    if lengths & set(place.scope.aliases.values()):
        return "an assumption or another operation requires equal lengths"
    if len(lengths) == 1:
        return "the lengths have the same source"
    assumed = [
        operand
        for operand in place.operands
        if any(not place.scope.find(n).atoms & ~operand.length.atoms for n in place.scope.not_one)
    ]
    if assumed:
        return f"the length of {_names(assumed)} is assumed not to be 1"
    return "no operand can have length 1 unless the result does"


def failed_checks(scope: Scope, known: Known) -> Iterator[Finding]:
    """Yield the assumptions, and the other demands for equal lengths, that the values break."""
    seen = set()
    for constraint in scope.analysis.constraints:
        lengths = [known[n] for n in constraint.lengths if n in known]
        strict = constraint.check not in (BroadcastLengths, FitLengths)
        if strict and len(lengths) == len(constraint.lengths):
            if constraint.check.fold(lengths) is None:
                reason = messages.message(constraint).format(*lengths).partition('\n  File "')[0]
                if (messages.source_line(constraint), reason) not in seen:
                    seen.add((messages.source_line(constraint), reason))
                    yield Finding(messages.source_line(constraint), "check", None, FAILS, reason)


def picture(place: Place, known: Known) -> list[Strip]:
    """Return the operands' shapes and then the result's, aligned on the operation's axes."""

    def text(length: Length) -> str:
        return str(known.get(length, "?"))

    strips = {}
    for operand in place.operands:
        shape = enumerate(operand.shape, place.axis - operand.axis)
        cells = {axis: Cell(text(length), "plain") for axis, length in shape}
        strips[operand.position] = Strip(operand.name, cells)
    result = Strip("target" if place.has_target else "result", {})
    for other in place.siblings:
        failed = fails(other, known)
        shown = "\N{MULTIPLICATION X}" if failed and not other.has_target else text(other.result)
        result.cells[other.axis] = Cell(shown, "failed" if failed else "plain")
        for operand in (o for o in other.operands if o.position in strips):
            cells, own = strips[operand.position].cells, text(operand.length)
            if failed and own not in ("1", "?"):
                cells[other.axis] = Cell(own, "failed")
            elif not failed and shown != "1" and _stretches(other, operand, known):
                start = own if operand.axis >= 0 else ""
                cells[other.axis] = Cell(f"{start}\N{RIGHTWARDS ARROW}{shown}", "stretched")
            elif operand.verdict is Verdict.OPEN:
                cells[other.axis] = Cell(own, "open")
    return [*strips.values(), result]
