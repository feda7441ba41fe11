"""`Finding`: the one record of what `check`, `explain`, `watch` and the audit find."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any

from pytensor.graph.basic import Apply

from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.analysis.sites import Site, Visit

FAILS = "fails for these values"
STRETCHES = "stretches for these values"
SUSPECT = "legal but suspect"
ALWAYS = "proved to stretch"
OPEN = "decided at run time"
NEVER = "proved not to stretch"
#: Worst first.
VERDICTS = (FAILS, STRETCHES, SUSPECT, ALWAYS, OPEN, NEVER)


class Kind(Enum):
    """The kinds of fault in a PyMC model."""

    LENGTHS = "an operation's lengths do not fit"
    SIZE = "parameters do not fit the size of their random variable"
    INDEX = "index data is out of range"
    STALE = "a container would stretch on its own dim"
    OBSERVED = "observed data does not fit its variable"
    DIMS = "a recorded variable does not fit its dims"
    DATA = "a container does not fit its dims"
    MATRIX = "a covariance, precision or kernel matrix would stretch"
    WEIGHTS = "weights do not match their components or categories"
    COPIES = "a draw would stretch in a derived density"
    DENSITY = "a density in a potential puts one dim on two axes"


@dataclass(eq=False)
class Finding:
    """What happens to the lengths at one place, and what to do about it."""

    verdict: str
    problem: str
    fix: str = ""
    _: KW_ONLY
    line: SourceLine | None = None
    #: The name of the model's variable in which it shows.
    variable: str | None = None
    #: The node at which it shows, unless a model's variable as a whole is wrong.
    visit: Visit | None = field(default=None, repr=False)
    #: The sites that it is about, the worst first.
    sites: Sequence[Site] = field(default=(), repr=False)
    #: Equal for all the findings that one mistake leads to.
    cause: Hashable = field(default=None, repr=False)
    #: False if it lies in a branch that may not be taken.
    is_certain: bool = True
    kind: Kind | None = None
    #: In a model, the axes that it is about: see `pymc.axes.Axis`.
    axes: Sequence[Any] = ()
    #: For a row of `explain`: the operation, the operands that stretch, and the code to settle it.
    operation: str = "check"
    stretched: Sequence[str] = ()
    declaration: str | None = None

    @property
    def node(self) -> Apply | None:
        """The node of the outermost graph at which it shows."""
        return None if self.visit is None else self.visit.outermost.node

    @property
    def rank(self) -> int:
        """The position of its verdict in `VERDICTS`."""
        return VERDICTS.index(self.verdict)

    @property
    def text(self) -> str:
        """The problem and the fix."""
        problem = self.problem
        if not self.is_certain and self.verdict in (FAILS, STRETCHES):
            problem += ", if this is evaluated"
        return f"{problem}. {self.fix.lstrip()}" if self.fix else problem

    def __str__(self) -> str:
        text = self.text if self.fix else f"{self.text}."
        text = text if self.variable is None else f"`{self.variable}`: {text}"
        return text if self.line is None else f"{text}\n  {self.line}"


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the first finding of each cause."""
    first: dict[Hashable, Finding] = {}
    for finding in findings:
        first.setdefault(finding.cause, finding)
    return list(first.values())
