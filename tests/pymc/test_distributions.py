"""Every distribution, with each parameter in turn at a run-time length of 1.

The twin is stock PyMC given the same data, broadcast beforehand.
"""

import warnings
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.pytensorf import compile as compile_with_updates
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.gradient import NullTypeGradError

from tests.graphs import stock

N = 3
COV = np.array([[2.0, 0.5], [0.5, 1.0]])
RING = np.array([[0.0, 1, 1], [1, 0, 1], [1, 1, 0]])
LOC_SCALE = {"mu": 0.3, "sigma": 1.2}
SHAPES = {"alpha": 2.5, "beta": 1.5}

# Name -> the parameters of one draw, and a value.
PLAIN = {
    "AsymmetricLaplace": ({"kappa": 1.2, "mu": 0.1, "b": 2.0}, 0.4),
    "Bernoulli": ({"p": 0.3}, 1),
    "Beta": (SHAPES, 0.4),
    "BetaBinomial": ({"n": 5, **SHAPES}, 2),
    "Binomial": ({"n": 5, "p": 0.3}, 2),
    "Categorical": ({"p": [0.3, 0.7]}, 1),
    "Cauchy": (SHAPES, 0.4),
    "ChiSquared": ({"nu": 3.0}, 0.4),
    "DiracDelta": ({"c": 2}, 2),
    "Dirichlet": ({"a": [2.0, 3.0]}, [0.4, 0.6]),
    "DirichletMultinomial": ({"n": 5, "a": [2.0, 3.0]}, [2, 3]),
    "DiscreteUniform": ({"lower": 1, "upper": 5}, 2),
    "DiscreteWeibull": ({"q": 0.6, "beta": 1.5}, 2),
    "ExGaussian": ({**LOC_SCALE, "nu": 2.0}, 0.4),
    "Exponential": ({"lam": 2.0}, 0.4),
    "Gamma": (SHAPES, 0.4),
    "Geometric": ({"p": 0.3}, 2),
    "Gumbel": ({"mu": 0.3, "beta": 1.5}, 0.4),
    "HalfCauchy": ({"beta": 1.5}, 0.4),
    "HalfNormal": ({"sigma": 1.5}, 0.4),
    "HalfStudentT": ({"nu": 4.0, "sigma": 1.5}, 0.4),
    "HurdleGamma": ({"psi": 0.6, **SHAPES}, 0.4),
    "HurdleLogNormal": ({"psi": 0.6, **LOC_SCALE}, 0.4),
    "HurdleNegativeBinomial": ({"psi": 0.6, "mu": 3.0, "alpha": 2.0}, 2),
    "HurdlePoisson": ({"psi": 0.6, "mu": 3.0}, 2),
    "HyperGeometric": ({"N": 12, "k": 5, "n": 4}, 2),
    "InverseGamma": (SHAPES, 0.4),
    "Kumaraswamy": ({"a": 2.0, "b": 3.0}, 0.4),
    "Laplace": ({"mu": 0.3, "b": 1.5}, 0.4),
    "LogNormal": (LOC_SCALE, 0.4),
    "Logistic": ({"mu": 0.3, "s": 1.5}, 0.4),
    "LogitNormal": (LOC_SCALE, 0.4),
    "Moyal": (LOC_SCALE, 0.4),
    "Multinomial": ({"n": 5, "p": [0.3, 0.7]}, [2, 3]),
    "MvNormal": ({"mu": [0.1, 0.2], "cov": COV}, [0.4, 0.6]),
    "MvStudentT": ({"nu": 4.0, "mu": [0.1, 0.2], "scale": COV}, [0.4, 0.6]),
    "NegativeBinomial": ({"mu": 3.0, "alpha": 2.0}, 2),
    "Normal": (LOC_SCALE, 0.4),
    "NormalMixture": ({"w": [0.3, 0.7], "mu": [0.0, 1.0], "sigma": [1.0, 2.0]}, 0.4),
    "OrderedLogistic": ({"eta": 0.3, "cutpoints": [-1.0, 1.0]}, 1),
    "OrderedMultinomial": ({"eta": 0.3, "cutpoints": [-1.0, 1.0], "n": 4}, [1, 2, 1]),
    "OrderedProbit": ({"eta": 0.3, "cutpoints": [-1.0, 1.0], "sigma": 1.5}, 1),
    "Pareto": ({"alpha": 2.5, "m": 0.2}, 0.4),
    "Poisson": ({"mu": 3.0}, 2),
    "Rice": ({"nu": 1.0, "sigma": 1.5}, 0.4),
    "SkewNormal": ({**LOC_SCALE, "alpha": 2.0}, 0.4),
    "SkewStudentT": ({"a": 2.0, "b": 3.0, **LOC_SCALE}, 0.4),
    "StudentT": ({"nu": 4.0, **LOC_SCALE}, 0.4),
    "Triangular": ({"lower": -1.0, "c": 0.5, "upper": 2.0}, 0.4),
    "TruncatedNormal": ({**LOC_SCALE, "lower": -1.0, "upper": 2.0}, 0.4),
    "Uniform": ({"lower": -1.0, "upper": 2.0}, 0.4),
    "VonMises": ({"mu": 0.3, "kappa": 1.5}, 0.4),
    "Wald": ({"mu": 1.0, "lam": 1.5, "alpha": 0.1}, 0.4),
    "Weibull": (SHAPES, 0.4),
    "ZeroInflatedBinomial": ({"psi": 0.6, "n": 5, "p": 0.3}, 2),
    "ZeroInflatedNegativeBinomial": ({"psi": 0.6, "mu": 3.0, "alpha": 2.0}, 2),
    "ZeroInflatedPoisson": ({"psi": 0.6, "mu": 3.0}, 2),
}
SERIES = [0.1, 0.4, 0.2, 0.5]


