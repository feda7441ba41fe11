"""Random variables in native code."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from pytensor_bcast.compat.draws import REFUSES_INDEFINITE_COVARIANCE
from tests.compiler.compiling import accelerated, foreign_ops, native_of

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
    "halfcauchy": (
        basic.halfcauchy,
        [LOW, HIGH],
        lambda rng: stats.halfcauchy.rvs(LOW, HIGH, SIZE, random_state=rng),
    ),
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


def forms(function):
    return {runner.form for runner in native_of(function).foreign}


COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])


@pytest.mark.parametrize(
    ("mean", "cov", "size"),
    [
        (LOW, COV, None),
        (LOW, COV, (5, 2)),
        (np.stack([LOW, HIGH]), COV, None),
        (LOW, np.stack([COV, 3 * COV]), (4, 2)),
        (np.arange(40.0), np.eye(40) + 0.5, (30,)),
        (LOW, COV, (0,)),
    ],
)
def test_multivariate_normal_multiplies_by_the_cholesky_factor(mean, cov, size):
    rng, reference = generator(), np.random.default_rng(1)
    inputs = [pt.tensor(shape=(None,) * x.ndim) for x in (mean, cov)]
    following, x = draw(basic.multivariate_normal, rng, *inputs, size=size)
    f = accelerated(inputs, x, updates={rng: following})
    batch = size or np.broadcast_shapes(mean.shape[:-1], cov.shape[:-2])
    noise = reference.standard_normal((*batch, mean.shape[-1], 1))
    np.testing.assert_allclose(f(mean, cov), mean + (np.linalg.cholesky(cov) @ noise)[..., 0])
    assert state_of(rng) == reference.bit_generator.state
    assert not foreign_ops(f)


@pytest.mark.parametrize("method", ["svd", "eigh"])
def test_multivariate_normal_has_its_moments(method):
    rng, mean, cov = generator(), pt.vector(), pt.matrix()
    following, x = draw(basic.MvNormalRV(method=method), rng, mean, cov, size=(20_000,))
    f = accelerated([mean, cov], x, updates={rng: following})
    np.testing.assert_allclose(f(LOW, COV).mean(0), LOW, atol=0.04)
    np.testing.assert_allclose(np.cov(f(LOW, COV).T), COV, atol=0.07)
    assert "Numba" not in forms(f)


def test_multivariate_normal_with_bad_parameters():
    rng, mean, cov = generator(), pt.vector(), pt.matrix()
    following, x = draw(basic.multivariate_normal, rng, mean, cov)
    f, before = accelerated([mean, cov], x, updates={rng: following}), state_of(rng)
    with pytest.raises(ValueError, match="length"):
        f(LOW[:2], COV)
    assert state_of(rng) == before
    if REFUSES_INDEFINITE_COVARIANCE:
        with pytest.raises(np.linalg.LinAlgError):
            f(LOW, -COV)
    else:
        assert np.isnan(f(LOW, -COV)).all()


class Rayleigh(RandomVariable):
    name, signature, dtype = "own_rayleigh", "()->()", "float64"

    @classmethod
    def rng_fn(cls, rng, scale, size):
        return rng.rayleigh(scale, size)


class MirroredNormal(basic.NormalRV):
    @classmethod
    def rng_fn(cls, rng, loc, scale, size):
        return -rng.normal(loc, scale, size)


#: A function of a generator that returns a draw, and NumPy's or SciPy's form of it.
IN_PYTHON = {
    "own Op": (lambda rng: Rayleigh()(LOW, rng=rng), lambda rng: rng.rayleigh(LOW)),
    "subclass": (lambda rng: MirroredNormal()(LOW, 2.0, rng=rng), lambda rng: -rng.normal(LOW, 2)),
    "permutation": (lambda rng: basic.permutation(9, rng=rng), lambda rng: rng.permutation(9)),
    "choice": (
        lambda rng: basic.choice(HIGH, size=(2,), p=P, replace=False, rng=rng),
        lambda rng: rng.choice(HIGH, 2, p=P, replace=False),
    ),
    "hypergeometric": (
        lambda rng: basic.hypergeometric(N, 20, 11, rng=rng),
        lambda rng: rng.hypergeometric(N, 20, 11),
    ),
    "betabinom": (
        lambda rng: basic.betabinom(N, LOW, HIGH, rng=rng),
        lambda rng: stats.betabinom.rvs(N, LOW, HIGH, random_state=rng),
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", IN_PYTHON)
def test_other_draws_run_in_python_and_advance_their_generator(name):
    (build, expected), rng, reference = IN_PYTHON[name], generator(), np.random.default_rng(1)
    x, own = build(rng), rng.get_value(borrow=True)
    f = accelerated([], x, updates={rng: x.owner.outputs[0]})
    for _ in range(2):
        np.testing.assert_allclose(f(), expected(reference))
    assert rng.get_value(borrow=True) is own
    assert state_of(rng) == reference.bit_generator.state
    assert forms(f) == {"Python"}


@pytest.mark.parametrize("op", [basic.exponential, Rayleigh()], ids=["native", "Python"])
class TestGenerators:
    def expected(self, op, rng):
        return (rng.rayleigh if isinstance(op, Rayleigh) else rng.exponential)(LOW)

    def test_without_an_update_a_draw_repeats(self, op):
        rng = generator()
        f, wanted = (
            accelerated([], draw(op, rng, LOW)[1]),
            self.expected(op, np.random.default_rng(1)),
        )
        np.testing.assert_allclose([f(), f()], [wanted, wanted])
        assert "Numba" not in forms(f)

    def test_an_argument_advances_only_if_it_is_mutable(self, op):
        rng = generator().type()
        for is_mutable in (False, True):
            given, reference = np.random.default_rng(1), np.random.default_rng(1)
            f = accelerated([pytensor.In(rng, mutable=is_mutable)], draw(op, rng, LOW))
            following, x = f(given)
            np.testing.assert_allclose(x, self.expected(op, reference))
            assert following.random() == reference.random()
            assert (following is given) == is_mutable

    def test_two_draws_from_one_state_see_the_same_state(self, op):
        rng = generator()
        (following, x), (_, y) = draw(op, rng, LOW), draw(op, rng, 2 * LOW)
        f = accelerated([], [x, y], updates={rng: following})
        for _ in range(2):
            first, second = f()
            np.testing.assert_allclose(second, 2 * first)

    def test_chained_draws_follow_each_other(self, op):
        rng, reference = (
            generator(kind=np.random.MT19937),
            np.random.Generator(np.random.MT19937(1)),
        )
        middle, x = draw(op, rng, LOW)
        last, y = draw(op, middle, LOW)
        f = accelerated([], [y, x, middle], updates={rng: last})
        second, first, between = f()
        np.testing.assert_allclose(first, self.expected(op, reference))
        np.testing.assert_allclose(
            [second] * 2, [self.expected(op, g) for g in (reference, between)]
        )
        assert rng.get_value().random() == reference.random()

    def test_a_generator_that_is_returned_is_a_copy(self, op):
        rng = generator()
        following, x = draw(op, rng, LOW)
        f = accelerated([], [rng, x], updates={rng: following})
        copy, drawn = f()
        np.testing.assert_allclose(drawn, self.expected(op, copy))
        assert "Numba" not in forms(f)

    def test_unequal_lengths_leave_the_generators_as_they_were(self, op):
        first, second, x, y = generator(), generator(2), pt.vector(), pt.vector()
        one, u = draw(op, first, x)
        two, v = draw(basic.normal, second, u, y)
        f = accelerated([x, y], v, updates={first: one, second: two})
        before = state_of(first), state_of(second)
        with pytest.raises(ValueError, match="2"):
            f(LOW, HIGH[:2])
        assert (state_of(first), state_of(second)) == before
        assert f(LOW, HIGH).shape == (3,)

    def test_draws_in_a_scan_differ_from_step_to_step(self, op):
        rng, reference = generator(), np.random.default_rng(1)

        def step(total, rng):
            following, x = draw(op, rng, LOW)
            return total + x, following

        totals, last = pytensor.scan(
            step, outputs_info=[pt.zeros(3), rng], n_steps=4, return_updates=False
        )
        f = accelerated([], totals, updates={rng: last})
        for _ in range(2):
            wanted = np.cumsum([self.expected(op, reference) for _ in range(4)], axis=0)
            np.testing.assert_allclose(f(), wanted)
        assert "Numba" not in forms(f)


@pytest.mark.parametrize(
    ("op", "values"),
    [(basic.integers, [3, 3]), (basic.halfcauchy, [0.0, -1.0]), (basic.beta, [-1.0, 0.5])],
)
def test_parameters_that_allow_no_draw_raise(op, values):
    rng, inputs = generator(), [pt.scalar(dtype=np.asarray(x).dtype.name) for x in values]
    following, x = draw(op, rng, *inputs, size=(2,))
    f, before = accelerated(inputs, x, updates={rng: following}), state_of(rng)
    with pytest.raises(ValueError, match=r"low|positive"):
        f(*values)
    assert state_of(rng) == before


def test_a_negative_size_raises():
    rng, n = generator(), pt.lscalar()
    f = accelerated([n], draw(basic.normal, rng, 0.0, 1.0, size=(n,))[1])
    with pytest.raises(ValueError, match="egative"):
        f(-1)
    assert f(0).shape == (0,)
