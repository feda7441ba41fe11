"""Ten common PyMC models, written with `dims` and `pm.Data`, on simulated data."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, softmax

Rng = np.random.Generator


def _model(**lengths: int) -> pm.Model:
    return pm.Model(coords={name: range(n) for name, n in lengths.items()})


def varying_intercepts(rng: Rng, rows: int) -> pm.Model:
    group, x = rng.integers(85, size=rows), rng.normal(size=rows)
    y = rng.normal(rng.normal(size=85)[group] + 0.7 * x, 0.5)
    with _model(row=rows, county=85) as model:
        group, x = pm.Data("group", group, dims="row"), pm.Data("x", x, dims="row")
        z = pm.Normal("z", dims="county")
        a = pm.Deterministic("a", pm.Normal("mu") + pm.HalfNormal("tau") * z, dims="county")
        mean = a[group] + pm.Normal("b") * x
        seen = pm.Data("seen", y, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=seen, dims="row")
    return model


def logistic(rng: Rng, rows: int) -> pm.Model:
    x = rng.normal(size=(rows, 8))
    y = rng.binomial(1, expit(x @ rng.normal(0, 0.5, 8) - 0.3))
    with _model(row=rows, predictor=8) as model:
        x = pm.Data("x", x, dims=("row", "predictor"))
        logit = pm.Normal("a") + x @ pm.Normal("b", dims="predictor")
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("seen", y, dims="row"), dims="row")
    return model


def grouped_poisson(rng: Rng, rows: int) -> pm.Model:
    group, x = rng.integers(40, size=rows), rng.normal(size=rows)
    y = rng.poisson(np.exp(rng.normal(1, 0.5, 40)[group] + 0.3 * x))
    with _model(row=rows, site=40) as model:
        group, x = pm.Data("group", group, dims="row"), pm.Data("x", x, dims="row")
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), dims="site")
        rate = pt.exp(a[group] + pm.Normal("b") * x)
        pm.Poisson("y", rate, observed=pm.Data("seen", y, dims="row"), dims="row")
    return model


def binomial(rng: Rng, rows: int) -> pm.Model:
    dose, trials = rng.normal(size=rows), rng.integers(5, 60, size=rows)
    y = rng.binomial(trials, expit(0.4 + 0.9 * dose))
    with _model(row=rows) as model:
        dose, trials = pm.Data("dose", dose, dims="row"), pm.Data("trials", trials, dims="row")
        p = pm.math.invlogit(pm.Normal("a") + pm.Normal("b") * dose)
        pm.Binomial("y", trials, p, observed=pm.Data("seen", y, dims="row"), dims="row")
    return model


def student_t(rng: Rng, rows: int) -> pm.Model:
    x = rng.normal(size=rows)
    y = 1 + 2 * x + np.exp(0.3 * x) * rng.standard_t(4, size=rows)
    with _model(row=rows) as model:
        x = pm.Data("x", x, dims="row")
        pm.StudentT(
            "y",
            nu=pm.Gamma("nu", 2, 0.1),
            mu=pm.Normal("a") + pm.Normal("b") * x,
            sigma=pt.exp(pm.Normal("c") + pm.Normal("d") * x),
            observed=pm.Data("seen", y, dims="row"),
            dims="row",
        )
    return model


def normal_mixture(rng: Rng, rows: int) -> pm.Model:
    y = rng.normal(rng.choice([-3.0, 0.0, 4.0], size=rows))
    with _model(row=rows, component=3) as model:
        pm.NormalMixture(
            "y",
            w=pm.Dirichlet("w", np.ones(3), dims="component"),
            mu=pm.Normal("mu", 0, 5, dims="component"),
            sigma=pm.HalfNormal("sigma", 2, dims="component"),
            observed=pm.Data("seen", y, dims="row"),
            dims="row",
        )
    return model


def item_response(rng: Rng, rows: int) -> pm.Model:
    people = rows // 25
    person, item = np.divmod(np.arange(people * 25), 25)
    y = rng.binomial(1, expit(rng.normal(size=people)[person] - rng.normal(size=25)[item]))
    with _model(row=len(y), person=people, item=25) as model:
        person, item = pm.Data("who", person, dims="row"), pm.Data("what", item, dims="row")
        gap = pm.Normal("ability", dims="person")[person] - pm.Normal("level", dims="item")[item]
        logit = pm.LogNormal("slope", 0, 0.5, dims="item")[item] * gap
        pm.Bernoulli("y", logit_p=logit, observed=pm.Data("seen", y, dims="row"), dims="row")
    return model


def multinomial_logit(rng: Rng, rows: int) -> pm.Model:
    x = rng.normal(size=(rows, 5))
    y = rng.multinomial(1, softmax(x @ rng.normal(size=(5, 4)), axis=-1)).argmax(-1)
    with _model(row=rows, predictor=5, choice=4) as model:
        x = pm.Data("x", x, dims=("row", "predictor"))
        score = pm.Normal("a", dims="choice") + x @ pm.Normal("b", dims=("predictor", "choice"))
        seen = pm.Data("seen", y, dims="row")
        pm.Categorical("y", pm.math.softmax(score, axis=-1), observed=seen, dims="row")
    return model


def saturation_curves(rng: Rng, rows: int) -> pm.Model:
    spend = rng.gamma(2, 0.5, size=(rows, 6))
    y = rng.normal(1 + (spend**1.5 / (1 + spend**1.5)).sum(-1), 0.3)
    with _model(row=rows, channel=6) as model:
        spend = pm.Data("spend", spend, dims=("row", "channel"))
        slope, half = (
            pm.Gamma("slope", 3, 2, dims="channel"),
            pm.Gamma("half", 2, 2, dims="channel"),
        )
        hill = spend**slope / (half**slope + spend**slope)
        mean = pm.Normal("base") + (pm.HalfNormal("top", dims="channel") * hill).sum(-1)
        seen = pm.Data("seen", y, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=seen, dims="row")
    return model


def small_network(rng: Rng, rows: int) -> pm.Model:
    x = rng.normal(size=(rows, 4))
    y = rng.normal(np.sin(x[:, 0]) * x[:, 1], 0.2)
    with _model(row=rows, feature=4, unit=16) as model:
        x = pm.Data("x", x, dims=("row", "feature"))
        weights = pm.Normal("w", dims=("feature", "unit"))
        hidden = pt.tanh(x @ weights + pm.Normal("b", dims="unit"))
        mean = hidden @ pm.Normal("v", dims="unit") + pm.Normal("c")
        seen = pm.Data("seen", y, dims="row")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=seen, dims="row")
    return model


#: Each model, and its number of observations.
MODELS: dict[str, tuple[Callable[[Rng, int], pm.Model], int]] = {
    "varying intercepts": (varying_intercepts, 5000),
    "logistic": (logistic, 5000),
    "grouped Poisson": (grouped_poisson, 4000),
    "binomial": (binomial, 2000),
    "Student-t": (student_t, 3000),
    "normal mixture": (normal_mixture, 2000),
    "item response": (item_response, 10000),
    "softmax": (multinomial_logit, 2000),
    "saturation curves": (saturation_curves, 500),
    "small network": (small_network, 1000),
}
