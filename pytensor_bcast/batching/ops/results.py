"""Descriptions of the outputs of a `RowsOp`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pytensor.graph.basic import Variable

#: An expected length that could not be inferred.
UNKNOWN = -1

#: Expected lengths by result, then by inner graph, then by axis.
Expected = Sequence[Sequence[Sequence[Variable]]]


class Result(NamedTuple):
    """How one output is put together from the runs of the inner graphs."""

    #: "rows" puts each run's rows in their place. "sum" adds the runs up. "rng" is the state of a
    #: generator, which each run takes from the run before.
    kind: Literal["rows", "sum", "rng"]
    #: A template that receives two shapes that disagree.
    mismatch: str = ""
    #: For "rng", the operand that holds the generator.
    operand: int = -1
    #: For "rng" in a derivative, a variable with the serial number of the forward node. It tells
    #: `vmap` whether the draws that the derivative repeats were made inside the mapped function.
    origin: Variable | None = None
