"""PyMC's own graph rewrites and pattern matching get the graphs that stock PyTensor gives."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.transforms import ZeroSumTransform
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model_graph import ModelGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from scipy import stats

from tests.pymc.helpers import refused

pytestmark = pytest.mark.core

X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


@pytest.mark.parametrize("mean", [lambda m, s: m, lambda m, s: m * s / s, lambda m, s: m + 0 * s])
def test_density_of_a_rewritten_distribution(mean):
    mu, sigma = pt.vectors("mu", "sigma")
    logp = pm.logp(rewrite_graph(pm.Normal.dist(mean(mu, sigma), sigma)), Y)
    assert_allclose(logp.eval({mu: X, sigma: Y}), stats.norm.logpdf(Y, X, Y))


@pytest.mark.parametrize(
    "term",
    [lambda u, d: u * d, lambda u, d: -d * d[::-1] / d[::-1], lambda u, d: (u * d).sum() * 0],
)
def test_a_canonicalised_model_gains_no_dependency(term):
    with pm.Model(coords={"row": range(3)}) as model:
        data = pm.Data("data", Y, dims="row")
        pm.Normal("unrelated", dims="row")
        u = pm.Normal("u", pm.Normal("b", dims="row") * data, dims="row")
        pm.Potential("p", term(u, data))
    fgraph, _ = fgraph_from_model(model)
    rebuilt = model_from_fgraph(rewrite_graph(fgraph))
    before, after = (ModelGraph(each).make_compute_graph() for each in (model, rebuilt))
    assert all(after[name] <= before[name] for name in before)
    point = {"unrelated": Y, "b": Y, "u": -Y}
    expected = stats.norm.logpdf([Y, Y, -Y - Y * Y]).sum() + term(-Y, Y).sum()
    assert_allclose(rebuilt.compile_logp()(point), expected)


@pytest.mark.parametrize("columns", [1, 2, 4])
@pytest.mark.parametrize("axis", [0, -2])
def test_zero_sum_transform_on_a_leading_axis(columns, axis):
    with pm.Model(coords={"a": range(4), "b": range(columns)}) as model:
        pm.Normal("x", dims=("a", "b"), transform=ZeroSumTransform([axis]))
    free = np.linspace(-1, 1, 3 * columns).reshape(3, columns)
    logp = model.compile_logp()({"x_zerosum__": free})
    # The transform keeps each column's norm, and adds one row.
    assert_allclose(logp, stats.norm.logpdf(free).sum() + columns * stats.norm.logpdf(0))


def random_walk(start, sigma, size):
    def step(last, sigma):
        new = pm.Normal.dist(last, sigma)
        return new, pm.pytensorf.collect_default_updates([new])

    return pytensor.scan(step, outputs_info=[start], non_sequences=[sigma], n_steps=3)[0]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(("series", "scales"), [(2, 2), (1, 1), (2, 1)])
@pytest.mark.parametrize("dropped", [False, True])
def test_random_walk_from_a_variable_with_dims(series, scales, dropped, specialize):
    data = np.arange(3.0 * series).reshape(3, series)
    with pm.Model(coords={"series": range(series)}) as model:
        start, sigma = pm.Normal("start", dims="series"), pm.Data("sigma", np.full(scales, 2.0))
        first = start + (start * sigma).sum() * 0 if dropped else start
        pm.CustomDist("y", first, sigma, dist=random_walk, observed=data)
    at = np.full(series, 0.5)
    steps = np.diff(data, axis=0, prepend=at[None])
    expected = stats.norm.logpdf(at).sum() + stats.norm.logpdf(steps, 0, 2).sum()
    assert_allclose(model.compile_logp()({"start": at}), expected)


def test_a_rewritten_density_keeps_its_checks():
    with pm.Model() as model:
        pm.Normal("y", pm.Data("mean", Y), observed=pm.Data("data", X))
    with refused("`y`", "length 1"):
        rewrite_graph(model.logp(), include=("canonicalize", "stabilize")).eval()
