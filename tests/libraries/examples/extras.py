"""pymc-extras: marginalisation, state space models and the Laplace approximation."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc_extras as pmx
import pytensor.tensor as pt
from pymc_extras.marginal import recover
from pymc_extras.statespace import structural

from tests.libraries.examples import COORDS, ROWS, arrays, column, noise, posterior
from tests.libraries.examples.regressions import poisson_with_exposure
from tests.libraries.registry import model, workflow


@model
def marginal_bernoulli():
    with pm.Model(coords=COORDS) as m:
        z = pm.Bernoulli("z", pm.Beta("p", 2, 3), dims="row")
        pm.Normal("y", z + column("x", 0), observed=column("outcome", 1), dims="row")
    return pmx.marginalize(m, ["z"])


@model
def marginal_categorical():
    with pm.Model(coords=COORDS) as m:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3), shape=3, dims="group"), dims="row")
        mu = pm.Normal("slope", dims="group")[z] * column("x", 0)
        pm.Normal("y", mu, observed=column("outcome", 1), dims="row")
    return pmx.marginalize(m, ["z"])


@model
def marginal_markov_chain():
    with pm.Model(coords=COORDS) as m:
        stay = pm.Beta("stay", 4, 2)
        moves = pt.stack([[stay, 1 - stay], [0.3, 0.7]])
        first = pm.Categorical.dist([0.5, 0.5])
        state = pmx.DiscreteMarkovChain("state", P=moves, init_dist=first, dims="row")
        pm.Normal("y", state * column("x", 0), observed=column("outcome", 1), dims="row")
    return pmx.marginalize(m, ["state"])


@model
def marginal_conjugate():
    with pm.Model(coords=COORDS) as m:
        latent = pm.Normal("latent", pm.Normal("b") * column("x", 0), dims="row")
        mu = latent + column("offset", 2)
        pm.Normal("y", mu, pm.HalfNormal("sigma"), observed=column("outcome", 1), dims="row")
    return pmx.marginalize(m, ["latent"])


@workflow
def recovered_marginals():
    m = marginal_bernoulli()
    return arrays(recover(posterior(m), model=m, random_seed=1).posterior)


@model
def local_level():
    space = structural.LevelTrend(order=1, innovations_order=1) + structural.MeasurementError("e")
    space = space.build(verbose=False)
    series = pd.DataFrame({"data": noise(0).cumsum()}, pd.date_range("2020-01-01", periods=ROWS))
    with pm.Model(coords=space.coords) as m:
        dims = space.param_dims
        pm.Deterministic("P0", pt.eye(1) * pm.Gamma("spread", 4, 4), dims=dims["P0"])
        pm.Normal("initial_level_trend", dims=dims["initial_level_trend"])
        pm.HalfNormal("sigma_level_trend", dims=dims["sigma_level_trend"])
        pm.HalfNormal("sigma_e")
        space.build_statespace_graph(series)
    return m


@workflow
def laplace_approximation():
    options = {"freeze_model": False, "random_seed": 1, "progressbar": False}
    return arrays(pmx.fit_laplace(model=poisson_with_exposure(), draws=4, **options).posterior)
