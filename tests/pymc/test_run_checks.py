"""Sampling raises early on stale data and misfit dims, and errors name the variable and line."""

import pickle
from importlib import import_module

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pymc.pytensorf import PointFunc
from scipy import stats

from tests.modes import JAX, LAZY, NUMBA
from tests.pymc.helpers import QUIET, refused

FIVE = np.arange(5.0)


def trace(**values):
    def dims(name, value):
        return ["chain", "draw", *(f"{name}_{i}" for i in range(np.ndim(value)))]

    return xr.Dataset(
        {name: (dims(name, v), np.array(v)[None, None]) for name, v in values.items()},
        {"chain": [0], "draw": [0]},
    )


def predict(model, **kwargs):
    return pm.sample_posterior_predictive(trace(b=2.0), model, progressbar=False, **kwargs)


def regression(x=FIVE, y=FIVE):
    with pm.Model(coords={"obs": range(5)}) as model:
        mean = pm.Normal("b") * pm.Data("x", x, dims="obs") + pm.Data("offset", FIVE, dims="obs")
        mean = pm.Deterministic("mu", mean, dims="obs")
        pm.Normal("y", mean, 1e-9, observed=pm.Data("data", y, dims="obs"), dims="obs")
    return model


FORWARD = {
    "deterministics": lambda m: pm.compute_deterministics(trace(b=2.0), model=m, progressbar=False),
    "prior": lambda m: pm.sample_prior_predictive(1, m),
    "posterior": predict,
    "predictions": lambda m: predict(m, predictions=True),
    "arrays": lambda m: predict(m, return_inferencedata=False),
    "draw": lambda m: pm.draw(m["y"]),
    "draw an expression": lambda m: pm.draw([m["mu"] + 1]),
}


@pytest.mark.parametrize("name", FORWARD)
def test_a_stale_predictor_raises(name):
    with refused("`x`", "`obs`", "length 1", "length 5", "set_data", __file__):
        FORWARD[name](regression(x=[1.0]))


def test_a_stale_predictor_raises_in_the_log_likelihood():
    idata = pm.sample(1, tune=0, chains=1, model=regression(), **QUIET)
    with refused("`x`", "`obs`", "length 1", "length 5", "set_data", __file__):
        pm.compute_log_likelihood(idata, model=regression(x=[1.0]), progressbar=False)


@pytest.mark.parametrize("y", [[0.0], [0.0, 0.0]])
def test_stale_observations_are_ignored(y):
    model = regression(y=y)
    assert_allclose(predict(model, predictions=True).predictions["y"][0, 0], 3 * FIVE, atol=1e-6)
    assert_allclose(FORWARD["deterministics"](model)["mu"][0, 0], 3 * FIVE)
    assert pm.draw(model["y"]).shape == (5,)
    with refused("`y`", "length 5"):  # Stock loses this run, to the group `observed_data`.
        predict(model)


def test_a_gp_predicts_at_one_point_despite_stale_observations():
    with pm.Model() as model:
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
        gp.marginal_likelihood("y", pm.Data("x", [[1.0]]), FIVE, pm.math.exp(pm.Normal("b")))
    assert predict(model, predictions=True).predictions["y"].shape == (1, 1, 1)


def test_stale_data_that_is_not_used_is_ignored():
    model = regression(x=[1.0])
    assert pm.draw(model["b"]).shape == ()
    assert predict(model, var_names=["b"], return_inferencedata=False)["b"].size == 1


def misfit(n):
    with pm.Model(coords={"obs": range(5), "other": range(n)}) as model:
        a = pm.Normal("a", dims="other")
        pm.Deterministic("twice", 2 * a, dims="obs")
        pm.Normal("y", a.sum(), observed=0.0)
    return model


def jax_sampler(model):
    pytest.importorskip("numpyro")
    import_module("pymc.sampling.jax").sample_numpyro_nuts(model=model)


