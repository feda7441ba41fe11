"""Time `accelerate=True` relative to stock Numba and to JAX, on models and workloads."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import pytensor_bcast
from benchmarks.sides import Side, best_seconds, warm_up
from benchmarks.workloads import WORKLOADS, Workload

ROUNDS = 150
#: A memory peak below this is only Python's overhead and the parameters.
SMALLEST_PEAK = 16 * 1024
COLUMNS = ("stock us", "run", "jax", "compile", "memory")


@dataclass(frozen=True)
class Density:
    """A model's log-density with its gradient, as a sampler calls it."""

    name: str
    is_frozen: bool
    scale: int = 1
    #: Whether it is PyMC's graph on JAX, differentiated by JAX, as NumPyro would run it.
    is_jax: bool = False

    def model(self) -> object:
        from pymc.model.transform.optimization import freeze_dims_and_data

        from benchmarks.awkward_models import AWKWARD
        from benchmarks.models import MODELS

        build, rows = (MODELS | AWKWARD)[self.name]
        model = build(np.random.default_rng(0), rows * self.scale)
        return freeze_dims_and_data(model) if self.is_frozen else model

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        model = self.model()
        variables = sorted(model.value_vars, key=str)  # Freezing changes their order.
        start = model.initial_point()
        shapes = [start[variable.name].shape for variable in variables]
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        point = np.random.default_rng(1).normal(0, 0.3, ends[-1])
        if not self.is_jax:
            options = {"ravel_inputs": True, "initial_point": start, "mode": mode}
            function = model.logp_dlogp_function(variables, **options)._pytensor_function
            function.trust_input = True
            return function, [point]
        import jax
        from pymc.sampling.jax import get_jaxified_logp

        logp = get_jaxified_logp(model)

        def of_point(point: jax.Array) -> jax.Array:
            parts = list(map(jax.numpy.reshape, jax.numpy.split(point, ends[:-1]), shapes))
            return logp([parts[variables.index(variable)] for variable in model.value_vars])

        return jax.jit(jax.value_and_grad(of_point)), [jax.device_put(point)]


def compare(work: Density | Workload) -> dict[str, float]:
    """Return one row of ratios. JAX gets a model's data as constants, its fastest case."""
    sides = {}
    for name in ("twin", "accelerated"):
        sides[name] = Side(work, "numba", name)
    if isinstance(work, Density):
        sides["jit"] = Side(replace(work, is_frozen=True, is_jax=True), "jax", "twin")
    elif work.traceable:
        sides["jit"] = Side(work, "numba", "jit")
    stock, ours = sides["twin"], sides["accelerated"]
    for side in sides.values():
        for result, expected in zip(side.results or (), stock.results, strict=False):
            np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    best = best_seconds(sides, ROUNDS)
    row = {
        "stock us": best["twin"] * 1e6,
        "run": best["accelerated"] / best["twin"],
        "compile": ours.compile_seconds / stock.compile_seconds,
        "memory": max(ours.peak_bytes(), SMALLEST_PEAK) / max(stock.peak_bytes(), SMALLEST_PEAK),
    }
    row |= {"jax": best["accelerated"] / best["jit"]} if "jit" in best else {}
    for side in sides.values():
        side.close()
    return row


def _print(name: str, row: dict[str, float]) -> None:
    cells = "".join(f"{row[key]:12.2f}" if key in row else " " * 12 for key in COLUMNS)
    print(f"{name:30}{cells}", flush=True)


def main(only: str, output: Path | None) -> None:
    pytensor_bcast.disable()  # PyMC stores rewriters on import, and the baseline needs stock's.
    from benchmarks.awkward_models import AWKWARD
    from benchmarks.models import MODELS

    warm_up("numba")
    groups = {
        "common": [Density(name, False) for name in MODELS],
        "awkward": [Density(name, False) for name in AWKWARD],
        "workloads": WORKLOADS,
    }
    table: dict[str, dict] = {}
    for group, works in groups.items():
        works = [w for w in works if any(text in f"{group}:{w.name}" for text in only.split(","))]
        if not works:
            continue
        print(f"\n{group:30}" + "".join(f"{key:>12}" for key in COLUMNS))
        rows = table[group] = {}
        for work in works:
            _print(work.name, rows.setdefault(work.name, compare(work)))
        columns = {key: [row[key] for row in rows.values() if key in row] for key in COLUMNS[1:]}
        for name, summary in (("geometric mean", geometric_mean), ("worst", max)):
            _print(name, {key: summary(values) for key, values in columns.items() if values})
    if output is not None:
        output.write_text(json.dumps(table, indent=1))
