"""Batching PyMC graphs: checks on parameters, and draws that are made of other draws."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert
from scipy import stats

from pytensor_bcast import cond, vmap
from pytensor_bcast.compat import HAS_PULLBACK
from tests.batching.helpers import assert_close, compile_for, on
from tests.modes import PY

pm = pytest.importorskip("pymc")

SIGMA = np.array([1.0, -1.0, 2.0])


def density(sigma, value=0.5):
    return pm.logp(pm.Normal.dist(0.0, sigma), value)


def expected_density(sigma, value=0.5):
    return np.where(sigma > 0, stats.norm.logpdf(value, 0, abs(sigma)), -np.inf)


@on("c", "numba", "jax")
def test_a_failed_check_gives_minus_infinity_for_its_example_only(mode):
    sigma = pt.vector("sigma")
    fn = pm.compile([sigma], vmap(density)(sigma), mode=mode)
    assert_close(fn(SIGMA), expected_density(SIGMA))
    assert fn(SIGMA[:0]).shape == (0,)


def test_a_failed_check_affects_every_element_of_its_example():
    sigma = pt.tensor3("sigma")
    values = np.arange(1.0, 13.0).reshape(2, 3, 2)
    values[0, 1, 0] = -1
    expected = expected_density(values)
    expected[0, 1] = -np.inf
    assert_close(pm.compile([sigma], vmap(vmap(density))(sigma), mode=PY)(values), expected)


def test_a_mapped_check_on_a_shared_value_fails_per_example():
    def checked(s):
        return pm.distributions.dist_math.check_parameters(pt.ones(2), s > 0)

    sigma = pt.vector("sigma")
    fn = pm.compile([sigma], vmap(checked)(sigma), mode=PY)
    assert_close(fn(SIGMA), [[1, 1], [-np.inf, -np.inf], [1, 1]])


@pytest.mark.skipif(not HAS_PULLBACK, reason="PyMC's rewrites do not reach into a Scan")
def test_a_check_in_a_scan_fails_per_example():
    def walk(sigma):
        def step(value, total, sigma):
            return total + density(sigma, value)

        sequence, start = pt.as_tensor([0.5, 1.5]), pt.zeros(())
        return pytensor.scan(step, [sequence], [start], [sigma], return_updates=False)[-1]

    sigma = pt.vector("sigma")
    fn = pm.compile([sigma], vmap(walk)(sigma), mode=PY)
    assert_close(fn(SIGMA), expected_density(SIGMA) + expected_density(SIGMA, 1.5))


def test_a_failed_check_leaves_the_other_examples_gradients_intact():
    def likelihood(sigma):
        return pt.exp(density(sigma))

    sigma = pt.vector("sigma")
    inside = vmap(lambda s: pt.grad(likelihood(s), s))(sigma)
    outside = pt.grad(vmap(likelihood)(sigma).sum(), sigma)
    expected = np.exp(expected_density(SIGMA)) * (0.25 / SIGMA**3 - 1 / SIGMA)
    assert_close(pm.compile([sigma], [inside, outside], mode=PY)(SIGMA), [expected] * 2)


def test_checks_that_raise_for_one_example_raise_for_the_batch():
    sigma = pt.vector("sigma")
    with pytest.raises(pm.logprob.utils.ParameterValueError, match="sigma > 0"):
        compile_for([sigma], vmap(density)(sigma))(SIGMA)
    asserted = vmap(lambda s: Assert("not positive")(s, s > 0))(sigma)
    with pytest.raises(AssertionError, match="not positive"):
        pm.compile([sigma], asserted, mode=PY)(SIGMA)


def test_a_model_can_turn_the_checks_off():
    sigma = pt.vector("sigma")
    with pm.Model(check_bounds=False):
        fn = pm.compile([sigma], vmap(density)(sigma), mode=PY)
    with np.errstate(invalid="ignore"):
        assert np.isnan(fn(SIGMA)).tolist() == [False, True, False]


def by_inversion(m, **kwargs):
    return pm.Truncated.dist(pm.Exponential.dist(m), lower=1, **kwargs)


def by_rejection(m, **kwargs):
    return pm.Truncated.dist(pm.Wald.dist(m, 1), lower=1, **kwargs)


DRAWS = {
    "inversion": by_inversion,
    "rejection": lambda m: by_rejection(m, shape=(2,)),
    "shared_parameters": lambda m: by_inversion(2.0),
    "nested": lambda m: vmap(by_inversion)(pt.stack([m, m])),
    "in_a_branch": lambda m: cond(m > 1, by_inversion, by_rejection, m),
    "ragged": lambda m: by_inversion(m, shape=(m.astype("int64"),)).sum(),
    "mixture": lambda m: pm.Mixture.dist([0.5, 0.5], [by_inversion(m), by_inversion(2 * m)]),
    "custom": lambda m: pm.CustomDist.dist(m, dist=lambda m, size: 2 * by_inversion(m, size=size)),
}


@pytest.mark.filterwarnings("ignore:Scan return signature")
@pytest.mark.parametrize("name", DRAWS)
def test_draws_keep_their_updates(name):
    draws = pm.draw(vmap(DRAWS[name])(np.array([1.0, 2.0, 2.0])), draws=3, random_seed=1, mode=PY)
    assert draws.shape[:2] == (3, 3)
    assert len(np.unique(draws)) == draws.size
    assert draws.min() >= 1


@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")
@on("jax")
def test_truncated_draws_have_their_examples_distributions(mode):
    rates = np.array([0.5, 4.0])
    draws = pm.draw(vmap(by_inversion)(rates), draws=400, random_seed=1, mode=mode)
    assert stats.kstest(((draws - 1) * rates).ravel(), "expon").pvalue > 0.001
