"""Common regression models."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from tests.libraries.examples import COORDS, COUNTS, GROUP, ROWS, arrays, column, noise, posterior
from tests.libraries.registry import model, workflow


@model
def linear():
    with pm.Model(coords=COORDS) as m:
        x = pm.Data("x", noise(0, ROWS, 2), dims=("row", "feature"))
        mu = pm.Normal("intercept") + x @ pm.Normal("slope", dims="feature")
        mu = pm.Deterministic("mu", mu, dims="row")
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=column("outcome", 1), dims="row")
    return m


@model
def varying_slopes():
    with pm.Model(coords=COORDS) as m:
        group = pm.Data("member", GROUP, dims="row")
        level = pm.Normal("level_of", pm.Normal("mean"), dims="group")
        slope = pm.Normal("raw", dims="group") * pm.Exponential("spread", 1)
        mu = level[group] + slope[group] * column("x", 0)
        pm.StudentT("y", nu=4, mu=mu, observed=column("outcome", 1), dims="row")
    return m


@model
def poisson_with_exposure():
    with pm.Model(coords=COORDS) as m:
        x = pm.Data("x", noise(0, ROWS, 2), dims=("row", "feature"))
        exposure = pm.Data("exposure", 1.0 + GROUP, dims="row")
        rate = pt.exp((x * pm.Normal("slope", 0, 0.3, dims="feature")).sum(-1)) * exposure
        pm.Poisson("y", rate, observed=pm.Data("count", COUNTS, dims="row"), dims="row")
    return m


@model
def item_response():
    with pm.Model(coords=COORDS) as m:
        gap = pm.Normal("ability", dims="row")[:, None] - pm.Normal("difficulty", dims="level")
        answers = pm.Data("answers", (noise(0, ROWS, 4) > 0).astype(int), dims=("row", "level"))
        logit = pm.LogNormal("sharpness", 0, 0.3, dims="level") * gap
        pm.Bernoulli("y", logit_p=logit, observed=answers, dims=("row", "level"))
    return m


@model
def softmax_choice():
    with pm.Model(coords=COORDS) as m:
        x = pm.Data("x", noise(0, ROWS, 2), dims=("row", "feature"))
        utility = x @ pm.Normal("w", dims=("feature", "group")) + pm.Normal("b", dims="group")
        choice = pm.Data("choice", GROUP, dims="row")
        pm.Categorical("y", pt.special.softmax(utility, axis=-1), observed=choice, dims="row")
    return m


@model
def potential_on_data():
    with pm.Model(coords=COORDS) as m:
        x = column("x", 0)
        u = pm.Normal("u", pm.Normal("b", dims="row") * x, dims="row")
        pm.Potential("tilt", u * x)
    return m


@model
def missing_outcomes():
    with pm.Model(coords=COORDS) as m:
        mu = pm.Normal("b", dims="row") * column("x", 0)
        pm.Normal("y", mu, observed=np.where(GROUP == 1, np.nan, noise(1)), dims="row")
    return m


@workflow
def prediction_on_new_rows():
    with linear() as m:
        trace = posterior(m)
        pm.set_data({"x": noise(2, 5, 2), "outcome": np.zeros(5)}, coords={"row": range(5)})
        found = pm.sample_posterior_predictive(trace, random_seed=1, progressbar=False)
        pointwise = pm.compute_log_likelihood(trace, progressbar=False)
    return arrays(found.posterior_predictive) | {"pointwise": pointwise.log_likelihood["y"].values}


@workflow
def short_chain():
    options = {"nuts_sampler": "pymc", "progressbar": False, "compute_convergence_checks": False}
    trace = pm.sample(5, tune=5, chains=1, model=varying_slopes(), random_seed=1, **options)
    return arrays(trace.posterior)
