"""Time the stages of a whole analysis, on stock PyMC and accelerated, each in a fresh process.

    python -m benchmarks.analysis [--warm] [--stages STAGE ...] [module:function ...]

A function returns a model, a tuple that starts with one, or its own stages by name. By default, two
PyMC models run, and one each in Bambi and pymc-marketing if those are installed. The caches start
empty. With `--warm`, each side then runs again in a second process.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pkgutil import resolve_name
from statistics import geometric_mean
from typing import Any

#: The stages that make up one analysis, and those that are alternatives to its fit.
ANALYSIS = ("build", "prior", "fit", "log_likelihood", "deterministics", "predictions")
STAGES = (*ANALYSIS, "find_MAP", "advi")
#: The default analyses, and the package that each needs.
MODELS = {"radon": "pymc", "counts": "pymc", "panel": "bambi", "media_mix": "pymc_marketing"}

Stages = Mapping[str, Callable[[], object]]


def radon() -> Any:
    import numpy as np

    from benchmarks.models import varying_intercepts

    return varying_intercepts(np.random.default_rng(0), 919)


def counts() -> Any:
    import numpy as np

    from benchmarks.models import grouped_poisson

    return grouped_poisson(np.random.default_rng(0), 500)


def panel() -> Stages:
    """A regression with an intercept and a slope for each subject, in Bambi."""
    import bambi
    import numpy as np
    import pandas as pd

    rng, subject, day = np.random.default_rng(0), *np.divmod(np.arange(180), 10)
    y = rng.normal(rng.normal(250, 25, 18)[subject] + rng.normal(10, 6, 18)[subject] * day, 25)
    data = pd.DataFrame({"y": y, "day": day, "subject": subject.astype(str)})
    model, fits = bambi.Model("y ~ day + (day | subject)", data), []
    return {
        "build": model.build,
        "prior": lambda: model.prior_predictive(random_seed=0),
        "fit": lambda: fits.append(model.fit(random_seed=0, progressbar=False)),
        "log_likelihood": lambda: model.compute_log_likelihood(fits[0]),
        "predictions": lambda: model.predict(fits[0], kind="response", random_seed=0),
    }


def media_mix() -> Stages:
    """Three years of weekly sales with two channels and a season, in pymc-marketing."""
    import numpy as np
    import pandas as pd
    import pymc as pm
    from pymc_marketing.mmm import MMM, GeometricAdstock, LogisticSaturation

    rng, weeks = np.random.default_rng(0), np.arange(156)
    data = pd.DataFrame(rng.gamma(1, size=(156, 2)), columns=["radio", "print"])
    effect = np.tanh(data.ewm(alpha=0.6).mean() / 2) @ [3, 2] + np.sin(weeks * 2 * np.pi / 52) / 2
    sales = pd.Series(rng.normal(4 + effect, 0.3), name="sales")
    data["week"] = pd.date_range("2022-01-03", periods=156, freq="7D")
    mix = MMM(
        date_column="week",
        channel_columns=["radio", "print"],
        target_column="sales",
        adstock=GeometricAdstock(l_max=8),
        saturation=LogisticSaturation(),
        yearly_seasonality=2,
    )
    quiet = {"random_seed": 0, "progressbar": False}
    return {
        "build": lambda: mix.build_model(data, sales),
        "prior": lambda: mix.sample_prior_predictive(data, sales, random_seed=0),
        "fit": lambda: mix.fit(data, sales, **quiet),
        "log_likelihood": lambda: pm.compute_log_likelihood(
            mix.idata, model=mix.model, progressbar=False
        ),
        "predictions": lambda: mix.sample_posterior_predictive(data, **quiet),
    }


def stages_of(model: Any) -> Stages:
    """Return the stages that a PyMC model has. Those after the fit need it."""
    import pymc as pm

    quiet, fits = {"model": model, "progressbar": False}, []
    stages = {
        "prior": lambda: pm.sample_prior_predictive(model=model, random_seed=0),
        "fit": lambda: fits.append(pm.sample(random_seed=0, **quiet)),
        "log_likelihood": lambda: pm.compute_log_likelihood(fits[0], **quiet),
        "deterministics": lambda: pm.compute_deterministics(fits[0].posterior, **quiet),
        "predictions": lambda: pm.sample_posterior_predictive(fits[0], random_seed=0, **quiet),
        "find_MAP": lambda: pm.find_MAP(seed=0, **quiet),
        "advi": lambda: pm.fit(10_000, random_seed=0, **quiet),
    }
    needs = {"log_likelihood": model.observed_RVs, "deterministics": model.deterministics}
    return {name: stage for name, stage in stages.items() if needs.get(name, True)}


def run_side(builder: str, is_ours: bool, names: Sequence[str]) -> dict[str, float | None]:
    """Return the seconds that each stage takes in this process, or None if it fails."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if is_ours:
        import pytensor_bcast

        pytensor_bcast.enable(accelerate=True)
    built = resolve_name(builder)()
    built = built[0] if isinstance(built, tuple) else built
    stages = built if isinstance(built, Mapping) else stages_of(built)
    seconds: dict[str, float | None] = {}
    for name in (name for name in stages if name in names):
        start = time.perf_counter()
        try:
            stages[name]()
            seconds[name] = time.perf_counter() - start
        except Exception as error:  # A flat prior has no draws, and ADVI can diverge.
            print(f"{name}: {error!r:.200}", file=sys.stderr)
            seconds[name] = None
    return seconds


