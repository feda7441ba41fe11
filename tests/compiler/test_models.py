"""Accelerated PyMC models match their densities in SciPy."""

import numpy as np
import pytensor
import pytest
from scipy import special, stats

import pytensor_bcast
from tests.compiler.compiling import foreign_ops, kernels

pytest.importorskip("pymc")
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
        function = model.compile_fn(outputs, mode="NUMBA", on_unused_input="ignore")
    value, *gradients = function(point)

    def logp(step):
        return LIKELIHOODS[name](data, {key: point[key] + step[key] for key in point}).sum()

    assert value == pytest.approx(logp(dict.fromkeys(point, 0)), rel=1e-12)
    step = {v.name: 1e-6 * rng.normal(size=point[v.name].shape) for v in model.value_vars}
    slope = sum((g * h).sum() for g, h in zip(gradients, step.values(), strict=True))
    assert slope == pytest.approx((logp(step) - logp({k: -h for k, h in step.items()})) / 2, 1e-6)
    costly = {"exp", "sigmoid", "log1p"}
    assert sum(any(s.function in costly for s in k.steps) for k in kernels(function.f)) == 1
    assert not foreign_ops(function.f)