def start():
    return pm.Normal.dist(0, 2)


COMPOSED = {
    "AR": (
        lambda rho, sigma, **k: pm.AR.dist(rho, sigma, init_dist=start(), ar_order=1, steps=3, **k),
        {"rho": [0.5], "sigma": 1.2},
        SERIES,
    ),
    "CAR": (
        lambda mu, **k: pm.CAR.dist(mu, RING, 0.5, 1.5, **k),
        {"mu": [0.1, 0.2, 0.3]},
        [0.4, 0.1, 0.2],
    ),
    "Censored": (
        lambda mu, lower, upper, **k: pm.Censored.dist(pm.Normal.dist(mu), lower, upper, **k),
        {"mu": 0.3, "lower": -1.0, "upper": 2.0},
        0.4,
    ),
    "CustomDist": (
        lambda mu, sigma, **k: pm.CustomDist.dist(
            mu, sigma, dist=lambda m, s, size: pt.exp(pm.Normal.dist(m, s, size=size)), **k
        ),
        LOC_SCALE,
        0.4,
    ),
    "EulerMaruyama": (
        lambda a, b, **k: pm.EulerMaruyama.dist(
            0.1, lambda x, a, b: (a * x, b), (a, b), init_dist=start(), steps=3, **k
        ),
        {"a": 0.5, "b": 1.2},
        SERIES,
    ),
    "GARCH11": (
        lambda **k: pm.GARCH11.dist(steps=3, **k),
        {"omega": 0.5, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.0},
        SERIES,
    ),
    "GaussianRandomWalk": (
        lambda **k: pm.GaussianRandomWalk.dist(init_dist=start(), steps=3, **k),
        LOC_SCALE,
        SERIES,
    ),
    "KroneckerNormal": (
        lambda mu, **k: pm.KroneckerNormal.dist(mu, covs=[COV, COV], **k),
        {"mu": SERIES},
        SERIES[::-1],
    ),
    "Mixture": (
        lambda w, mu, b, **k: pm.Mixture.dist(w, [pm.Normal.dist(mu), pm.Laplace.dist(0, b)], **k),
        {"w": [0.3, 0.7], "mu": 0.3, "b": 1.5},
        0.4,
    ),
    "MvGaussianRandomWalk": (
        lambda **k: pm.MvGaussianRandomWalk.dist(
            init_dist=pm.MvNormal.dist([0, 0], COV), steps=1, **k
        ),
        {"mu": [0.1, 0.2], "cov": COV},
        COV,
    ),
    "MvStudentTRandomWalk": (
        lambda **k: pm.MvStudentTRandomWalk.dist(
            init_dist=pm.MvNormal.dist([0, 0], COV), steps=1, **k
        ),
        {"nu": 4.0, "mu": [0.1, 0.2], "scale": COV},
        COV,
    ),
    "RandomWalk": (
        lambda mu, b, **k: pm.RandomWalk.dist(pm.Normal.dist(mu), pm.Laplace.dist(0, b), 3, **k),
        {"mu": 0.3, "b": 1.5},
        SERIES,
    ),
    "StickBreakingWeights": (
        lambda **k: pm.StickBreakingWeights.dist(K=1, **k),
        {"alpha": 2.0},
        [0.4, 0.6],
    ),
    "Truncated": (
        lambda mu, lower, upper, **k: pm.Truncated.dist(pm.Logistic.dist(mu), lower, upper, **k),
        {"mu": 0.3, "lower": -1.0, "upper": 2.0},
        0.4,
    ),
    "ZeroSumNormal": (
        lambda sigma, size=None: pm.ZeroSumNormal.dist(
            sigma[:, None], support_shape=(2,), shape=size and (*size, 2)
        ),
        {"sigma": 1.5},
        [0.4, -0.4],
    ),
}
CASES = {name: (getattr(pm, name).dist, *case) for name, case in PLAIN.items()} | COMPOSED

