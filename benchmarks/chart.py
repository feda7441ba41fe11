"""`python -m benchmarks.chart RATIOS.json CHART.svg`: plot the ratios that `--json` wrote."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

Table = dict[str, dict[str, dict[str, float]]]


def back_ends(table: Table) -> Figure:
    """Plot the run time relative to the twin, for the suite `broadcasting`."""
    names = list(dict.fromkeys(name for rows in table.values() for name in rows))
    figure, panels = plt.subplots(1, len(table), sharey=True, figsize=(9, 4.8), squeeze=False)
    for panel, (backend, rows) in zip(panels[0], table.items(), strict=True):
        panel.axvline(1, color="0.6", linewidth=1, zorder=0)
        for key, label, marker in [("general", "general graph", "x"), ("run", "default", "o")]:
            points = [(row[key], names.index(name)) for name, row in rows.items() if key in row]
            xs, ys = [x for x, _ in points], [y for _, y in points]
            panel.scatter(xs, ys, label=label, marker=marker, s=22)
        panel.set_xscale("log")
        panel.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
        panel.minorticks_off()
        panel.set(title=backend, xlabel="run time over the twin")
        panel.grid(axis="y", color="0.92")
        panel.set_axisbelow(True)
    panels[0, 0].set_yticks(range(len(names)), names)
    panels[0, 0].invert_yaxis()
    panels[0, -1].legend(loc="lower right")
    return figure


def posteriors(table: dict[str, Any]) -> Figure:
    """Plot the seconds from a model to its posterior on each side, for `benchmarks.analysis`."""
    rows = {name: row["seconds"]["imports + fit"] for name, row in table.items()}
    names = sorted(rows, key=rows.__getitem__)
    figure, panel = plt.subplots(figsize=(8, 0.8 + 0.22 * len(names)))
    stock, ours = zip(*map(rows.__getitem__, names), strict=True)
    bars = panel.barh(range(len(names)), stock, 0.8, label="stock", color="0.8")
    panel.barh(range(len(names)), ours, 0.8, label="accelerate=True", color="C0")
    labels = [f"{after:.1f} of {before:.0f}" for before, after in zip(stock, ours, strict=True)]
    panel.bar_label(bars, labels, padding=2, fontsize=7)
    panel.set_yticks(
        range(len(names)), [name.replace(":build_model", "").split(":")[-1] for name in names]
    )
    panel.margins(x=0.15, y=0.01)
    panel.invert_yaxis()
    panel.set(xlabel="seconds from a model to its posterior, with an empty cache")
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="upper right", frameon=False)
    return figure


def main(source: str, target: str) -> None:
    table = json.loads(Path(source).read_text())
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9})
    figure = posteriors(table) if ":" in next(iter(table)) else back_ends(table)
    figure.tight_layout()
    figure.savefig(target, metadata={"Date": None} if target.endswith(".svg") else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
