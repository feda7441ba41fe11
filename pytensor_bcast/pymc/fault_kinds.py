"""The record of a shape fault in a model, and the kinds of fault."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum

from pytensor.graph.basic import Apply

from pytensor_bcast.analysis.describe import SourceLine


class Kind(Enum):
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


@dataclass(frozen=True)
class Fault:
    """One mistake, at the first place where it shows."""

    kind: Kind
    #: The name of the model's variable in which it shows.
    variable: str
    dims: tuple[str | None, ...]
    lengths: tuple[int | None, ...]
    line: SourceLine | None
    problem: str
    fix: str
    #: Equal for the faults that one mistake leads to.
    cause: Hashable = field(repr=False)
    #: The node of the model's graph that fails, if it is not just `variable` that is wrong.
    node: Apply | None = field(default=None, repr=False)

    def __str__(self) -> str:
        text = f"`{self.variable}`: {self.problem}. {self.fix}".rstrip()
        return text if self.line is None else f"{text}\n  {self.line}"
