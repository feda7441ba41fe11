"""Time the stages of a whole analysis, on stock PyMC and accelerated, each in a fresh process.

    python -m benchmarks.analysis [--json FILE] [--draws N] [module:function ...]

A function returns a model, a tuple that starts with one, or its own stages by name. By default, two
PyMC models run, and one each in Bambi and pymc-marketing if those are installed. The caches start
empty. Each side then fits again in a second process, with the cache that its first one has left.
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
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from statistics import geometric_mean
from typing import Any

from benchmarks import posteriors

#: The stages that make up one analysis. The imports are this package and those in `pm.sample`.
ANALYSIS = ("imports", "build", "fit", "prior", "log_likelihood", "deterministics", "predictions")
#: The alternatives to its fit follow.
STAGES = (*ANALYSIS, "find_MAP", "advi")
#: Sums of stages, which get rows of their own.
TOTALS = {
    "imports + fit": ANALYSIS[:3],
    "imports + fit again": ("imports again", "build again", "fit again"),
    "analysis": ANALYSIS,
}
#: The default analyses, and the package that each needs.
MODELS = {"radon": "pymc", "counts": "pymc", "panel": "bambi", "media_mix": "pymc_marketing"}

Stages = Mapping[str, Callable[[], Any]]


def kept(fits: list, fit: Any) -> Any:
    fits.append(fit)
    return fit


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
        "fit": lambda: kept(fits, model.fit(random_seed=0, progressbar=False)),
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


def stages_of(model: Any, draws: int | None = None) -> Stages:
    """Return the stages that a PyMC model has. Those after the fit need it."""
    import pymc as pm

    quiet, fits = {"model": model, "progressbar": False}, []
    steps = {"draws": draws, "tune": draws} if draws else {}
    stages = {
        "prior": lambda: pm.sample_prior_predictive(model=model, random_seed=0),
        "fit": lambda: kept(fits, pm.sample(random_seed=0, **steps, **quiet)),
        "log_likelihood": lambda: pm.compute_log_likelihood(fits[0], **quiet),
        "deterministics": lambda: pm.compute_deterministics(fits[0].posterior, **quiet),
        "predictions": lambda: pm.sample_posterior_predictive(fits[0], random_seed=0, **quiet),
        "find_MAP": lambda: pm.find_MAP(seed=0, **quiet),
        "advi": lambda: pm.fit(10_000, random_seed=0, **quiet),
    }
    needs = {"log_likelihood": model.observed_RVs, "deterministics": model.deterministics}
    return {name: stage for name, stage in stages.items() if needs.get(name, True)}


def run_side(builder: str, is_ours: bool, names: Sequence[str], draws: int | None) -> dict:
    """Return the seconds of each stage in this process, or None if it fails, and the posterior."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    import_module("pymc")
    start = time.perf_counter()
    if is_ours:
        import_module("pytensor_bcast").enable(accelerate=True)
    import_module("nutpie" if find_spec("nutpie") else "arviz")
    seconds: dict[str, float | None] = {"imports": time.perf_counter() - start}
    built = resolve_name(builder)()
    built = built[0] if isinstance(built, tuple) else built
    stages = built if isinstance(built, Mapping) else stages_of(built, draws)
    results = {}
    for name in (name for name in names if name in stages):
        start = time.perf_counter()
        try:
            results[name] = stages[name]()
            seconds[name] = time.perf_counter() - start
        except Exception as error:  # A flat prior has no draws, and ADVI can diverge.
            print(f"{name}: {error!r:.200}", file=sys.stderr)
            seconds[name] = None
    return {"seconds": seconds, "posterior": posteriors.summary(results["fit"].posterior.data_vars)}


def in_fresh_process(arguments: Sequence[str], cache: str) -> dict[str, Any]:
    flags = [flag for flag in os.environ.get("PYTENSOR_FLAGS", "").split(",") if flag]
    flags = [*(flag for flag in flags if "compiledir" not in flag), f"base_compiledir={cache}"]
    command = [sys.executable, "-m", "benchmarks.analysis", *arguments]
    environment = {**os.environ, "PYTENSOR_FLAGS": ",".join(flags)}
    return json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])


def compare(builder: str, draws: int | None) -> dict[str, Any]:
    """Print one model's times. Return stock's and ours by stage, and how the posteriors differ."""
    rows, fits = {}, []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        for suffix, names in [("", STAGES), (" again", ANALYSIS[:3])]:
            common = [builder, f"--draws={draws or 0}", "--stages", *names, "--side"]
            sides = [in_fresh_process([*common, s], f"{cache}/{s}") for s in ("stock", "ours")]
            stock, ours = (side["seconds"] for side in sides)
            if failed := [name for name in stock if stock[name] and not ours[name]]:
                print(f"{builder}: {failed} fail only with ours")
            rows |= {n + suffix: (stock[n], ours[n]) for n in stock if stock[n] and ours[n]}
            fits = fits or [side["posterior"] for side in sides]
    for total, names in TOTALS.items():
        rows[total] = tuple(map(sum, zip(*(rows[n] for n in names if n in rows), strict=True)))
    print(f"\n{builder}\n{'':<20}{'stock, s':>10}{'ours, s':>10}{'ratio':>8}")
    for name, (before, after) in rows.items():
        print(f"{name:<20}{before:10.2f}{after:10.2f}{after / before:8.2f}")
    errors, sizes = posteriors.distances(*fits), [round(posteriors.least_ess(x)) for x in fits]
    print(f"{len(errors)} means differ by at most {max(errors):.1f} errors; least ESS {sizes}")
    return {"seconds": rows, "errors": errors, "least ESS": sizes}


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.analysis", description=__doc__)
    models = [f"benchmarks.analysis:{name}" for name, needs in MODELS.items() if find_spec(needs)]
    parser.add_argument("models", nargs="*", default=models, metavar="module:function")
    parser.add_argument("--draws", type=int, help="tune and draw so many steps, not the default")
    parser.add_argument("--json", type=Path, help="also add the figures to this file")
    parser.add_argument("--side", choices=("stock", "ours"), help="run one side in this process")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=STAGES, help="with --side")
    options = parser.parse_args(arguments)
    if options.side:
        is_ours = options.side == "ours"
        print(json.dumps(run_side(options.models[0], is_ours, options.stages, options.draws)))
        return
    table = json.loads(options.json.read_text()) if options.json and options.json.exists() else {}
    for builder in options.models:
        table[builder] = compare(builder, options.draws)
        if options.json:
            options.json.write_text(json.dumps(table))
    print(f"\n{'over all models':<24}{'geometric mean':>16}{'worst':>8}")
    results = [row["seconds"] for row in table.values()]
    for name in dict.fromkeys(name for rows in results for name in rows):
        found = [rows[name][1] / rows[name][0] for rows in results if name in rows]
        print(f"{name:<24}{geometric_mean(found):16.2f}{max(found):8.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
