"""Gaussian processes."""

import numpy as np
import pymc as pm

from tests.libraries.examples import COORDS, COUNTS, ROWS, column, noise
from tests.libraries.registry import model


def _places():
    return pm.Data("place", noise(0, ROWS, 2), dims=("row", "feature"))


@model
def marginal_gp():
    with pm.Model(coords=COORDS) as m:
        kernel = pm.gp.cov.ExpQuad(2, ls=pm.Gamma("scale", 4, 4, dims="feature"))
        gp = pm.gp.Marginal(cov_func=kernel)
        gp.marginal_likelihood("y", _places(), column("outcome", 1), sigma=0.5, dims="row")
    return m


@model
def latent_gp():
    with pm.Model(coords=COORDS) as m:
        kernel = pm.HalfNormal("height", 0.5) ** 2 * pm.gp.cov.Matern52(2, ls=1.5)
        f = pm.gp.Latent(cov_func=kernel).prior("f", _places(), dims="row")
        pm.Poisson("y", pm.math.exp(f), observed=pm.Data("count", COUNTS, dims="row"), dims="row")
    return m


@model
def hilbert_space_gp():
    with pm.Model(coords=COORDS | {"basis": range(5)}) as m:
        time = pm.Data("time", np.linspace(-1, 1, ROWS), dims="row")
        kernel = pm.gp.cov.ExpQuad(1, ls=pm.Gamma("scale", 4, 4))
        gp = pm.gp.HSGP(m=[5], L=[2.0], cov_func=kernel)
        f = gp.prior("f", time[:, None], hsgp_coeffs_dims="basis", gp_dims="row")
        pm.Normal("y", f, observed=column("outcome", 1), dims="row")
    return m
