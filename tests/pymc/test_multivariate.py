"""Each core axis of each multivariate distribution at length 1: the closed form, or an error."""

from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.modes import LAZY, PY, UNREWRITTEN
from tests.pymc.helpers import refused

# PyMC 5 warns of its own Wishart, and of the PyTensor functions that it calls.
pytestmark = pytest.mark.filterwarnings(
    "ignore:The Wishart distribution", "ignore:.*(linalg.trace|batched_dot) is deprecated"
)

N = 3
MEAN, VALUE = np.array([0.5, -1.0, 2.0]), np.array([0.3, 0.1, 1.2])
COV = np.eye(N) * 2 + 0.5
CHOL = np.linalg.cholesky(COV)
RING = 1 - np.eye(N)
SIMPLEX, COUNTS = np.array([0.2, 0.3, 0.5]), np.array([1, 2, 3], "int32")
TABLE = np.arange(N * N).reshape(N, N) / 10
ROWS = np.linspace(0, 1, N)[:, None]


def normal(value, mean, cov):
    return stats.multivariate_normal(np.broadcast_to(mean, value.shape), cov).logpdf(value)


def student(value, mean, cov):
    return stats.multivariate_t(np.broadcast_to(mean, value.shape), cov, df=4).logpdf(value)


def walk(step):
    def density(value, mean, cov):
        start = normal(value[0], 0, np.eye(N))
        return start + sum(step(each, mean, cov) for each in np.diff(value, axis=0))

    return density


def start():
    return pm.MvNormal.dist(np.zeros(N), np.eye(N))


def car(value, mean, w):
    """PyMC leaves out the terms that depend on the graph alone."""
    degrees = w.sum(0)
    constant = (np.log(degrees).sum() - N * np.log(2 * np.pi)) / 2
    return normal(value, mean, np.linalg.inv(np.diag(degrees) - w / 2)) - constant


def kernel(x):
    return np.exp(-((x - x.T) ** 2) / 2)


def marginal(x, noise, observed):
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1.0))
    return gp.marginal_likelihood("y", x, observed, noise, jitter=0)


def summed_kernels(k, observed):
    gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, 1.0) + k)
    return gp.marginal_likelihood("y", ROWS, observed, 1.0, jitter=0)


def of(cls, *names, **fixed):
    def build(*parameters, observed):
        given = {key: value() if callable(value) else value for key, value in fixed.items()}
        return cls("y", **dict(zip(names, parameters, strict=True)), **given, observed=observed)

    return build


# The variable, its value, its parameters, how many of those may stretch, and the closed form.
CASES = {
    "MvNormal cov": (of(pm.MvNormal, "mu", "cov"), VALUE, [MEAN, COV], 1, normal),
    "MvNormal tau": (
        *(of(pm.MvNormal, "mu", "tau"), VALUE, [MEAN, COV], 1),
        lambda v, m, tau: normal(v, m, np.linalg.inv(tau)),
    ),
    "MvNormal chol": (
        *(of(pm.MvNormal, "mu", "chol"), VALUE, [MEAN, CHOL], 1),
        lambda v, m, chol: normal(v, m, chol @ chol.T),
    ),
    "MvNormal diag": (
        lambda m, d, observed: pm.MvNormal("y", m, pt.diag(d), observed=observed),
        *(VALUE, [MEAN, SIMPLEX], 1, lambda v, m, d: normal(v, m, np.diag(d))),
    ),
    "MvNormal sum": (
        lambda d, k, observed: pm.MvNormal("y", MEAN, pt.diag(d) + k, observed=observed),
        *(VALUE, [SIMPLEX, COV], 0, lambda v, d, k: normal(v, MEAN, np.diag(d) + k)),
    ),
    "MvNormal scaled": (
        lambda s, observed: pm.MvNormal("y", MEAN, pt.outer(s, s) * COV, observed=observed),
        *(VALUE, [SIMPLEX], 1, lambda v, s: normal(v, MEAN, np.outer(s, s) * COV)),
    ),
    "MvStudentT": (of(pm.MvStudentT, "mu", "scale", nu=4), VALUE, [MEAN, COV], 1, student),
    "MatrixNormal": (
        *(of(pm.MatrixNormal, "mu", "rowcov", "colchol"), TABLE, [TABLE.T, COV, CHOL], 1),
        lambda v, m, r, c: normal(v.ravel(), np.broadcast_to(m, v.shape).ravel(), np.kron(r, COV)),
    ),
    "KroneckerNormal": (
        lambda m, a, observed: pm.KroneckerNormal("y", m, [a, np.eye(1)], observed=observed),
        *(VALUE, [MEAN, COV], 1, normal),
    ),
    "CAR": (of(pm.CAR, "mu", "W", alpha=0.5, tau=1.0), VALUE, [MEAN, RING], 1, car),
    "Dirichlet": (of(pm.Dirichlet, "a"), SIMPLEX, [COUNTS + 0.5], 0, stats.dirichlet.logpdf),
    "Multinomial": (
        *(of(pm.Multinomial, "p", n=6), COUNTS, [SIMPLEX], 0),
        lambda v, p: stats.multinomial.logpmf(v, 6, p),
    ),
    "DirichletMultinomial": (
        *(of(pm.DirichletMultinomial, "a", n=6), COUNTS, [SIMPLEX], 0),
        lambda v, a: stats.dirichlet_multinomial.logpmf(v, a, 6),
    ),
    "MvGaussianRandomWalk": (
        of(pm.MvGaussianRandomWalk, "mu", "cov", init_dist=start),
        *(TABLE, [MEAN, COV], 1, walk(normal)),
    ),
    "MvStudentTRandomWalk": (
        of(pm.MvStudentTRandomWalk, "mu", "scale", nu=4, init_dist=start),
        *(TABLE, [MEAN, COV], 1, walk(student)),
    ),
    "Mixture": (
        lambda m, k, observed: pm.Mixture(
            "y", [0.5, 0.5], [pm.MvNormal.dist(m, k), pm.MvNormal.dist(m, k)], observed=observed
        ),
        *(VALUE, [MEAN, COV], 1, normal),
    ),
    "Marginal GP": (
        lambda noise, x, observed: marginal(x, noise, observed),
        *(VALUE, [SIMPLEX, ROWS], 1),
        lambda v, noise, x: normal(v, 0, kernel(x) + np.eye(N) * noise**2),
    ),
    "GP with a matrix": (
        *(summed_kernels, VALUE, [COV], 0),
        lambda v, k: normal(v, 0, kernel(ROWS) + k + np.eye(N)),
    ),
    "Wishart": (
        *(of(pm.Wishart, "V", nu=5), COV + RING / 4, [COV], 0),
        lambda v, scale: stats.wishart(5, scale).logpdf(v),
    ),
}


