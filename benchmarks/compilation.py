"""Time what `accelerate=True` makes users wait for: a new stretch pattern, and many terms."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import geometric_mean

import numpy as np
import pytensor.tensor as pt

import pytensor_bcast
from benchmarks.sides import cache_restored, cpu_seconds, warm_up
from benchmarks.workloads import WORKLOADS, Workload


def pause(plain: Workload, stretched: Workload) -> float:
    """Return the time of the first call in which an operand stretches."""
    function, arguments = plain.compile("NUMBA", twin=False)
    function(*arguments)
    arguments = stretched.arguments()
    start = cpu_seconds()
    function(*arguments)
    return cpu_seconds() - start


def many_terms(count: int) -> float:
    """Return the time to compile a model with many likelihoods."""
    import pymc as pm

    rng = np.random.default_rng(0)
    with pm.Model() as model:
        slope, sigma = pm.Normal("slope"), pm.HalfNormal("sigma")
        for i in range(count):
            mean = pm.Normal(f"a{i}") + slope * rng.normal(size=30 + i)
            if i % 2:
                pm.Normal(f"y{i}", mean, sigma, observed=rng.normal(size=30 + i))
            else:
                pm.Poisson(f"y{i}", pt.exp(mean), observed=rng.poisson(2, size=30 + i))
    point = {variable.name: np.zeros(()) for variable in model.value_vars}
    start = cpu_seconds()
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=point, mode="NUMBA")
    function._pytensor_function(np.zeros(count + 2))
    return cpu_seconds() - start


def _switched(work: Callable[[], float], accelerate: bool) -> float:
    pytensor_bcast.enable(accelerate=accelerate)
    warm_up("numba")
    return work()


def cold(work: Callable[[], float], accelerate: bool = True) -> float:
    """Run some work in a process of its own, with an empty cache."""
    with cache_restored(), ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_switched, work, accelerate).result()


def main() -> None:
    print(f"{'pause for a new pattern':30}{'Numba, s':>10}{'ours, s':>10}{'ratio':>8}")
    ratios = []
    for plain, stretched in zip(WORKLOADS[::2], WORKLOADS[1::2], strict=True):
        if plain.model is None:
            slow, quick = (cold(partial(pause, plain, stretched), on) for on in (False, True))
            ratios.append(quick / slow)
            print(f"{plain.name:30}{slow:10.2f}{quick:10.2f}{quick / slow:8.2f}", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    few, many = (cold(partial(many_terms, count)) for count in (10, 100))
    print(f"10 terms: {few:.1f} s; 100 terms: {many:.1f} s; ratio {many / few:.1f}")
