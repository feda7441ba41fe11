"""Eigenproblems, QR, exponentials and structured matrices match NumPy and SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

from pytensor_bcast.compat import linalg
from tests.compiler.compiling import accelerated, foreign_ops
from tests.compiler.test_matrices import close, computed, lower_only, native, normal, positive

la = pt.linalg
since_3 = pytest.mark.skipif(not linalg.EIGVALSH, reason="PyTensor 3.0 added these forms")


@pytest.mark.parametrize("n", [1, 5, 40])
def test_eigh_diagonalises_one_triangle(n):
    a = positive(n)
    values, vectors = computed(la.eigh, np.tril(a))
    rebuilt = vectors * values @ vectors.T
    close([values, rebuilt, vectors.T @ vectors], [np.linalg.eigvalsh(a), a, np.eye(n)])


def test_the_gradient_of_eigh_matches_finite_differences():
    def cost(eigh, a):
        values, vectors = eigh(a)
        return (values**3).sum() + (vectors**2 * normal(4, 4)).sum()

    a, steps = positive(4), 1e-6 * np.eye(16).reshape(16, 4, 4)
    changes = [cost(np.linalg.eigh, a + h) - cost(np.linalg.eigh, a - h) for h in steps]
    result = computed(lambda a: pt.grad(cost(la.eigh, a), a), a)
    close([result], [np.reshape(changes, (4, 4)) / 2e-6], 1e-5)


@since_3
def test_every_eigensolver_matches_scipy():
    def build(a, upper, b):
        plain = [*la.eigh(upper, lower=False), *la.eigh(a, driver="evd"), la.eigvalsh(3 * a)]
        return [*plain, *la.eigh(a, b), la.eigvalsh(2 * a, b)]

    a, b, sl = positive(6), positive(1, 6)[0], scipy.linalg
    function = native(build, a, a, b)
    plain = [*sl.eigh(a, lower=False), *sl.eigh(a, driver="evd"), sl.eigvalsh(3 * a)]
    expected = [*plain, *sl.eigh(a, b), sl.eigvalsh(2 * a, b)]
    close(function(lower_only(a), lower_only(a).T.copy(), b), expected)
    assert all(np.isnan(x).all() for x in function(a, a, -b)[-3:])


@pytest.mark.skipif(not linalg.EIGH_CHECKS_FINITE, reason="PyTensor 3.0 dropped the check")
def test_eigh_refuses_nan():
    with pytest.raises(LinAlgError, match="infs or NaNs"):
        computed(la.eigh, np.full((2, 2), np.nan))


def test_every_mode_of_qr_matches_scipy():
    modes = [{"mode": m, "pivoting": p} for m in ("full", "economic") for p in (False, True)]
    a = pt.matrix("a")
    outputs = [la.qr(a, mode="r"), *(x for mode in modes for x in la.qr(a, **mode))]
    function = accelerated([a], outputs, specialize=False)
    for shape in [(50, 40), (3, 6), (4, 4), (0, 3), (3, 0)]:
        a = normal(*shape)
        factors = [x for mode in [{"mode": "r"}, *modes] for x in scipy.linalg.qr(a, **mode)]
        close(function(a), factors)
    assert not foreign_ops(function)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 7, 7), (40, 40)], ids=str)
def test_expm_matches_scipy_at_every_scale(shape):
    a = normal(*shape)
    a /= abs(a).sum(-2).max()
    function = native(la.expm, a)
    for norm in (0, 0.014, 0.25, 0.95, 5.3, 11, 200):
        expected = scipy.linalg.expm(norm * a)
        assert_allclose(function(norm * a), expected, rtol=0, atol=1e-11 * abs(expected).max())
    for bad in (np.nan, np.inf):
        assert not np.isfinite(function(np.full(shape, bad))).any()


def test_lyapunov_and_sylvester_equations_match_scipy():
    def build(a, q, b, c):
        direct = la.solve_discrete_lyapunov(a, q, method="direct")
        return [la.solve_discrete_lyapunov(a, q), direct, la.solve_continuous_lyapunov(b, c)]

    a, q, b, c = normal(5, 5) / 4, positive(5), normal(6, 6), positive(6)
    discrete = scipy.linalg.solve_discrete_lyapunov(a, q)
    expected = [discrete, discrete, scipy.linalg.solve_continuous_lyapunov(b, c)]
    close(computed(build, a, q, b, c), expected)


def test_a_tridiagonal_solve_reads_three_diagonals():
    a, b = normal(3, 9, 9), normal(3, 9, 2)
    a[2, 4] = 0
    result = computed(lambda a, b: la.solve(a, b, assume_a="tridiagonal"), a, b)
    close([result[:2]], [np.linalg.solve(np.triu(np.tril(a[:2], 1), -1), b[:2])])
    assert np.isnan(result[2]).all()


def test_structured_matrices_match_numpy():
    def build(a, b, v):
        return [la.kron(a[0], b), la.block_diag(a, b), pt.diag(v), pt.diag(v, 1), pt.diag(v > 0)]

    a, b, v = normal(3, 2, 4), np.arange(15).reshape(5, 3), normal(40)
    v[1] = np.inf
    blocks = [scipy.linalg.block_diag(x, b) for x in a]
    expected = [np.kron(a[0], b), blocks, np.diag(v), np.diag(v, 1), np.diag(v > 0)]
    close(computed(build, a, b, v), expected)
