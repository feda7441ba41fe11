"""Constrained variables."""

import numpy as np
import pymc as pm
from pymc.distributions import transforms

from tests.libraries.examples import COORDS, GROUP, ROWS, column, noise
from tests.libraries.registry import model


@model
def zero_sum_effects():
    with pm.Model(coords=COORDS) as m:
        effect = pm.ZeroSumNormal("effect", pm.HalfNormal("spread"), dims="group")
        mu = effect[pm.Data("member", GROUP, dims="row")] * column("x", 0)
        pm.Normal("y", mu, observed=column("outcome", 1), dims="row")
    return m


@model
def zero_sum_on_the_first_axis():
    with pm.Model(coords=COORDS) as m:
        pm.Normal("effect", dims=("level", "feature"), transform=transforms.ZeroSumTransform([0]))
    return m


@model
def simplex_weights():
    with pm.Model(coords=COORDS) as m:
        prior = pm.Data("prior", np.arange(1.0, 5), dims="level")
        share = pm.Dirichlet("share", prior * pm.Gamma("mass", 4, 2), dims=("group", "level"))
        votes = pm.Data(
            "votes", [[1, 2, 3, 0], [0, 0, 5, 1], [2, 2, 1, 1]], dims=("group", "level")
        )
        pm.Multinomial("y", 6, share, observed=votes, dims=("group", "level"))
    return m


@model
def ordered_cutpoints():
    with pm.Model(coords=COORDS) as m:
        centres = pm.Data("centres", [-1.0, 0.0, 1.0], dims="group")
        cuts = pm.Normal("cuts", centres, 0.1, dims="group", transform=transforms.ordered)
        eta = pm.Normal("b") * column("x", 0)
        grade = pm.Data("grade", np.arange(ROWS) % 4, dims="row")
        pm.OrderedLogistic("y", eta, cuts, observed=grade, dims="row", compute_p=False)
    return m


@model
def bounds_from_data():
    with pm.Model(coords=COORDS) as m:
        low = column("low", 0)
        inside = pm.Uniform("inside", low, low + pm.Gamma("width", 4, 2, dims="row"), dims="row")
        pm.Laplace("y", inside, 1, observed=column("outcome", 1), dims="row")
    return m


@model
def correlated_outcomes():
    with pm.Model(coords=COORDS) as m:
        chol, _, _ = pm.LKJCholeskyCov("cov", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        mu = column("x", 0)[:, None] * pm.Normal("b", dims="feature")
        pairs = pm.Data("pairs", noise(1, ROWS, 2), dims=("row", "feature"))
        pm.MvNormal("y", mu, chol=chol, observed=pairs, dims=("row", "feature"))
    return m
