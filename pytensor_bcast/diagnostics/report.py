"""`Report`, which `explain` returns, and its rendering as text."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from pytensor_bcast.analysis.findings import ALWAYS, NEVER, OPEN, VERDICTS, Finding
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.cost_rows import BuildRow, CostRow, Costs, OutsideRow, blocks
from pytensor_bcast.diagnostics.notebook import picture, render
from pytensor_bcast.diagnostics.rows import (
    DimsOf,
    Row,
    Table,
    VariantRow,
    lead_in,
    operand_shape,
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
    """The places that may broadcast, and for accelerated code, where its time goes.

    It prints as tables, and draws the shapes in a notebook.

    Attributes
    ----------
    rows : list of dict
        One for each place, of plain values that `json` and `pandas.DataFrame` take.
    variants : list of dict
        For a compiled function, the graphs built so far: `description`, `nodes` and `seconds`.
    outside : list of dict
        The nodes that run outside the compiler, with their lines and how each runs.
    costs : list of dict
        The compile time and the run time of each line, the costliest first.
    builds : list of dict
        Each compilation to native code, with the seconds of its stages and whether it was cached.
    call_seconds : float or None
        The time that one call takes, if it was measured.
    """

    def __init__(
        self,
        findings: Iterable[Finding],
        known: Known,
        show_all: bool = False,
        variants: Sequence[VariantRow] = (),
        note: str | None = None,
        dims_of: DimsOf | None = None,
    ) -> None:
        ordered = sorted(findings, key=_order)
        self.rows = [row_of(finding, known, dims_of) for finding in ordered]
        self.variants = list(variants)
        self._note = note
        # The pictures are drawn here, so that a report does not keep its graph alive.
        wanted = [i for i, each in enumerate(ordered) if show_all or not _is_harmless(each)]
        self._shown = [
            (self.rows[i].copy(), picture(ordered[i], known)) for i in wanted[:MAX_SHOWN]
        ]
        self._n_harmless = len(ordered) - len(wanted)
        self.outside: list[OutsideRow] = []
        self.costs: list[CostRow] = []
        self.builds: list[BuildRow] = []
        self.call_seconds: float | None = None
        self._cost_blocks: list[str | Table] = []

    def _add_costs(self, costs: Costs | str) -> None:
        """Add the costs of native code, or a note on why there are none."""
        if isinstance(costs, str):
            self._cost_blocks = [costs]
            return
        self.outside, self.costs, self.builds = costs.outside, costs.rows, costs.builds
        self.call_seconds, self._cost_blocks = costs.call_seconds, list(blocks(costs))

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

    def _shown_variants(self) -> list[VariantRow]:
        return [] if self.builds and len(self.variants) == 1 else self.variants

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
        if self._shown_variants():
            table = _table(["Built", "Nodes", "Seconds"], list(map(variant_cells, self.variants)))
            lines += ["", *table]
        for block in self._cost_blocks:
            lines += ["", *_block(block)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return render(
            self._summary(), self._shown, self._notes(), self._shown_variants(), self._cost_blocks
        )


def _is_harmless(finding: Finding) -> bool:
    """Whether a row is proved, or is open only in PyMC's own code and nothing stretches."""
    if finding.verdict != OPEN or (visit := finding.visit) is None:
        return finding.verdict in (ALWAYS, NEVER)
    # A distribution's row has a variable, and is about the parameters that the user gave.
    return visit.term is not None or (visit.author.is_pymc and finding.variable is None)


def _order(finding: Finding) -> tuple[int, bool, str, int]:
    file, line, _ = finding.line or ("", 0, "")
    return finding.rank, finding.line is None, file, line


def _short(text: str, width: int = _MAX_CELL) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def _block(block: str | Table) -> list[str]:
    if isinstance(block, str):
        return textwrap.wrap(printable(block), _WIDTH)
    body = [[*map(_short, cells[:-1]), cells[-1]] for cells in block.body]
    # The last column, which holds code, gets the room that the others leave.
    head, *_ = _table(list(block.header), body)
    width = max(_WIDTH - len(head) + len(block.header[-1]), _MAX_CELL)
    return _table(list(block.header), [[*cells[:-1], _short(cells[-1], width)] for cells in body])


def _cells(row: Row) -> list[str]:
    operands = ", ".join(
        f"{_short(name)} {operand_shape(row, i)}" for i, name in enumerate(row["operands"])
    )
    axis = "-" if row["axis"] is None else str(row["axis"])
    return [where(row), _short(operation(row)), operands or "-", axis, row["verdict"]]


def _table(header: list[str], body: list[list[str]]) -> list[str]:
    body = [list(map(printable, cells)) for cells in body]
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rows = [header, ["-" * width for width in widths], *body]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in rows]


def _indented(text: str) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent="    ", subsequent_indent="    ")
