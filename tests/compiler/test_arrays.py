"""Integers at their limits, the rarer array Ops, and what a steady call allocates."""

import tracemalloc

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.tensor.math import ProdWithoutZeros

from pytensor_bcast.compiler.llvm import abi
from tests.compiler.compiling import AS_WRITTEN, accelerated, kernels, native_of, run_natively
from tests.compiler.memory import guarded, guarded_workspace
from tests.compiler.processors import PROCESSORS, compiling_for

INTEGERS = [f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)]


@pytest.mark.parametrize("processor", PROCESSORS)
def test_integer_division_matches_numpy_and_never_traps(processor):
    inputs, outputs, values, expected = [], [], [], []
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, -1 if limits.min else 2, 0, 1, 7, limits.max], dtype)
        a, b = edges.repeat(6), np.tile(edges, 6)
        x, y = pt.vector(dtype=dtype), pt.vector(dtype=dtype)
        inputs, values = [*inputs, x, y], [*values, a, b]
        for key in (slice(None), 1, 2):
            outputs += [x[key] // y[key], x[key] % y[key]]
            with np.errstate(all="ignore"):
                expected += [a[key] // b[key], a[key] % b[key]]
    with compiling_for(processor):
        results = run_natively(inputs, outputs, *values)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("processor", PROCESSORS)
def test_casts_of_floats_match_numpy(processor):
    """Beyond int64, and for NaN, NumPy's result depends on the processor."""
    values = np.array([0.9, -0.9, -1.5, 127.5, 128, 255.9, 256, -129, 70000, 2**31 - 1.5])
    wild = np.array([np.nan, np.inf, -np.inf, 1e19, -1e19, 1e300])
    x = pt.dvector("x")
    outputs = [x.astype(dtype) for dtype in INTEGERS]
    with compiling_for(processor):
        function = accelerated([x], [*outputs, *(x[0].astype(dtype) for dtype in INTEGERS)])
        for result, dtype in zip(function(values), INTEGERS, strict=False):
            defined = values > -1 if dtype == "uint64" else slice(None)
            assert_array_equal(result[defined], values[defined].astype("int64").astype(dtype))
        for value in wild:
            results = function(np.full(9, value))
            assert_array_equal([each[-1] for each in results[:7]], results[8:15])


def test_an_index_cast_from_infinity_is_out_of_bounds():
    x, position = pt.dvectors("x", "position")
    with guarded_workspace():
        function = accelerated([x, position], x[position.astype("int64")])
        for value in (np.inf, -np.inf, 1e300):
            with pytest.raises(IndexError):
                function(guarded(np.ones(5)), np.full(20, value))


@pytest.mark.parametrize("index", [[1] * 2, [1] * 30, [1, 2] * 15])
def test_an_increment_that_ignores_duplicates_adds_the_last_value(index):
    x, y = pt.dmatrices("x", "y")
    a, b = np.ones((4, 5)), np.arange(5.0 * len(index)).reshape(-1, 5)
    result = run_natively([x, y], pt.inc_subtensor(x[index], y, ignore_duplicates=True), a, b)
    a[index] += b
    assert_array_equal(result, a)


@pytest.mark.parametrize("counts", [[2, 0, 3, 1], [3], [0], [20, 1, 0, 0]])
def test_repeat_matches_numpy(counts):
    x, n = pt.dmatrix("x"), pt.lvector("n")
    a = np.arange(16.0).reshape(4, 4)
    with guarded_workspace():
        results = run_natively([x, n], [pt.repeat(x, n, axis) for axis in (0, 1)], a, counts)
    for axis, result in enumerate(results):
        assert_array_equal(result, a.repeat(counts, axis), strict=True)


def test_filled_diagonals_match_numpy():
    x, k = pt.dmatrix("x"), pt.lscalar("k")
    outputs = [pt.fill_diagonal(2 * x, 9.0), pt.fill_diagonal_offset(x, 9.0, k)]
    with guarded_workspace():
        function = accelerated([x, k], outputs)
        for shape, offset in [((40, 3), -2), ((3, 40), 38), ((5, 5), 7), ((0, 2), 0)]:
            a = guarded(np.ones(shape))
            main, other = function(a, offset)
            assert_array_equal(main, np.where(np.eye(*shape), 9, 2 * a))
            assert_array_equal(other, np.where(np.eye(*shape, offset), 9, a))


@pytest.mark.parametrize("order", "CF")
def test_unravel_index_matches_numpy(order):
    i, n = pt.lvector("i"), pt.lscalar("n")
    results = run_natively([i, n], pt.unravel_index(i, (3, n, 2), order), np.arange(30), 5)
    assert_array_equal(results, np.unravel_index(np.arange(30), (3, 5, 2), order))


def test_the_gradient_of_a_product_with_zeros():
    x = pt.dmatrix("x")
    a = np.array([[2.0, 3, 4], [2, 0, 4], [0, 0, 4], [0, 0, 0]])
    outputs = [pt.grad(x.prod(1).sum(), x), ProdWithoutZeros(axis=1)(x)]
    gradient, product = run_natively([x], outputs, a)
    assert_allclose(gradient, [[12, 8, 6], [0, 8, 0], [0, 0, 0], [0, 0, 0]])
    assert_array_equal(product, [24, 8, 4, 0])


def test_a_scalar_output_is_a_numpy_scalar_from_the_first_call():
    x = pt.dscalar("x")
    function = accelerated([x], pt.scalar_from_tensor(x))
    assert [type(function(1.0)) for _ in range(2)] == [np.float64] * 2


def test_arrays_made_from_a_length_share_its_loop():
    x = pt.dvector("x")
    out = pt.exp(x).reshape((x.shape[0], 1))[:, 0] * pt.arange(x.shape[0])
    function = accelerated([x], out, mode=AS_WRITTEN)
    assert_array_equal(function(np.zeros(50)), np.arange(50))
    assert len(kernels(function)) == 1


def test_a_steady_call_allocates_only_its_outputs():
    x, i = pt.dmatrix("x"), pt.lvector("i")
    cost = (pt.sort(pt.exp(x)[i].cumsum(0), 0) @ x.T[:, :40]).max(1).sum()
    args = np.ones((2000, 40)), np.arange(2000)
    function = accelerated([x, i], cost)
    function(*args)
    [version] = native_of(function).versions
    slots = version.executable._pool[:, abi.SLOTS :]
    before = slots.copy()
    tracemalloc.start()
    function(*args)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000
    assert before.any()
    assert_array_equal(slots, before)  # No slot has moved or grown.
