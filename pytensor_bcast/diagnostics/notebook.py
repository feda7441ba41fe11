"""Render a report as HTML. Text has the page's colour and fills are translucent, for any theme."""

import re
from collections.abc import Sequence
from html import escape
from typing import Literal, NamedTuple

from pytensor_bcast.analysis.facts import Verdict
from pytensor_bcast.analysis.findings import ALWAYS, FAILS, NEVER, OPEN, STRETCHES, SUSPECT, Finding
from pytensor_bcast.analysis.values import Known
from pytensor_bcast.diagnostics.rows import (
    Code,
    Row,
    Share,
    Table,
    VariantRow,
    lead_in,
    operand_shape,
    operation,
    printable,
    variant_cells,
    where,
)
from pytensor_bcast.diagnostics.verdicts import stretched

_STATES = {
    FAILS: "failed",
    STRETCHES: "stretched",
    SUSPECT: "stretched",
    ALWAYS: "declared",
    OPEN: "open",
    NEVER: "plain",
}

# `tex2jax_ignore` and `mathjax_ignore` keep a name with dollar signs from being typeset.
_START = """<div class="bcast tex2jax_ignore mathjax_ignore"><style>
.bcast {font-size: 13px; line-height: 1.4; overflow-x: auto}
.bcast p {margin: 6px 0}
div.bcast table {border-collapse: collapse; margin: 0; table-layout: auto; font-size: inherit;
  color: inherit}
div.bcast table tr td, div.bcast table tr th {text-align: left; vertical-align: top;
  padding: 8px 16px 8px 0; max-width: 34em; overflow-wrap: break-word}
div.bcast table tbody tr, div.bcast table tbody tr:nth-child(odd) {background: none;
  border-top: 1px solid #8885}
div.bcast code {font-size: 12px; background: none; color: inherit; padding: 0;
  white-space: pre-wrap}
.bcast .dim {opacity: .72}
.bcast .grid {display: inline-grid; gap: 3px; align-items: center}
.bcast .grid > code {padding-right: 6px; max-width: 18em}
.bcast .axis {text-align: center; font-size: 11px; white-space: nowrap}
.bcast .cell, .bcast .verdict {border: 1px solid #8888; border-radius: 4px; padding: 1px 7px;
  white-space: nowrap}
.bcast .cell {text-align: center; min-width: 2.2em; font-family: monospace}
.bcast .verdict {display: inline-block; margin-bottom: 3px}
.bcast .stretched {background: #f59e0b55; border-color: #d97706; font-weight: 600}
.bcast .declared {border-color: #d97706}
.bcast .failed {background: #ef444455; border-color: #ef4444; font-weight: 600}
.bcast .open {background: #3b82f622; border: 1px dashed #3b82f6}
div.bcast .costs table {margin-bottom: 10px}
div.bcast .costs table tr td, div.bcast .costs table tr th {padding: 3px 16px 3px 0}
.bcast .share {min-width: 5em; padding: 0 4px; font-variant-numeric: tabular-nums}
</style>"""


class Cell(NamedTuple):
    text: str
    state: Literal["plain", "stretched", "open", "failed"] = "plain"


class Strip(NamedTuple):
    """A shape, with its cells by the axis of the operation that they lie on."""

    name: str
    cells: dict[int, Cell]


def picture(finding: Finding, known: Known) -> list[Strip]:
    """Return the operands' shapes and then the result's, aligned on the operation's axes."""
    strips: dict[object, Strip] = {}
    sites = list(finding.sites)
    for site in sites:
        for operand in site.arrays:
            shape = enumerate(operand.shape, site.axis - operand.axis)
            cells = {axis: Cell(str(known.get(length, "?"))) for axis, length in shape}
            strips.setdefault(operand.variable, Strip(operand.name, cells))
    if not sites or sites[0].is_strict:
        return [*strips.values(), Strip("", {})]
    visit = sites[0].visit
    if sites[0] in visit.sites:  # Show the operation's other axes too.
        result = Strip("target" if sites[0].has_target else "result", {})
        sites = [site for site in visit.sites if site.arrays and not site.is_strict]
    else:  # These are a distribution's parameters. The worst are drawn last.
        shape = enumerate(visit.scope.shape(visit.owner))
        result = Strip(str(visit.owner.name), {i: Cell(str(known.get(n, "?"))) for i, n in shape})
        sites.reverse()
    for site in sites:
        failed, shown = site.fails(known), str(known.get(site.result, "?"))
        shown = "\N{MULTIPLICATION X}" if failed and not site.has_target else shown
        result.cells.setdefault(site.axis, Cell(shown, "failed" if failed else "plain"))
        for operand in (o for o in site.arrays if o.variable in strips):
            cells, own = strips[operand.variable].cells, str(known.get(operand.length, "?"))
            if failed and own not in ("1", "?"):
                cells[site.axis] = Cell(own, "failed")
            elif not failed and shown != "1" and operand in stretched(site, known):
                start = own if operand.axis >= 0 else ""
                cells[site.axis] = Cell(f"{start}\N{RIGHTWARDS ARROW}{shown}", "stretched")
            elif site.verdict(operand) is Verdict.OPEN:
                cells[site.axis] = Cell(own, "open")
    return [*strips.values(), result]


