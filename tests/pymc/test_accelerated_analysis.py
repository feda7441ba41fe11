"""Every function that an analysis compiles is native, and gives what stock's loops give."""

import sys

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pymc.backends.arviz import apply_function_over_dataset
from pytensor.compile import Function
from pytensor.compile.builders import OpFromGraph
from pytensor.link.c.op import COp
from scipy import stats

import pytensor_bcast
from pytensor_bcast.compiler.runtime import cache
from pytensor_bcast.pymc import draw_batches
from tests.modes import LAZY

pytest.importorskip("llvmlite")

X = np.linspace(-1, 1, 7)
Y = 0.5 + 2 * X + np.array([0.3, -0.1, 0.2, -0.4, 0.1, 0.0, -0.2])
QUIET = {"progressbar": False}
SHAPE = (2, 307)


@pytest.fixture(autouse=True)
def _without_numba(_python_linker, monkeypatch):
    from pytensor.link.numba.linker import NumbaLinker

    monkeypatch.setattr(NumbaLinker, "fgraph_convert", lambda *_, **__: pytest.fail("Numba ran"))
    with pytensor.config.change_flags(mode="NUMBA"), pytensor_bcast.enabled(accelerate=True):
        yield


@pytest.fixture
def calls(monkeypatch):
    """Lists the ordinary calls of accelerated functions."""
    made, stock = [], Function.__call__

    def call(function, *args, **kwargs):
        if hasattr(function.vm, "native"):
            made.append(function)
        return stock(function, *args, **kwargs)

    monkeypatch.setattr(Function, "__call__", call)
    return made


def regression(likelihood=pm.Normal):
    with pm.Model(coords={"row": range(7), "term": ["a", "b"]}) as model:
        beta, sigma = pm.Normal("beta", 0, 10, dims="term"), pm.HalfNormal("sigma")
        x = pm.Data("x", X, dims="row")
        mean = pm.Deterministic("mean", beta[0] + beta[1] * x, dims="row")
        likelihood("y", mu=mean, sigma=sigma, observed=Y, dims="row")
    return model


def posterior(dtype="float64"):
    rng = np.random.default_rng(0)
    beta, sigma = rng.normal(size=(2, *SHAPE)), rng.uniform(1, 2, SHAPE)
    return xr.Dataset(
        {"beta": (("term", "chain", "draw"), beta), "sigma": (("chain", "draw"), sigma)},
        {"chain": [3, 5], "draw": np.arange(SHAPE[1]) * 2, "term": ["a", "b"]},
    ).astype(dtype)


def means(draws):
    return draws.beta.values[0, ..., None] + draws.beta.values[1, ..., None] * X


def as_results(draws):
    if hasattr(xr, "DataTree") and not pm.__version__.startswith("5."):
        return xr.DataTree.from_dict({"posterior": draws})
    return pytest.importorskip("arviz").InferenceData(posterior=draws)


def one_by_one(monkeypatch):
    monkeypatch.setattr(draw_batches, "_BATCHES", 10**9)