def in_fresh_process(builder: str, side: str, names: Sequence[str], cache: str) -> dict[str, Any]:
    flags = [flag for flag in os.environ.get("PYTENSOR_FLAGS", "").split(",") if flag]
    flags = [*(flag for flag in flags if "compiledir" not in flag), f"base_compiledir={cache}"]
    command = [sys.executable, "-m", "benchmarks.analysis", builder, "--side", side]
    environment = {**os.environ, "PYTENSOR_FLAGS": ",".join(flags)}
    output = subprocess.check_output([*command, "--stages", *names], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def compare(builder: str, names: Sequence[str], runs: Sequence[str]) -> dict[str, float]:
    """Print one model's times, and return the ratios of ours to stock's."""
    ratios = {}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for run in runs:
            stock, ours = (
                in_fresh_process(builder, side, names, os.path.join(cache, side))
                for side in ("stock", "ours")
            )
            rows = {name: (stock[name], ours[name]) for name in stock if stock[name] and ours[name]}
            if parts := [rows[name] for name in ANALYSIS if name in rows]:
                rows["analysis"] = tuple(map(sum, zip(*parts, strict=True)))
            print(f"\n{builder}, {run}\n{'':<16}{'stock, s':>10}{'ours, s':>10}{'ratio':>8}")
            for name, (before, after) in rows.items():
                ratios[f"{name}, {run}"] = after / before
                print(f"{name:<16}{before:10.2f}{after:10.2f}{after / before:8.2f}", flush=True)
            for name in stock.keys() - rows.keys():
                print(f"{name:<16}fails {'only with ours' if stock[name] else 'on stock'}")
    return ratios


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.analysis", description=__doc__)
    models = [f"benchmarks.analysis:{name}" for name, needs in MODELS.items() if find_spec(needs)]
    parser.add_argument("models", nargs="*", default=models, metavar="module:function")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES)
    parser.add_argument("--warm", action="store_true", help="also time a second process")
    parser.add_argument("--side", choices=("stock", "ours"), help="run one side in this process")
    options = parser.parse_args(arguments)
    if options.side:
        print(json.dumps(run_side(options.models[0], options.side == "ours", options.stages)))
        return
    runs = ("cold", "warm")[: 1 + options.warm]
    results = [compare(builder, options.stages, runs) for builder in options.models]
    print(f"\n{'over all models':<24}{'geometric mean':>16}{'worst':>8}")
    for name in dict.fromkeys(name for ratios in results for name in ratios):
        found = [ratios[name] for ratios in results if name in ratios]
        print(f"{name:<24}{geometric_mean(found):16.2f}{max(found):8.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
