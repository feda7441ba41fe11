"""Linear algebra on batches of small matrices on Numba matches NumPy and SciPy.

Each function is compiled once, and called on sizes below and above the threshold for using LAPACK.
"""

import itertools
import pickle
from functools import cache
from importlib import import_module

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.lib.stride_tricks import as_strided
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.blockwise import Blockwise, BlockwiseWithCoreShape

import pytensor_bcast
from pytensor_bcast.accelerate.matrices import tiny_matrices
from pytensor_bcast.accelerate.matrices.op import MatrixLoop
from pytensor_bcast.compat import batched_slogdet
from tests.modes import NUMBA, PY

la = pt.linalg
TINY = NUMBA.register((in2out(tiny_matrices), 48))
#: Without the rewrite that shares a factorisation, each solve keeps its own kernel.
SEPARATE = TINY.excluding("reuse_decomposition_multiple_solves", "slogdet_specialization")
SIZES = [0, 1, 2, 3, 5, 10, 11, 17, 40]
A, B, V = pt.tensor3("A"), pt.tensor3("B"), pt.matrix("V")


def compiled(inputs, outputs, mode=SEPARATE):
    function = pytensor.function(inputs, outputs, mode=mode)
    kinds = {type(node.op) for node in function.maker.fgraph.apply_nodes}
    assert MatrixLoop in kinds
    assert not kinds & {Blockwise, BlockwiseWithCoreShape, ExtractDiag}
    return function


def each(function, *arrays):
    return np.array([function(*items) for items in zip(*arrays, strict=True)])


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def positive(size, n):
    a = normal(size, n, n)
    return a @ a.swapaxes(1, 2) + np.eye(n)


def close(result, expected):
    assert_allclose(result, np.reshape(expected, result.shape), rtol=1e-8, atol=1e-10)


@cache
def general_solves():
    lu, pivots = la.lu_factor(A)
    return compiled([A, B], [la.solve(A, B), lu, pivots, lu.diagonal(0, 1, 2)])


@cache
def determinants_and_inverse():
    return compiled([A], [la.det(A), *batched_slogdet()(A)]), compiled([A], la.inv(A))


@cache
def triangular():
    """Compile triangular solves. The second and fourth read the upper triangle of a transpose."""
    outputs = [
        la.solve_triangular(A, B, lower=True),
        la.solve_triangular(A.mT, B, lower=False, unit_diagonal=True),
        la.cho_solve((A, True), B),
        la.cho_solve((A.mT, False), B),
    ]
    return compiled([A, B], outputs)


@cache
def definite():
    outputs = [la.cholesky(A, lower=True), la.cholesky(B, lower=False)]
    solve = la.solve(A, V, assume_a="pos", lower=True, b_ndim=1)
    return compiled([A, B, V], [*outputs, solve], SEPARATE.excluding("psd_solve_to_chol_solve"))


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("columns", [0, 1, 3, 70])
def test_solve_and_lu_factor_match_scipy(n, columns):
    a, b = normal(150, n, n), normal(150, n, columns)
    x, lu, pivots, diagonal = general_solves()(a, b)
    assert_array_equal(diagonal, lu.diagonal(0, 1, 2))
    assert (x.shape, lu.shape, pivots.shape) == (b.shape, a.shape, (150, n))
    if n:
        close(x, np.linalg.solve(a, b))
        close(lu, each(lambda m: scipy.linalg.lu_factor(m)[0], a))
        assert_array_equal(pivots, each(lambda m: scipy.linalg.lu_factor(m)[1], a))


def test_pivoting_keeps_the_residual_small():
    hilbert = scipy.linalg.hilbert(8)
    a = np.stack([hilbert, hilbert[::-1], np.eye(8)[::-1] + 1e-20 * np.eye(8)])
    b = a @ normal(3, 8, 1)
    assert_allclose(a @ general_solves()(a, b)[0], b, rtol=0, atol=1e-14)


@pytest.mark.parametrize("n", SIZES)
def test_inverse_and_determinants_match_numpy(n):
    a = normal(150, n, n)
    determinants, inverse = determinants_and_inverse()
    for result, expected in zip(
        [*determinants(a), inverse(a)],
        [np.linalg.det(a), *np.linalg.slogdet(a), np.linalg.inv(a)],
        strict=True,
    ):
        close(result, expected)


