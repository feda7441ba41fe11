"""The gradient of each example of a named cost: its value, its cost, and what the log says."""

import tracemalloc

import numpy as np
import pytensor.tensor as pt
import pytensor.xtensor as ptx
import pytest
import scipy.sparse
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from scipy import stats
from scipy.special import expit

from pytensor_bcast import cond, grad, vmap
from tests.batching.helpers import assert_close, compile_for, differences, normal, symbols
from tests.batching.test_rules import put
from tests.modes import JAX, LAZY, PY

N = 600
X, W = normal(N, 4), normal(4, 2)
GROUP = np.random.default_rng(0).integers(-4, 4, size=N)
COLUMN, ORDER = GROUP % 2, np.random.default_rng(0).permutation(N)


def run_in_linear_memory(fn, *values):
    """Call a function, and check that its peak memory is under half a float per pair of rows."""
    fn(*values)
    tracemalloc.start()
    try:
        results = fn(*values)
        assert tracemalloc.get_traced_memory()[1] < 4 * N * N
    finally:
        tracemalloc.stop()
    return results


def wrapped(xp, h):
    own = pt.matrix()
    return (np.sin(h) if xp is np else OpFromGraph([own], [pt.sin(own)])(h)).sum(1)


def branching(xp, h):
    if xp is np:
        return np.where(h[:, 0] > 0, abs(h[:, 0]) ** 1.5, h[:, 1])
    return vmap(lambda v: cond(v[0] > 0, lambda: v[0] ** 1.5, lambda: v[1]))(h)


def by_sparse_design(xp, w):
    design = scipy.sparse.csr_matrix(np.eye(4)[GROUP])
    return design @ w if xp is np else sparse.structured_dot(design, w)


def fixed(xp, h):
    return h if xp is np else pt.specify_shape(h, (N, 2))


#: Each takes a row for each example, and the weights.
LINEAR = {
    "groups": lambda xp, h, w: (w * w.sum(0))[GROUP, 0] * h[:, 1],
    "crossed_groups": lambda xp, h, w: xp.sin(w.cumsum(0))[GROUP, COLUMN],
    "several_groups": lambda xp, h, w: xp.sin(w)[np.stack([GROUP, COLUMN], 1)].prod((1, 2)),
    "own_column": lambda xp, h, w: h[xp.arange(h.shape[0]), COLUMN],
    "columns_first": lambda xp, h, w: h.T[:, :, None][[0, 1, 1], :, [0, 0, 0]].prod(0),
    "shuffled": lambda xp, h, w: h[ORDER, 0] * h[::-1, 1],
    "masked": lambda xp, h, w: h[GROUP != 0].prod(1),
    "lagged": lambda xp, h, w: xp.diff(h[:, 0]) ** 2,
    "repeated": lambda xp, h, w: xp.repeat(h[:, 0], COLUMN + 1),
    "written": lambda xp, h, w: put(h, np.s_[:, [1, 1]], h**2, add=True).prod(1),
    "imputed": lambda xp, h, w: put(put(h[:, 0], [7, -1, 2, 3], w[:, 0]), ORDER < 4, w[:, 1]),
    "joined": lambda xp, h, w: xp.sort(xp.concatenate([h, h**2], 1), 1).cumsum(1)[:, 2],
    "appended": lambda xp, h, w: xp.concatenate([fixed(xp, h)[:, 0], w[0, :1].sum()[None]]) ** 2,
    "two_costs": lambda xp, h, w: xp.concatenate([h.prod(1), h[:0, 0], X[:3, 0], h[:9, 1]]),
    "flattened": lambda xp, h, w: h.ravel() ** 2,
    "folded": lambda xp, h, w: h.reshape((-1, 3, h.shape[1])).prod((1, 2)),
    "paired": lambda xp, h, w: h[:, 0].reshape((-1, 2)).prod(1),
    "tensordot": lambda xp, h, w: xp.tensordot(h[:, :, None] * h[:, None], w.T, 1).sum((1, 2)),
    "einsum": lambda xp, h, w: xp.einsum("ij,kj->i", h, w) * xp.einsum("...j,j->...", h, w[0]),
    "solved": lambda xp, h, w: xp.linalg.solve(w[:2], h.T).prod(0),
    "diagonal": lambda xp, h, w: xp.diagonal(h[:, :, None] * w[:2], 0, 1, 2).prod(1),
    "stretched": lambda xp, h, w: (h * w[:1][::-1]).sum(1),
    "inner_graph": lambda xp, h, w: wrapped(xp, h),
    "branching": lambda xp, h, w: branching(xp, h),
    "sparse": lambda xp, h, w: by_sparse_design(xp, w).prod(1),
}
#: Each comes with the Op that the warning must name.
QUADRATIC = {
    "Sum": lambda xp, h, w: (h - h.mean(0)).prod(1),
    "CumOp": lambda xp, h, w: h.cumsum(0)[1:, 0],
    "SortOp": lambda xp, h, w: xp.sort(h[:, 0])[ORDER],
    "Dot": lambda xp, h, w: xp.dot(np.tri(N), h)[:, 0],
}


def scores_of(fn):
    """Return the compiled gradient of each example for the weights, and its expected value."""
    x, w = symbols(X, W)
    cost = ptx.as_xtensor(fn(pt, pt.tanh(x @ w), w), dims=("i",))
    expected = differences(lambda x, w: fn(np, np.tanh(x @ w), w), [X, W], 1, 1e-7)
    return compile_for([x, w], grad(cost, w), LAZY), expected


