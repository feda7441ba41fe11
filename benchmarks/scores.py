"""Time the gradient of each observation's log-likelihood, on Numba, for ten times the rows.

Run `python -m benchmarks scores`. The models have 5 predictors and 20 groups, with all data in
`pm.Data`. A time is the least CPU time of many calls, and memory is one call's peak.
"""

import time
import tracemalloc

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytensor.xtensor as ptx

import pytensor_bcast as pb

ROWS, FEATURES, GROUPS, REPEATS = (4_000, 40_000), 5, 20, 20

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
    """Yield the milliseconds and megabytes that the scores take, for each number of rows."""
    with pm.Model() as model:
        x, group, outcome = (pm.Data(name, value) for name, value in data(ROWS[0]).items())
        beta, z = pm.Normal("beta", shape=FEATURES), pm.Normal("z", shape=GROUPS)
        scale = pm.HalfNormal("scale")
        observed = likelihood(x @ beta + (scale * z)[group], scale, observed=outcome)
    [pointwise] = model.logp([observed], sum=False)
    *vectors, scalar = pb.grad(ptx.as_xtensor(pointwise, dims=("obs",)), model.value_vars)
    function = pm.compile(model.value_vars, [*vectors, scalar.values], mode="NUMBA")
    point = np.full(FEATURES, 0.1), np.linspace(-1, 1, GROUPS), 0.0
    for rows in ROWS:
        pm.set_data(data(rows), model)
        best = np.inf
        for _ in range(REPEATS):
            start = time.process_time()
            function(*point)
            best = min(best, time.process_time() - start)
        tracemalloc.start()
        function(*point)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield f"{1e3 * best:.2f} ms, {peak / 1e6:.1f} MB"


def main() -> None:
    print("| Likelihood |", " | ".join(f"{rows:,} rows" for rows in ROWS), "|")
    print("|---" * (1 + len(ROWS)) + "|")
    for name, likelihood in LIKELIHOODS.items():
        print(f"| {name} |", " | ".join(measure(likelihood)), "|", flush=True)
