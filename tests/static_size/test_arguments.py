"""Invalid arguments raise an error that names the argument."""

from functools import partial

import numpy as np
import pytensor.tensor as pt
import pytest

import pytensor_bcast as pb
from tests.modes import BACKENDS, every_backend
from tests.static_size.helpers import compiled, run

vector, matrix, counts, n = pt.dvector("v"), pt.dmatrix("m"), pt.lvector("c"), pt.lscalar("n")
three = pt.tensor("three", shape=(3,))

SIZED = {
    "nonzero": ((vector,), "size"),
    "flatnonzero": ((vector,), "size"),
    "argwhere": ((vector,), "size"),
    "unique": ((vector,), "size"),
    "compress": ((vector, vector), "size"),
    "repeat": ((vector, counts), "total_repeat_length"),
    "bincount": ((counts,), "length"),
    "nms": ((matrix, vector, 0.5), "size"),
}


@pytest.mark.parametrize("name", SIZED)
def test_size_must_be_a_constant_non_negative_integer(name):
    arguments, keyword = SIZED[name]
    call = partial(getattr(pb, name), *arguments)
    for size, error in [(-1, ValueError), (n, TypeError), (2.0, TypeError), (None, TypeError)]:
        with pytest.raises(error, match=f"{name}: `{keyword}`"):
            call(**{keyword: size})
    for size in (3, np.int32(3), pt.constant(3)):
        out = call(**{keyword: size})
        assert (out[0] if name == "nonzero" else out).type.shape[0] == 3


@pytest.mark.parametrize(
    ("dtype", "bad", "good"),
    [
        ("int64", [0.5, np.nan, np.inf, 2**63, 2.0**63, 1j], [-1.0, 2**63 - 1, True]),
        ("uint8", [-1, 256], [255]),
        ("bool", [2, -1], [1, False]),
        ("float32", [1e300, 10**400, 1j], [0.1, np.nan, -np.inf]),
    ],
)
def test_fill_value_must_fit_the_dtype(dtype, bad, good):
    x = pt.vector(dtype=dtype)
    for call in (partial(pb.unique, x, size=2), partial(pb.compress, x, x, size=2)):
        for fill in bad:
            with pytest.raises(ValueError, match=f"{dtype}, which cannot hold the `fill_value`"):
                call(fill_value=fill)
        for fill in good:
            assert call(fill_value=fill).dtype == dtype


@pytest.mark.parametrize(
    ("call", "error", "argument"),
    [
        (lambda: pb.nonzero(n, size=1), ValueError, "x"),
        (lambda: pb.nonzero(matrix, size=1, fill_value=(1,)), ValueError, "fill_value"),
        (lambda: pb.nonzero(matrix, size=1, fill_value=(1, 0.5)), ValueError, "fill_value"),
        (lambda: pb.nonzero(vector, size=1, fill_value=pt.scalar()), TypeError, "fill_value"),
        (lambda: pb.nonzero(vector, size=1, fill_value=counts), ValueError, "fill_value"),
        (lambda: pb.unique(vector, size=1, fill_value=[1, 2]), TypeError, "fill_value"),
        (lambda: pb.unique(vector, size=1, fill_value="1"), TypeError, "fill_value"),
        (lambda: pb.unique(np.zeros(0), size=1), ValueError, "fill_value"),
        (lambda: pb.unique(pt.zvector(), size=1), TypeError, "x"),
        (lambda: pb.compress(matrix, vector, size=1), ValueError, "condition"),
        (lambda: pb.compress(vector, vector, 1, size=1), ValueError, "axis"),
        (lambda: pb.repeat(vector, matrix, total_repeat_length=1), ValueError, "repeats"),
        (lambda: pb.repeat(vector, vector, total_repeat_length=1), TypeError, "repeats"),
        (lambda: pb.repeat(vector, -1, total_repeat_length=1), ValueError, "repeats"),
        (lambda: pb.repeat(three, [1, 2], total_repeat_length=1), ValueError, "repeats"),
        (lambda: pb.bincount(vector, length=1), TypeError, "x"),
        (lambda: pb.bincount(pt.lmatrix(), length=1), ValueError, "x"),
        (lambda: pb.bincount([0, 1], three, length=1), ValueError, "weights"),
        (lambda: pb.as_strided(vector, (2, 2), (1,)), ValueError, "strides"),
        (lambda: pb.as_strided(vector, (-2,), (1,)), ValueError, "shape"),
        (lambda: pb.as_strided(vector, counts, (1,)), ValueError, "shape"),
        (lambda: pb.as_strided(vector, (2,), (0.5,)), TypeError, "strides"),
        (lambda: pb.as_strided(vector, (2,), (2**64,)), ValueError, "strides"),
        (lambda: pb.as_strided(vector, (2,), (1,), counts), ValueError, "offset"),
        (lambda: pb.as_strided(three, (2,), (1,), 2), ValueError, "offset"),
        (lambda: pb.sliding_window_view(three, 4), ValueError, "window_shape"),
        (lambda: pb.sliding_window_view(three, (2, 3), (0, 0)), ValueError, "window_shape"),
        (lambda: pb.sliding_window_view(vector, -1), ValueError, "window_shape"),
        (lambda: pb.sliding_window_view(vector, n), TypeError, "window_shape"),
        (lambda: pb.sliding_window_view(matrix, 2), ValueError, "window_shape"),
        (lambda: pb.sliding_window_view(matrix, 2, 2), ValueError, "axis"),
        (lambda: pb.nms(vector, vector, 0.5, size=1), ValueError, "boxes"),
        (lambda: pb.nms(np.zeros((2, 3)), vector, 0.5, size=1), ValueError, "boxes"),
        (lambda: pb.nms(matrix, matrix, 0.5, size=1), ValueError, "scores"),
        (lambda: pb.nms(np.zeros((2, 4)), three, 0.5, size=1), ValueError, "scores"),
        (lambda: pb.nms(matrix, vector, np.nan, size=1), ValueError, "iou_threshold"),
        (lambda: pb.nms(matrix, vector, 0.5, size=1, fill_value=0.5), ValueError, "fill_value"),
    ],
)
def test_invalid_arguments_raise_when_the_graph_is_built(call, error, argument):
    with pytest.raises(error, match=f"`{argument}`"):
        call()


@pytest.mark.parametrize("backend", ["py", "jax"])
@pytest.mark.parametrize(
    ("build", "values", "argument"),
    [
        (partial(pb.unique, size=1), [np.zeros(0)], "fill_value"),
        (partial(pb.bincount, length=1), [[0, 0], [1.0]], "weights"),
        (partial(pb.nms, size=1), [np.zeros((2, 3)), [1, 2], 0.5], "boxes"),
        (partial(pb.nms, size=1), [np.zeros((2, 4)), [1], 0.5], "scores"),
    ],
)
def test_invalid_shapes_raise_at_run_time(build, values, argument, backend):
    with pytest.raises(ValueError, match=f"`{argument}`"):
        run(build, *map(np.asarray, values), mode=BACKENDS[backend])


@every_backend
def test_bad_repeats_raise_and_the_function_stays_usable(mode):
    function = compiled(partial(pb.repeat, total_repeat_length=3), [0.0], [0], mode=mode)
    for x, repeats, message in [
        ([1.0, 2.0], [5, -1], "`repeats` must not be negative"),
        ([1.0, 2.0], [1, 1, 1], "`repeats` must have one entry"),
        ([], [1], "`total_repeat_length` must be 0"),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            np.asarray(function(np.array(x), np.array(repeats)))
    assert function(np.array([1.0, 2.0]), np.array([2]))[0].tolist() == [1, 1, 2]