#: Here one entry is a whole distribution, which can be drawn from. Only the value is too long.
WITHOUT_MEAN = ("Dirichlet", "Multinomial", "DirichletMultinomial", "Wishart")


def cuts(array):
    """The array with each axis cut to length 1, and then with all of them."""
    yield from (array.take([0], axis) for axis in range(array.ndim) if array.ndim > 1)
    yield array[(slice(1),) * array.ndim]


@pytest.mark.parametrize("name", CASES)
def test_a_core_axis_of_length_one_gives_the_closed_form_or_raises(name):
    build, value, parameters, n_free, closed_form = CASES[name]
    with pm.Model() as model:
        data = [pm.Data(f"p{i}", each) for i, each in enumerate([*parameters, value])]
        y = build(*data[:-1], observed=data[-1])
    logp = model.compile_logp()
    assert_allclose(logp({}), closed_form(value, *parameters))
    for i, (container, whole) in enumerate(zip(data, [*parameters, value], strict=True)):
        *oblong, smallest = (cut for cut in cuts(whole) if cut.shape != whole.shape)
        for cut in [*oblong, smallest]:
            container.set_value(cut)
            given = [each.get_value() for each in data[:-1]]
            if i < n_free:
                assert_allclose(logp({}), closed_form(value, *given))
            elif cut is smallest and i < len(parameters):
                with refused("length 1", __file__):
                    logp({})
                if name not in WITHOUT_MEAN:
                    with refused("length 1", __file__):
                        pm.sample_prior_predictive(1, model, var_names=[y.name])
            elif i < len(parameters) or cut is smallest:
                if name == "MvNormal chol" and cut.shape == (N, 1):
                    continue  # A factor of rank one: its product is a whole matrix.
                with pytest.raises((ValueError, IndexError)):
                    logp({})
        container.set_value(whole)


@pytest.mark.parametrize("name", ["MvNormal cov", "MvNormal tau", "MvStudentT", "KroneckerNormal"])
def test_gradient_of_a_mean_that_stretches(name):
    build, value, (_, matrix), _, closed_form = CASES[name]
    with pm.Model(coords={"one": [0]}) as model:
        build(pm.Flat("mu", dims="one"), pm.Data("matrix", matrix), observed=value)
    low, high = (closed_form(value, np.array([0.4 + h]), matrix) for h in (-1e-5, 1e-5))
    assert_allclose(model.compile_dlogp()({"mu": [0.4]}), [(high - low) / 2e-5], rtol=1e-6)


@pytest.mark.parametrize("shape", [None, (1,)], ids=["unknown", "declared"])
def test_a_covariance_from_a_dim_of_length_one_raises(shape, specialize):
    with pm.Model(coords={"one": [0]}) as model:
        variance = pm.HalfNormal("v", dims="one", shape=shape)
        pm.MvNormal("y", np.zeros(5), pt.diag(variance), observed=np.ones(5))
    for function in (model.compile_logp(), model.compile_dlogp()):
        with refused("`y`", "length 1", "length 5", "never stretched", 'pm.MvNormal("y"'):
            function({"v_log__": [0.0]})


