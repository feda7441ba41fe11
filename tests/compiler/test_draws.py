"""Random variables in native code."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random import basic

from tests.compiler.compiling import accelerated, foreign_ops

SIZE = (40, 3)
LOW, HIGH = np.array([0.3, 1.0, 2.5]), np.array([3.0, 4.5, 60.0])
P, N = np.array([0.1, 0.3, 0.6]), np.array([0, 7, 900])


def draw(op, rng, *parameters, size=None):
    """Return the next generator and the draws, in a way that every release allows."""
    return op.make_node(rng, size, *parameters).outputs


def generator(seed=1, kind=np.random.PCG64):
    return pytensor.shared(np.random.Generator(kind(seed)))


def state_of(rng):
    return rng.get_value(borrow=True).bit_generator.state


def normals(rng, *shape):
    return rng.standard_normal((*SIZE, *shape))


def normalised(x):
    return x / x.sum(-1, keepdims=True)


#: An Op, its parameters, and NumPy's form of what Numba draws, if `Generator` has no such method.
CASES = {
    "bernoulli": (basic.bernoulli, [P], lambda rng: rng.random(SIZE) <= P),
    "beta": (basic.beta, [LOW, LOW], None),
    "binomial": (basic.binomial, [N, P], None),
    "categorical": (basic.categorical, [P], lambda rng: P.cumsum().searchsorted(rng.random(SIZE))),
    "cauchy": (basic.cauchy, [LOW, HIGH], lambda rng: LOW + HIGH * np.divide(*normals(rng, 2).T).T),
    "dirichlet": (basic.dirichlet, [LOW], lambda rng: normalised(rng.gamma(LOW, 1, (*SIZE, 3)))),
    "exponential": (basic.exponential, [LOW], None),
    "gamma": (basic._gamma, [LOW, HIGH], None),
    "geometric": (basic.geometric, [P], None),
    "gumbel": (basic.gumbel, [LOW, HIGH], None),
    "halfnormal": (basic.halfnormal, [LOW, HIGH], lambda rng: LOW + HIGH * abs(normals(rng))),
    "integers": (basic.integers, [-N, np.array([1, 8, 2**40])], None),
    "invgamma": (basic.invgamma, [LOW, HIGH], lambda rng: HIGH / rng.gamma(LOW, 1, SIZE)),
    "laplace": (basic.laplace, [LOW, HIGH], None),
    "logistic": (basic.logistic, [LOW, HIGH], None),
    "lognormal": (basic.lognormal, [N // 100, LOW], None),
    "multinomial": (basic.multinomial, [N, P], None),
    "negative_binomial": (basic.negative_binomial, [HIGH, P], None),
    "normal": (basic.normal, [N, HIGH], None),
    "pareto": (basic.pareto, [LOW, HIGH], lambda rng: HIGH * (1 - rng.random(SIZE)) ** (-1 / LOW)),
    "poisson": (basic.poisson, [HIGH], None),
    "t": (basic.t, [HIGH, LOW, P], lambda rng: LOW + P * rng.standard_t(HIGH, SIZE)),
    "triangular": (basic.triangular, [-HIGH, LOW, HIGH], None),
    "uniform": (basic.uniform, [LOW, HIGH], None),
    "vonmises": (basic.vonmises, [LOW, HIGH], None),
    "wald": (basic.wald, [LOW, HIGH], None),
    "weibull": (basic.weibull, [LOW], None),
}


@pytest.mark.parametrize("name", CASES)
def test_draws_and_the_next_state_are_numpys(name):
    op, values, expected = CASES[name]
    rng, reference = generator(), np.random.default_rng(1)
    inputs = [pt.vector(dtype=x.dtype.name) for x in values]
    following, x = draw(op, rng, *inputs, size=SIZE)
    f = accelerated(inputs, x, updates={rng: following})
    for _ in range(2):
        wanted = expected(reference) if expected else getattr(reference, name)(*values, size=SIZE)
        np.testing.assert_allclose(f(*values), wanted, rtol=1e-9)
    assert state_of(rng) == reference.bit_generator.state
    assert not foreign_ops(f)
