"""Measure run time, cold compile time and peak memory, relative to the twin on stock PyTensor.

The twin is the same graph with its lengths of 1 declared in the types.
"""

import json
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import pytensor_bcast
from benchmarks.sides import Side, best_seconds, warm_up
from benchmarks.workloads import LARGE, WORKLOADS, Workload

ROUNDS = 150
#: A memory peak below this is only Python's overhead.
SMALLEST_PEAK = 64 * 1024
COLUMNS = ("run", "compile", "memory", "general", "jit", "torch")


def compare(workload: Workload, backend: str, others: Sequence[str]) -> dict[str, float]:
    """Return ratios to the twin, from the best of each side's interleaved timings."""
    sides = {name: Side(workload, backend, name) for name in ("twin", "ours", *others)}
    twin, ours = sides["twin"], sides["ours"]
    for side in sides.values():
        for result, expected in zip(side.results or (), twin.results, strict=False):
            np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-9)
    best = best_seconds(sides, ROUNDS if workload is not LARGE else 3)
    row = {name: best[name] / best["twin"] for name in others}
    row |= {
        "twin": best["twin"],
        "run": best["ours"] / best["twin"],
        "compile": ours.compile_seconds / twin.compile_seconds,
        "memory": max(ours.peak_bytes(), SMALLEST_PEAK) / max(twin.peak_bytes(), SMALLEST_PEAK),
    }
    for side in sides.values():
        side.close()
    return row


def _print(name: str, row: dict[str, float]) -> None:
    twin = f"{row['twin'] * 1e6:.1f}" if "twin" in row else ""
    cells = "".join(f"{row[key]:9.2f}" if key in row else " " * 9 for key in COLUMNS)
    print(f"{name:30}{twin:>10}{cells}", flush=True)


def main(backends: Sequence[str], only: str, general: bool, output: Path | None) -> None:
    workloads = [w for w in WORKLOADS if only in w.name]
    if find_spec("pymc"):
        # Import once, before forking. PyMC stores rewriters on import, and the twin needs stock's.
        pytensor_bcast.disable()
        import_module("pymc")
    else:
        workloads = [w for w in workloads if w.model is None]
    table: dict[str, dict[str, dict[str, float]]] = {}
    for backend in backends:
        if backend != "jax":
            warm_up(backend)
        print(f"\n{backend:30}{'twin (us)':>10}" + "".join(f"{key:>9}" for key in COLUMNS))
        rows = table[backend] = {}
        for workload in workloads:
            if backend == "jax" and not workload.traceable:
                continue
            others = ["general"] if general else []
            others += ["jit"] if workload.traceable and find_spec("jax") else []
            others += ["torch"] if find_spec("torch") else []
            rows[workload.name] = compare(workload, backend, others)
            _print(workload.name, rows[workload.name])
        columns = {key: [row[key] for row in rows.values() if key in row] for key in COLUMNS}
        _print("geometric mean", {k: geometric_mean(v) for k, v in columns.items() if v})
        _print("worst", {k: max(v) for k, v in columns.items() if v})
        if only in LARGE.name:
            _print(LARGE.name, {"memory": compare(LARGE, backend, [])["memory"]})
        if output is not None:
            output.write_text(json.dumps(table, indent=1))
