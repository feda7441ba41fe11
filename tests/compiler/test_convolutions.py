"""Convolutions match NumPy and SciPy."""

from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.tensor.signal import convolve1d, convolve2d
from scipy import signal

from tests.compiler.compiling import accelerated, foreign_ops, run_natively

MODES = ("full", "valid")


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "bool"])
def test_one_function_convolves_any_lengths(dtype):
    x, y, rng = pt.vector(dtype=dtype), pt.vector(dtype=dtype), np.random.default_rng(0)
    f = accelerated([x, y], [convolve1d(x, y, mode) for mode in MODES])
    for lengths in product([200, 33, 8, 2, 1], [5, 1, 32, 65, 300]):
        values = [rng.integers(-2, 3, n).astype(dtype) for n in lengths]
        for mode, result in zip(MODES, f(*values), strict=True):
            np.testing.assert_array_equal(result, np.convolve(*values, mode), strict=True)
    assert not foreign_ops(f)


def test_an_infinite_weight_does_not_reach_the_other_edge():
    x, y = pt.dvector(), pt.dvector()
    values = np.arange(1.0, 40), np.array([1, 2, np.inf])
    result = run_natively([x, y], convolve1d(x, y), *values)
    np.testing.assert_array_equal(result, [1, 4, *[np.inf] * 39])


@pytest.mark.parametrize("mode", [*MODES, "same"])
@pytest.mark.parametrize("shapes", [[(3, 50), (3, 6)], [(50,), (2, 3, 6)], [(3, 4), (1, 20)]])
@pytest.mark.parametrize("is_static", [False, True])
def test_batches_and_their_gradients_match_the_python_linker(mode, shapes, is_static):
    types = [[n if is_static or n == 1 else None for n in shape] for shape in shapes]
    inputs = [pt.tensor(dtype="float64", shape=shape) for shape in types]
    out = convolve1d(*inputs, mode)
    outputs = [out, *pt.grad((out**2).sum(), inputs)]
    values = list(map(np.random.default_rng(0).standard_normal, shapes))
    expected = pytensor.function(inputs, outputs, mode=Mode("py", "None"))(*values)
    for result, wanted in zip(run_natively(inputs, outputs, *values), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-12, atol=1e-12, strict=True)


def test_images_match_scipy_and_crossed_shapes_raise():
    x, y, rng = pt.dtensor3(), pt.dmatrix(), np.random.default_rng(0)
    f = accelerated([x, y], [convolve2d(x, y, mode) for mode in MODES])
    with pytest.raises(ValueError, match="at least as large"):
        f(np.ones((2, 3, 9)), np.ones((4, 4)))
    for shapes in [[(2, 9, 40), (3, 4)], [(2, 2, 3), (5, 7)], [(1, 4, 4), (4, 4)]]:
        images, kernel = map(rng.standard_normal, shapes)
        for mode, result in zip(MODES, f(images, kernel), strict=True):
            expected = [signal.convolve(image, kernel, mode, "direct") for image in images]
            np.testing.assert_allclose(result, expected, atol=1e-13)
    assert not foreign_ops(f)


def test_empty_operands_touch_no_memory():
    x, y = pt.dvector(), pt.dvector()
    f = accelerated([x, y], convolve1d(x, y))
    np.testing.assert_array_equal(f([], [1.0, 2, 3]), [0, 0])
    with pytest.raises(ValueError, match="both empty"):
        f([], [])