SAMPLERS = {
    "nuts": lambda m: pm.sample(model=m, **QUIET),
    "slice": lambda m: pm.sample(model=m, step=pm.Slice(model=m), **QUIET),
    "nutpie": lambda m: pm.sample(model=m, nuts_sampler="nutpie"),
    "numpyro": lambda m: pm.sample(model=m, nuts_sampler="numpyro"),
    "smc": lambda m: pm.sample_smc(model=m),
    "jax directly": jax_sampler,
    "nutpie directly": lambda m: pytest.importorskip("nutpie").compile_pymc_model(m),
    "fit": lambda m: pm.fit(model=m),
    "deterministics": lambda m: pm.compute_deterministics(trace(a=[0.0]), model=m),
    "predictive": lambda m: pm.sample_posterior_predictive([{}], m, var_names=["twice"]),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("n", [1, 3])
def test_a_variable_that_does_not_fit_its_dims_stops_the_run(name, n):
    with refused("`twice`", "`obs`", f"length {n}", "length 5", 'pm.Deterministic("twice"'):
        SAMPLERS[name](misfit(n))


@pytest.mark.parametrize(
    "options", [{"var_names": ["a"]}, {"idata_kwargs": {"dims": {"twice": ["other"]}}}]
)
def test_a_misfit_that_is_not_recorded_on_its_dim_stops_no_run(options):
    idata = pm.sample(2, tune=0, chains=1, model=misfit(3), **QUIET, **options)
    assert idata.posterior["a"].shape == (1, 2, 3)


def test_prior_sampling_warns_of_misfit_dims_as_on_stock():
    with pytest.warns(UserWarning, match="Incompatible coordinate length"):
        assert pm.sample_prior_predictive(1, misfit(3)).prior["twice"].shape == (1, 1, 3)


def test_unused_data_that_xarray_would_refuse_stops_the_run():
    with regression():
        pm.Data("spare", [1.0, 2.0], dims="obs")
        with refused("`spare`", "`obs`", "length 2", "length 5"):
            pm.sample(**QUIET)


def test_a_fault_that_only_draws_have_does_not_stop_a_sampler():
    with pm.Model(coords={"one": [0]}):
        pm.NormalMixture("y", [0.2, 0.3, 0.5], pm.Normal("mu", dims="one"), 1, observed=FIVE)
        assert pm.sample(2, tune=0, chains=1, **QUIET).posterior["mu"].shape == (1, 2, 1)


def short_mean(b):
    pm.Normal("y", b * pm.Data("given", FIVE[:3]), observed=FIVE)


def short_scale(b):
    pm.StudentT("y", nu=3, mu=b, sigma=pm.Data("given", FIVE[1:]), observed=pm.Data("data", FIVE))


def short_component(b):
    pm.ZeroInflatedPoisson("y", 0.5, pm.math.exp(b * pm.Data("given", FIVE[:3])), observed=FIVE)


def short_bound(b):
    pm.Censored("y", pm.Normal.dist(b), lower=pm.Data("given", FIVE[:3]), upper=None, observed=FIVE)


def column(b):
    pm.Normal("y", b * pm.Data("given", FIVE), observed=FIVE[:, None])


def bad_product(b):
    pm.Normal("y", pm.Data("given", np.ones((5, 2))) @ (b * pm.Data("w", FIVE)), observed=FIVE)


def bad_index(b):
    pm.Normal("y", (b * pm.Data("w", FIVE))[pm.Data("given", np.arange(1, 6))], observed=FIVE)


def bad_matrix(b):
    pm.MvNormal("y", b, pm.Data("given", np.eye(3)), observed=FIVE)


def built(mistake):
    with pm.Model() as model:
        mistake(pm.Normal("b"))
    return model, ("`y`", "given", f'{__file__}", line {mistake.__code__.co_firstlineno + 1}')


IN_THE_GRAPH = [short_mean, short_scale, short_component, short_bound]


@pytest.mark.parametrize("mistake", [*IN_THE_GRAPH, bad_product, bad_index, bad_matrix])
def test_an_error_names_the_variable_and_the_line(mistake):
    model, words = built(mistake)
    for run in (model.point_logps, lambda: pm.sample(model=model, **QUIET)):
        with pytest.raises(IndexError if mistake is bad_index else ValueError) as caught:
            run()
        assert all(word in str(caught.value).partition("Apply node")[0] for word in words)


@pytest.mark.parametrize("mistake", IN_THE_GRAPH)
def test_the_log_density_graph_names_the_variable_and_the_line(mistake, specialize):
    model, words = built(mistake)
    with refused(*words):
        pytensor.function(model.value_vars, model.logp())(1.0)
    if mistake is not short_component:  # PyMC's rewrites before `grad` lose that node's origin.
        with refused(*words):
            pytensor.function(model.value_vars, model.dlogp())(1.0)
    with refused(*words):
        model.compile_dlogp()({"b": 1.0})


@pytest.mark.parametrize("mode", [NUMBA, JAX], ids=["numba", "jax"])
def test_an_error_names_the_variable_on_compiled_back_ends(mode):
    if mode is JAX:
        pytest.importorskip("jax")
    model, words = built(short_mean)
    with refused(*words):
        pytensor.function(model.value_vars, model.logp(), mode=mode)(1.0)


def test_a_column_of_observations_in_an_array_is_named():
    model, words = built(column)
    with refused(*words, "(n, 1)"):
        pm.draw(model["y"])
    try:
        logp = pytensor.function(model.value_vars, model.logp())(1.0)
    except ValueError as error:
        assert all(word in str(error) for word in words)
        assert "checkparametervalue" not in str(error)
    else:  # PyMC 5 stretches a declared 1.
        assert_allclose(logp, stats.norm.logpdf(FIVE[:, None], FIVE).sum() + stats.norm.logpdf(1))


def test_a_transformed_variable_goes_by_its_own_name():
    with pm.Model(coords={"two": range(2)}) as model:
        pm.Normal("y", 0, pm.HalfNormal("s", dims="two"), observed=FIVE)
    with refused("`y`", "`s`"):
        pytensor.function(model.value_vars, model.logp())([0.0, 0.0])


def test_a_compiled_function_is_pickled_without_its_model():
    function = pickle.loads(cloudpickle.dumps(misfit(1).compile_logp(mode=LAZY)))
    assert type(function) is PointFunc
    assert_allclose(function({"a": [0.0]}), 2 * stats.norm.logpdf(0))
