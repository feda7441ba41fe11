"""Factorisations and solves match NumPy and SciPy, whether unrolled, looped or sent to LAPACK."""

from functools import cache

import numpy as np
import pytensor.tensor as pt
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

from pytensor_bcast.compat import batched_slogdet, linalg
from pytensor_bcast.compiler.llvm import blas, tiles
from tests.compiler.compiling import accelerated, foreign_ops
from tests.compiler.memory import guarded, guarded_workspace
from tests.compiler.processors import PROCESSORS, compiling_for

la = pt.linalg
#: The batch, the order and the number of right-hand sides. Each form is reached with each kind of
#: lanes: none, along the batch, and along the right-hand sides.
SHAPES = [
    ((), 1, 1),
    ((), 3, 2),
    ((), 3, 70),
    ((19,), 3, 2),
    ((), 7, 1),
    ((19,), 7, 2),
    ((2,), 17, 37),
    ((2,), 40, 2),
    ((), 40, 1),
]
shapes = pytest.mark.parametrize("batch, n, k", SHAPES, ids=str)


def native(build, *values):
    """Compile a function of arrays that have the shapes and dtypes of some values."""
    inputs = [pt.tensor(dtype=x.dtype.name, shape=x.shape) for x in values]
    function = accelerated(inputs, build(*inputs))
    function(*values)
    assert not foreign_ops(function)
    return function


def computed(build, *values):
    return native(build, *values)(*values)


def each(function, *arrays, signature="(n,n)->(n,n)"):
    return np.vectorize(function, signature=signature)(*arrays)


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def turned(a):
    return a.swapaxes(-1, -2)


def positive(*shape):
    a = normal(*shape, shape[-1])
    return a @ turned(a) + np.eye(shape[-1])


def lower_only(a):
    return a + np.triu(np.full(a.shape[-2:], np.nan), 1)


def close(results, expected, tolerance=1e-9):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == np.shape(wanted)
        assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


def general(a, b):
    return [la.solve(a, b), la.solve(a.mT, b), *la.lu_factor(a)]


def triangular(a, b):
    return [
        la.solve_triangular(a, b, lower=True),
        la.solve_triangular(a.mT, b, lower=False, unit_diagonal=True),
        la.cho_solve((a, True), b),
        la.cho_solve((a.mT, False), b),
    ]


def definite(a, upper, b):
    return [
        la.cholesky(a, lower=True),
        la.cholesky(upper, lower=False),
        la.solve(a, b, assume_a="pos", lower=True),
    ]


def determinants(a):
    return [la.det(a), *batched_slogdet()(a)]


@shapes
def test_solve_and_lu_factor_match_scipy(batch, n, k):
    a, b = normal(*batch, n, n), normal(*batch, n, k)
    factors = each(scipy.linalg.lu_factor, a, signature="(n,n)->(n,n),(n)")
    expected = [np.linalg.solve(a, b), np.linalg.solve(turned(a), b), *factors]
    close(computed(general, a, b), expected)


@shapes
def test_triangular_systems_read_one_triangle(batch, n, k):
    factor, b = np.linalg.cholesky(positive(*batch, n)), normal(*batch, n, k)
    unit = turned(np.tril(factor, -1) + np.eye(n))
    both = np.linalg.solve(factor @ turned(factor), b)
    expected = [np.linalg.solve(factor, b), np.linalg.solve(unit, b), both, both]
    close(computed(triangular, lower_only(factor), b), expected)


@shapes
def test_positive_definite_matrices_read_one_triangle(batch, n, k):
    a, b = positive(*batch, n), normal(*batch, n, k)
    expected = [np.linalg.cholesky(a), turned(np.linalg.cholesky(a)), np.linalg.solve(a, b)]
    close(computed(definite, lower_only(a), turned(lower_only(a)), b), expected)


@pytest.mark.parametrize("n", [3, 40])
def test_a_symmetric_solve_reads_one_triangle(n):
    a, b = positive(n) - 3 * np.eye(n), normal(n)
    result = computed(lambda a, b: [la.solve(a.T, b, assume_a="sym")], lower_only(a), b)
    close(result, [np.linalg.solve(a, b)])


@pytest.mark.parametrize("shape", [(2, 2), (9, 3, 3), (9, 6, 6), (40, 40)], ids=str)
def test_inverse_and_determinants_match_numpy(shape):
    a = normal(*shape)
    expected = [np.linalg.inv(a), np.linalg.det(a), *np.linalg.slogdet(a)]
    close(computed(lambda a: [la.inv(a), *determinants(a)], a), expected)