@pytest.mark.parametrize(
    "dist",
    [
        pm.MvNormal.dist,
        lambda mu, cov: pm.MvStudentT.dist(4, mu=mu, scale=cov),
        lambda mu, cov: pm.KroneckerNormal.dist(mu, [cov, np.eye(1)]),
    ],
)
def test_draws_outside_a_model_stretch_the_mean_but_not_the_matrix(dist):
    mu, cov = pt.vector("mu"), pt.matrix("cov")
    draw = pm.compile([mu, cov], dist(mu, cov), random_seed=0)
    draws = np.array([draw([5.0] * N, np.eye(N)) for _ in range(300)])
    assert_allclose(draws.mean(0), [5] * N, atol=0.3)
    assert_allclose(np.corrcoef(draws.T), np.eye(N), atol=0.3)
    with refused("length 1", "length 3"):
        draw(MEAN, [[1.0]])


@pytest.mark.parametrize(
    "prior",
    [
        lambda: pm.MvNormal("z", 0, pm.Data("p", [[1.0]]), dims="k"),
        lambda: pm.Dirichlet("z", pm.Data("p", [1.0]), dims="k"),
    ],
)
def test_a_free_variable_whose_support_is_shorter_than_its_dim_raises(prior):
    with pm.Model(coords={"k": range(N)}) as model:
        pm.Normal("y", prior() * MEAN, observed=VALUE)
    with refused("`z`", "`p`", "`k`", "length 1", "length 3"):
        model.point_logps()


def test_a_latent_gp_refuses_to_stretch_a_kernel_matrix():
    with pm.Model() as model:
        gp = pm.gp.Latent(cov_func=pm.gp.cov.ExpQuad(1, 1.0) * pm.Data("k", [[2.0]]))
        pm.Normal("y", gp.prior("f", ROWS), observed=VALUE)
    with refused("`k`", "length 1", "3 points"):
        model.point_logps()


#: Distributions whose core axes no array gives: the variable, its value and the closed form.
SIZED = {
    "ZeroSumNormal": (
        lambda one, value: pm.ZeroSumNormal("y", one[0], shape=N, observed=value),
        *([-1.0, 0.0, 1.0], stats.norm.logpdf([2**0.5, 0], 0, 2).sum()),
    ),
    "StickBreakingWeights": (
        lambda one, value: pm.StickBreakingWeights("y", one[0], N - 1, observed=value),
        *(SIMPLEX, stats.beta.logpdf([0.2, 0.3 / 0.8], 1, 2).sum() - np.log(0.8)),
    ),
    "ICAR": (
        lambda one, value: pm.ICAR("y", RING, one[0], 1 / N, observed=value),
        *([-1.0, 0.0, 1.0], -6 / 8 + stats.norm.logpdf(0)),
    ),
}


@pytest.mark.parametrize("name", SIZED)
def test_a_value_shorter_than_the_support_has_no_finite_density(name):
    build, value, expected = SIZED[name]
    with pm.Model() as model:
        build(pm.Data("one", [2.0]), pm.Data("value", value))
    logp = model.compile_logp()
    assert_allclose(logp({}), expected)
    pm.set_data({"value": [1.0]}, model)
    with suppress(ValueError, IndexError):
        assert logp({}) == -np.inf


def test_one_scale_stretches_over_an_lkj_covariance():
    packed = CHOL[np.tril_indices(N)]

    def logp(scale):
        sd_dist = pm.Exponential.dist(scale)
        return pm.logp(pm.LKJCholeskyCov.dist(2, N, sd_dist, compute_corr=False), packed)

    scale, sds = pt.vector("scale"), np.sqrt(np.diag(COV))
    at = logp(scale).eval
    change = (stats.expon.logpdf(sds, scale=1 / 2) - stats.expon.logpdf(sds)).sum()
    assert_allclose(at({scale: [2.0]}) - at({scale: [1.0] * N}), change)


@pytest.mark.parametrize("mode", [PY, LAZY, "FAST_COMPILE", UNREWRITTEN])
@pytest.mark.parametrize("known", [True, False])
def test_one_mean_stretches_over_three_components(mode, known, specialize):
    with pm.Model(coords={"one": [0]}) as model:
        weights = SIMPLEX if known else pm.Data("w", SIMPLEX)
        pm.NormalMixture("y", weights, pm.Flat("mu", dims="one"), 1, observed=VALUE)
    assert_allclose(model.compile_logp(mode=mode)({"mu": [1.0]}), stats.norm.logpdf(VALUE, 1).sum())
    assert_allclose(model.compile_dlogp(mode=mode)({"mu": [1.0]}), [(VALUE - 1).sum()])
