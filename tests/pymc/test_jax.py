"""Models that stock PyMC can run on JAX only once they are frozen."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.pymc.helpers import QUIET

pytest.importorskip("jax")
pytestmark = pytest.mark.filterwarnings("ignore:Skipping .* Op", "ignore:The RandomType Shared")


def trend(length):
    with pm.Model(coords={"time": range(length)}) as model:
        steps = model.dim_lengths["time"]
        slope = pm.Normal("slope")
        mean = pm.Deterministic("mean", slope * pt.arange(steps) + pt.zeros((3, steps)).sum(0))
        pm.Normal(
            "y", mean, observed=pm.Data("seen", np.arange(length) * 2.0, dims="time"), dims="time"
        )
    return model


def extend(model, length):
    pm.set_data({"seen": np.arange(length) * 2.0}, model, coords={"time": range(length)})


def test_logp_follows_the_data(specialize):
    model = trend(4)
    logp, dlogp = model.compile_logp(mode="JAX"), model.compile_dlogp(mode="JAX")
    for length in (4, 6, 1):
        extend(model, length)
        t = np.arange(length)
        assert_allclose(logp({"slope": 1.0}), stats.norm.logpdf([1, *t]).sum())
        assert_allclose(dlogp({"slope": 1.0}), [(t * t).sum() - 1])


def test_a_random_walk_follows_its_dim():
    with pm.Model() as model:
        model.add_coord("time", length=3)
        steps = model.dim_lengths["time"]
        decay = pm.Normal("decay")
        path = pytensor.scan(
            lambda x, a: a * x, None, [pt.ones(())], decay, n_steps=steps, return_updates=False
        )
        pm.Potential("end", path.sum())
    logp = model.compile_logp(mode="JAX")
    for length in (3, 5):
        model.set_dim("time", length)
        expected = stats.norm.logpdf(0.5) + (0.5 ** np.arange(1, length + 1)).sum()
        assert_allclose(logp({"decay": 0.5}), expected)


def test_imputation_and_a_mask_of_data():
    with pm.Model(coords={"row": range(4)}) as model:
        x = pm.Data("x", [1.0, -1.0, 2.0, 3.0], dims="row")
        b = pm.Normal("b")
        with pytest.warns(pm.exceptions.ImputationWarning):
            pm.Normal("y", b * x, observed=[1, np.nan, 2, 3], dims="row")
        pm.Potential("p", (b * x[x > 0]).mean())
    expected = stats.norm.logpdf([1, 0, 1.5, 0, 0]).sum() + 2
    assert_allclose(model.compile_logp(mode="JAX")({"b": 1.0, "y_unobserved": [0.5]}), expected)


def test_predictions_follow_the_data():
    with trend(4) as model:
        for length in (4, 7):
            extend(model, length)
            found = pm.sample_posterior_predictive(
                [{"slope": np.array(1e3)}] * 2,
                compile_kwargs={"mode": "JAX"},
                progressbar=False,
                return_inferencedata=False,
            )
            assert_allclose(found["y"].reshape(2, -1), [1e3 * np.arange(length)] * 2, atol=6)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("sampler", ["numpyro", "nutpie", "nutpie with JAX's gradient"])
def test_jax_samplers_run_without_freezing(sampler):
    module = pytest.importorskip(sampler.split()[0])
    model = trend(3)
    extend(model, 6)
    options = {"draws": 300, "tune": 200, "chains": 1}
    if sampler == "numpyro":
        trace = pm.sample(
            model=model, random_seed=1, **options, **QUIET | {"nuts_sampler": sampler}
        )
    else:
        gradient = "jax" if "JAX" in sampler else "pytensor"
        compiled = module.compile_pymc_model(
            model, backend="jax", gradient_backend=gradient, freeze_model=False
        )
        trace = module.sample(compiled, seed=1, progress_bar=False, **options)
    assert trace.posterior["mean"].shape[-1] == 6
    assert_allclose(trace.posterior["slope"].mean(), 2 * 55 / 56, atol=0.05)
