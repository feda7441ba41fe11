"""A report as HTML. Text takes the page's colour and fills are translucent, to suit any theme."""

import re
from collections.abc import Sequence
from html import escape

from pytensor_bcast.diagnostics.findings import ALWAYS, FAILS, NEVER, OPEN, STRETCHES, Strip
from pytensor_bcast.diagnostics.rows import (
    Row,
    VariantRow,
    lead_in,
    operation,
    printable,
    shape_text,
    variant_cells,
    where,
)

_STATES = {
    FAILS: "failed",
    STRETCHES: "stretched",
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
</style>"""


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
            shape = _text(f"{row['operands'][i]} {shape_text(row, i)}")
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


def render(
    summary: str,
    rows: Sequence[tuple[Row, Sequence[Strip]]],
    notes: Sequence[str],
    variants: Sequence[VariantRow],
) -> str:
    places = _table(["Place", "Shapes", "Verdict"], [_line(*each) for each in rows])
    built = [list(map(_prose, variant_cells(variant))) for variant in variants]
    footer = "".join(f"<p>{_prose(note)}</p>" for note in notes)
    footer += _table(["Built", "Nodes", "Seconds"], built)
    return f"{_START}<p>{_text(summary)}</p>{places}{footer}</div>"
