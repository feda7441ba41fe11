"""The rows of a report as plain data, and the wording that its text and HTML forms share."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NotRequired, TypedDict

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis.findings import STRETCHES, Finding
from pytensor_bcast.analysis.values import Known

#: Returns the dim of each of a variable's axes.
DimsOf = Callable[[Variable], list[str | None]]


class Located(TypedDict):
    file: str | None
    line: int | None
    code: str | None
    variable: str | None


class Row(Located):
    operation: str
    operands: list[str]
    shapes: list[list[int | None]]
    axis: int | None
    verdict: str
    stretched: list[str]
    reason: str
    declaration: str | None
    #: For a model, the dim of each axis of each operand.
    dims: NotRequired[list[list[str | None]]]


class VariantRow(TypedDict):
    description: str
    nodes: int
    seconds: float | None


class Table(NamedTuple):
    header: Sequence[str]
    body: Sequence[Sequence[str]]


class Code(str):
    """A cell that holds source code."""


class Share(str):
    """A cell that holds a percentage."""

    @classmethod
    def of(cls, part: float, whole: float) -> "Share":
        return cls(f"{part / (whole or 1):4.0%}")


def row_of(finding: Finding, known: Known, dims_of: DimsOf | None) -> Row:
    """Return a finding as plain data."""
    operands = {o.variable: o for site in finding.sites for o in site.arrays}
    file, line, code = finding.line or (None, None, None)
    row = Row(
        file=file,
        line=line,
        code=code,
        variable=finding.variable,
        operation=finding.operation,
        operands=[o.name for o in operands.values()],
        shapes=[o.shape_for(known) for o in operands.values()],
        axis=finding.sites[0].axis if finding.sites else None,
        verdict=finding.verdict,
        stretched=list(finding.stretched),
        reason=finding.text,
        declaration=finding.declaration,
    )
    if dims_of is not None:
        row["dims"] = list(map(dims_of, operands))
    return row


def shape_text(shape: Sequence[int | None], dims: Sequence[str | None] = ()) -> str:
    """Return a shape, with the names of its dims if it has any: ``(obs=4, ?)``."""
    dims = dims or [None] * len(shape)
    lengths = ("?" if n is None else str(n) for n in shape)
    parts = [f"{dim}={n}" if dim else n for dim, n in zip(dims, lengths, strict=True)]
    return f"({', '.join(parts)}{',' * (len(parts) == 1 and not dims[0])})"


def operand_shape(row: Row, operand: int) -> str:
    return shape_text(row["shapes"][operand], row["dims"][operand] if "dims" in row else ())


def printable(text: str) -> str:
    """Escape the characters that would move a terminal's cursor or hide text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def where(row: Located) -> str:
    """Return a row's file and line, in short."""
    if row["file"] is None:
        return "-"
    # A notebook's cell has a temporary file, whose name means nothing to the user.
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    cell = getattr(getattr(shell, "compile", None), "format_code_name", lambda _: None)(row["file"])
    return f"{cell[1] if cell else os.path.basename(row['file'])}:{row['line']}"


def operation(row: Row) -> str:
    name = row["variable"]
    return row["operation"] if name is None else f"{name} ~ {row['operation']}"


def lead_in(row: Row) -> str:
    """Return the words before a declaration. A stretch is to be declared only if it is meant."""
    return "if that is meant" if row["verdict"] == STRETCHES else "settle with"


def variant_cells(variant: VariantRow) -> list[str]:
    seconds = "-" if variant["seconds"] is None else f"{variant['seconds']:.2f}"
    return [variant["description"], str(variant["nodes"]), seconds]