@pytest.mark.parametrize("shape", [(3, 3), (2, 15, 15)], ids=str)
def test_every_form_of_lu_matches_scipy(shape):
    forms = [{}, {"permute_l": True}, {"p_indices": True}]
    a = normal(*shape)
    results = computed(lambda a: [x for form in forms for x in la.lu(a, **form)], a)
    close(results, [x for form in forms for x in scipy.linalg.lu(a, **form)])


def test_a_pivot_out_of_bounds_raises():
    function = native(linalg.PivotToPermutations(inverse=True), np.array([2, -1, 2]))
    assert_array_equal(function([2, -1, 2]), [2, 0, 1])
    for bad in (3, -4):
        with pytest.raises(IndexError, match=f"pivot {bad} is out of bounds"):
            function([0, bad, 2])


@pytest.mark.parametrize("n", [4, 8])
def test_pivoting_keeps_the_residual_small(n):
    hilbert = scipy.linalg.hilbert(n)
    a = np.stack([hilbert, hilbert[::-1], np.eye(n)[::-1] + 1e-20 * np.eye(n)])
    b = a @ normal(3, n, 1)
    assert_allclose(a @ computed(la.solve, a, b), b, rtol=0, atol=1e-14)


def test_a_determinant_whose_partial_products_overflow():
    diagonals = [[1e200, -1e200, 1e-200, 3e-200], [1e-200] * 4, [1e200] * 4, [1, 0, -1, 1]]
    det, sign, logarithm = computed(determinants, np.array(list(map(np.diag, diagonals))))
    assert_allclose(det, [-3, 0, np.inf, 0], rtol=1e-12)
    assert_array_equal(sign, [-1, 1, 1, 0])
    assert_allclose(logarithm, [np.log(3), -800 * np.log(10), 800 * np.log(10), -np.inf], 1e-12)


@pytest.mark.parametrize("n", [3, 7, 40])
def test_a_singular_or_nan_matrix_affects_only_its_own_result(n):
    def build(a, b):
        return [*general(a, b)[:3], triangular(a, b)[0], *definite(a, a, b)]

    a, b = np.tile(np.eye(n), (4, 1, 1)), np.ones((4, n, 2))
    a[1, 1, 1], a[2, 1, 1] = 0, np.nan
    function = native(build, a, b)
    for result in function(a, b):
        assert np.isfinite(result[[0, 3]]).all()
        assert np.isnan(result[1]).all()
        assert np.isnan(result[2]).any()
    a[1, 1, 1] = -1
    assert all(np.isnan(result[1]).all() for result in function(a, b)[4:])


@pytest.mark.parametrize("n", [3, 20])
def test_inverse_and_determinants_raise_as_stock_does(n):
    a = np.tile(np.eye(n), (2, 1, 1))
    inverse, det = native(la.inv, a), native(la.det, a)
    a[1, 1, 1] = 0
    with pytest.raises(LinAlgError, match="singular"):
        inverse(a)
    for function, bad in [(inverse, np.nan), (det, np.inf)]:
        a[1, 0, 1] = bad
        with pytest.raises(LinAlgError, match="infs or NaNs"):
            function(a)


@cache
def any_shape():
    a, b = pt.tensor3("a"), pt.tensor3("b")
    return accelerated([a, b], [la.solve(a, b), la.cholesky(a), la.det(a)], specialize=False)


@pytest.mark.parametrize(
    "shape", [(5, 6, 2), (50, 50, 3), (0, 3, 2), (2, 0, 2), (2, 3, 0), (2, 7, 40)], ids=str
)
def test_one_function_takes_any_size(shape):
    a, b = positive(*shape[:2]), normal(*shape)
    close(any_shape()(a, b), [np.linalg.solve(a, b), np.linalg.cholesky(a), np.linalg.det(a)])


@pytest.mark.parametrize("shapes", [[(2, 3, 4), (2, 3, 1)], [(2, 3, 3), (2, 4, 1)]])
def test_mismatched_shapes_raise(shapes):
    with pytest.raises(ValueError, match=r"square|conform|[Ll]ength"):
        any_shape()(*map(np.ones, shapes))


LAYOUTS = {
    "columns": lambda x: turned(turned(x).copy()),
    "batch last": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "repeated": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [6, 35])