def test_a_determinant_whose_partial_products_overflow():
    diagonals = [[1e200, -1e200, 1e-200, 3e-200], [1e-200] * 4, [1e200] * 4, [1, 0, 1, 1]]
    det, sign, logarithm = determinants_and_inverse()[0](each(np.diag, diagonals))
    assert_allclose(det, [-3, 0, np.inf, 0], rtol=1e-12)
    assert_array_equal(sign, [-1, 1, 1, 0])
    assert_allclose(logarithm, [np.log(3), -800 * np.log(10), 800 * np.log(10), -np.inf], 1e-12)


@pytest.mark.parametrize("n", SIZES[1:])
@pytest.mark.parametrize("columns", [1, 3, 70])
@pytest.mark.parametrize("step", [1, -1])
def test_triangular_systems_read_one_triangle(n, columns, step):
    factor, b = np.linalg.cholesky(positive(20, n)), normal(20, n, columns)
    unit = np.tril(factor, -1) + np.eye(n)
    a = factor + np.triu(np.full((n, n), np.nan), 1)
    results = triangular()(a[:, ::step, ::step].copy()[:, ::step, ::step], b)
    close(results[0], np.linalg.solve(factor, b))
    close(results[1], each(scipy.linalg.solve_triangular, unit.swapaxes(1, 2), b))
    for result in results[2:]:
        close(result, np.linalg.solve(factor @ factor.swapaxes(1, 2), b))


@pytest.mark.parametrize("n", SIZES)
def test_positive_definite_matrices_read_one_triangle(n):
    a, v = positive(150, n), normal(150, n)
    half = a + np.triu(np.full((n, n), np.nan), 1)
    lower, upper, x = definite()(half, half.swapaxes(1, 2), v)
    close(lower, np.linalg.cholesky(a))
    close(upper.swapaxes(1, 2), np.linalg.cholesky(a))
    close(x, np.linalg.solve(a, v[..., None]))


@pytest.mark.parametrize("n", [3, 20])
def test_a_singular_or_nan_matrix_affects_only_its_own_result(n):
    a, b = np.tile(np.eye(n), (4, 1, 1)), np.ones((4, n, 2))
    a[1, 1, 1], a[2, 1, 1] = 0, np.nan
    results = [*general_solves()(a, b)[:2], triangular()(a, b)[0], *definite()(a, a, b[..., 0])]
    for result in results:
        assert np.isfinite(result[[0, 3]]).all()
        assert np.isnan(result[1]).all()
        assert np.isnan(result[2]).any()
    a[1, 1, 1] = -1
    assert all(np.isnan(result[1]).all() for result in definite()(a, a, b[..., 0]))


@pytest.mark.parametrize("n", [3, 20])
def test_inverse_and_determinants_raise_as_stock_does(n):
    a = np.tile(np.eye(n), (2, 1, 1))
    a[1, 1, 1] = 0
    with pytest.raises(LinAlgError, match="singular"):
        determinants_and_inverse()[1](a)
    for function, bad in zip(determinants_and_inverse(), (np.nan, np.inf), strict=True):
        a[1, 0, 1] = bad
        with pytest.raises(LinAlgError, match="infs or NaNs"):
            function(a)


@pytest.mark.parametrize("shapes", [[(2, 3, 4), (2, 3, 1)], [(2, 3, 3), (2, 4, 1)]])
def test_mismatched_shapes_in_a_solve_raise(shapes):
    with pytest.raises(ValueError, match=r"square|[Ll]ength"):
        triangular()(*map(np.ones, shapes))


def test_solve_accepts_an_empty_batch():
    assert general_solves()(np.ones((0, 3, 3)), np.ones((0, 3, 2)))[0].shape == (0, 3, 2)


