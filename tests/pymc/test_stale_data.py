"""Data forgotten at one row, or at odds with their dims, raise however the model is evaluated."""

import pickle

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import stats

from pytensor_bcast import StretchWarning, check
from tests.pymc.helpers import refused

pytestmark = pytest.mark.core
MANY = np.arange(5.0)


def regression(rows=(3, 3), dims=None):
    with pm.Model(coords={"obs": range(rows[0])}) as model:
        dose = pm.Data("dose", np.ones(rows[0]), dims=dims)
        age = pm.Data("age", np.full(rows[1], 10.0), dims=dims)
        mean = pm.Deterministic("mean", dose + age, dims=dims)
        pm.Normal("y", mean + pm.Normal("offset", 0, 1e-9), 1e-9, shape=dose.shape)
    return model


def prior_mean(model):
    return pm.sample_prior_predictive(2, model, ["mean"], return_inferencedata=False)["mean"][0]


def logp_at_zero(model):
    return -pm.logp(pm.Laplace.dist(model["mean"], 1), 0).eval() - np.log(2)


#: Each takes a model, and returns a function that computes its mean from the data as they are then.
ROUTES = {
    "eval": lambda model: model["mean"].eval,
    "function": lambda model: pytensor.function([], model["mean"]),
    "copied function": lambda model: pytensor.function([], model["mean"]).copy(),
    "compile_fn": lambda model: model.compile_fn(model["mean"], inputs=[], point_fn=False),
    "logp": lambda model: lambda: logp_at_zero(model),
    "draw": lambda model: lambda: pm.draw(model["y"]),
    "prior": lambda model: lambda: prior_mean(model),
    "copy": lambda model: lambda: model.copy()["mean"].eval(),
    "do": lambda model: lambda: pm.draw(pm.do(model, {"offset": 0.0})["y"]),
    "frozen": lambda model: lambda: prior_mean(freeze_dims_and_data(model)),
    "pickled": lambda model: lambda: pickle.loads(cloudpickle.dumps(model))["mean"].eval(),
}
every_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES.keys())


@every_route
def test_container_that_is_forgotten_at_one_row_raises(route, specialize):
    model = regression()
    mean = route(model)
    assert_allclose(mean(), [11] * 3)
    pm.set_data({"dose": [1.0], "age": [20.0]}, model)
    assert_allclose(mean(), [21])
    pm.set_data({"dose": MANY}, model)
    with refused("`age`", "length 1", "not updated", "pm.set_data"):
        mean()
    pm.set_data({"age": [20.0]}, model)
    assert_allclose(mean(), MANY + 20)
    pm.set_data({"dose": [1.0]}, model)
    pm.set_data({"dose": MANY}, model)
    with refused("`age`", "not updated"):
        mean()


ONE = {"dose": [1.0], "age": [10.0]}


@pytest.mark.parametrize(
    "rows, updates",
    [
        ((3, 3), [ONE, {"age": [10.0], "dose": MANY}]),
        ((3, 3), [ONE, {"dose": MANY, "age": [10.0]}]),
        ((3, 3), [{"age": [10.0]}, {"dose": MANY}]),
        ((3, 1), [{"dose": [1.0]}, {"dose": MANY}]),
    ],
)
def test_one_row_that_is_meant_stretches(rows, updates):
    model = regression(rows)
    for update in updates:
        pm.set_data(update, model)
    assert_allclose(pm.draw(model["y"]), MANY + 10)


@pytest.mark.parametrize(
    "rows, updates",
    [
        ((1, 1), []),
        ((3, 3), [{"age": [10.0]}, {"dose": [1.0]}]),
        ((3, 1), [{"age": np.ones(3)}, ONE]),
    ],
)
def test_forgotten_row_stops_check_and_the_density(rows, updates):
    model = regression(rows)
    for update in updates:
        pm.set_data(update, model)
    model["dose"].set_value(MANY)
    with refused("`age`", "not updated"):
        check(model)
    for each in (model, freeze_dims_and_data(model)):
        with refused("`age`", "not updated"):
            each.compile_logp()({"offset": 0.0, "y": MANY})


