"""The rows of a report as plain data, and the wording that its text and HTML forms share."""

import os
import sys
from typing import NotRequired, TypedDict

from pytensor_bcast.diagnostics.findings import STRETCHES, Finding


class Row(TypedDict):
    file: str | None
    line: int | None
    code: str | None
    variable: str | None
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


def row_of(finding: Finding) -> Row:
    file, line, code = finding.line or (None, None, None)
    row = Row(
        file=file,
        line=line,
        code=code,
        variable=finding.variable,
        operation=finding.operation,
        operands=finding.operands,
        shapes=finding.shapes,
        axis=finding.axis,
        verdict=finding.verdict,
        stretched=finding.stretched,
        reason=finding.reason,
        declaration=finding.declaration,
    )
    if finding.dims is not None:
        row["dims"] = finding.dims
    return row


def shape_text(row: Row, operand: int) -> str:
    """Return an operand's shape, with the names of its dims: `(obs=4, ?)`."""
    shape = row["shapes"][operand]
    dims = row["dims"][operand] if "dims" in row else [None] * len(shape)
    lengths = ("?" if n is None else str(n) for n in shape)
    parts = [f"{dim}={n}" if dim else n for dim, n in zip(dims, lengths, strict=True)]
    return f"({', '.join(parts)}{',' * (len(parts) == 1 and not dims[0])})"


def printable(text: str) -> str:
    """Spell out the characters that would move a terminal's cursor or hide text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def where(row: Row) -> str:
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
    """Return the words before a declaration. A stretch may be a mistake, and not to be declared."""
    return "if that is meant" if row["verdict"] == STRETCHES else "settle with"


def variant_cells(variant: VariantRow) -> list[str]:
    seconds = "-" if variant["seconds"] is None else f"{variant['seconds']:.2f}"
    return [variant["description"], str(variant["nodes"]), seconds]
