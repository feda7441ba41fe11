"""A value that a density stretches in a potential: an error if dims prove it, or one warning."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import stats

from pytensor_bcast import StretchWarning
from tests.pymc.helpers import refused

X = np.arange(4.0)
DENSITIES = {
    "logp": (lambda mu, v: pm.logp(pm.Normal.dist(mu), v), stats.norm.logpdf),
    "logcdf": (lambda mu, v: pm.logcdf(pm.Normal.dist(mu), v), stats.norm.logcdf),
    "derived": (
        lambda mu, v: pm.logp(pm.Normal.dist(pm.modelcontext(None)["x"] - 1) + 1, v),
        stats.norm.logpdf,
    ),
    "mixture": (
        lambda mu, v: pm.logp(pm.Mixture.dist([0.5] * 2, [pm.Normal.dist(mu) for _ in "ab"]), v),
        stats.norm.logpdf,
    ),
}


def scored(density, value, dims=None):
    """The prior's log-density is 0 at ``b = 1``."""
    with pm.Model(coords={"obs": range(4), "one": [0]}) as model:
        mu = pm.Normal("b", 1, (2 * np.pi) ** -0.5) * pm.Data("x", X, dims="obs")
        pm.Potential("p", density(mu, pm.Data("value", value, dims=dims)))
    return model


@pytest.mark.parametrize("name", DENSITIES)
def test_one_dim_on_two_axes_raises(name):
    model = scored(DENSITIES[name][0], X[:, None], ("obs", "one"))
    for each in (model, model.copy(), freeze_dims_and_data(model)):
        with refused("`p`", "`value`", "`obs`", "length 1", "length 4", 'pm.Potential("p"'):
            each.compile_dlogp()({"b": 1.0})


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize("value", [X[:1], X[:, None]], ids=["one", "column"])
def test_a_stretched_value_without_dims_runs_and_warns_once(name, value):
    density, closed_form = DENSITIES[name]
    model = scored(density, value)
    with pytest.warns(StretchWarning, match="`p`.*`value`.*4 times") as seen:
        logp = model.compile_logp()
        model.dlogp()
    assert [each.filename for each in seen] == [__file__]
    assert_allclose(logp({"b": 1.0}), closed_form(value, X).sum())


@pytest.mark.parametrize(
    ("prepare", "value", "dims"),
    [
        (lambda v: v, X, "obs"),
        (lambda v: v[:, None], X, "obs"),
        (lambda v: v[0], X[:1], None),
        (lambda v: pt.broadcast_to(v, (4,)), X[:1], None),
    ],
)
def test_a_declared_broadcast_of_the_value_gives_no_warning(prepare, value, dims):
    model = scored(lambda mu, v: pm.logp(pm.Normal.dist(mu), prepare(v)), value, dims)
    expected = stats.norm.logpdf(prepare(pt.constant(value)).eval(), X).sum()
    with warnings.catch_warnings(action="error"):
        assert_allclose(model.compile_logp()({"b": 1.0}), expected)


def test_a_stretched_parameter_gives_no_warning():
    model = scored(lambda value, mu: pm.logp(pm.Normal.dist(mu), value), [1.0], "one")
    with warnings.catch_warnings(action="error"):
        assert_allclose(model.compile_logp()({"b": 1.0}), stats.norm.logpdf(X, 1).sum())


def test_one_observation_for_a_sparse_gp_warns():
    with pm.Model() as model:
        gp = pm.gp.MarginalApprox(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        gp.marginal_likelihood("y", X[:, None], X[:2, None], pm.Data("value", [1.0]), 1.0)
    with pytest.warns(StretchWarning, match="loglik_y`.*`value`"):
        model.logp()
