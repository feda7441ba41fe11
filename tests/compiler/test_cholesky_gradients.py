"""The gradient of a normal density comes from one inverse, and is as accurate as stock's."""

import mpmath
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_bcast
from pytensor_bcast.compat import HAS_PULLBACK, linalg
from tests.compiler.compiling import accelerated, foreign_ops, native_of
from tests.compiler.test_matrices import normal, positive
from tests.modes import PY

la = pt.linalg


def log_det(factor):
    return pt.log(pt.diag(factor)).sum()


def whitened(factor, y):
    return la.solve_triangular(factor, y, lower=True)


def by_squares(cov, y):
    return -0.5 * (whitened(factor := la.cholesky(cov), y[:, 0]) ** 2).sum() - log_det(factor)


def by_dot(cov, y):
    z = whitened(factor := la.cholesky(cov), y[:, 0])
    return -0.5 * z @ z - log_det(factor)


def by_upper_factor(cov, y):
    return -0.5 * (whitened((factor := la.cholesky(cov, lower=False)).T, y) ** 2).sum() - log_det(
        factor
    )


def by_cho_solve(cov, y):
    solution = la.cho_solve((factor := la.cholesky(cov), True), y[:, 0])
    return -0.5 * y[:, 0] @ solution - log_det(factor)


def student(cov, y):
    z = la.solve_triangular(factor := la.cholesky(cov), y.T, lower=True, b_ndim=1)
    return -(4 * pt.log1p((z**2).sum(-1) / 5) + y[0, 0] * log_det(factor)).sum()


def weighted_rows(cov, y):
    return (y[:, 1] * whitened(factor := la.cholesky(cov), y[:, 0]) ** 2).sum() - log_det(factor)


def weighted_diagonal(cov, y):
    factor = la.cholesky(cov)
    return (whitened(factor, y) ** 2).sum() - y[:, 1] @ pt.log(pt.diag(factor))


def latent(cov, y):
    return pt.sin((factor := la.cholesky(cov)) @ y[:, 0]).sum() - log_det(factor)


def latent_columns(cov, y):
    return pt.sin(la.cholesky(cov, lower=False).T @ y).sum()


def two_factors(cov, y):
    return by_squares(cov, y) + by_squares(cov + pt.diag(y[:, 0] ** 2), y)


CLOSED = [by_squares, by_dot, by_upper_factor, two_factors, *[by_cho_solve] * HAS_PULLBACK]
OTHERS = [student, weighted_rows, weighted_diagonal, latent, latent_columns]


def gradients(density, n=None):
    """Return a density's gradient as we compile it, and as stock's Python back end does."""
    cov, y = pt.matrix("cov", shape=(n, n)), pt.matrix("y", shape=(n, n and 2))
    ours = accelerated([cov, y], pt.grad(density(cov, y), cov))
    with pytensor_bcast.enabled(False):
        return ours, pytensor.function([cov, y], pt.grad(density(cov, y), cov), mode=PY)


def has_general_pullback(function):
    """Whether a triangular solve takes the transposed result of another."""
    nodes = native_of(function).fgraph.apply_nodes
    solves = [node for node in nodes if isinstance(node.op, linalg.SolveTriangular)]
    sources = [x.owner.inputs[0] for node in solves if (x := node.inputs[1]).owner]
    return any(
        x.owner in solves and x.type.shape[-1] == x.type.shape[0] and x.ndim == 2 for x in sources
    )


@pytest.mark.parametrize("static", [None, 40])
@pytest.mark.parametrize("density", CLOSED + OTHERS)
def test_gradients_equal_stocks(density, static):
    ours, stock = gradients(density, static)
    for n in [static] if static else [6]:
        values = positive(n), normal(n, 2)
        assert_allclose(ours(*values), stock(*values), rtol=1e-9, atol=1e-11)
    assert not foreign_ops(ours)
    if static or density in (by_squares, by_dot):
        assert has_general_pullback(ours) == (density in OTHERS)
    assert np.isnan(ours(-values[0], values[1])).all()


@pytest.mark.parametrize("n", [12, 36])
def test_ill_conditioned_gradients_are_as_accurate_as_stocks(n):
    ours, stock = gradients(by_squares, n)
    x, ratios = np.linspace(0, 1, n), []
    # Each error is a random multiple of the same bound, so one ratio says little.
    for jitter in np.logspace(-6, -12, 25 if n < 20 else 7):
        cov, y = np.exp(-8 * (x - x[:, None]) ** 2) + jitter * np.eye(n), np.sin([5 * x, x]).T
        with mpmath.workdps(40):
            inverse = mpmath.inverse(mpmath.matrix(cov))
            solution = inverse * mpmath.matrix(y[:, 0])
            exact = np.array((solution * solution.T - inverse).tolist(), float)
        exact = np.tril(exact) - np.diag(exact.diagonal()) / 2
        errors = [abs(f(cov, y) - exact).max() / abs(exact).max() for f in (ours, stock)]
        assert errors[0] < np.linalg.cond(cov) * np.finfo(float).eps
        ratios.append(errors[0] / errors[1])
    assert np.median(ratios) < 3


def test_a_reader_of_the_unsymmetric_intermediate_keeps_the_general_form():
    cov = pt.matrix("cov", shape=(5, 5))
    factor = la.cholesky(cov)
    product = factor.T @ pt.diag(1 / pt.diag(factor)) + 0
    triangle = pt.tril(product) - pt.diag(pt.diag(product) / 2)
    s = la.solve_triangular(factor.T, la.solve_triangular(factor.T, triangle.T).T)
    a = positive(5)
    assert_allclose(accelerated([cov], s)(a), np.linalg.inv(a) / 2, atol=1e-12)
