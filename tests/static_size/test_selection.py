"""Random and extreme inputs for `nonzero`, `unique`, `nms` and the other fixed-size forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.link.jax.dispatch  # noqa: F401  Enables float64 in JAX.
import pytensor.tensor as pt
import pytest

import pytensor_bcast as pb
from pytensor_bcast.static_size.ops.gather import Gather
from pytensor_bcast.static_size.ops.nms import NonMaxSuppression
from pytensor_bcast.static_size.ops.nonzero import StaticNonzero
from pytensor_bcast.static_size.ops.unique import StaticUnique
from tests.modes import BACKENDS, PY, every_backend
from tests.static_size import reference
from tests.static_size.helpers import as_list, assert_same, compiled, run, stacked

X = np.array([[0.0, np.nan, 2.0], [-0.0, 2.0, np.nan], [-1.0, 0.0, 5.0]])
LIKE_JAX = {
    "nonzero": lambda m, n: partial(m.nonzero, size=n, fill_value=(-1, 4)),
    "flatnonzero": lambda m, n: partial(m.flatnonzero, size=n),
    "argwhere": lambda m, n: partial(m.argwhere, size=n, fill_value=-1),
    "unique": lambda m, n: lambda x: m.unique(x, True, True, True, size=n),
    "compress": lambda m, n: lambda x: m.compress(x.ravel(), x, size=n, fill_value=3),
    "repeat": lambda m, n: lambda x: m.repeat(x, np.array([1, 3, 0]), 1, total_repeat_length=n),
    "bincount": lambda m, n: lambda x: m.bincount(x[2].astype("int64"), length=n),
}


@pytest.mark.parametrize("size", [2, 8])
@pytest.mark.parametrize("name", LIKE_JAX)
def test_results_match_jax_numpy(name, size):
    expected = as_list(jax.jit(LIKE_JAX[name](jnp, size))(X))
    for result, value in zip(run(LIKE_JAX[name](pb, size), X), expected, strict=True):
        np.testing.assert_array_equal(result, value)


def test_vmap_of_unique_counts_the_distinct_values_of_each_row():
    count = pb.vmap(lambda row: (pb.unique(row, size=5, fill_value=99) < 90).sum())
    assert run(count, [[1, 2, 2, 3, 3], [1, 2, 3, 4, 5]])[0].tolist() == [3, 5]


@pytest.mark.parametrize(
    ("fill_value", "expected"), [(0, [100, 1, 0, 10, 0]), (None, [100, 1001, 0, 10, 0])]
)
def test_gradient_of_unique_goes_to_the_first_occurrence(fill_value, expected):
    def gradient(x):
        return pt.grad(pb.unique(x, size=4, fill_value=fill_value) @ [1, 10, 100, 1000], x)

    assert run(gradient, [3.0, 1.0, 3.0, 2.0, 1.0])[0].tolist() == expected


@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("mode", [PY, BACKENDS["jax"]], ids=["py", "jax"])
def test_empty_inputs_and_results_match_numpy(mode, size):
    def call(m, x, boxes):
        flat = x[:, 0]
        return [
            *m.nonzero(x, size=size, fill_value=-1),
            *m.unique(x, True, True, True, size=size, fill_value=9),
            m.compress(flat > 0, x, 0, size=size, fill_value=5),
            m.bincount(flat, length=size),
            m.repeat(x, 2, 0, total_repeat_length=0),
            m.nms(boxes, flat, 0.5, size=size),
        ]

    for n in (0, 2):
        values = np.ones((n, 2), "int64"), np.zeros((n, 4))
        assert_same(run(partial(call, pb), *values, mode=mode), call(reference, *values))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float32"])
def test_results_keep_the_dtype_of_the_input(dtype):
    x = np.array([1, 0, 3, 1]).astype(dtype)

    def call(m, x):
        return [
            *as_list(m.unique(x, size=4, fill_value=1)),
            m.compress(x, x, size=4),
            m.repeat(x, 2, total_repeat_length=9),
            m.as_strided(x, (2,), (2,)),
        ]

    assert_same(run(partial(call, pb), x), call(reference, x))


def test_sums_and_counts_do_not_overflow():
    [bins] = run(partial(pb.bincount, length=1), np.zeros(3, "int8"), np.full(3, 100, "int8"))
    assert bins.tolist() == [300]
    [bins] = run(partial(pb.bincount, length=2), np.array([1, 2**64 - 1], "uint64"))
    assert bins.tolist() == [0, 1]
    [out] = run(partial(pb.repeat, total_repeat_length=3), [1, 2, 3], [1, 2**63 - 1, 2**63 - 1])
    assert out.tolist() == [1, 2, 2]


@every_backend
def test_uint64_counts_beyond_int64_are_clipped(mode):
    def build(n):
        return pb.bincount(n, length=2), pb.repeat(pt.arange(5), n, total_repeat_length=3)

    counts = np.array([1, 2**64 - 1, 2**63, 2**63 - 1, 0], "uint64")
    assert [out.tolist() for out in run(build, counts, mode=mode)] == [[1, 1], [0, 1, 1]]


def test_symbolic_fill_has_a_gradient():
    def gradient(x, fill):
        return pt.grad(pb.compress(x > 0, x, size=4, fill_value=fill).sum(), fill)

    assert run(gradient, [1.0, -1.0], 0.0) == [3]


def test_nms_keeps_a_box_whose_overlap_equals_the_threshold():
    boxes = [[0, 0, 2, 1], [0, 0, 1, 1], [0, 0, 2, 1], [1, 1, 1, 1], [1, 1, 1, 1], [7, 7, 8, 8]]
    scores = [0.9, 0.8, 0.9, 0.5, 0.5, np.nan]
    function = compiled(partial(pb.nms, size=5), boxes, scores, 0.5)
    # Box 1 overlaps box 0 by exactly a half.
    assert function(boxes, scores, 0.5)[0].tolist() == [0, 1, 3, 4, -1]
    assert function(boxes, scores, 0.49)[0].tolist() == [0, 3, 4, -1, -1]


@pytest.mark.parametrize("backend", ["py", "c", "numba"])
def test_unique_and_nms_kernels_match_numpy_at_many_lengths(backend):
    def build(x, boxes, threshold):
        return [*StaticUnique(7, 1, True)(x), NonMaxSuppression(25)(boxes, x, threshold)]

    def expect(x, boxes, threshold):
        extras = reference.unique(x, True, True, True, size=7, fill_value=0)[1:]
        return [*extras, reference.nms(boxes, x, threshold, size=25)]

    rng, threshold = np.random.default_rng(0), np.array([0.1, 0.6])
    function = compiled(build, [[0.0]], [[[0.0]]], threshold, mode=BACKENDS[backend])
    for n in (0, 1, 2, 31, 32, 33, 64, 65, 97, 300):
        x = rng.choice([*rng.normal(size=n // 2 + 1), np.nan], (2, n))
        boxes = rng.random((2, n, 4)) + np.array([0, 0, 0.8, 0.8])
        assert_same(function(x, boxes, threshold), stacked(expect, x, boxes, threshold))


@every_backend
def test_nonzero_of_a_batch_of_scalars(mode):
    [rows] = run(StaticNonzero(1, 0, flat=True), np.array([2j, 0]), mode=mode)
    assert rows.tolist() == [[[0]], [[-1]]]


@every_backend
def test_batch_axes_broadcast_at_run_time(mode):
    rng = np.random.default_rng(0)
    function = compiled(Gather(1, 0), np.zeros((1, 1, 1)), np.zeros((1, 1), "int64"), mode=mode)
    for x_batch, index_batch in [((2, 3), 3), ((2, 1), 3), ((2, 3), 1), ((1, 1), 0)]:
        x, index = rng.normal(size=(*x_batch, 4)), rng.integers(0, 4, (index_batch, 5))
        assert_same(function(x, index), np.take_along_axis(x, index[None], -1))
    with pytest.raises(ValueError, match="do not broadcast"):
        function(np.zeros((1, 2, 4)), np.zeros((3, 5), "int64"))