class TestLoopsOverDraws:
    def test_log_likelihood(self, calls):
        draws = posterior()
        results = pm.compute_log_likelihood(as_results(draws), model=regression(), **QUIET)
        wanted = stats.norm.logpdf(Y, means(draws), draws.sigma.values[..., None])
        assert_allclose(results.log_likelihood["y"], wanted)
        assert len(calls) < 150

    @pytest.mark.parametrize("dtype", ["float64", "float32"])
    def test_deterministics_keep_their_labels(self, dtype, monkeypatch):
        draws, model = posterior(dtype), regression()
        batched = pm.compute_deterministics(draws, model=model, **QUIET)
        assert_allclose(batched["mean"], means(draws))
        one_by_one(monkeypatch)
        xr.testing.assert_equal(batched, pm.compute_deterministics(draws, model=model, **QUIET))

    @pytest.mark.parametrize("likelihood", [pm.Normal, pm.Moyal], ids=["native", "Python"])
    def test_predictions_are_those_of_single_calls(self, likelihood, calls, monkeypatch):
        def predict():
            options = {"var_names": ["y", "mean", "sigma"], "random_seed": 1, **QUIET}
            results = pm.sample_posterior_predictive(posterior(), regression(likelihood), **options)
            return results.posterior_predictive

        batched = predict()
        assert len(calls) < 150
        one_by_one(monkeypatch)
        single = predict()
        assert len(calls) > np.prod(SHAPE)
        for name in ("y", "mean", "sigma"):
            xr.testing.assert_equal(batched[name], single[name])

    def test_predictions_have_the_models_distribution(self):
        draws = posterior()
        results = pm.sample_posterior_predictive(draws, regression(), random_seed=1, **QUIET)
        errors = results.posterior_predictive["y"].values - means(draws)
        assert stats.kstest((errors / draws.sigma.values[..., None]).ravel(), "norm").pvalue > 0.01

    def test_another_back_end_takes_one_draw_at_a_time(self):
        draws, options = posterior(), {"compile_kwargs": {"mode": LAZY}, **QUIET}
        results = pm.compute_deterministics(draws, model=regression(), **options)
        assert_allclose(results["mean"], means(draws))

    def test_a_bad_index_in_a_late_draw_raises(self):
        with pm.Model() as model:
            pm.Deterministic("chosen", pm.Data("x", X)[pm.Poisson("k", 1)])
        k = np.arange(np.prod(SHAPE)).reshape(SHAPE) % 7
        draws = xr.Dataset({"k": (("chain", "draw"), k)}, posterior().sigma.coords)
        assert_array_equal(pm.compute_deterministics(draws, model=model, **QUIET)["chosen"], X[k])
        k[-1, -1] = 7
        with pytest.raises(IndexError):
            pm.compute_deterministics(draws, model=model, **QUIET)

    def test_a_drawn_length_stretches_only_in_its_own_draws(self):
        with pm.Model() as model:
            n = pm.Poisson("n", 1)
            pm.Deterministic("total", (pytensor.tensor.arange(n) + pm.Data("x", X)).sum())
        n = np.where(np.random.default_rng(0).random(SHAPE) < 0.5, 1, 7)
        draws = xr.Dataset({"n": (("chain", "draw"), n)}, posterior().sigma.coords)
        totals = pm.compute_deterministics(draws, model=model, **QUIET)["total"]
        assert_allclose(totals, np.where(n == 1, 0, 21), atol=1e-12)

    def test_a_users_callable_gets_single_points(self):
        class Doubling:
            f = type("Settings", (), {})

            def __call__(self, point):
                return [2 * float(point["sigma"])]

        draws, options = posterior(), {"coords": {}, "dims": {}, **QUIET}
        found = apply_function_over_dataset(Doubling(), draws, output_var_names=["z"], **options)
        assert_allclose(found["z"], 2 * draws.sigma)


def _rayleigh(scale, rng=None, size=None):
    return rng.rayleigh(scale, size)


