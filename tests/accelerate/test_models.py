"""Accelerated PyMC models match their densities in SciPy, and sample correctly."""

import numpy as np
import pytensor
import pytest
from scipy import special, stats

import pytensor_bcast
from tests.accelerate.compiling import LOOPS_ONLY, loops

pm = pytest.importorskip("pymc")
models = pytest.importorskip("benchmarks.models")


def _logistic(d, p):
    return stats.bernoulli.logpmf(d["seen"], special.expit(p["a"] + d["x"] @ p["b"]))


def _poisson(d, p):
    return stats.poisson.logpmf(d["seen"], np.exp(p["a"][d["group"]] + p["b"] * d["x"]))


def _student_t(d, p):
    scale, nu = np.exp(p["c"] + p["d"] * d["x"]), np.exp(p["nu_log__"])
    return stats.t.logpdf(d["seen"], nu, p["a"] + p["b"] * d["x"], scale)


def _softmax(d, p):
    logs = special.log_softmax(p["a"] + d["x"] @ p["b"], axis=-1)
    return logs[np.arange(len(logs)), d["seen"].astype(int)]


LIKELIHOODS = {
    "logistic": _logistic,
    "grouped Poisson": _poisson,
    "Student-t": _student_t,
    "softmax": _softmax,
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_likelihood_and_its_gradient_take_one_pass_over_the_rows(name):
    rng = np.random.default_rng(0)
    model = models.MODELS[name][0](rng, 300)
    data = {variable.name: variable.get_value() for variable in model.data_vars}
    point = {key: rng.normal(0, 0.3, value.shape) for key, value in model.initial_point().items()}
    outputs = [
        model.observedlogp,
        *pytensor.grad(model.observedlogp, model.value_vars, disconnected_inputs="ignore"),
    ]
    with pytensor_bcast.enabled(accelerate=True):
        function = model.compile_fn(outputs, mode=LOOPS_ONLY, on_unused_input="ignore")
    value, *gradients = function(point)

    def logp(step):
        return LIKELIHOODS[name](data, {key: point[key] + step[key] for key in point}).sum()

    assert value == pytest.approx(logp(dict.fromkeys(point, 0)), rel=1e-12)
    step = {v.name: 1e-6 * rng.normal(size=point[v.name].shape) for v in model.value_vars}
    slope = sum((g * h).sum() for g, h in zip(gradients, step.values(), strict=True))
    assert slope == pytest.approx((logp(step) - logp({k: -h for k, h in step.items()})) / 2, 1e-6)
    costly = {"exp", "sigmoid", "log1p"}
    assert (
        sum(any(s.function in costly for s in n.op.program.steps) for n in loops(function.f)) == 1
    )


@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_a_sampler_finds_a_conjugate_posterior(sampler, compiled_loops):
    pytest.importorskip(sampler)
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 2, 200)
    counts = rng.poisson(3 * exposure)
    with pm.Model(), pytensor_bcast.enabled(accelerate=True):
        mean = pm.Gamma("rate", 2, 1) * pm.Data("exposure", exposure)
        pm.Poisson("y", mean, observed=pm.Data("counts", counts))
        options = {"compile_kwargs": {"mode": "NUMBA"}} if sampler == "pymc" else {}
        trace = pm.sample(
            500,
            tune=200,
            chains=1,
            nuts_sampler=sampler,
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
            **options,
        )
    exact, draws = (
        stats.gamma(2 + counts.sum(), scale=1 / (1 + exposure.sum())),
        trace.posterior["rate"],
    )
    assert float(draws.mean()) == pytest.approx(exact.mean(), abs=exact.std() / 3)
    assert float(draws.std()) == pytest.approx(exact.std(), rel=0.2)
    assert "gammaln" in compiled_loops
