"""Models that stock PyMC gets wrong or refuses, and those that it gets right and we could break."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.pytensorf import constant_fold, rvs_in_graph
from scipy import stats

from tests.graphs import stock
from tests.pymc.helpers import assert_like_twin, logp_and_gradient, moved_point

pytestmark = pytest.mark.core

X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def test_one_predictor_stretches_in_a_model(specialize):
    with pm.Model(coords={"predictor": ["a"]}) as model:
        b = pm.Normal("b", dims="predictor")
        pm.Normal("y", b * pm.Data("x", Y), observed=Y + 1)
    logp, gradient = logp_and_gradient(model, {"b": [0.5]})
    assert_allclose(logp, stats.norm.logpdf(0.5) + stats.norm.logpdf(Y + 1, 0.5 * Y).sum())
    assert_allclose(gradient, [-0.5 + (Y * (Y + 1 - 0.5 * Y)).sum()])


def test_broadcast_in_a_potential(specialize):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("p", (mu * pm.Data("x", X) * pt.ones_like(pm.Data("y", Y))).sum())
    assert_allclose(model.compile_dlogp()({"mu": 0.0}), [6.0])


@pytest.mark.parametrize(
    "total",
    [
        lambda x, y: (x * pt.ones_like(y)).sum(),
        lambda x, y: (x * y / y).sum(),
        lambda x, y: pt.broadcast_to(x, y.shape).sum(),
        lambda x, y: x[0] * (x + y).shape[0],
        lambda x, y: 3 * (x + 0 * y)[2],
    ],
)
@pytest.mark.parametrize("derived", [False, True])
def test_broadcast_in_a_parameter(total, derived, specialize):
    with pm.Model() as model:
        mean = total(pm.Normal("mu") * pm.Data("x", X), pm.Data("y", Y))
        if derived:
            pm.CustomDist("z", mean, dist=lambda m, size: pm.Normal.dist(size=size) + m, observed=1)
        else:
            pm.Normal("z", mean, observed=1.0)
    logp, gradient = logp_and_gradient(model, {"mu": 0.5})
    assert_allclose(logp, stats.norm.logpdf(0.5) + stats.norm.logpdf(1, 3))
    assert_allclose(gradient, [-0.5 + 6 * (1 - 3)])


def test_initial_point_with_a_stretched_bound(specialize):
    def build(upper):
        with pm.Model(coords={"unit": range(4)}) as model:
            pm.Uniform("u", 0, pm.Data("upper", upper), dims="unit")
        return model

    assert build(X).initial_point()["u_interval__"].shape == (4,)
    assert_like_twin(build(X), lambda: build(np.repeat(X, 4)))


def test_one_element_coord_in_scan(specialize):
    with pm.Model(coords={"series": ["a"]}) as model:
        rho = pm.Normal("rho", dims="series")
        path = pytensor.scan(
            lambda last, rho: last * rho,
            outputs_info=pm.Data("start", Y),
            non_sequences=rho,
            n_steps=2,
            return_updates=False,
        )
        pm.Normal("y", path[-1], observed=Y)
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    logp, gradient = function(np.array([0.5]))
    assert_allclose(logp, stats.norm.logpdf(0.5) + stats.norm.logpdf(Y, Y / 4).sum())
    assert_allclose(gradient, [-0.5 + (0.75 * Y * Y).sum()])


def test_one_covariance_for_many_observations(specialize):
    cov, data = np.array([[2.0, 0.5], [0.5, 1.0]]), np.arange(8.0).reshape(4, 2)
    with pm.Model() as model:
        mu = pm.Normal("mu", shape=2)
        pm.MvNormal("y", mu, cov=pm.Data("cov", cov[None]), observed=pm.Data("data", data))
    at = np.array([0.5, 1.0])
    logp, gradient = logp_and_gradient(model, {"mu": at})
    likelihood = stats.multivariate_normal(at, cov).logpdf(data).sum()
    assert_allclose(logp, stats.norm.logpdf(at).sum() + likelihood)
    assert_allclose(gradient, -at + np.linalg.solve(cov, (data - at).sum(0)))


def overflowing_model():
    with pm.Model(coords={"k": range(2)}) as model:
        u = pm.Flat("u", dims="k")
        pm.Potential("p", pt.log(pt.exp(u) + pt.exp(pm.Data("d", [800.0, 800.0]))).sum())
    return model


def test_stabilisation_before_the_gradient(specialize):
    assert_allclose(overflowing_model().compile_dlogp()({"u": [800.0, 800.0]}), [0.5, 0.5])


def test_stabilisation_on_the_numpyro_path():
    pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_logp

    logp = get_jaxified_logp(overflowing_model())([np.array([800.0, 800.0])])
    assert_allclose(logp, 2 * (800 + np.log(2)))


def test_mismatch_in_an_untaken_branch(specialize):
    from pytensor_bcast.compat import ifelse

    with pm.Model() as model:
        a, b = pm.Data("a", [1.0, 2.0]), pm.Data("b", Y)
        pm.Normal("z", ifelse(pt.eq(a.shape[0], b.shape[0]), (a * b).sum(), a.sum()))
    assert_allclose(model.compile_logp()({"z": 0.0}), stats.norm.logpdf(0, 3))


@pytest.mark.parametrize("scale", [[0.5], [0.5, 0.5]])
def test_autoregression_folds_its_order(scale):
    def build(scale):
        with pm.Model() as model:
            rho = pm.Normal("rho", shape=2) * pm.Data("scale", scale)
            pm.AR("y", rho, init_dist=pm.Normal.dist(shape=2), observed=np.arange(6.0))
        return model

    assert_like_twin(build(scale), lambda: build([0.5, 0.5]))


def test_shapes_fold_without_their_random_variables():
    mu = pm.Normal.dist(shape=2) * pytensor.shared(X)
    assert constant_fold([mu.shape[-1]]) == (2,)
    size = pytensor.shared(4)
    [length] = constant_fold(
        [pm.Normal.dist(mu.sum() * pytensor.shared(X), shape=size).shape[0]], False
    )
    assert not rvs_in_graph([length])
    assert length.eval() == 4
    censored = pm.Censored.dist(pm.Normal.dist(pytensor.shared(X)), pytensor.shared(Y), None)
    [shape] = constant_fold([censored.shape], raise_not_constant=False)
    assert not rvs_in_graph([shape])
    assert shape.eval().tolist() == [3]


def test_shape_of_a_composed_variable_as_a_size():
    with pm.Model() as model:
        c = pm.Censored("c", pm.Normal.dist(pm.Data("x", X)), pm.Data("y", -Y), None)
        pm.Normal("z", c.shape[0] + pt.zeros_like(c), shape=c.shape)
    expected = 3 * stats.norm.logpdf([2, 3]).sum()
    assert_allclose(model.compile_logp()({"c": np.zeros(3), "z": np.zeros(3)}), expected)


@pytest.mark.parametrize("stale", [[0.0], [0.0, 1.0]])
def test_predictions_ignore_stale_observations(stale, specialize):
    with pm.Model():
        x = pm.Data("x", Y)
        b = pm.Normal("b")
        pm.Normal("y", b * x, 1e-6, observed=pm.Data("data", stale), shape=x.shape)
        trace = pm.sample_posterior_predictive(
            [{"b": np.array(2.0)}] * 2, progressbar=False, return_inferencedata=False
        )
    assert_allclose(trace["y"].reshape(2, 3), [2 * Y] * 2, atol=1e-4)


@pytest.mark.parametrize("bound", [[4.0], [4.0, 4.0, 4.0]])
def test_censored_with_a_data_bound(bound, specialize):
    with pm.Model() as model:
        dist = pm.Normal.dist(pm.Normal("mu"))
        pm.Censored("y", dist, None, pm.Data("upper", bound), observed=np.minimum(Y, 4))
    expected = stats.norm.logpdf(1) + stats.norm.logpdf(3, 1) + 2 * stats.norm.logsf(4, 1)
    assert_allclose(model.compile_logp()({"mu": 1.0}), expected)


def assorted_model():
    rng = np.random.default_rng(1)
    with pm.Model(coords={"obs": range(5), "k": range(2)}) as model:
        x = pm.Data("x", rng.normal(size=5), dims="obs")
        mu = pm.Normal("mu", dims="k")
        sigma = pm.HalfNormal("sigma", pm.Data("scale", [1.0, 2.0], dims="k"), dims="k")
        w = pm.Dirichlet("w", pm.Data("a", [1.0, 2.0]), dims="k")
        parts = [pm.Normal.dist(mu[0] * x, sigma[0]), pm.Laplace.dist(x + mu[1], sigma[1])]
        pm.Mixture("free", w, parts)
        pm.NormalMixture("y", w, mu, sigma, observed=pm.Data("data", rng.normal(size=5)))
        pm.Truncated("t", pm.Logistic.dist(x), lower=x - 1)
        pm.Censored("c", pm.Normal.dist(x), x - 1, None)
        with pytest.warns(pm.exceptions.ImputationWarning):
            pm.Normal("gaps", x * mu[0], observed=[1, np.nan, 2, 3, np.nan], dims="obs")
    return model


@pytest.mark.filterwarnings("ignore:The `pymc.dims` module", "ignore:xtensor module is")
def test_a_working_model_keeps_its_density_and_its_seeded_draws(specialize):
    import pymc.dims  # noqa: F401  It adds rewrites to the log-density and to the initial point.

    def results():
        model = assorted_model()
        jitter = pm.initial_point.make_initial_point_fn(model=model, jitter_rvs=set(model.free_RVs))
        return [
            *logp_and_gradient(model, moved_point(model)),
            *pm.draw(model.basic_RVs, 2, random_seed=3),
            *jitter(4).values(),
        ]

    with stock():
        expected = results()
    for found, wanted in zip(results(), expected, strict=True):
        assert_allclose(found, wanted, strict=True)
