"""Measure recurrences by Scan, with their gradients, relative to stock Numba and to jitted JAX.

    python -m benchmarks recurrences [--only NAME] [--backends numba jax]

The last two columns compare our own time and workspace at ten times the steps. With pymc-extras
installed, `--only "state space"` runs a Kalman filter, which stock takes minutes to compile.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_bcast
from benchmarks.sides import Side, best_seconds, warm_up

STEPS, ROUNDS = 1000, 30


def _scan(step, xs, past):
    """Return the rows of ``step(x, *past)``, where `past` has the latest rows, the oldest first."""
    taps = list(range(-len(past), 0))
    initial = {"initial": pt.stack(past), "taps": taps} if len(past) > 1 else past[0]
    return pytensor.scan(step, [xs], [initial], return_updates=False)


def _jax_scan(step, xs, past):
    from jax import lax

    def shifted(past, x):
        row = step(x, *past)
        return (*past[1:], row), row

    return lax.scan(shifted, tuple(past), xs)[1]


def autoregression(lib, y, shocks, rho, start):
    """A latent AR(2) process."""
    level = lib.scan(lambda e, a, b: rho[0] * b + rho[1] * a + e, shocks, [start[0], start[1]])
    return ((y - level) ** 2).sum()


def garch(lib, y, omega, alpha, beta):
    variance = lib.scan(lambda x, old: omega + alpha * x**2 + beta * old, y[:-1], [omega])
    return (lib.np.log(variance) + y[1:] ** 2 / variance).sum()


def hidden_markov(lib, y, means, logits):
    """The forward algorithm, on logarithms."""
    moves = logits - lib.logsumexp(logits, axis=1, keepdims=True)
    fits = -((y[:, None] - means) ** 2) / 2

    def step(fit, belief):
        return fit + lib.logsumexp(belief[:, None] + moves, axis=0)

    return lib.logsumexp(lib.scan(step, fits[1:], [fits[0]])[-1])


def adstock(lib, y, spend, decay, effects):
    stock = lib.scan(lambda x, old: x + decay * old, spend, [lib.np.zeros_like(decay)])
    return ((y - lib.np.tanh(stock) @ effects) ** 2).sum()


@dataclass(frozen=True)
class Recurrence:
    cost: Callable
    #: The shapes of the data and of the parameters. -1 stands for the number of steps.
    data: Sequence[tuple[int, ...]]
    parameters: Sequence[tuple[int, ...]]
    steps: int = STEPS

    def values(self) -> list[np.ndarray]:
        rng, shapes = np.random.default_rng(0), [*self.data, *self.parameters]
        return [rng.uniform(0.1, 0.5, [self.steps if n < 0 else n for n in s]) for s in shapes]

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        values, first = self.values(), len(self.data)
        if mode == "JAX":
            import jax

            lib = SimpleNamespace(np=jax.numpy, scan=_jax_scan, logsumexp=jax.nn.logsumexp)
            both = jax.value_and_grad(lambda *x: self.cost(lib, *x), range(first, len(values)))
            return jax.jit(lambda *x: jax.tree.leaves(both(*x))), jax.device_put(values)
        # As in a model, the lengths other than the number of steps are declared.
        shapes = [[None if n < 0 else n for n in s] for s in (*self.data, *self.parameters)]
        inputs = [pt.tensor(shape=shape) for shape in shapes]
        cost = self.cost(SimpleNamespace(np=pt, scan=_scan, logsumexp=pt.logsumexp), *inputs)
        outputs = [cost, *pytensor.grad(cost, inputs[first:])]
        return pytensor.function(inputs, outputs, mode=mode, trust_input=True), values


class StateSpace:
    """A local linear trend with a quarterly pattern, by pymc-extras' Kalman filter."""

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        import pymc as pm
        from pymc_extras.statespace import structural

        parts = structural.LevelTrend(order=2, innovations_order=2)
        parts += structural.TimeSeasonality(4, name="quarter") + structural.MeasurementError()
        space = parts.build(verbose=False)
        with pm.Model(coords=space.coords) as model:
            for name, info in space.param_info.items():
                if name == "P0":
                    pm.Deterministic(name, pt.eye(space.k_states), dims=info["dims"])
                else:
                    prior = pm.HalfNormal if name.startswith("sigma") else pm.Normal
                    prior(name, dims=info["dims"])
            space.build_statespace_graph(np.random.default_rng(0).normal(size=(200, 1)).cumsum(0))
        inputs, logp = model.value_vars, model.logp()
        outputs = [logp, *pytensor.grad(pm.pytensorf.rewrite_pregrad(logp), inputs)]
        function, point = pm.compile(inputs, outputs, mode=mode), model.initial_point()
        function.trust_input = True
        return function, [np.asarray(point[x.name]) for x in inputs]


RECURRENCES = {
    "autoregression": Recurrence(autoregression, [(-1,)], [(-1,), (2,), (2,)]),
    "garch": Recurrence(garch, [(-1,)], [(), (), ()]),
    "hidden markov": Recurrence(hidden_markov, [(-1,)], [(3,), (3, 3)]),
    "adstock": Recurrence(adstock, [(-1,), (-1, 6)], [(6,), (6,)]),
}


def _workspace_bytes(recurrence: Recurrence) -> int:
    with pytensor_bcast.enabled(specialize=False, accelerate=True):
        function, values = recurrence.compile("NUMBA", twin=False)
    function(*values)
    return function.vm.native.versions[-1].executable.workspace_bytes


def compare(workload: Recurrence | StateSpace, backends: Sequence[str]) -> dict[str, float]:
    """Return one row of the table, from the best of each side's interleaved timings."""
    sides = {"ours": Side(workload, "numba", "accelerated")}
    is_recurrence = isinstance(workload, Recurrence)
    try:
        if "numba" in backends:
            sides["stock"] = Side(workload, "numba", "twin")
        if "jax" in backends and is_recurrence:
            sides["jax"] = Side(workload, "jax", "twin")
        for side in sides.values():
            for result, expected in zip(sides["ours"].results, side.results, strict=True):
                np.testing.assert_allclose(result, expected, rtol=1e-7, atol=1e-9)
        others = list(sides)[1:]
        if is_recurrence:
            sides["long"] = Side(replace(workload, steps=10 * STEPS), "numba", "accelerated")
        best = best_seconds(sides, ROUNDS)
    finally:
        for side in sides.values():
            side.close()
    row = {"ours us": best["ours"] * 1e6, "ours cold s": sides["ours"].compile_seconds}
    for name in others:
        row[f"over {name}"] = best["ours"] / best[name]
        row[f"cold/{name}"] = sides["ours"].compile_seconds / sides[name].compile_seconds
    if is_recurrence:
        row["10x time"] = best["long"] / best["ours"]
    return row


def main(backends: Sequence[str], only: str) -> None:
    warm_up("numba")
    workloads = {name: each for name, each in RECURRENCES.items() if only in name}
    table = {}
    for name, workload in (workloads or {"state space": StateSpace()}).items():
        table[name] = compare(workload, backends)
    # Last, since a compile in this process would warm up the sides that are forked from it.
    for name, workload in workloads.items():
        long = replace(workload, steps=10 * STEPS)
        table[name]["10x memory"] = _workspace_bytes(long) / _workspace_bytes(workload)
    columns = list(next(iter(table.values())))
    table["geometric mean"] = {c: geometric_mean(r[c] for r in table.values()) for c in columns}
    print(" " * 16 + "".join(f"{column:>12}" for column in columns))
    for name, row in table.items():
        print(f"{name:16}" + "".join(f"{row[column]:12.2f}" for column in columns))