def test_operands_of_any_layout_are_left_intact(layout, n):
    a, b = map(LAYOUTS[layout], (positive(5, n), normal(5, n, 2)))
    before = a.copy(), b.copy()
    results = computed(lambda a, b: [la.cholesky(a), la.solve_triangular(a, b)], a, b)
    close(results, [np.linalg.cholesky(a), np.linalg.solve(np.triu(a), b)])
    close([a, b], before, tolerance=0)


def test_a_factored_intermediate_keeps_its_value_for_other_readers():
    def build(a):
        return [la.cholesky(2 * a), 2 * a + 1, la.cholesky(3 * a, lower=False)]

    a = positive(20)
    close(computed(build, a), [np.linalg.cholesky(2 * a), 2 * a + 1, np.linalg.cholesky(3 * a).T])


@pytest.mark.parametrize("n", [3, 12, 40])
def test_the_gradient_of_a_batched_solve(n):
    def build(a, v):
        x = la.solve(a, v, b_ndim=1)
        return [x, pt.grad((x**2).sum(), v)]

    a, v = normal(10, n, n), normal(10, n)
    x = np.linalg.solve(a, v[..., None])
    close(computed(build, a, v), [x[..., 0], np.linalg.solve(turned(a), 2 * x)[..., 0]], 1e-7)


@pytest.mark.parametrize("n", [3, 20, 40])
def test_stretched_batch_axes_and_mixed_dtypes(n):
    factors = np.linalg.cholesky(positive(2, n))[:, None].astype("float32")
    rows = (10 * normal(1, 50, n)).astype("int8")
    result = computed(lambda a, b: la.solve_triangular(a, b, lower=True, b_ndim=1), factors, rows)
    assert result.dtype == "float32"
    close([result], [np.linalg.solve(factors, rows[..., None])[..., 0]], tolerance=1e-4)


def test_the_width_of_lapacks_integers_is_that_of_scipys_build():
    build = scipy.show_config("dicts")["Build Dependencies"]["blas"]
    assert blas.integer_dtype() == ("int64" if build.get("cython blas ilp64") else "int32")


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("max_right", [0, tiles.MAX_RIGHT], ids=["BLAS", "tiles"])
def test_products_of_batches_whose_rows_are_interleaved(is_static, max_right, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_RIGHT", max_right)

    def layers(m, x, w, b):
        hidden = m.tanh(x @ w + b)
        turned = m.moveaxis(hidden, 1, 2)
        return [turned @ hidden, hidden @ m.moveaxis(w, 1, 2), hidden @ m.moveaxis(b, 1, 2)]

    shapes = (None, None, 20), (None, 20, 32), (None, 1, 32)
    function = None
    for batch, rows in [(9, 50), (1, 50), (3, 1), (0, 50), (9, 0)][: 1 if is_static else None]:
        values = normal(batch, rows, 20), normal(batch, 20, 32), normal(batch, 1, 32)
        shapes = [x.shape for x in values] if is_static else shapes
        inputs = [pt.tensor(shape=shape) for shape in shapes]
        function = function or accelerated(inputs, layers(pt, *inputs))
        for found, expected in zip(function(*values), layers(np, *values), strict=True):
            assert_allclose(found, expected, atol=1e-11, strict=True)


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiled_products_of_any_size_stay_within_their_arrays(processor, dtype):
    rng, (x, y) = np.random.default_rng(0), (pt.matrix(dtype=dtype) for _ in range(2))
    with compiling_for(processor), guarded_workspace():
        function = accelerated([x, y], [1 + x @ y, y.T @ x.T])
        for m, k, n in [(45, 40, 70), (7, 33, 35), (1, 1, 1), (17, 0, 3), (0, 5, 9), (13, 64, 64)]:
            left, right = (rng.integers(-4, 5, shape).astype(dtype) for shape in [(m, k), (k, n)])
            found = function(guarded(left), guarded(right))
            assert_array_equal(found[0], 1 + left @ right, strict=True)
            assert_array_equal(found[1], (left @ right).T, strict=True)


def test_a_product_of_small_factors_may_be_too_large_to_stay_in_registers():
    def build(m, x, z):
        factor = m.stack([x * k for k in range(10)]).reshape((5, 2))
        return factor @ factor.T + z

    values = np.array(0.3), normal(5, 5)
    assert_allclose(native(lambda *given: build(pt, *given), *values)(*values), build(np, *values))
