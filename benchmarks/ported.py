"""Measure batched programs' run time relative to jitted JAX, and their cold compile time."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_bcast
from benchmarks.ported_programs import PROGRAMS, PYTENSOR, Program, jax_library
from benchmarks.sides import Side, best_seconds, warm_up

ROUNDS = 50


@dataclass(frozen=True)
class Port:
    """A program on PyTensor. No length is declared."""

    program: Program

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        values = self.program.values(np.random.default_rng(0))
        inputs = [pt.tensor(dtype=v.dtype.name, shape=(None,) * v.ndim) for v in values]
        with pytensor_bcast.enabled(accelerate=True):
            outputs = list(self.program.source(PYTENSOR, *inputs))
            function = pytensor.function(inputs, outputs, mode=mode, trust_input=True)
        if mode == "JAX":
            import jax

            values = jax.device_put(values)
        return function, values


@dataclass(frozen=True)
class Original:
    """The same program in JAX."""

    program: Program

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        import jax

        function = jax.jit(lambda *args: list(self.program.source(jax_library(), *args)))
        return function, jax.device_put(self.program.values(np.random.default_rng(0)))


def compare(program: Program, backends: Sequence[str]) -> dict[str, float]:
    """Return one row of the table, from the best of each side's interleaved timings."""
    sides = {"jit": Side(Original(program), "jax", "ours")}
    try:
        for backend in backends:
            sides[backend] = Side(Port(program), backend, "ours")
            for result, expected in zip(sides[backend].results, sides["jit"].results, strict=True):
                np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-9)
        best = best_seconds(sides, ROUNDS)
    finally:
        for side in sides.values():
            side.close()
    row = {"jit ms": best["jit"] * 1e3} | {key: best[key] / best["jit"] for key in backends}
    return row | {f"{key} cold s": side.compile_seconds for key, side in sides.items()}


def _print(name: str, row: dict[str, float], columns: Sequence[str]) -> None:
    cells = "".join(f"{row[key]:14.2f}" if key in row else " " * 14 for key in columns)
    print(f"{name:22}{cells}", flush=True)


def main(backends: Sequence[str], only: str, output: Path | None) -> None:
    backends = [backend for backend in backends if backend != "c"]
    if "numba" in backends:
        warm_up("numba")
    columns = ["jit ms", *backends, *(f"{key} cold s" for key in ("jit", *backends))]
    print(" " * 22 + "".join(f"{key:>14}" for key in columns))
    programs = [p for p in PROGRAMS if any(text in p.name for text in only.split(","))]
    table = {}
    for program in programs:
        table[program.name] = compare(program, backends)
        _print(program.name, table[program.name], columns)
    if rows := [table[program.name] for program in programs if program.in_mean]:
        for name, summary in (("geometric mean", geometric_mean), ("worst", max)):
            table[name] = {key: summary(row[key] for row in rows) for key in columns[1:]}
            _print(name, table[name], columns)
    if output is not None:
        output.write_text(json.dumps(table, indent=1))
