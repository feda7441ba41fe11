"""What `explain` returns, and its form in a terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from pytensor_bcast.diagnostics.findings import VERDICTS, Finding, rank
from pytensor_bcast.diagnostics.notebook import render
from pytensor_bcast.diagnostics.rows import (
    Row,
    VariantRow,
    lead_in,
    operation,
    printable,
    row_of,
    shape_text,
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
        show_all: bool = False,
        variants: Sequence[VariantRow] = (),
        note: str | None = None,
    ) -> None:
        ordered = sorted(findings, key=_order)
        self.rows = [row_of(finding) for finding in ordered]
        self.variants = list(variants)
        self._note = note
        # Drawn now, so that a report does not keep its graph alive.
        wanted = [each for each in ordered if show_all or not each.is_harmless]
        self._shown = [(row_of(finding), finding.draw()) for finding in wanted[:MAX_SHOWN]]
        self._n_harmless = len(ordered) - len(wanted)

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
        notes = []
        if more := len(self) - self._n_harmless - len(self._shown):
            notes.append(f"{more} more in `.rows`.")
        if n := self._n_harmless:
            count = "1 harmless place is" if n == 1 else f"{n} harmless places are"
            notes.append(f"{count} not shown: see `.rows`, or pass `show_all=True`.")
        return [*notes, *filter(None, [self._note])]

    def __repr__(self) -> str:
        lines, shown = [self._summary()], [row for row, _ in self._shown]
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
        return render(self._summary(), self._shown, self._notes(), self.variants)


def _order(finding: Finding) -> tuple[int, bool, str, int]:
    file, line, _ = finding.line or ("", 0, "")
    return rank(finding), finding.line is None, file, line


def _cells(row: Row) -> list[str]:
    def short(text: str) -> str:
        return text if len(text) <= _MAX_CELL else f"{text[: _MAX_CELL - 3]}..."

    operands = ", ".join(
        f"{short(name)} {shape_text(row, i)}" for i, name in enumerate(row["operands"])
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
