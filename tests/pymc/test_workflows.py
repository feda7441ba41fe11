"""Each workflow gives what the twin gives: the same model, with its data broadcast beforehand."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.optimization import freeze_dims_and_data
from pymc.pytensorf import collect_default_updates
from scipy import stats

from tests.graphs import stock
from tests.pymc.helpers import EFFECTS, ERRORS, MEAN, QUIET, SD, assert_like_twin, pooled, refused

AT = {"theta": np.array([5.0])}


@pytest.mark.core
def test_density_and_derivatives_equal_the_twins(specialize):
    model = pooled()
    assert_allclose(model.compile_logp()(AT), stats.norm.logpdf(EFFECTS, 5, ERRORS).sum())
    assert_allclose(model.compile_dlogp()(AT), [(MEAN - 5) / SD**2])
    assert_allclose(model.compile_d2logp(negate_output=False)(AT), [[-(SD**-2)]])


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:`find_MAP` will")
def test_find_map_on_a_model_that_stretches():
    assert_allclose(pm.find_MAP(model=pooled(), progressbar=False)["theta"], [MEAN], rtol=1e-4)


def test_debug_on_a_model_that_stretches(capsys):
    pooled().debug()
    assert "No problems found" in capsys.readouterr().out


@pytest.mark.core
def test_set_data_changes_what_stretches(specialize):
    with pm.Model() as model:
        x, scale = pm.Data("x", ERRORS), pm.Data("scale", ERRORS)
        pm.Normal("y", pm.Flat("b") * x, scale, observed=EFFECTS)
    logp, dlogp = model.compile_logp(), model.compile_dlogp()
    for x, scale in [(ERRORS, ERRORS), ([2.0], ERRORS), (ERRORS, [3.0]), ([2.0], [3.0])] * 2:
        pm.set_data({"x": x, "scale": scale}, model)
        x, scale = np.array(x), np.array(scale)
        assert_allclose(logp({"b": 1.0}), stats.norm.logpdf(EFFECTS, x, scale).sum())
        assert_allclose(dlogp({"b": 1.0}), [(x * (EFFECTS - x) / scale**2).sum()])


@pytest.mark.core
def test_predictives_and_log_likelihood():
    model = pooled(pm.Normal)
    prior = pm.sample_prior_predictive(200, model=model, random_seed=1)
    assert prior.prior["theta"].dims == ("chain", "draw", "group")
    assert list(prior.prior["group"].values) == ["all"]
    draws = prior.prior_predictive["y"]
    assert draws.dims == ("chain", "draw", "school")
    residuals = ((draws.values - prior.prior["theta"].values) / ERRORS)[0]
    assert_allclose(np.cov(residuals.T), np.eye(8), atol=0.35)

    trace = pm.sample(5, tune=0, chains=1, model=model, **QUIET)
    predicted = pm.sample_posterior_predictive(trace, model=model, progressbar=False)
    assert predicted.posterior_predictive["y"].sizes == {"chain": 1, "draw": 5, "school": 8}
    pm.compute_log_likelihood(trace, model=model, progressbar=False)
    found = trace.log_likelihood["y"]
    assert list(found["school"].values) == list("ABCDEFGH")
    assert_allclose(found, stats.norm.logpdf(EFFECTS, trace.posterior["theta"].values, ERRORS))


@pytest.mark.core
def test_do_observe_and_freeze(specialize):
    expected = stats.norm.logpdf(EFFECTS, 5, ERRORS).sum()
    prior = stats.norm.logpdf(5)
    model = pooled(pm.Normal)
    assert_allclose(pm.do(model, {"theta": [5.0]}).compile_logp()({}), expected)
    assert_allclose(pm.observe(model, {"theta": [5.0]}).compile_logp()({}), expected + prior)
    for options in ({}, {"dims": []}, {"data": []}):
        frozen = freeze_dims_and_data(model, **options)
        assert_allclose(frozen.compile_logp()(AT), expected + prior)
        assert_allclose(frozen.compile_dlogp()(AT), [(MEAN - 5) / SD**2 - 5])


def test_frozen_model_keeps_its_cache_and_its_checks():
    from pymc.model.transform import optimization

    if not hasattr(optimization, "freeze_model"):
        pytest.skip("This PyMC has no FrozenModel.")
    with pm.Model(coords={"school": range(8)}) as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", [1.0], dims="school"), observed=EFFECTS)
    frozen = optimization.freeze_model(model)
    assert frozen.logp() is frozen.logp()
    with refused("`x`", "`school`"):
        frozen.point_logps()
    pm.set_data({"x": np.ones(8)}, frozen)
    assert_allclose(frozen.compile_logp()({"b": 0.0}), stats.norm.logpdf([0, *EFFECTS]).sum())


def test_advi_with_minibatches():
    data = np.random.default_rng(0).normal(3, 1, 200)

    def fit(scale):
        with pm.Model(coords={"group": ["all"]}):
            mu = pm.Normal("mu", 0, 10, dims="group", shape=None if len(scale) == 1 else 1)
            batch = pm.Minibatch(data, batch_size=20)
            pm.Normal("y", mu, pm.Data("scale", scale), observed=batch, total_size=200)
            optimizer = pm.adam(learning_rate=0.1)
            return pm.fit(300, obj_optimizer=optimizer, random_seed=1, progressbar=False)

    found = fit([1.0])
    with stock():
        expected = fit(np.ones(20))
    assert_allclose(found.mean.eval(), [data.mean()], atol=0.3)
    assert_allclose(found.hist, expected.hist)


@pytest.mark.core
def test_interval_whose_bounds_stretch(specialize):
    def build(n):
        with pm.Model(coords={"unit": range(3), "group": ["all"]}) as model:
            top = pm.HalfNormal("top", dims="group", shape=None if n == 1 else 1)
            low = pm.Data("low", [-1.0] * n)
            pm.Uniform("u", low, top, dims="unit")
            pm.TruncatedNormal("t", top, lower=low, upper=top + 1, dims="unit")
            pm.Truncated("g", pm.Logistic.dist(top), lower=low, dims="unit")
        return model

    assert_like_twin(build(1), lambda: build(3))


@pytest.mark.core
def test_multivariate_normal_with_a_mean_of_length_one(specialize):
    def build(n):
        with pm.Model() as model:
            mean = pm.Normal("b") + pm.Data("mean", [0.5] * n)
            pm.MvNormal("free", mean, pm.Data("cov", np.eye(3) + 1))
            pm.MvNormal("y", mean, model["cov"], observed=pm.Data("data", np.eye(3)[:2]))
        return model

    assert_like_twin(build(1), lambda: build(3))


def test_zero_sum_normal_with_one_scale(specialize):
    def build(n):
        with pm.Model(coords={"row": range(3), "level": range(4)}) as model:
            scale = pm.HalfNormal("s") * pm.Data("scale", [2.0] * n)
            pm.ZeroSumNormal("z", scale[:, None], dims=("row", "level"))
        return model

    assert_like_twin(build(1), lambda: build(3))


def test_imputation_with_a_stretched_parameter(specialize):
    def build(n):
        with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
            mean = pm.Normal("b") * pm.Data("x", [2.0] * n)
            pm.Normal("y", mean, observed=[1.0, np.nan, 3.0])
            pm.MvNormal("v", mean, np.eye(3) + 1, observed=[1.0, np.nan, 3.0])
        return model

    assert_like_twin(build(1), lambda: build(3))


def autoregression(rho, sigma, start, size):
    def step(last, rho, sigma):
        draw = pm.Normal.dist(rho * last, sigma)
        return draw, collect_default_updates([draw])

    return pytensor.scan(step, outputs_info=start, non_sequences=[rho, sigma], n_steps=4)[0]


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("n_series", [1, 3])
def test_custom_distribution_on_scan(n_series, specialize):
    data = np.random.default_rng(0).normal(size=(4, n_series))
    with pm.Model(coords={"group": ["all"]}) as model:
        rho = pm.Normal("rho", dims="group")
        parameters = rho, pm.Data("sigma", [2.0]), pm.Data("start", np.ones(n_series))
        y = pm.CustomDist("y", *parameters, dist=autoregression, observed=pm.Data("data", data))
    last = np.vstack([np.ones(n_series), data[:-1]])
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    logp, gradient = function(np.array([0.5]))
    assert_allclose(logp, stats.norm.logpdf(0.5) + stats.norm.logpdf(data, last / 2, 2).sum())
    assert_allclose(gradient, [-0.5 + (last * (data - last / 2)).sum() / 4])
    assert pm.draw(y).shape == data.shape


def test_joined_draws_with_stretched_parameters(specialize):
    mean, sd = pytensor.shared(np.array([1.0])), pytensor.shared(np.array([1.0, 2.0]))
    rv = pt.concatenate([pm.Normal.dist(mean, sd), pt.exp(pm.Normal.dist(0, sd) + mean)])
    expected = [
        *stats.norm.logpdf([1, 2], 1, [1, 2]),
        *stats.lognorm.logpdf([3, 4], [1, 2], 0, np.e),
    ]
    assert_allclose(pm.logp(rv, [1.0, 2.0, 3.0, 4.0]).eval(), expected)


@pytest.mark.core
@pytest.mark.filterwarnings("ignore:The `pymc.dims` module", "ignore:xtensor module is")
def test_named_dims_stay_strict(specialize):
    import pymc.dims as pmd

    with pm.Model(coords={"school": range(8)}) as model:
        x = pmd.Data("x", ERRORS, dims="school")
        effect = pmd.Normal("effect", dims="school")
        pmd.Normal("y", effect * x, observed=pmd.Data("data", EFFECTS, dims="school"))
    logp, point = model.compile_logp(), model.initial_point()
    assert_allclose(logp(point), stats.norm.logpdf([*np.zeros(8), *EFFECTS]).sum())
    model["x"].set_value(np.ones(1))
    with refused("1", "8"):
        logp(point)
    with refused("1", "8"):
        model.compile_dlogp()(point)
