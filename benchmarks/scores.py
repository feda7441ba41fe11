"""Time `scores`, from a model to each observation's score and the Hessian, for ten times the rows.

Run `python -m benchmarks scores` (about a minute). The models have 5 predictors and 20 centred
groups, with all data in `pm.Data`. Times are CPU times of one call, with its compilation. The first
call for each model has an empty cache, and the second reuses the code.
"""

import time

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pytensor_bcast as pb
from pytensor_bcast.compiler.runtime import cache

ROWS, FEATURES, GROUPS = (4_000, 40_000), 5, 20

#: Each takes the linear predictor, a positive parameter and the observations.
LIKELIHOODS = {
    "Normal": lambda eta, s, **y: pm.Normal("y", eta, s, **y),
    "Student-t": lambda eta, s, **y: pm.StudentT("y", 4, mu=eta, sigma=s, **y),
    "Bernoulli": lambda eta, s, **y: pm.Bernoulli("y", logit_p=eta, **y),
    "Binomial": lambda eta, s, **y: pm.Binomial("y", 3, logit_p=eta, **y),
    "Poisson": lambda eta, s, **y: pm.Poisson("y", pt.exp(eta), **y),
    "Negative binomial": lambda eta, s, **y: pm.NegativeBinomial("y", pt.exp(eta), s, **y),
    "Softmax": lambda eta, s, **y: pm.Categorical("y", logit_p=eta[:, None] * [0, 1, 2], **y),
    "Mixture": lambda eta, s, **y: pm.NormalMixture(
        "y", [0.3, 0.7], eta[:, None] * [1, -1], s, **y
    ),
}


def data(rows):
    rng = np.random.default_rng(0)
    return {
        "x": rng.normal(size=(rows, FEATURES)),
        "group": rng.integers(GROUPS, size=rows),
        "outcome": rng.integers(2, size=rows),
    }


def measure(likelihood):
    """Yield the seconds that the scores and the Hessian take, for each number of rows."""
    with pm.Model() as model:
        x, group, outcome = (pm.Data(name, value) for name, value in data(ROWS[0]).items())
        beta, scale = pm.Normal("beta", shape=FEATURES), pm.HalfNormal("scale")
        effect = pm.Normal("effect", 0, scale, shape=GROUPS)
        likelihood(x @ beta + effect[group], scale, observed=outcome)
    point = {"beta": np.full(FEATURES, 0.1), "effect": np.linspace(-1, 1, GROUPS), "scale": 1.0}
    cache.clear()  # The benchmarks have a cache of their own.
    for rows in ROWS:
        pm.set_data(data(rows), model)
        start = time.process_time()
        pb.scores(model, point)
        yield f"{time.process_time() - start:.2f} s"


def main() -> None:
    list(measure(LIKELIHOODS["Normal"]))  # Imports are not counted.
    print(f"| Likelihood | {ROWS[0]:,} rows, empty cache | {ROWS[1]:,} rows, warm cache |")
    print("|---|---|---|")
    for name, likelihood in LIKELIHOODS.items():
        print(f"| {name} |", " | ".join(measure(likelihood)), "|", flush=True)