@pytest.mark.parametrize("name", LINEAR)
def test_independent_examples_take_linear_memory(name, caplog):
    fn, expected = scores_of(LINEAR[name])
    assert_close(run_in_linear_memory(fn, X, W), expected, 1e-5)
    assert not caplog.records


@pytest.mark.parametrize("op", QUADRATIC)
def test_the_log_names_the_op_that_mixes_the_examples(op, caplog):
    fn, expected = scores_of(QUADRATIC[op])
    assert_close(fn(X, W), expected, 1e-4)
    [record] = caplog.records
    assert record.levelname == "WARNING"
    assert "quadratic in the length of dim 'i'" in record.message
    assert f"in {op}," in record.message


def test_scores_for_a_variable_that_has_the_examples_dim(caplog):
    x = ptx.xtensor("x", dims=("i", "f"))
    own = x.values[pt.arange(x.values.shape[0]), COLUMN] ** 2
    fn = compile_for([x], grad(ptx.as_xtensor(own, dims=("i",)), x).values)
    assert_close(run_in_linear_memory(fn, X), 2 * X * np.eye(4)[COLUMN])
    assert not caplog.records

    mirrored = ptx.as_xtensor(x.values[::-1, 0] ** 2, dims=("i",))
    fn = compile_for([x], grad(mirrored, x).values)
    assert_close(fn(X[:3]), np.outer([0, 2 * X[1, 0], 0], [1, 0, 0, 0]))
    assert "in Subtensor," in caplog.text


@pytest.mark.parametrize("rows", [0, 1, 3])
def test_scores_through_a_slice_that_stretches_or_is_empty(rows):
    v, y = pt.vectors("v", "y")
    cost = ptx.as_xtensor(pt.exp(v)[1:] * y, dims=("i",))
    fn = compile_for([v, y], grad(cost, v))
    assert_close(fn([0.0, 1.0], X[:rows, 0]), np.outer(X[:rows, 0], [0, np.e]))


def likelihood(pm, family, eta, sigma):
    """Return the observed variable's distribution, without its observations."""
    return {
        "normal": lambda: (pm.Normal, eta, sigma),
        "student": lambda: (lambda *a, **k: pm.StudentT(*a, mu=eta, sigma=sigma, **k), 4),
        "bernoulli": lambda: (pm.Bernoulli, pm.math.sigmoid(eta)),
        "binomial": lambda: (pm.Binomial, 3, pm.math.sigmoid(eta)),
        "poisson": lambda: (pm.Poisson, pt.exp(eta)),
        "negative_binomial": lambda: (pm.NegativeBinomial, pt.exp(eta), sigma),
        "categorical": lambda: (pm.Categorical, pm.math.softmax(pt.stack([0 * eta, eta], 1), 1)),
        "mixture": lambda: (pm.NormalMixture, [0.3, 0.7], pt.stack([eta, -eta], 1), sigma),
    }[family]()


def mixture(y, eta, sigma):
    return np.log(0.3 * stats.norm.pdf(y, eta, sigma) + 0.7 * stats.norm.pdf(y, -eta, sigma))


DENSITIES = {
    "normal": stats.norm.logpdf,
    "student": lambda y, eta, sigma: stats.t.logpdf(y, 4, eta, sigma),
    "bernoulli": lambda y, eta, sigma: stats.bernoulli.logpmf(y, expit(eta)),
    "binomial": lambda y, eta, sigma: stats.binom.logpmf(y, 3, expit(eta)),
    "poisson": lambda y, eta, sigma: stats.poisson.logpmf(y, np.exp(eta)),
    "negative_binomial": lambda y, eta, a: stats.nbinom.logpmf(y, a, a / (a + np.exp(eta))),
    "categorical": lambda y, eta, sigma: stats.bernoulli.logpmf(y, expit(eta)),
    "mixture": mixture,
}


def check_model(family, mode, caplog):
    """Check the scores of a hierarchical regression, which is built for fewer rows than it gets."""
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"obs": range(5), "feature": range(4), "group": range(4)}) as model:
        x = pm.Data("x", X[:5], dims=("obs", "feature"))
        group, y = pm.Data("g", GROUP[:5], dims="obs"), pm.Data("y", COLUMN[:5], dims="obs")
        beta, z = pm.Normal("beta", dims="feature"), pm.Normal("z", dims="group")
        sigma = pm.HalfNormal("sigma")
        kind, *parameters = likelihood(pm, family, x @ beta + (sigma * z)[group], sigma)
        observed = kind("observed", *parameters, observed=y, dims="obs")
        [pointwise] = model.logp([observed], sum=False)
        scores = grad(ptx.as_xtensor(pointwise, dims=("obs",)), model.value_vars)
        pm.set_data({"x": X, "g": GROUP, "y": COLUMN}, coords={"obs": range(N)})
    fn = pm.compile(model.value_vars, [scores[0], scores[1], scores[2].values], mode=mode)

    def reference(beta, z, log_sigma):
        sigma = np.exp(log_sigma)
        return DENSITIES[family](COLUMN, X @ beta + (sigma * z)[GROUP], sigma)

    point = [W[:, 0] / 4, W[:, 1] / 4, np.array(0.3)]
    for index, found in enumerate(run_in_linear_memory(fn, *point)):
        assert_close(found, differences(reference, point, index), 1e-5)
    assert not caplog.records


@pytest.mark.parametrize("family", DENSITIES)
def test_scores_of_a_model(family, caplog):
    check_model(family, PY, caplog)


def test_scores_of_a_model_on_jax(caplog):
    check_model("categorical", JAX, caplog)
