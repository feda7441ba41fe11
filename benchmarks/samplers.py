"""Time whole samplers per gradient evaluation, relative to the twin on stock PyMC.

Run it as `python -m benchmarks samplers`. The twin declares only the axes that stretch.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pymc as pm

import pytensor_bcast

N_ROWS, N_GROUPS = 1000, 20
TUNE = DRAWS = 100
REPEATS = 25

#: Runs a compiled sampler once, and returns its CPU time per gradient evaluation.
Run = Callable[[], float]


@contextmanager
def side(ours: bool) -> Iterator[None]:
    (pytensor_bcast.enable if ours else pytensor_bcast.disable)()
    try:
        yield
    finally:
        pytensor_bcast.enable()


def hierarchical(stretch: bool, declare: bool) -> pm.Model:
    """Build a varying-intercepts model. With `stretch`, slope and weights have length 1."""
    rng = np.random.default_rng(0)
    group, x = rng.integers(N_GROUPS, size=N_ROWS), rng.normal(size=N_ROWS)
    y = rng.normal(size=N_GROUPS)[group] + 0.5 * x + rng.normal(size=N_ROWS)
    one = {"shape": (1,)} if stretch and declare else {}
    coords = {"row": range(N_ROWS), "group": range(N_GROUPS), "predictor": ["x"]}
    with pm.Model(coords=coords) as model:
        intercept = pm.Normal("intercept", pm.Normal("mu"), pm.HalfNormal("tau"), dims="group")
        slope = pm.Normal("slope", dims="predictor" if stretch else None, **one)
        mean = intercept[pm.Data("index", group, dims="row")] + slope * pm.Data("x", x, dims="row")
        weights = pm.Data("weights", np.ones(1 if stretch else N_ROWS), **one)
        observed = pm.Data("observed", y, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma") * weights, observed=observed, dims="row")
    return model


def pymc_nuts(model: pm.Model) -> Run:
    step = pm.NUTS(model=model)
    clock: list[float] = []

    def run() -> float:
        steps = 0

        def count(trace: object, draw: pm.sampling.parallel.Draw) -> None:
            nonlocal steps
            # From the first draw to the last, which leaves out what `pm.sample` compiles.
            steps += int(draw.stats[0]["tree_size"]) if clock else 0
            clock.append(time.process_time())

        clock.clear()
        pm.sample(
            DRAWS,
            tune=TUNE,
            chains=1,
            step=step,
            model=model,
            random_seed=0,
            callback=count,
            progressbar=False,
            compute_convergence_checks=False,
        )
        return (clock[-1] - clock[0]) / steps

    return run


def nutpie_nuts(model: pm.Model) -> Run:
    import nutpie

    compiled = nutpie.compile_pymc_model(model)

    def run() -> float:
        start = time.process_time()
        trace = nutpie.sample(
            compiled, draws=20 * DRAWS, tune=3 * TUNE, chains=1, seed=0, progress_bar=False
        )
        seconds = time.process_time() - start
        stats = trace["warmup_sample_stats"], trace["sample_stats"]
        return seconds / sum(int(each["n_steps"].sum()) for each in stats)

    return run


def compare(sampler: Callable[[pm.Model], Run], stretch: bool) -> tuple[float, float]:
    """Return the least CPU time per gradient of our model and of the twin, in interleaved runs."""
    runs, best = {}, {True: np.inf, False: np.inf}
    for ours in best:
        with side(ours):
            runs[ours] = sampler(hierarchical(stretch, declare=not ours))
    for _ in range(REPEATS):
        for ours, run in runs.items():
            with side(ours):
                best[ours] = min(best[ours], run())
    return best[True], best[False]


def main() -> None:
    logging.getLogger("pymc").setLevel(logging.ERROR)
    print(f"{'sampler':<12}{'stretching':<12}{'ours, us':>10}{'twin, us':>10}{'ratio':>8}")
    for name, sampler in (("pm.sample", pymc_nuts), ("nutpie", nutpie_nuts)):
        for stretch in (False, True):
            ours, twin = compare(sampler, stretch)
            row = f"{name:<12}{'yes' if stretch else 'no':<12}"
            print(f"{row}{ours * 1e6:10.1f}{twin * 1e6:10.1f}{ours / twin:8.2f}", flush=True)
