"""Models that PyMC rebuilds from other models."""

import numpy as np
import pymc as pm
from pymc.model.transform.optimization import freeze_dims_and_data

from tests.libraries.examples import COORDS, ROWS, arrays, column, noise, posterior
from tests.libraries.registry import model, workflow


@model
def confounded():
    with pm.Model(coords=COORDS) as m:
        health = pm.Normal("health", column("age", 0), dims="row")
        dose = pm.Normal("dose", health * pm.Normal("selection"), dims="row")
        mu = pm.Deterministic("mu", health + dose * pm.Normal("effect"), dims="row")
        pm.Normal("y", mu, observed=column("outcome", 1), dims="row")
    return m


@model
def intervened():
    return pm.do(confounded(), {"dose": np.ones(ROWS)})


@model
def conditioned():
    return pm.observe(confounded(), {"dose": noise(2)})


@model
def frozen_data():
    return freeze_dims_and_data(confounded(), dims=[], data=["age"])


def _predict(changed, trace):
    options = {"var_names": ["y"], "random_seed": 1, "progressbar": False}
    return arrays(pm.sample_posterior_predictive(trace, changed, **options).posterior_predictive)


@workflow
def prediction_after_do():
    return _predict(intervened(), posterior(confounded()))


@workflow
def prediction_after_do_on_one_site():
    with pm.Model(coords={"site": ["only"]}) as m:
        mu = pm.Normal("mu", dims="site")
        pm.Normal("y", mu, observed=pm.Data("outcome", [0.5], dims="site"), dims="site")
    return _predict(pm.do(m, {"mu": [100.0]}), posterior(m))