@every_route
@pytest.mark.parametrize("dim_length", [1, 5])
def test_data_that_contradict_their_dims_raise(route, dim_length, specialize):
    model = regression(dims="obs")
    mean = route(model)
    assert_allclose(mean(), [11] * 3)
    updates = [("age", [10.0]), ("dose", MANY)]
    for name, value in updates if dim_length == 5 else updates[::-1]:
        model.set_data(name, value, coords={"obs": range(len(value))})
    with refused("`obs`", "length 1", "length 5"):
        mean()


def test_potential_warns_when_its_value_shrinks_after_compilation():
    with pm.Model() as model:
        mu = pm.Flat("b") * pm.Data("x", [1.0, 2.0, 3.0])
        pm.Potential("p", pm.logp(pm.Normal.dist(mu), pm.Data("value", np.ones(3))))
    logp = model.compile_logp()
    logp({"b": 1.0})
    pm.set_data({"value": [1.0]}, model)
    with pytest.warns(StretchWarning, match="`p`.*`value`.*3 times"):
        assert_allclose(logp({"b": 1.0}), stats.norm.logpdf(1, [1, 2, 3]).sum())


@pytest.mark.parametrize(
    "build",
    [
        lambda cov: pm.MvNormal.dist(np.zeros(3), cov),
        lambda cov: pm.MvNormal.dist(np.zeros(3), cov, size=2),
        lambda cov: pm.MvStudentT.dist(3, mu=np.zeros(3), scale=cov),
    ],
)
def test_draw_refuses_a_covariance_whose_summand_stretches(build):
    v = pytensor.shared(np.ones(3), "v")
    draw = pytensor.function([], build(np.eye(3) + pt.diag(v)))
    assert draw().shape[-1] == 3
    v.set_value([1.0])
    with refused("length 1", "length 3", "never stretched"):
        draw()


def test_mixture_of_one_component_draws_from_it_whatever_the_weights():
    with pm.Model():
        y = pm.NormalMixture("y", pm.Data("w", [0.2, 0.3, 0.5]), mu=[2.0], sigma=1e-9, shape=4)
    assert_allclose(pm.draw(y, 5), np.full((5, 4), 2.0))


@pytest.mark.parametrize("in_container", [False, True])
def test_predicting_with_the_old_outcome_names_the_remedy(in_container):
    with pm.Model(coords={"obs": range(3)}) as model:
        mean = pm.Normal("b") * pm.Data("x", np.ones(3), dims="obs")
        outcome = pm.Data("outcome", np.ones(3), dims="obs") if in_container else np.ones(3)
        pm.Normal("y", mean, observed=outcome, dims="obs")
        posterior = pm.sample_prior_predictive(2).prior
        posterior = posterior.to_dataset() if hasattr(posterior, "to_dataset") else posterior
        pm.set_data({"x": MANY}, coords={"obs": range(5)})
        with refused("predictions=True"):
            pm.sample_posterior_predictive(posterior, progressbar=False)
        found = pm.sample_posterior_predictive(posterior, predictions=True, progressbar=False)
    assert found.predictions["y"].shape == (1, 2, 5)
    assert model.coords["obs"] == tuple(range(5))


def test_shared_mask_leaves_none_of_our_ops_in_the_compiled_density():
    with pm.Model() as model:
        mean, is_censored = pm.Flat("b") * pm.Data("x", MANY), pm.Data("censored", MANY > 2)
        pm.Normal("y", mean[~is_censored], observed=pm.Data("seen", MANY[:3]))
        pm.Potential("rest", mean[is_censored] * pm.Data("weight", [1.0, 2.0]))
    dlogp = model.compile_dlogp()
    assert not any("bcast" in type(n.op).__module__ for n in dlogp.f.maker.fgraph.apply_nodes)
    assert_allclose(dlogp({"b": 0.0}), [1 + 4 + 3 + 8])
    pm.set_data({"censored": MANY > 3, "seen": MANY[:4]}, model)
    assert_allclose(dlogp({"b": 0.0}), [1 + 4 + 9 + 4 + 8])
    pm.set_data({"censored": MANY > 1, "seen": MANY[:2]}, model)
    with refused("length 3", "length 2"):
        dlogp({"b": 0.0})
