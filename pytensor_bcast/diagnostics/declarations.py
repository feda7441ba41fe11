"""Suggest the declaration that decides a broadcast at compile time, on the user's own variables."""

from keyword import iskeyword

from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.sites import Operand, Site
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.length_sources import LengthSources


def declaration(site: Site, known: Known, finder: LengthSources) -> str | None:
    """Return code that decides which operands stretch. It agrees with the values, if any."""
    sources = {
        operand: finder.of(operand)
        for operand in site.arrays
        if operand.is_unknown and site.verdict(operand) is not Verdict.STRETCHES
    }
    every = list(dict.fromkeys(source for each in sources.values() for source in each))
    fixed = site.has_target or site.result.kind == "constant"
    ones = [source for source in every if known.get(source.length) == 1]
    if ones == every and not fixed and _common_axis(every) is not None:
        ones = []  # Declare them equally long instead, which assumes less.
    others = [source for source in every if source not in ones]
    statements = [_call("pt.specify_broadcastable", [o], str(o.axis)) for o in ones]

    if not fixed and len({source.length for source in others}) < 2:
        pass
    elif not fixed and (axis := _common_axis(others)) is not None:
        statements.append(_call("assume_same_length", others, f"axis={axis}"))
    else:
        for operand, each in sources.items():
            if site.verdict(operand) is Verdict.OPEN:
                left = [source for source in each if source not in ones][:1]
                statements += [_call("assume_not_one", [o], f"axis={o.axis}") for o in left]
    return "; ".join(dict.fromkeys(filter(None, statements))) or None


def _common_axis(sources: list[Operand]) -> int | None:
    for axes in ({o.axis for o in sources}, {o.axis - o.variable.type.ndim for o in sources}):
        if len(axes) == 1:
            return axes.pop()
    return None


def _call(function: str, sources: list[Operand], axis: str) -> str | None:
    """Return an assignment, or None if it would need a variable that has no name in Python."""
    names = [source.name for source in sources]
    # PyMC's names for transformed values end in two underscores.
    if any(not n.isidentifier() or iskeyword(n) or n.endswith("__") for n in names):
        return None
    return f"{', '.join(names)} = {function}({', '.join(names)}, {axis})"