#: A distribution, and SciPy's.
DISTRIBUTIONS = {
    "Beta": (lambda: pm.Beta.dist(2, 3), stats.beta(2, 3)),
    "CustomDist": (lambda: pm.CustomDist.dist(2.0, random=_rayleigh), stats.rayleigh(0, 2)),
    "DiscreteUniform": (lambda: pm.DiscreteUniform.dist(-2, 4), stats.randint(-2, 5)),
    "HalfCauchy": (lambda: pm.HalfCauchy.dist(3), stats.halfcauchy(0, 3)),
    "HalfStudentT": (lambda: pm.HalfStudentT.dist(1, sigma=3), stats.halfcauchy(0, 3)),
    "Mixture": (
        lambda: pm.Mixture.dist([0.5, 0.5], [pm.Uniform.dist(0, 1), pm.Uniform.dist(1, 2)]),
        stats.uniform(0, 2),
    ),
    "MvNormal": (
        lambda: pm.MvNormal.dist([1, 2], chol=np.array([[1.0, 0], [3, 4]]))[..., 1],
        stats.norm(2, 5),
    ),
    "SkewNormal": (lambda: pm.SkewNormal.dist(3, 1, 2), stats.skewnorm(3, 1, 2)),
    "Truncated": (
        lambda: pm.Truncated.dist(pm.Exponential.dist(1), upper=2),
        stats.truncexpon(2),
    ),
    "Truncated by rejection": (
        lambda: pm.Truncated.dist(pm.Poisson.dist(2), lower=0, upper=100),
        stats.poisson(2),
    ),
    "Wald": (lambda: pm.Wald.dist(2, 3, alpha=1), stats.invgauss(2 / 3, 1, 3)),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.filterwarnings("ignore:Scan return signature:DeprecationWarning")
def test_draws_have_their_distribution(name):
    build, reference = DISTRIBUTIONS[name]
    draws, points = pm.draw(build(), 2000, random_seed=0), reference.ppf(np.arange(1, 10) / 10)
    assert_allclose((draws[:, None] <= points).mean(0), reference.cdf(points), atol=0.04)


def test_truncated_normal_draws_are_scipys_far_into_the_tails():
    lower = np.array([-np.inf, -1, 1, 60, -np.inf, -90, -np.inf, 2])
    upper = np.array([np.inf, 2, np.inf, np.inf, -70, -89.9, 1, 2 + 1e-6])
    rng = pytensor.shared(np.random.default_rng(1))
    x = pm.TruncatedNormal.dist(1, 2, lower=lower, upper=upper, size=(50, 8), rng=rng)
    bounds, reference = ((lower - 1) / 2, (upper - 1) / 2), np.random.default_rng(1)
    wanted = stats.truncnorm.rvs(*bounds, 1, 2, size=(50, 8), random_state=reference)
    assert_allclose(pytensor.function([], x)(), wanted, rtol=1e-9)
    with pytest.raises(ValueError, match="Domain error"):
        pm.draw(pm.TruncatedNormal.dist(0, 1, lower=2, upper=1))


@pytest.mark.filterwarnings("ignore:.*experimental:UserWarning")
def test_a_model_with_named_dims():
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(7), "term": ["a", "b"]}) as model:
        beta, sigma = pmd.Normal("beta", dims="term"), pmd.HalfNormal("sigma")
        x = pmd.Data("x", np.stack([np.ones(7), X]), dims=("term", "row"))
        pmd.Normal("y", (beta * x).sum("term"), sigma, observed=pmd.as_xtensor(Y, dims=("row",)))
    draws = posterior()
    results = pm.compute_log_likelihood(as_results(draws), model=model, **QUIET)
    wanted = stats.norm.logpdf(Y, means(draws), draws.sigma.values[..., None])
    assert_allclose(results.log_likelihood["y"], wanted)
    prior = pm.sample_prior_predictive(model=model, random_seed=0).prior
    assert stats.kstest(prior["sigma"].values.ravel(), "halfnorm").pvalue > 0.01


