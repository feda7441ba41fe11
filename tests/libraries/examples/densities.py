"""Densities that PyMC derives from a graph: time series, mixtures, censoring."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import collect_default_updates

from tests.libraries.examples import COORDS, COUNTS, ROWS, column, noise
from tests.libraries.registry import model


def _walk(start, sigma, size):
    def step(last, sigma):
        new = pm.Normal.dist(last, sigma)
        return new, collect_default_updates([new], inputs=[last, sigma])

    path, _ = pytensor.scan(step, outputs_info=[start], non_sequences=[sigma], n_steps=ROWS)
    return path


def _scanned_walks(series):
    with pm.Model(coords=COORDS | {"series": range(series)}) as m:
        start, sigma = pm.Normal("start", dims="series"), pm.HalfNormal("sigma")
        paths = pm.Data("paths", noise(0, ROWS, series), dims=("row", "series"))
        pm.CustomDist("y", start, sigma, dist=_walk, observed=paths, dims=("row", "series"))
    return m


@model
def scan_of_two_series():
    return _scanned_walks(2)


@model
def scan_of_one_series():
    return _scanned_walks(1)


@model
def autoregression():
    with pm.Model(coords=COORDS) as m:
        rho, first = pm.Normal("rho", 0, 0.3, dims="feature"), pm.Normal.dist(shape=2)
        pm.AR("y", rho, ar_order=2, init_dist=first, observed=column("series", 0), dims="row")
    return m


@model
def stochastic_volatility():
    with pm.Model(coords=COORDS) as m:
        step = pm.HalfNormal("step", 0.3)
        level = pm.GaussianRandomWalk("v", 0, step, init_dist=pm.Normal.dist(), dims="row")
        pm.Normal("y", column("x", 0), pt.exp(level), observed=column("gain", 1), dims="row")
    return m


@model
def normal_mixture():
    with pm.Model(coords=COORDS) as m:
        weights = pm.Dirichlet("w", np.ones(3), dims="group")
        mu = pm.Normal("mu", pm.Data("centres", [-1.0, 0.0, 1.0], dims="group"), dims="group")
        sigma = pm.HalfNormal("sigma", dims="group")
        pm.NormalMixture("y", weights, mu, sigma, observed=column("outcome", 1), dims="row")
    return m


@model
def zero_inflated_counts():
    with pm.Model(coords=COORDS) as m:
        rate = pt.exp(pm.Normal("b", 0, 0.3, dims="row") * column("x", 0))
        count = pm.Data("count", COUNTS, dims="row")
        pm.ZeroInflatedPoisson("y", pm.Beta("psi", 2, 2), rate, observed=count, dims="row")
    return m


@model
def mixture_by_switch():
    def either(flag, mu, size):
        return pt.switch(flag, pm.Normal.dist(mu, size=size), pm.Laplace.dist(-mu, 1, size=size))

    with pm.Model(coords=COORDS) as m:
        flag = pm.Data("flag", COUNTS > 1, dims="row")
        mu = pm.Normal("b") * column("x", 0)
        pm.CustomDist("y", flag, mu, dist=either, observed=column("outcome", 1), dims="row")
    return m


@model
def censored_outcomes():
    with pm.Model(coords=COORDS) as m:
        latent = pm.Normal.dist(pm.Normal("b", dims="row") * column("x", 0), pm.HalfNormal("sigma"))
        limit = pm.Data("limit", np.full(ROWS, 0.4), dims="row")
        seen = pm.Data("seen", np.minimum(noise(1), 0.4), dims="row")
        pm.Censored("y", latent, lower=None, upper=limit, observed=seen, dims="row")
    return m


@model
def truncated_outcomes():
    with pm.Model(coords=COORDS) as m:
        latent = pm.Logistic.dist(pm.Normal("b") * column("x", 0), 1)
        floor = pm.Data("floor", noise(1) - 1, dims="row")
        pm.Truncated("y", latent, lower=floor, observed=column("outcome", 1), dims="row")
    return m


@model
def shifted_and_scaled():
    def lognormal(shift, scale, size):
        return pt.exp(shift + scale * pm.Normal.dist(size=size))

    with pm.Model(coords=COORDS) as m:
        shift, scale = pm.Normal("b") * column("x", 0), pm.Gamma("scale", 4, 4, dims="row")
        size = pm.Data("size", np.exp(noise(1)), dims="row")
        pm.CustomDist("y", shift, scale, dist=lognormal, observed=size, dims="row")
    return m