def _text(text: str) -> str:
    return escape(printable(text))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _grid(strips: Sequence[Strip], focus: int | None) -> str:
    axes = sorted({axis for strip in strips for axis in strip.cells})
    if not axes:
        return ""
    parts = ["<span></span>"]
    for axis in axes:
        label = f"axis {axis}" if axis >= 0 else ""
        parts += [
            f'<b class="axis">{label}</b>'
            if axis == focus
            else f'<span class="axis dim">{label}</span>'
        ]
    for strip in strips:
        name = _text(strip.name)
        parts += [
            f'<span class="dim">{name}</span>' if strip is strips[-1] else f"<code>{name}</code>"
        ]
        for cell in map(strip.cells.get, axes):
            parts += [
                f'<span class="cell {cell.state}">{cell.text}</span>' if cell else "<span></span>"
            ]
    columns = f"grid-template-columns: repeat({len(axes) + 1}, auto)"
    return f'<div class="grid" style="{columns}">{" ".join(parts)}</div>'


def _line(row: Row, strips: Sequence[Strip]) -> list[str]:
    place = (
        f"<b>{_text(operation(row))}</b> "
        f'<span class="dim" title="{_text(row["file"] or "")}">{_text(where(row))}</span>'
        f"<br><code>{_text(row['code'] or '')}</code>"
    )
    for i, dims in enumerate(row.get("dims", ())):
        if any(dims):
            shape = _text(f"{row['operands'][i]} {operand_shape(row, i)}")
            place += f'<br><span class="dim">{shape}</span>'
    verdict = (
        f'<span class="verdict {_STATES[row["verdict"]]}">{row["verdict"]}</span>'
        f"<br>{_prose(row['reason'])}"
    )
    if row["declaration"]:
        verdict += f'<br><span class="dim">{lead_in(row)}</span> '
        verdict += f"<code>{_text(row['declaration'])}</code>"
    return [place, _grid(strips, row["axis"]), verdict]


def _table(header: Sequence[str], body: Sequence[Sequence[str]]) -> str:
    if not body:
        return ""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    rows = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>" for cells in body)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>"


def _cell(cell: str) -> str:
    if isinstance(cell, Share):
        bar = f"background: linear-gradient(to right, #3b82f666 {cell}, #8881 0)"
        return f'<div class="share" style="{bar}">{cell}</div>'
    return f"<code>{_text(cell)}</code>" if isinstance(cell, Code) else _text(cell)


def _block(block: str | Table) -> str:
    if isinstance(block, str):
        return f"<p>{_prose(block)}</p>"
    return _table(block.header, [list(map(_cell, cells)) for cells in block.body])


def render(
    summary: str,
    rows: Sequence[tuple[Row, Sequence[Strip]]],
    notes: Sequence[str],
    variants: Sequence[VariantRow],
    costs: Sequence[str | Table],
) -> str:
    places = _table(["Place", "Shapes", "Verdict"], [_line(*each) for each in rows])
    built = [list(map(_prose, variant_cells(variant))) for variant in variants]
    footer = "".join(f"<p>{_prose(note)}</p>" for note in notes)
    footer += _table(["Built", "Nodes", "Seconds"], built)
    footer += f'<div class="costs">{"".join(map(_block, costs))}</div>' if costs else ""
    return f"{_START}<p>{_text(summary)}</p>{places}{footer}</div>"
