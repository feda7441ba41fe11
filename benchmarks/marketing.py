"""Time the log density and gradient of pymc-marketing's media mix models, over stock Numba's.

    python -m benchmarks.marketing [model ...]

Each model has a fresh process, in which both sides compile with an empty cache and are then timed
in turns.
"""

import argparse
import os
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from statistics import geometric_mean
from typing import Any
from unittest.mock import patch

import numpy as np

WEEKS, CHANNELS, CONTROLS = 156, [f"channel_{i}" for i in range(5)], ["price", "holiday"]
#: Each model's adstock, its saturation, and its number of regions.
MODELS = {
    "national": ("GeometricAdstock", "LogisticSaturation", 0),
    "regional": ("GeometricAdstock", "MichaelisMentenSaturation", 6),
    "delayed": ("DelayedAdstock", "HillSaturation", 0),
}


def build(name: str) -> Any:
    """Return a PyMC model of three years of sales, with controls and a yearly season."""
    import pandas as pd
    from pymc_marketing import mmm

    adstock, saturation, regions = MODELS[name]
    rng, levels = np.random.default_rng(0), {"week": pd.date_range("2022", periods=WEEKS, freq="W")}
    if regions:
        levels["region"] = [f"region_{i}" for i in range(regions)]
    table = pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)
    table[CHANNELS] = rng.lognormal(size=(len(table), len(CHANNELS)))
    table[CONTROLS] = rng.normal(size=(len(table), len(CONTROLS)))
    sales = np.tanh(table[CHANNELS]).sum(axis=1) + rng.normal(5, 0.3, len(table))
    mix = mmm.MMM(
        date_column="week",
        channel_columns=CHANNELS,
        control_columns=CONTROLS,
        target_column="sales",
        dims=tuple(levels)[1:],
        adstock=getattr(mmm, adstock)(l_max=8),
        saturation=getattr(mmm, saturation)(),
        yearly_seasonality=2,
    )
    mix.build_model(table, sales.rename("sales"))
    return mix.model


def compiled(model: Any, point: dict[str, np.ndarray]) -> tuple[Any, np.ndarray, float]:
    """Return the function that PyMC's NUTS calls, an argument, and the wait for a first result."""
    x = np.concatenate([point[variable.name].ravel() for variable in model.value_vars])
    x = x + np.random.default_rng(0).normal(0, 0.1, x.shape)
    start = time.process_time()
    wrapper = model.logp_dlogp_function(ravel_inputs=True, initial_point=point, mode="NUMBA")
    function = wrapper._pytensor_function
    function.trust_input = True
    function(x)
    return function, x, time.process_time() - start


def seconds_per_call(functions: Sequence[Callable], x: np.ndarray) -> np.ndarray:
    timers = [timeit.Timer("f(x)", globals={"f": f, "x": x}) for f in functions]
    return np.min([[timer.timeit(100) / 100 for timer in timers] for _ in range(30)], axis=0)


def compare(name: str) -> tuple[float, float]:
    """Print one model's times, and return the ratios for compiling and for a call."""
    import pytensor_bcast

    warnings.simplefilter("ignore")
    model = build(name)
    point = model.initial_point(0)
    with pytensor_bcast.enabled(accelerate=True):
        ours, x, our_wait = compiled(model, point)
    with pytensor_bcast.disabled():
        stock, _, wait = compiled(build(name), point)
    for result, expected in zip(ours(x), stock(x), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-8)
    call, our_call = seconds_per_call([stock, ours], x) * 1e6
    print(
        f"{name:<10}{wait:10.2f}{our_wait:8.2f}{our_wait / wait:8.2f}"
        f"{call:14.1f}{our_call:8.1f}{our_call / call:8.2f}",
        flush=True,
    )
    return our_wait / wait, our_call / call


def in_fresh_process(name: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={cache}"
        with patch.dict(os.environ, PYTENSOR_FLAGS=flags), get_context("spawn").Pool(1) as pool:
            return pool.apply(compare, [name])


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.marketing", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="model", help=", ".join(MODELS))
    names = parser.parse_args(arguments).models or MODELS
    print(f"{'':<10}{'compile, s':>26}{'gradient, µs':>30}")
    print(f"{'':<10}{'stock':>10}{'ours':>8}{'ratio':>8}{'stock':>14}{'ours':>8}{'ratio':>8}")
    waits, calls = zip(*map(in_fresh_process, names), strict=True)
    print(f"{'mean':<10}{geometric_mean(waits):26.2f}{geometric_mean(calls):30.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
