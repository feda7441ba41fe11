"""Samplers run the compiler's code: nutpie directly, and PyMC's own NUTS from Python."""

import ctypes
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pytensor_bcast
from pytensor_bcast.state import switches
from tests.compiler.test_foreign import Own

nutpie = pytest.importorskip("nutpie")
pytestmark = pytest.mark.core

RNG = np.random.default_rng(0)
Y, COUNTS = RNG.normal(2, 1, 50), RNG.poisson(3, 50)


@pytest.fixture(autouse=True)
def accelerate():
    with pytensor_bcast.enabled(accelerate=True), pytensor.config.change_flags(mode="NUMBA"):
        yield


@pytest.fixture
def without_numba(monkeypatch):
    from numba.core import compiler

    monkeypatch.setattr(compiler, "compile_extra", lambda *_, **__: pytest.fail("Numba compiled."))


def mean_model(y=Y, scale=(1.0,), link=lambda mu: mu):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 10)
        pm.Deterministic("twice", 2 * mu)
        observed = pm.Data("observed", y)
        scale = pm.Data("scale", np.array(scale))
        pm.Normal("y", link(mu), scale, observed=observed, shape=observed.shape)
    return model


def density(compiled, point):
    """Return the status, the density and its gradient, as nutpie gets them."""
    arrays = [np.array(point, float), np.empty(len(point)), np.empty(1), compiled.user_data]
    pointers = (x.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for x in arrays)
    status = compiled.compiled_logp_func.ctypes(len(point), *pointers)
    return status, arrays[2][0], arrays[1]


def assert_density(compiled, y, scale=1.0, mu=0.5):
    status, logp, [slope] = density(compiled, [mu])
    assert status == 0
    assert logp == pytest.approx(
        stats.norm(0, 10).logpdf(mu) + stats.norm(mu, scale).logpdf(y).sum()
    )
    assert slope == pytest.approx(-mu / 100 + ((y - mu) / np.square(scale)).sum())


def assert_posterior(trace, y=Y):
    draws, precision = trace.posterior["mu"].values, len(y) + 0.01
    assert draws.mean() == pytest.approx(y.sum() / precision, abs=0.3 / precision**0.5)
    assert draws.std() == pytest.approx(precision**-0.5, rel=0.2)
    np.testing.assert_allclose(trace.posterior["twice"], 2 * draws)


def sample(compiled, **options):
    options = {"chains": 2, "cores": 2, "seed": 1, "progress_bar": False} | options
    return nutpie.sample(compiled, draws=400, tune=200, **options)


def test_pm_sample_reaches_native_code_through_nutpie(without_numba):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    assert_posterior(pm.sample(400, tune=200, model=mean_model(), nuts_sampler="nutpie", **options))


def test_with_data_follows_new_lengths_and_leaves_the_first_model_as_it_was(without_numba):
    compiled = nutpie.compile_pymc_model(mean_model())
    scales = np.linspace(1, 2, 50)
    cases = [(Y[:7], [2.0]), (Y[:0], [1.0]), (Y, scales), (Y[:1], [3.0]), (np.tile(Y, 9), [1.0])]
    models = [compiled.with_data(observed=y, scale=scale) for y, scale in cases]
    for model, (y, scale) in zip(models, cases, strict=True):
        assert_density(model, y, np.array(scale))
    assert_density(compiled, Y)
    assert_posterior(sample(models[-1]), np.tile(Y, 9))
    with pytest.raises(ValueError, match=r"(?s)50.*3|3.*50"):
        compiled.with_data(scale=scales[:3])


def test_with_data_does_not_stretch_a_forgotten_placeholder():
    compiled = nutpie.compile_pymc_model(mean_model(Y[:1]))
    assert_density(compiled.with_data(observed=Y, scale=np.ones(50)), Y)
    with pytest.raises(ValueError, match="compile again"):
        compiled.with_data(observed=Y)


def test_work_on_the_data_alone_is_done_again_for_new_data(without_numba):
    with pm.Model() as model:
        counts, x = pm.Data("counts", COUNTS), pm.Data("x", np.ones((50, 2)))
        rate = pt.exp(pt.log(x) @ pm.Flat("w", shape=2))
        pm.Poisson("y", rate, observed=counts, shape=counts.shape)
    compiled = nutpie.compile_pymc_model(model)
    for rows, columns in [(50, 2), (9, 2)]:
        x, w = RNG.uniform(1, 2, (rows, columns)), np.array([0.3, -0.2])
        status, logp, slope = density(compiled.with_data(counts=COUNTS[-rows:], x=x), w)
        rate = np.exp(np.log(x) @ w)
        assert (status, logp) == (
            0,
            pytest.approx(stats.poisson(rate).logpmf(COUNTS[-rows:]).sum()),
        )
        np.testing.assert_allclose(slope, (COUNTS[-rows:] - rate) @ np.log(x))
    assert "gammaln" not in pytensor.dprint(compiled.bindings[0].native.fgraph, file="str").lower()


