"""Samplers on a model that stretches, against the closed form or the twin's seeded draws."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

from tests.graphs import stock
from tests.pymc.helpers import EFFECTS, ERRORS, MEAN, QUIET, SD, pooled, refused

ROOT = Path(__file__).parents[2]

# Other tests may have started threads, of JAX for one.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*(deadlock|multithreaded)")


def assert_posterior(trace, mean=MEAN, sd=SD):
    theta = trace.posterior["theta"]
    assert theta.dims == ("chain", "draw", "group")
    assert_allclose([theta.mean(), theta.std()], [mean, sd], atol=0.3 * sd)


def seeded_draws(model, step, **options):
    with model:
        trace = pm.sample(20, tune=20, step=step(), random_seed=1, **QUIET, **options)
    return trace.posterior["theta"].values


@pytest.mark.core
@pytest.mark.parametrize("step", [pm.NUTS, pm.Metropolis, pm.Slice])
def test_step_methods_draw_as_on_the_twin(step):
    with stock():
        expected = seeded_draws(pooled(declared=True), step, chains=1)
    assert len(np.unique(expected)) > 3
    assert_allclose(seeded_draws(pooled(), step, chains=1), expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_sampling_in_several_processes(method):
    def mixed_steps():
        model = pm.modelcontext(None)
        return [pm.NUTS([model["theta"]]), pm.Metropolis([model["a"]]), pm.Slice([model["b"]])]

    def build(declared):
        with pooled(declared=declared) as model:
            for name in "ab":
                pm.Normal(name, model["theta"], model["error"], dims="school")
        return model

    with stock():
        expected = seeded_draws(build(True), mixed_steps, chains=2, cores=1)
    found = seeded_draws(build(False), mixed_steps, chains=2, cores=2, mp_ctx=method)
    assert_allclose(found, expected, rtol=1e-6)


def test_smc_samples_a_model_that_stretches():
    model = pooled(lambda name, **options: pm.Normal(name, 0, 30, **options))
    trace = pm.sample_smc(
        300,
        chains=1,
        cores=1,
        model=model,
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    )
    variance = 1 / (SD**-2 + 30**-2)
    assert_posterior(trace, MEAN * variance / SD**2, variance**0.5)


def test_numpyro_samples_a_model_that_stretches():
    pytest.importorskip("numpyro")
    options = QUIET | {"nuts_sampler": "numpyro"}
    assert_posterior(pm.sample(500, tune=200, chains=1, model=pooled(), random_seed=1, **options))


def run_nutpie(compiled):
    import nutpie

    return nutpie.sample(compiled, draws=500, tune=200, chains=1, seed=1, progress_bar=False)


def test_nutpie_on_numba_samples_and_checks_new_data():
    nutpie = pytest.importorskip("nutpie")
    compiled = nutpie.compile_pymc_model(pooled())
    assert_posterior(run_nutpie(compiled))
    longer = {"effect": np.tile(EFFECTS, 4), "error": np.tile(ERRORS, 4)}
    if any(variable.name == "school" for variable in compiled.shared_var_keys):
        longer["school"] = 32
    assert_posterior(run_nutpie(compiled.with_data(**longer)), sd=SD / 2)
    with refused("compile again"):
        compiled.with_data(error=[10.0])
    with refused("`y`", "length 1"):
        compiled.with_data(effect=[10.0])
    # The compiled code checks too, for callers that do not go through `with_data`.
    function = compiled.logp_func
    data = [
        v.get_value()[:1] if v.name == "error" else v.get_value() for v in function.get_shared()
    ]
    with refused("compile again"):
        function.vm.jit_fn(np.zeros(1), *data)


@pytest.mark.parametrize("gradient", ["pytensor", "jax"])
@pytest.mark.parametrize("freeze", [True, False])
def test_nutpie_on_jax_samples_a_model_that_stretches(gradient, freeze):
    nutpie = pytest.importorskip("nutpie")
    pytest.importorskip("jax")
    compiled = nutpie.compile_pymc_model(
        pooled(), backend="jax", gradient_backend=gradient, freeze_model=freeze
    )
    assert_posterior(run_nutpie(compiled))
    if not freeze:
        followed = compiled.with_data(error=np.array([10.0]))
        assert_posterior(run_nutpie(followed), EFFECTS.mean(), 10 / 8**0.5)
        with pytest.raises((RuntimeError, ValueError)):
            run_nutpie(compiled.with_data(effect=np.array([10.0])))


def test_jit_fn_on_jax_checks_the_length_of_a_dim():
    pytest.importorskip("jax")
    with pm.Model(coords={"row": [0]}) as model:
        pm.Potential("p", pm.Data("x", [2.0], dims="row") * pm.Data("w", ERRORS))
    function = model.compile_logp(mode="JAX").f

    def call(**changed):
        return function.vm.jit_fn(
            *(changed.get(v.name, v.get_value()) for v in function.get_shared())
        )

    assert_allclose(call()[0], 2 * ERRORS.sum())
    assert_allclose(call(row=np.array(8), x=ERRORS)[0], ERRORS @ ERRORS)
    with pytest.raises(ValueError, match=r"`x` has length 1.*dim `row`.*length 8"):
        np.asarray(call(row=np.array(8))[0])


IMPORT_ORDER = """
import {}, {}
import numpy as np, pymc as pm, pytensor, pytensor.tensor as pt
pytensor.config.mode, pytensor.config.cxx = "FAST_COMPILE", ""

def logp(bound):
    with pm.Model() as model:
        x, y = pm.Data("x", [1.0]), pm.Data("y", [0.0, 0.0])
        mean = (x * pt.ones_like(y)).sum() if len(bound) == 1 else 2.0
        pm.Censored("z", pm.Normal.dist(mean), None, pm.Data("upper", bound), observed=[2.0, 2.0])
    return model.compile_logp()({{}})

np.testing.assert_allclose(logp([2.0]), 2 * np.log(0.5))
pytensor_bcast.disable()
assert not hasattr(pm.logp, "__wrapped__")
np.testing.assert_allclose(logp([2.0, 2.0]), 2 * np.log(0.5))
pytensor_bcast.enable()
np.testing.assert_allclose(logp([2.0]), 2 * np.log(0.5))
"""


@pytest.mark.core
@pytest.mark.parametrize("order", [("pymc", "pytensor_bcast"), ("pytensor_bcast", "pymc")])
def test_the_package_works_in_either_import_order(order):
    command = [sys.executable, "-c", IMPORT_ORDER.format(*order)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
