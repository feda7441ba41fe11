"""PyMC models with one mean for three rows, and a healthy one."""

import os
from contextlib import suppress

os.environ["PYTENSOR_FLAGS"] = "cxx=,linker=vm"

import numpy as np
import pymc as pm

COORDS = {"row": range(3), "one": range(1), "two": range(2)}

with pm.Model(coords=COORDS) as model:
    theta = pm.Flat("theta", dims="one")
    error, effect = pm.Data("error", [1.0, 2.0, 2.0]), pm.Data("effect", [4.0, 8.0, 0.0])
    pm.Normal("y", theta, error, observed=effect, dims="row")  # likelihood
print(model.logp_dlogp_function(ravel_inputs=True)(np.zeros(1), extra_vars={}))
print(pm.compile([theta], model["y"], random_seed=1)([0.0]))

with pm.Model(coords=COORDS) as model:
    theta, x = pm.Flat("theta", dims="one"), pm.Data("x", [1.0, 2.0, 2.0])
    pm.Normal("y", (theta * x / x).sum(), observed=1.0)  # parameter
print(model.compile_logp()({"theta": [0.0]}), model.compile_dlogp()({"theta": [0.0]}))

with pm.Model(coords=COORDS) as model:
    theta, x = pm.Normal("theta", dims="one"), pm.Data("x", [1.0, 2.0, 2.0])
    pm.Potential("p", (theta * x).sum())  # nutpie
with suppress(ImportError):
    import nutpie

    nutpie.compile_pymc_model(model)

with pm.Model(coords=COORDS):
    a, s = pm.Normal("a", dims="row"), pm.HalfNormal("s", dims="row")
    x = pm.Data("x", [1.0, 2.0, 2.0], dims="row")
    pm.Normal("z", dims=("row", "two"), transform=pm.distributions.transforms.ZeroSumTransform([0]))
    pm.Normal("y", a * x, s, observed=[4.0, 8.0, 0.0], dims="row")
    options = {"nuts_sampler": "pymc", "compute_convergence_checks": False, "progressbar": False}
    trace = pm.sample(3, tune=3, chains=2, cores=2, random_seed=1, **options)
    draws = pm.sample_posterior_predictive(trace, random_seed=2, progressbar=False)
print(trace.posterior["a"].values, draws.posterior_predictive["y"].values)
