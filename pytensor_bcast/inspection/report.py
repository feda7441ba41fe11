"""What `explain` returns, and its form in a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from pytensor_bcast.inspection.findings import VERDICTS, Finding, rank
from pytensor_bcast.inspection.notebook import render
from pytensor_bcast.inspection.rows import (
    Row,
    VariantRow,
    lead_in,
    operation,
    printable,
    row_of,
    variant_cells,
    where,
)

#: How many rows are shown. `Report.rows` has them all.
MAX_SHOWN = 50
_WIDTH, _MAX_CELL = 100, 40


class Report:
    """The places that may broadcast. It prints as a table, and draws the shapes in a notebook.

    Attributes
    ----------
    rows : list of dict
        One for each place, of plain values that `json` and `pandas.DataFrame` take.
    variants : list of dict
        For a compiled function, the graphs built so far: `description`, `nodes` and `seconds`.
    """

    def __init__(
        self,
        findings: Iterable[Finding],
        variants: Sequence[VariantRow] = (),
        note: str | None = None,
    ) -> None:
        ordered = sorted(findings, key=_order)
        self.rows = [row_of(finding) for finding in ordered]
        self.variants = list(variants)
        self._note = note
        # Drawn now, so that a report does not keep its graph alive.
        self._pictures = [finding.draw() for finding in ordered[:MAX_SHOWN]]

    def __len__(self) -> int:
        return len(self.rows)

    def _summary(self) -> str:
        counts = Counter(row["verdict"] for row in self.rows)
        if not counts:
            return "Nothing here can broadcast, scalars aside."
        parts = ", ".join(
            f"{verdict}: {counts[verdict]}" for verdict in VERDICTS if counts[verdict]
        )
        return f"{len(self)} {'place' if len(self) == 1 else 'places'} ({parts})"

    def _notes(self) -> list[str]:
        hidden = len(self) - MAX_SHOWN
        return [f"{hidden} more in `.rows`."] * (hidden > 0) + [self._note or ""] * bool(self._note)

    def __repr__(self) -> str:
        lines, shown = [self._summary()], self.rows[:MAX_SHOWN]
        if shown:
            header = ["Where", "Operation", "Operands", "Axis", "Verdict"]
            head, rule, *body = _table(header, [_cells(row) for row in shown])
            lines += ["", head, rule]
            for line, row in zip(body, shown, strict=True):
                lines += [line, *_indented(row["reason"])]
                if row["declaration"]:
                    lines += [f"    {lead_in(row)}: {printable(row['declaration'])}"]
        for note in self._notes():
            lines += ["", note]
        if self.variants:
            table = _table(["Built", "Nodes", "Seconds"], list(map(variant_cells, self.variants)))
            lines += ["", *table]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        drawn = list(zip(self.rows, self._pictures, strict=False))
        return render(self._summary(), drawn, self._notes(), self.variants)


def _order(finding: Finding) -> tuple[int, bool, str, int]:
    file, line, _ = finding.line or ("", 0, "")
    return rank(finding), finding.line is None, file, line


def _cells(row: Row) -> list[str]:
    def short(text: str) -> str:
        return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."

    operands = ", ".join(
        f"{short(name)} {str(tuple(shape)).replace('None', '?')}"
        for name, shape in zip(row["operands"], row["shapes"], strict=True)
    )
    axis = "-" if row["axis"] is None else str(row["axis"])
    return [where(row), short(operation(row)), operands or "-", axis, row["verdict"]]


def _table(header: list[str], body: list[list[str]]) -> list[str]:
    body = [list(map(printable, cells)) for cells in body]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]


def _indented(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent="    ", subsequent_indent="    ")
