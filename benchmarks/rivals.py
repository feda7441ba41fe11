"""Time the way from a model to its posterior, and one gradient, beside NumPyro and Stan.

    python -m benchmarks.rivals [model ...]

It needs `numpyro`, `cmdstanpy` and a CmdStan that has compiled a model before. Each side is a fresh
process with an empty cache, and its imports are not timed. It tunes for 1,000 steps and makes 1,000
draws in each of two chains, one chain after the other.
"""

import argparse
import logging
import os
import tempfile
import time
import timeit
from collections.abc import Sequence
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import posteriors

STEPS, CHAINS, GRADIENTS = 1000, 2, 200
INDICES = ("group", "who", "what")

#: The seconds to the posterior, those of one gradient, and the draws.
Result = tuple[float, float, dict[str, Any]]


def pymc_model(name: str) -> Any:
    from benchmarks.models import MODELS

    build, rows = MODELS[name]
    return build(np.random.default_rng(0), rows)


def data_of(name: str) -> dict[str, Any]:
    model = pymc_model(name)
    data = {x.name: x.get_value() for x in model.data_vars}
    return data | {dim: len(labels) for dim, labels in model.coords.items()}


def seconds_per_gradient(calls: Any) -> float:
    return min(timeit.repeat(calls, number=1, repeat=20)) / GRADIENTS


def ours(name: str, folder: str) -> Result:
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
    import nutpie  # noqa: F401
    import pymc as pm

    import pytensor_bcast
    from benchmarks.first_draw import from_nutpie

    pytensor_bcast.enable(accelerate=True)
    start, model = time.perf_counter(), pymc_model(name)
    options = {"chains": CHAINS, "cores": 1, "random_seed": 0, "progressbar": False}
    posterior = pm.sample(STEPS, tune=STEPS, model=model, **options).posterior
    wait, (*_, calls) = time.perf_counter() - start, from_nutpie(model, model.initial_point())
    draws = {rv.name: posterior[rv.name].values for rv in model.free_RVs}
    return wait, seconds_per_gradient(lambda: calls(GRADIENTS)), draws


def numpyro(name: str, folder: str) -> Result:
    import jax
    from numpyro import enable_x64
    from numpyro.infer import MCMC, NUTS, util

    from benchmarks.rival_models import RIVALS

    enable_x64()
    model, data, key = RIVALS[name].numpyro, data_of(name), jax.random.key(0)
    options = {"num_chains": CHAINS, "chain_method": "sequential", "progress_bar": False}
    start, mcmc = (
        time.perf_counter(),
        MCMC(NUTS(model), num_warmup=STEPS, num_samples=STEPS, **options),
    )
    mcmc.run(key, **data)
    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    wait, info = time.perf_counter() - start, util.initialize_model(key, model, model_kwargs=data)

    def step(point: Any, _: None) -> Any:
        value, gradient = jax.value_and_grad(info.potential_fn)(point)
        return jax.tree.map(lambda x, g: x - 1e-9 * g, point, gradient), value

    calls = jax.jit(lambda point: jax.lax.scan(step, point, length=GRADIENTS)[1])
    return wait, seconds_per_gradient(lambda: calls(info.param_info.z).block_until_ready()), draws


def stan(name: str, folder: str) -> Result:
    from cmdstanpy import CmdStanModel

    from benchmarks.rival_models import RIVALS

    data, blocks, source = data_of(name), RIVALS[name], Path(folder, "model.stan")
    data |= {key: data[key] + 1 for key in INDICES if key in data}
    data |= {"N": data["row"], "seen_from_1": data["seen"] + 1}
    source.write_text(
        f"data {{ int N; {blocks.data} }} parameters {{ {blocks.parameters} }}"
        f'model {{ profile("model") {{ {blocks.model} }} }}'
    )
    options = {"iter_warmup": STEPS, "iter_sampling": STEPS, "chains": CHAINS, "parallel_chains": 1}
    options |= {"seed": 0, "show_progress": False, "save_profile": True, "output_dir": folder}
    start, model = time.perf_counter(), CmdStanModel(stan_file=source, stanc_options={"O1": True})
    found = model.sample(data, **options).stan_variables()
    wait = time.perf_counter() - start
    profile = np.genfromtxt(min(Path(folder).glob("*profile*")), delimiter=",", names=True)
    draws = {key: x.reshape(CHAINS, STEPS, -1) for key, x in found.items()}
    return wait, float(profile["total_time"] / profile["autodiff_calls"]), draws


def run_side(side: Any, name: str) -> tuple[float, float, posteriors.Summary]:
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        wait, gradient, draws = side(name, folder)
    return wait, gradient, posteriors.summary(draws)


def main(arguments: Sequence[str] | None = None) -> None:
    from benchmarks.rival_models import RIVALS

    parser = argparse.ArgumentParser(prog="python -m benchmarks.rivals", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="model", help=", ".join(RIVALS))
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print(f"{'':<30}{'posterior, s':>14}{'gradient, µs':>14}{'least ESS':>11}{'most errors':>13}")
    for name in parser.parse_args(arguments).models or RIVALS:
        first = None
        for side in (ours, numpyro, stan):
            with get_context("spawn").Pool(1) as pool:
                wait, gradient, found = pool.apply(run_side, (side, name))
            errors = max(posteriors.distances(first := first or found, found))
            figures = f"{wait:14.2f}{gradient * 1e6:14.1f}{posteriors.least_ess(found):11.0f}"
            print(f"{name:<20}{side.__name__:<10}{figures}{errors:13.1f}", flush=True)


if __name__ == "__main__":
    main()