def test_a_gradient_shares_one_factorisation():
    x = la.solve(A, V, b_ndim=1)
    function = compiled([A, V], [x, pt.grad((x**2).sum(), V)], TINY)
    for n in (4, 12):
        a, v = normal(30, n, n), normal(30, n)
        expected = np.linalg.solve(a, v[..., None])
        close(function(a, v)[0], expected)
        close(function(a, v)[1], np.linalg.solve(a.swapaxes(1, 2), 2 * expected))


def test_stretched_batch_axes_and_mixed_dtypes():
    a = pt.tensor(dtype="float32", shape=(None, 1, None, None))
    b = pt.tensor(dtype="int8", shape=(1, None, None))
    mode = SEPARATE.excluding("batched_vector_b_solve_to_matrix_b_solve")
    function = compiled([a, b], la.solve_triangular(a, b, lower=True, b_ndim=1), mode)
    for n in (3, 20):
        factors = np.linalg.cholesky(positive(2, n))[:, None].astype("float32")
        rows = (10 * normal(1, 200, n)).astype("int8")
        result = function(factors, rows)
        assert result.dtype == "float32"
        assert_allclose(result, np.linalg.solve(factors, rows[..., None])[..., 0], atol=1e-4)


@cache
def products():
    """Compile products without `specialize`, which unbatches those with a shared operand."""
    mode = TINY.excluding("specialize")
    return compiled([A, B], [A @ B, A[0] @ B, A @ B[0], A[0] @ B[0]], mode)


PRODUCTS = list(itertools.product([1, 37], [0, 1, 4, 20], [0, 1, 4, 140], [0, 1, 4, 20]))


def test_products_with_and_without_a_shared_operand():
    for size, m, k, n in PRODUCTS:
        a, b = normal(size, m, k), normal(size, k, n)
        expected = [a @ b, a[0] @ b, a @ b[0], a[0] @ b[0]]
        for result, wanted in zip(products()(a, b), expected, strict=True):
            assert_allclose(result, wanted, atol=1e-12, strict=True)


LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
    "batch last": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "padded": lambda x: np.pad(x, 1)[1:-1, 1:-1, 1:-1],
    "repeated rows": lambda x: as_strided(x, strides=(x.strides[0], 0, x.strides[2])),
    "repeated examples": lambda x: as_strided(x, strides=(0, *x.strides[1:])),
}


@cache
def product_kernel():
    """Compile the kernel once for all layouts. A PyTensor function would recompile for each."""
    import_module("pytensor.link.numba.dispatch")  # Loads our Numba modules in the right order.
    from pytensor_bcast.accelerate.matrices.link.numba.products import product

    return numba.njit("void(f8[:, :, :], f8[:, :, :], f8[:, :, :])")(
        lambda a, b, out: product(a, b, out)
    )


@pytest.mark.parametrize("first", LAYOUTS)
def test_products_of_any_layout(first):
    for second, (size, m, k, n) in itertools.product(LAYOUTS, PRODUCTS):
        a, b = LAYOUTS[first](normal(size, m, k)), LAYOUTS[second](normal(size, k, n))
        product_kernel()(a, b, out := np.full((size, m, n), np.nan))
        assert np.allclose(out, a @ b, rtol=1e-12, atol=1e-12), (second, size, m, k, n)


def test_a_product_with_mismatched_lengths_raises():
    with pytest.raises(ValueError, match="as many columns"):
        products()(np.ones((2, 3, 4)), np.ones((2, 5, 3)))


def test_a_vmapped_kalman_step_compiles_to_matrix_loops():
    def step(covariance, h):
        projected = h @ covariance
        return la.solve(projected @ h.T, projected)

    with pytensor_bcast.enabled(accelerate=True):
        function = compiled([A, V], pytensor_bcast.vmap(step, (0, None))(A, V), NUMBA)
    a, h = positive(50, 4), normal(2, 4)
    close(function(a, h), np.linalg.solve(h @ a @ h.T, h @ a))
    assert function(a[:0], h).shape == (0, 2, 4)


def test_matrix_loop_runs_on_python_after_pickling():
    op = pickle.loads(pickle.dumps(MatrixLoop(la.inv(A).owner.op)))
    a = normal(2, 3, 3)
    close(op(A).eval({A: a}, mode=PY), np.linalg.inv(a))