NOT_SWEPT = {
    # No parameter, or none that takes a batch axis.
    *("Flat", "HalfFlat", "ICAR", "Interpolated", "LKJCholeskyCov", "LKJCorr", "Wishart"),
    *("MatrixNormal", "WishartBartlett"),
    # They need another package, or a simulator.
    *("PolyaGamma", "Simulator"),
    # Base classes and other names.
    *("Continuous", "Discrete", "Distribution", "DensityDist", "Lognormal"),
    "SymbolicRandomVariable",
}

QUICK = Mode("py", None)


def batch(value):
    """N parameters, which differ where that keeps them valid."""
    rows = np.stack([np.asarray(value)] * N)
    return rows * np.array([1.0, 1.1, 1.2]) if rows.ndim == 1 and rows.dtype.kind == "f" else rows


def compiled(name, size):
    """A function of the parameters: logp, logcdf, gradients, support point and shape of a draw."""
    dist, parameters, value = CASES[name]
    inputs = {}
    for key, core in parameters.items():
        core = np.asarray(core)
        inputs[key] = pt.tensor(key, dtype=core.dtype, shape=(None, *core.shape))
    rv = dist(**inputs, **({"size": (N,)} if size else {}))
    value = np.stack([np.asarray(value, rv.dtype)] * N)
    outputs = {"logp": pm.logp(rv, value), "draw": rv}
    with suppress(NotImplementedError):
        outputs["support point"] = support_point(rv)
    with suppress(NotImplementedError, TypeError):
        outputs["logcdf"] = pm.logcdf(rv, value)
    for key, variable in inputs.items():
        if variable.dtype == "float64":
            try:
                total = outputs["logp"].sum()
                outputs[f"d {key}"] = pt.grad(total, variable, disconnected_inputs="ignore")
            except (NullTypeGradError, NotImplementedError):
                pass
    function = compile_with_updates(list(inputs.values()), list(outputs.values()), mode=QUICK)
    return lambda arguments: dict(zip(outputs, function(**arguments), strict=True))


def test_every_pymc_distribution_has_a_case():
    assert set(pm.distributions.__all__) - NOT_SWEPT <= set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_each_parameter_stretches_from_length_one(name):
    parameters = CASES[name][1]
    size = len(parameters) == 1  # Otherwise the other parameters give the size.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Both sides of a `switch` are computed.
        with stock():
            twin = compiled(name, size)
        function = compiled(name, size)
        full = {key: batch(value) for key, value in parameters.items()}
        for key in parameters:
            one = full[key][:1]
            expected = twin(full | {key: np.repeat(one, N, axis=0)})
            found = function(full | {key: one})
            assert np.isfinite(expected["logp"]).all()
            assert found.pop("draw").shape == expected.pop("draw").shape
            if f"d {key}" in expected:
                expected[f"d {key}"] = expected[f"d {key}"].sum(0, keepdims=True)
            assert found.keys() == expected.keys()
            for what, wanted in expected.items():
                assert_allclose(
                    found[what], wanted, atol=1e-10, err_msg=f"{key}: {what}", strict=True
                )


@pytest.mark.core
@pytest.mark.parametrize(
    "name", ["Normal", "MvNormal", "Mixture", "Censored", "Truncated", "RandomWalk"]
)
def test_change_dist_size(name):
    dist, parameters, value = CASES[name]
    rows = {key: batch(core) for key, core in parameters.items()}
    first = next(iter(rows))
    rv = dist(**{k: pytensor.shared(v[:1] if k == first else v) for k, v in rows.items()})
    expanded = change_dist_size(rv, 2, expand=True)
    assert pm.draw(expanded, mode=QUICK).shape == (2, N, *np.shape(value))


def test_an_op_that_is_only_registered_as_a_random_variable_compiles():
    class Doubled(OpFromGraph):
        def update(self, node):
            return {}

    pm.SymbolicRandomVariable.register(Doubled)
    x = pt.vector()
    assert pm.compile([x], Doubled([x], [2 * x])(x))([1.0, 3.0]).tolist() == [2, 6]