def test_statuses_tell_an_error_from_a_gradient_or_a_density_that_is_not_finite():
    with pm.Model() as model:
        x = pm.Flat("x", shape=11)
        checked = pytensor.raise_op.Assert("too large")(x, x[0] < 9)
        pm.Potential("p", pt.sqrt(checked).sum() + pt.switch(x[0] > 5, -np.inf, 0))
    compiled = nutpie.compile_pymc_model(model)

    def status(position, value):
        return density(compiled, np.where(np.arange(11) == position, value, 1))[0]

    assert [status(0, value) for value in (1, 10, 6, 1)] == [0, 1, 4, 0]
    assert {status(position, 0) for position in range(11)} == {3}
    assert density(compiled, [1.0])[0] == -1


def test_a_bad_index_in_new_data_is_named():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", shape=3)[pm.Data("index", [0, 2])], observed=[1, 2])
    compiled = nutpie.compile_pymc_model(model).with_data(index=[0, 7])
    with pytest.raises(RuntimeError, match=r"(?s)IndexError.*7") as caught:
        sample(compiled, chains=1)
    assert isinstance(caught.value.__cause__, IndexError)


def test_a_draw_that_changes_its_length_with_the_data_is_refused():
    with mean_model() as model:
        pm.Deterministic("residual", model["observed"] - model["mu"])
    compiled = nutpie.compile_pymc_model(model)
    with pytest.raises(RuntimeError, match="A draw has 102 values"):
        sample(compiled.with_data(observed=np.tile(Y, 2)), chains=1)


class Same(Own):
    def grad(self, inputs, gradients):
        return gradients

    def pullback(self, inputs, outputs, gradients):
        return gradients


def test_a_users_op_runs_in_parallel_chains(without_numba):
    assert_posterior(sample(nutpie.compile_pymc_model(mean_model(link=Same(np.copy)))))


def test_threads_get_their_own_workspaces():
    y = np.tile(Y, 400)
    compiled = nutpie.compile_pymc_model(mean_model(y, link=lambda mu: pt.sort(mu + 0 * y)))
    points = np.linspace(0, 1, 40)[:, None]
    with ThreadPoolExecutor(4) as pool:
        slopes = [slope for _, _, [slope] in pool.map(lambda x: density(compiled, x), points)]
    np.testing.assert_allclose(slopes, (y - points).sum(1) - points[:, 0] / 100)


def test_code_lives_as_long_as_a_sampler_runs_it():
    compiled = nutpie.compile_pymc_model(mean_model())
    library = weakref.ref(compiled.bindings[0].native.versions[0].executable.library)
    sampler = sample(compiled, blocking=False)
    del compiled
    gc.collect()
    assert_posterior(sampler.wait())
    del sampler
    gc.collect()
    assert library() is None


def test_a_model_in_single_precision_gives_doubles():
    with pytensor.config.change_flags(floatX="float32"):
        compiled = nutpie.compile_pymc_model(mean_model())
    status, _, [slope] = density(compiled, [0.5])
    assert (status, slope) == (0, pytest.approx((Y - 0.5).sum() - 0.005, rel=1e-5))


def test_a_pickled_model_holds_no_address():
    from dataclasses import replace

    compiled = nutpie.compile_pymc_model(mean_model()).with_data(observed=Y[:9])
    # nutpie's own function for initial points holds a lock, which cannot be pickled.
    pickled = cloudpickle.dumps(replace(compiled, initial_point_func=None))
    del compiled
    gc.collect()
    assert_density(cloudpickle.loads(pickled), Y[:9])


def test_without_nutpies_private_names_its_own_route_is_taken_with_a_warning(monkeypatch):
    monkeypatch.delattr("pytensor_bcast.compiler.runtime.nutpie_model", raising=False)
    monkeypatch.setitem(sys.modules, "pytensor_bcast.compiler.runtime.nutpie_model", None)
    with pytest.warns(RuntimeWarning, match="through Numba"):
        compiled = nutpie.compile_pymc_model(mean_model())
    assert_density(compiled.with_data(observed=Y[:9]), Y[:9])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_pymcs_own_nuts_runs_in_worker_processes(start, without_numba):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    options |= {"nuts_sampler": "pymc", "mp_ctx": start, "chains": 2, "cores": 2}
    assert_posterior(pm.sample(400, tune=200, model=mean_model(), **options))


def test_a_pickled_model_accelerates_a_process_that_has_not_chosen_for_itself(monkeypatch):
    pickled = cloudpickle.dumps(mean_model())
    pytensor_bcast.enable(accelerate=False)
    plain = cloudpickle.dumps(mean_model())
    cloudpickle.loads(pickled)
    assert not switches.accelerate
    monkeypatch.setattr(switches, "follows_models", True)  # As in a new worker.
    with pytensor_bcast.enabled(accelerate=False):  # A block's choice ends with it.
        pass
    assert hasattr(cloudpickle.loads(pickled).compile_logp().f.vm, "native")
    cloudpickle.loads(plain)
    assert not switches.accelerate


def test_a_model_that_changes_between_two_runs_is_sampled_as_it_is_then():
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 1}
    with mean_model() as model:
        pm.sample(1, tune=1, chains=1, nuts_sampler="nutpie", **options)
        pm.Normal("more", model["mu"], observed=Y + 1)
        trace = pm.sample(400, tune=200, nuts_sampler="nutpie", **options)
    assert_posterior(trace, np.append(Y, Y + 1))
