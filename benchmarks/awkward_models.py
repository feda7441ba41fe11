"""PyMC models that give SIMD loops little to work with: tiny, ragged, serial or scattered."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.models import Rng


def coin(rng: Rng, rows: int) -> pm.Model:
    with pm.Model() as model:
        pm.Binomial("heads", rows, pm.Beta("p", 2, 2), observed=rng.binomial(rows, 0.6))
    return model


def many_scalars(rng: Rng, rows: int) -> pm.Model:
    with pm.Model() as model:
        level = pm.Normal("start")
        for i in range(rows):
            level = pm.Normal(f"level{i}", level, pm.HalfNormal(f"step{i}"))
        pm.Normal("y", level, observed=rng.normal())
    return model


def ragged_studies(rng: Rng, rows: int) -> pm.Model:
    with pm.Model() as model:
        effects, sigma = pm.Normal("effect", pm.Normal("mu"), shape=rows), pm.HalfNormal("sigma")
        for i in range(rows):
            pm.Normal(f"y{i}", effects[i], sigma, observed=rng.normal(size=3 + 2 * i))
    return model


def ordered_ratings(rng: Rng, rows: int) -> pm.Model:
    with pm.Model() as model:
        cuts = pm.Normal("cuts", np.arange(4), transform=pm.distributions.transforms.ordered)
        eta = pm.Normal("b") * rng.normal(size=rows)
        pm.OrderedLogistic("y", eta, cuts, compute_p=False, observed=rng.integers(5, size=rows))
    return model


def summed_walk(rng: Rng, rows: int) -> pm.Model:
    with pm.Model() as model:
        level = pt.cumsum(pm.HalfNormal("step") * pm.Normal("z", shape=rows))
        pm.Normal("y", level, pm.HalfNormal("sigma"), observed=rng.normal(size=rows).cumsum())
    return model


def sparse_pairs(rng: Rng, rows: int) -> pm.Model:
    first, second = rng.integers(rows // 3, size=(2, rows))
    with pm.Model() as model:
        skill = pm.Normal("skill", shape=rows // 3)
        pm.Normal("margin", skill[first] - skill[second], observed=rng.normal(size=rows))
    return model


def wide_regression(rng: Rng, rows: int) -> pm.Model:
    x = rng.normal(size=(rows, 500))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Laplace("b", 0, 1, shape=500), observed=x[:, 0])
    return model


#: Each model, and its number of observations or parts.
AWKWARD: dict[str, tuple[Callable[[Rng, int], pm.Model], int]] = {
    "coin": (coin, 20),
    "many scalars": (many_scalars, 8),
    "ragged studies": (ragged_studies, 8),
    "ordered ratings": (ordered_ratings, 50),
    "summed walk": (summed_walk, 1000),
    "sparse pairs": (sparse_pairs, 6000),
    "wide regression": (wide_regression, 200),
}
