"""The index decoder, against NumPy."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.tensor import subtensor

from pytensor_bcast.compat import ADVANCED_INC_SUBTENSOR_1
from pytensor_bcast.indexing import Indexing

X = np.arange(2.0 * 3 * 4 * 5).reshape(2, 3, 4, 5)
ROW, COLUMN = np.array([1, 0, 1, 1, 0, 0, 1]), np.array([[0], [1], [1], [0], [0], [1]])
MASK, GRID = np.array([True, False, True]), X[0, :, :, 0] > 20
S = np.s_
KEYS = {
    "integer": S[1,],
    "slices": S[:, 1:, ::-1],
    "integer between slices": S[1:, 0, :3],
    "array": S[ROW,],
    "array after a slice": S[:, ROW],
    "adjacent arrays": S[:, COLUMN, ROW],
    "separated arrays": S[:, COLUMN, :, ROW],
    "array next to an integer": S[:, 1, ROW],
    "array apart from an integer": S[:, 1, :, ROW],
    "mask": S[:, MASK],
    "mask on two axes": S[:, GRID, 1:],
    "mask apart from an integer": S[:, MASK, :, 2],
}
cases = pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)


def evaluate(variable):
    return variable.eval(mode=Mode("py", None))


@cases
def test_result_axes_are_placed_as_in_numpy(keys):
    read = Indexing.of(pt.as_tensor(X)[keys].owner)
    assert not read.writes
    assert read.value is None
    assert [axis for index in read.indices for axis in index.axes] == [0, 1, 2, 3]
    full = [key if isinstance(key, slice) else evaluate(key) for key in read.per_axis()]
    arrays = iter(np.broadcast_shapes(*(k.shape for k in full if not isinstance(k, slice))))
    spelled = [part for key in keys for part in [key] * (2 if key is GRID else 1)] + [S[:]] * 4
    shape = [
        next(arrays) if axis is None else len(range(X.shape[axis])[spelled[axis]])
        for axis in read.result_axes
    ]
    assert tuple(shape) == X[keys].shape


@cases
def test_apply_repeats_a_read_on_another_array(keys):
    read = Indexing.of(pt.as_tensor(X)[keys].owner)
    for own in (read.keys, read.per_axis()):
        np.testing.assert_array_equal(evaluate(read.apply(pt.as_tensor(-X), own)), -X[keys])


@cases
@pytest.mark.parametrize("kind", ["set", "inc", "inc once"])
def test_apply_repeats_a_write_with_another_value(keys, kind):
    options = {"set_instead_of_inc": kind == "set", "ignore_duplicates": kind == "inc once"}
    write = Indexing.of(pt.inc_subtensor(pt.as_tensor(X)[keys], 1.0, **options).owner)
    assert write.writes
    assert write.sets == (kind == "set")
    np.testing.assert_array_equal(evaluate(write.region()), X[keys])
    expected = -X
    if kind == "inc":
        np.add.at(expected, keys, 7.0)
    else:
        expected[keys] = 7.0 if kind == "set" else expected[keys] + 7.0
    np.testing.assert_array_equal(evaluate(write.apply(-X, write.keys, 7.0)), expected)


def test_apply_writes_to_a_whole_array():
    write = Indexing.of(pt.as_tensor(X)[1:].inc(2.0).owner)
    np.testing.assert_array_equal(evaluate(write.apply(X, [slice(None)])), X + 2)


def test_sole_index_ignores_whole_slices():
    x = pt.as_tensor(X)
    assert Indexing.of(x[:, GRID].owner).sole_index.axes == range(1, 3)
    assert Indexing.of(x[:, GRID, 1:].owner).sole_index is None


@pytest.mark.skipif(not ADVANCED_INC_SUBTENSOR_1, reason="gone from this release")
def test_the_ops_for_one_vector_index_are_decoded():
    read = Indexing.of(subtensor.advanced_subtensor1(X, ROW).owner)
    write = Indexing.of(subtensor.advanced_inc_subtensor1(X, X[ROW], ROW).owner)
    assert read.result_axes == write.result_axes == [None, 1, 2, 3]
    np.testing.assert_array_equal(evaluate(write.region()), X[ROW])
