"""The costs of an accelerated function as plain data, and as paragraphs and tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

from pytensor_bcast.diagnostics.rows import Code, Located, Share, Table, where

#: How many rows of a table are shown.
_MOST_ROWS = 12
#: The operation of the row for what a call costs beside its nodes.
CALL = "call"


class BuildRow(TypedDict):
    """The seconds that each stage of one compilation took."""

    rewriting: float
    generating: float
    #: In LLVM, or in loading the code from the cache.
    compiling: float
    #: In Numba or a C compiler, for the nodes that run outside ours.
    outside: float
    #: None before the first call, which compiles.
    cached: bool | None


class CostRow(Located):
    operations: list[str]
    compile_seconds: float
    run_seconds: float | None


class OutsideRow(Located):
    operation: str
    #: The operation in whose inner graph the node is.
    inside: str | None
    runs_in: str
    run_seconds: float | None


class Costs(NamedTuple):
    builds: list[BuildRow]
    rows: list[CostRow]
    outside: list[OutsideRow]
    call_seconds: float | None
    note: str | None = None
    #: What was compiled.
    subject: str = "The function"


def duration(seconds: float | None) -> str:
    """Return a time with two or three digits, in ASCII so that any terminal can print it."""
    if seconds is None:
        return "-"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if (count := seconds / size) >= 0.9995:
            return f"{count:.1f} {unit}" if count < 9.95 else f"{count:.0f} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def blocks(costs: Costs) -> Iterator[str | Table]:
    """Yield the paragraphs and the tables that show the costs."""
    yield from _builds(costs)
    yield from _outside(costs.outside)
    if costs.call_seconds is None:
        yield "Compile time by line, estimated from the amount of code:"
    else:
        yield f"One call takes {duration(costs.call_seconds)}. Time by line:"
    yield from _lines(costs.rows)
    if costs.note is not None:
        yield costs.note


def _builds(costs: Costs) -> Iterator[str | Table]:
    def stages(row: BuildRow) -> list[float]:
        return [row["rewriting"], row["generating"], row["compiling"], row["outside"]]

    total = sum(sum(stages(row)) for row in costs.builds)
    if all(row["cached"] is None for row in costs.builds):
        yield (
            f"{costs.subject} was rewritten in {duration(total)}. Its native code will be "
            "compiled, or read from the cache, at its first call."
        )
        return
    yield f"{costs.subject} was compiled to native code in {duration(total)}."
    cache = {True: "hit", False: "miss", None: "not called yet"}
    header = ["Rewriting", "Generating code", "LLVM or loading", "Nodes outside", "Cache"]
    body = [
        [*(duration(seconds or None) for seconds in stages(row)), cache[row["cached"]]]
        for row in costs.builds
    ]
    yield _table(header, body)


def _outside(rows: Sequence[OutsideRow]) -> Iterator[str | Table]:
    if not rows:
        yield "No node runs outside the compiler."
        return
    yield f"{'1 node runs' if len(rows) == 1 else f'{len(rows)} nodes run'} outside the compiler:"
    body = [
        [
            row["operation"] + (f" in {row['inside']}" if row["inside"] else ""),
            row["runs_in"],
            duration(row["run_seconds"]),
            *_place(row),
        ]
        for row in sorted(rows, key=lambda row: -(row["run_seconds"] or 0))
    ]
    yield _table(["Operation", "Runs in", "Time", "Variable", "Where", "Code"], body[:_MOST_ROWS])
    if more := len(body[_MOST_ROWS:]):
        yield f"{more} more in `.outside`."


def _lines(rows: Sequence[CostRow]) -> Iterator[str | Table]:
    run = sum(row["run_seconds"] or 0 for row in rows)
    compiling = sum(row["compile_seconds"] for row in rows)
    # A line may be quick to run and slow to compile.
    ranks = [
        max((row["run_seconds"] or 0) / (run or 1), row["compile_seconds"] / compiling)
        for row in rows
    ]
    kept = sorted(range(len(rows)), key=ranks.__getitem__, reverse=True)[:_MOST_ROWS]
    body = []
    for row in (rows[i] for i in sorted(kept)):
        variable, place, code = _place(row)
        if row["variable"] is None and row["line"] is None:
            code = (
                "(the call, inputs and outputs)"
                if row["operations"] == [CALL]
                else "(several lines)"
            )
        body.append(
            [
                "-" if row["run_seconds"] is None else Share.of(row["run_seconds"], run),
                Share.of(row["compile_seconds"], compiling),
                *(variable, place, ", ".join(row["operations"]) or "-", code),
            ]
        )
    yield _table(["Run", "Compile", "Variable", "Where", "Operations", "Code"], body)
    if more := len(rows) - len(kept):
        yield f"{more} more in `.costs`."


def _place(row: Located) -> list[str]:
    return [row["variable"] or "-", where(row), Code(row["code"] or "-")]


def _table(header: Sequence[str], body: Sequence[Sequence[Any]]) -> Table:
    """Leave out the columns that are empty."""
    kept = [i for i in range(len(header)) if any(cells[i] != "-" for cells in body)]
    return Table([header[i] for i in kept], [[cells[i] for i in kept] for cells in body])
