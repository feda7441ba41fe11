"""The rows of a report as plain data, and the wording that its text and HTML forms share."""

import os
import sys
from typing import TypedDict

from pytensor_bcast.inspection.findings import STRETCHES, Finding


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


class VariantRow(TypedDict):
    description: str
    nodes: int
    seconds: float | None


def row_of(finding: Finding) -> Row:
    file, line, code = finding.line or (None, None, None)
    return Row(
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
