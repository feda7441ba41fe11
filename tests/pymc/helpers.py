"""Aids for comparing a model with its twin, in which the data is broadcast beforehand."""

from contextlib import contextmanager

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

from tests.graphs import stock

EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
#: The posterior of `pooled` under a flat prior.
MEAN, SD = np.average(EFFECTS, weights=ERRORS**-2), np.sum(ERRORS**-2) ** -0.5

QUIET = {"progressbar": False, "compute_convergence_checks": False, "nuts_sampler": "pymc"}


def pooled(prior=pm.Flat, declared=False):
    """Eight schools with one mean, on a dim of length 1. With `declared`, the twin."""
    with pm.Model(coords={"school": list("ABCDEFGH"), "group": ["all"]}) as model:
        theta = prior("theta", dims="group", shape=(1,) if declared else None)
        data = pm.Data("effect", EFFECTS, dims="school")
        pm.Normal("y", theta, pm.Data("error", ERRORS), observed=data, dims="school")
    return model


def moved_point(model, seed=0):
    """A point near the initial one, at which no gradient vanishes by symmetry."""
    rng = np.random.default_rng(seed)
    return {
        name: value + rng.uniform(0.05, 0.3, value.shape) if value.dtype.kind == "f" else value
        for name, value in model.initial_point(0).items()
    }


def logp_and_gradient(model, point):
    outputs = [model.logp(), model.dlogp()]
    return model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore")(point)


def assert_like_twin(model, build_twin):
    """Compare the initial point, logp and gradient with those of a model on stock PyMC."""
    with stock():
        twin = build_twin()
        start, point = twin.initial_point(0), moved_point(twin)
        expected = logp_and_gradient(twin, point)
    assert np.isfinite(expected[0])
    for name, value in model.initial_point(0).items():
        assert_allclose(value, start[name], atol=1e-12, strict=True)
    for found, wanted in zip(logp_and_gradient(model, point), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-7, atol=1e-10, strict=True)


@contextmanager
def refused(*words):
    """Expect a `ValueError` whose own text, without PyTensor's additions, has all the words."""
    with pytest.raises(ValueError) as caught:
        yield
    message = str(caught.value).partition("Apply node that caused")[0]
    for word in words:
        assert word in message