def test_prior_draws_and_initial_points_repeat_under_a_seed():
    model = regression()
    first, again, other = (
        pm.sample_prior_predictive(5, model, random_seed=seed).prior_predictive["y"]
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert (first != other).all()
    model.set_initval(model["sigma"], "prior")
    starts = [model.initial_point(seed)["sigma_log__"] for seed in (1, 1, 2)]
    assert starts[0] == starts[1] != starts[2]


def test_an_initial_point_does_not_load_the_c_loop(monkeypatch):
    monkeypatch.delitem(sys.modules, "pytensor.link.c.cvm", raising=False)
    assert_array_equal(regression().initial_point(0)["beta"], [0, 0])
    assert "pytensor.link.c.cvm" not in sys.modules


def test_an_inner_graph_in_python_compiles_no_c(monkeypatch):
    pytest.importorskip("pytensor.compile.inner_function")
    monkeypatch.setattr(COp, "make_c_thunk", lambda *_, **__: pytest.fail("C was compiled"))
    x = pytensor.tensor.vector()
    total = OpFromGraph([x], [x.cumsum() * 3])(x)
    with pytensor.config.change_flags(cxx="g++"):
        assert_allclose(total.eval({x: X}, mode="FAST_COMPILE"), X.cumsum() * 3)


@pytest.mark.parametrize("change", [{"rows": 171}, {"scale": 3.7}], ids=["rows", "prior"])
def test_an_edited_analysis_reuses_its_compiled_code(change, monkeypatch, tmp_path):
    def analyse(rows=150, scale=6.1):
        rng = np.random.default_rng(rows)
        with pm.Model():
            slope = pm.Normal("slope", 0, scale, shape=5)[pm.Data("at", rng.integers(5, size=rows))]
            mean = slope * pm.Data("x", rng.normal(size=rows))
            pm.Normal("y", mean, pm.HalfNormal("sigma", scale), observed=rng.normal(size=rows))
            prior = pm.sample_prior_predictive(2).prior
            results = as_results(xr.Dataset({name: prior[name] for name in ("slope", "sigma")}))
            pm.compute_log_likelihood(results, **QUIET)
            pm.sample_posterior_predictive(results, **QUIET)
            pm.modelcontext(None).compile_dlogp()({"slope": np.ones(5), "sigma_log__": 0.0})
        return set(tmp_path.rglob("*"))

    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    with pytensor.config.change_flags(numba__cache=True):
        files = analyse()
        assert len(files) >= 4
        assert analyse(**change) == files


@pytest.mark.filterwarnings("ignore:`find_MAP` will:FutureWarning")
def test_find_map_gives_the_ridge_estimate():
    with pm.Model():
        beta = pm.Normal("beta")
        pm.Normal("y", beta * X, 1, observed=Y)
        assert_allclose(pm.find_MAP(**QUIET)["beta"], X @ Y / (X @ X + 1), rtol=1e-5)


def test_advi_with_minibatches_finds_a_conjugate_posterior():
    data = np.random.default_rng(0).normal(1, size=40)
    with pm.Model():
        batch = pm.Minibatch(data, batch_size=20)
        pm.Normal("y", pm.Normal("mu"), observed=batch, total_size=len(data))
        optimizer = pm.adam(learning_rate=0.01)
        draws = pm.fit(1500, obj_optimizer=optimizer, random_seed=1, **QUIET).sample(random_seed=1)
    assert_allclose(draws.posterior["mu"].mean(), data.sum() / 41, atol=0.1)
    assert_allclose(draws.posterior["mu"].std(), 41**-0.5, rtol=0.3)


def test_step_methods_for_discrete_variables_find_their_marginals():
    with pm.Model():
        pm.Bernoulli("flag", 0.3), pm.Categorical("kind", [0.2, 0.3, 0.5]), pm.Poisson("count", 3)
        options = {"chains": 1, "compute_convergence_checks": False, **QUIET}
        draws = pm.sample(1500, tune=200, random_seed=1, **options).posterior
    found = [float(draws[name].mean()) for name in ("flag", "kind", "count")]
    assert_allclose(found, [0.3, 1.3, 3], rtol=0.15)


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("levels", [1, 2, 3])
def test_a_transposed_posterior_is_read_by_its_dims(levels, accelerate):
    means = np.array([-1.0, 2.0])
    draws = np.random.default_rng(0).normal(size=(1, 4, 2, levels))
    posterior = xr.Dataset({"beta": (("chain", "draw", "choice", "level"), draws)})
    coords = {"level": range(levels), "choice": range(2)}
    with pytensor_bcast.enabled(accelerate=accelerate), pm.Model(coords=coords):
        pm.Normal("beta", means, dims=("level", "choice"))
        options = {"compile_kwargs": {"mode": "NUMBA" if accelerate else LAZY}, **QUIET}
        found = pm.stats.compute_log_prior(as_results(posterior), **options).log_prior["beta"]
    assert found.dims[2:] == ("level", "choice")
    assert_allclose(found, stats.norm(means).logpdf(draws.swapaxes(2, 3)))
