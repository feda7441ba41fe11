"""Searches, interpolation, repeats and flat indices match NumPy and SciPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.graph.replace import vectorize_graph
from scipy.interpolate import InterpolatedUnivariateSpline

from tests.compiler.compiling import accelerated, foreign_ops, run_natively

SIDES = ("left", "right")


@pytest.mark.parametrize(
    "dtypes", [("float64", "float32"), ("int8", "int64"), ("int32", "float64")]
)
def test_searchsorted_for_every_length_with_ties_and_nan(dtypes):
    table, keys, rng = (
        pt.vector(dtype=dtypes[0]),
        pt.matrix(dtype=dtypes[1]),
        np.random.default_rng(0),
    )
    f = accelerated([table, keys], [pt.searchsorted(table, keys, side) for side in SIDES])
    odd = [[np.nan, np.inf, -np.inf, 0.5] if dtype[0] == "f" else [] for dtype in dtypes]
    wanted = np.array([[*range(-4, 5), 300, *odd[1]]] * 2, dtypes[1])
    for n in range(20):
        values = np.sort(rng.choice([*range(-3, 4), *odd[0]], n).astype(dtypes[0]))
        for side, result in zip(SIDES, f(values, wanted), strict=True):
            assert_array_equal(result, np.searchsorted(values, wanted, side), strict=True)
    assert not foreign_ops(f)


def test_searchsorted_with_a_sorter_and_in_batches():
    table, keys, order, tables = pt.dvector(), pt.dvector(), pt.lvector(), pt.dmatrix()
    batched = vectorize_graph(pt.searchsorted(table, keys), {table: tables})
    f = accelerated(
        [table, keys, order, tables], [pt.searchsorted(table, keys, sorter=order), batched]
    )
    results = f([3.0, 1, 2], [0.5, 2.5], [1, 2, 0], [[0.0, 1], [3, 4]])
    assert [x.tolist() for x in results] == [[0, 2], [[1, 2], [0, 0]]]
    with pytest.raises(ValueError, match="Sorter index out of range"):
        f([3.0, 1, 2], [0.5], [1, 3, 0], [[0.0, 1]])
    assert not foreign_ops(f)


def test_interpolation_and_its_gradient():
    x, xp, fp, rng = pt.dvector(), pt.dvector(), pt.dvector(), np.random.default_rng(0)
    values = rng.uniform(-1, 7, 50), np.arange(7.0), rng.normal(size=7)
    out = pt.interp(x, xp, fp)
    result, gradient = run_natively([x, xp, fp], [out, pt.grad(out.sum(), fp)], *values)
    assert_allclose(result, np.interp(*values))
    assert_allclose(gradient, [np.interp(*values[:2], unit).sum() for unit in np.eye(7)])


@pytest.mark.filterwarnings("ignore:SplineWrapper should implement")
@pytest.mark.parametrize(("degree", "outside"), [(1, "zeros"), (3, "extrapolate"), (2, "const")])
def test_the_splines_of_pymc_and_their_derivatives(degree, outside):
    wrapper = pytest.importorskip("pymc.distributions.dist_math").SplineWrapper
    knots, x = np.array([0, 0.3, 1, 1.7, 2, 3.1]), pt.dvector()
    spline = InterpolatedUnivariateSpline(knots, [0, 2, 1, 3, 1, 0], k=degree, ext=outside)
    points, out = np.r_[knots, np.linspace(-1, 4, 30)], wrapper(spline)(x)
    result, slope = run_natively([x], [out, pt.grad(out.sum(), x)], points)
    assert_allclose(result, spline(points), atol=1e-13 * (degree > 1))
    assert_allclose(slope, spline.derivative()(points), atol=1e-13)


def test_repeat_along_any_axis():
    x, counts, values = pt.dmatrix(), pt.lvector(), np.arange(9.0).reshape(3, 3)
    f = accelerated([x, counts], [pt.repeat(x, counts, axis) for axis in (0, 1)])
    for given in ([2, 0, 40], [0, 0, 0], [2]):
        for axis, result in enumerate(f(values, given)):
            assert_array_equal(result, np.repeat(values, given, axis), strict=True)
    for bad in ([1, -1, 1], [1, 1], [2**62] * 3):
        with pytest.raises(ValueError, match=r"negative|broadcast"):
            f(values, bad)
    assert not foreign_ops(f)


def test_choose_in_every_mode():
    index, choices, modes = pt.lmatrix(), pt.dmatrix(), ("wrap", "clip")
    values = np.array([[-4], [1], [7]]), np.arange(30.0).reshape(3, 10)
    results = run_natively([index, choices], [pt.choose(index, choices, m) for m in modes], *values)
    assert_array_equal(results, [np.choose(*values, mode=mode) for mode in modes])
    with pytest.raises(ValueError, match="Invalid entry"):
        accelerated([index, choices], pt.choose(index, choices))(*values)


def test_rows_are_permuted_and_restored():
    x, order, rng = pt.dmatrix(), pt.lmatrix(), np.random.default_rng(0)
    values = rng.normal(size=(3, 20)), rng.random((3, 20)).argsort()
    outputs = [pt.permute_row_elements(x, order), pt.inverse_permutation(order)]
    permuted, inverse = run_natively([x, order], outputs, *values)
    assert_array_equal(permuted, np.take_along_axis(*values, -1))
    assert_array_equal(inverse, values[1].argsort())


@pytest.mark.parametrize("order", "CF")
def test_flat_indices_round_trip(order):
    flat, shape = pt.lvector(), pt.tensor(dtype="int64", shape=(3,))
    parts = pt.unravel_index(flat, shape, order)
    f = accelerated([flat, shape], [*parts, pt.ravel_multi_index(parts, shape, order=order)])
    expected = [*np.unravel_index(range(24), (2, 3, 4), order), range(24)]
    assert_array_equal(f(np.arange(24), [2, 3, 4]), expected)
    with pytest.raises(ValueError, match="out of bounds"):
        f([24], [2, 3, 4])
    assert not foreign_ops(f)


def test_diagonals_are_filled():
    x, k = pt.dmatrix(), pt.lscalar()
    f = accelerated([x, k], [pt.fill_diagonal(x, 1.0), pt.fill_diagonal_offset(x, 1.0, k)])
    for shape, offset in [((7, 3), -5), ((3, 7), 5), ((3, 7), -1), ((3, 3), 9), ((0, 2), 0)]:
        assert_array_equal(f(np.zeros(shape), offset), [np.eye(*shape), np.eye(*shape, offset)])
    assert not foreign_ops(f)
