"""Give a site its verdict for `explain`, with the reason."""

from collections.abc import Iterable, Iterator, Sequence

from pytensor_bcast.analysis import messages
from pytensor_bcast.analysis.describe import listed
from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.findings import ALWAYS, FAILS, NEVER, OPEN, STRETCHES, Finding
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.analysis.sites import Operand, Site
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.declarations import declaration
from pytensor_bcast.diagnostics.length_sources import LengthSources
from pytensor_bcast.ops.lengths import BroadcastLengths, FitLengths


def stretched(site: Site, known: Known) -> list[Operand]:
    """Return the operands that stretch, by proof or for the known lengths."""
    return [
        o for o in site.arrays if site.verdict(o) is Verdict.STRETCHES or site.stretches(o, known)
    ]


def judge(site: Site, known: Known, sources: LengthSources, dim: str | None = None) -> Finding:
    """Return what happens at a site for the known lengths. `dim` is the result's, in a model."""
    opened = [o for o in site.arrays if site.verdict(o) is Verdict.OPEN]
    short, visit = stretched(site, known), site.visit
    if site.fails(known):
        verdict, reason, short = FAILS, _why_it_fails(site, known), []
    elif short:
        verdict = STRETCHES if any(o in opened for o in short) else ALWAYS
        reason = "; ".join(dict.fromkeys(_why_it_stretches(site, o, known) for o in short))
    elif opened:
        verdict, reason = OPEN, _why_open(site, opened, known)
    else:
        verdict, reason = NEVER, _why_not(site, dim)
    return Finding(
        verdict,
        reason,
        line=visit.line,
        visit=visit,
        sites=[site],
        is_certain=not visit.in_branch,
        operation=visit.operation,
        stretched=list(dict.fromkeys(o.name for o in short)),
        declaration=declaration(site, known, sources) if opened and verdict != FAILS else None,
    )


def _names(operands: Iterable[Operand], conjunction: str = "and") -> str:
    return listed((f"`{operand.name}`" for operand in operands), conjunction)


def _why_it_fails(site: Site, known: Known) -> str:
    longer = (o for o in site.arrays if known.get(o.length, 1) != 1)
    found = listed(f"`{o.name}` has length {known[o.length]}" for o in longer)
    if site.has_target and site.result in known:
        return f"{found}, but the target has length {known[site.result]}"
    return found


def _why_it_stretches(site: Site, operand: Operand, known: Known) -> str:
    if operand.axis < 0:
        cause = "lacks this axis"
    elif site.verdict(operand) is Verdict.OPEN:
        cause = "has length 1"
    else:
        cause = "always has length 1" if operand.is_unknown else "is declared with length 1"
    length = known.get(site.result, 1)
    return f"`{operand.name}` {cause}" + (f" and stretches to {length}" if length != 1 else "")


def _why_open(site: Site, opened: Sequence[Operand], known: Known) -> str:
    if all(known.get(o.length, 1) != 1 for o in opened):
        return f"nothing stretches for these values, but {_names(opened, 'or')} would at length 1"
    if known.get(site.result) == 1:
        return "nothing stretches for these values, since every length is 1"
    if ones := [o for o in opened if known.get(o.length) == 1]:
        return f"{_names(ones)} will stretch from length 1, unless every length is 1"
    opened = [o for o in opened if o.length not in known]
    reason = f"{_names(opened, 'or')} stretches if its length is 1"
    if hidden := [o for o in opened if not o.scope.symbols.is_decided(o.length)]:
        reason += f", and only running the graph gives the length of {_names(hidden)}"
    return reason


def _why_not(site: Site, dim: str | None) -> str:
    scope, lengths = site.visit.scope, {o.length for o in site.arrays} | {site.result}
    if not any(o.is_unknown for o in site.arrays):
        return f"the length is declared as {listed(str(o.length.source) for o in site.arrays)}"
    if len(lengths) == 1 and dim is not None:
        return f"all are on the dim `{dim}`, which has one length"
    if lengths & set(scope.aliases.values()):
        return "an assumption or another operation requires equal lengths"
    if len(lengths) == 1:
        return "the lengths have the same source"
    not_one = [scope.find(n).atoms for n in scope.not_one]
    if assumed := [o for o in site.arrays if any(not n & ~o.length.atoms for n in not_one)]:
        return f"the length of {_names(assumed)} is assumed not to be 1"
    return "no operand can have length 1 unless the result does"


def failed_checks(scope: Scope, known: Known) -> Iterator[Finding]:
    """Yield the assumptions, and the other checks for equal lengths, that the values break."""
    for constraint in scope.analysis.constraints:
        lengths = [known[n] for n in constraint.lengths if n in known]
        strict = constraint.check not in (BroadcastLengths, FitLengths)
        if strict and len(lengths) == len(constraint.lengths):
            if constraint.check.fold(lengths) is None:
                reason = messages.message(constraint).format(*lengths).partition('\n  File "')[0]
                line = messages.source_line(constraint)
                yield Finding(FAILS, reason, line=line, cause=(line, reason))
