"""Regression tests for bugs that generated programs and PyTensor's own tests found."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from tests.modes import LAZY, PY
from tests.programs.check import check
from tests.programs.program import Call, Program


@pytest.mark.parametrize("write", [pt.set_subtensor, pt.inc_subtensor])
def test_writing_a_longer_value_to_an_axis_of_static_length_1_raises(write, specialize):
    m, y = pt.tensor("m", shape=(None, 1)), pt.vector("y")
    out = write(m[:, :2], y)
    f = pytensor.function([m, y], [out, pytensor.grad(out.sum(), y)], mode=PY)
    value, gradient = f(np.zeros((2, 1)), [5.0])
    np.testing.assert_array_equal(value, [[5.0], [5.0]], strict=True)
    np.testing.assert_array_equal(gradient, [2.0], strict=True)
    with pytest.raises(ValueError, match="`y`"):
        f(np.zeros((2, 1)), np.ones(3))


def test_broadcast_shape_takes_a_length_computed_as_a_float():
    x = pt.vector("x")
    [length] = pt.broadcast_shape((x.shape[0] / 2,), (3,), arrays_are_shapes=True)
    f = pytensor.function([x], length, mode=PY)
    assert f(np.ones(2)) == f(np.ones(6)) == 3


def test_gradient_through_an_index_vector_of_length_1(specialize):
    x, i = pt.vector("x"), pt.lvector("i")
    f = pytensor.function([x, i], pytensor.grad((x[i] ** 2).sum(), x), mode=PY)
    np.testing.assert_array_equal(f([3.0, 5.0, 7.0], [1]), [0.0, 10.0, 0.0])


@pytest.mark.parametrize(
    "graph",
    [
        lambda x, y: pt.broadcast_to(x, y.shape),
        lambda x, y: pt.broadcast_to(x, y.shape).sum(),
        lambda x, y: y[:].set(x),
        lambda x, y: pt.zeros_like(y)[:].inc(x),
        lambda x, y: y[::-1].set(x)[::-1],
    ],
)
def test_a_static_length_is_checked_against_an_unknown_target(graph, specialize):
    x, y = pt.tensor("x", shape=(2,)), pt.vector("y")
    f = pytensor.function([x, y], graph(x, y), mode=PY)
    assert f([3.0, 5.0], np.zeros(2)).sum() == 8
    for length in (1, 3):
        with pytest.raises(ValueError, match="`x` has length 2"):
            f([3.0, 5.0], np.zeros(length))


def test_shape_of_a_sum_with_a_matrix_product_raises_on_a_mismatch(specialize):
    m, v = pt.matrix("m"), pt.vector("v")
    function = pytensor.function([m, v], (m[1:].set(v) + m @ v).shape, mode=PY)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(np.ones((1, 1)), np.ones(2))


@pytest.mark.parametrize(
    "line, goal, shapes",
    [
        ("each(lambda p, q: window(p, k, 2) * q, v0, v1)", "shape", ((2, 3), (3,))),
        ("each(lambda p, q: p[1:] * q, v0, v1)[:, :0].sum(axis=1)", "shape", ((2, 3), (3,))),
        (
            "vectorize(lambda p, q: vmap(lambda r: r.reshape((1, -1)) * q, (0,))(p), v0, v1)",
            "value",
            ((2, 2, 3), (1,)),
        ),
        (
            "vectorize(lambda p, q: vmap(lambda r, s: r[:k] + s[0], (0, None))(p, q), v0, v1)",
            "value",
            ((0, 1, 2), (2,)),
        ),
    ],
)
def test_nested_vmap_vectorize_and_scan_match_numpy(line, goal, shapes):
    types = tuple((None,) * len(shape) for shape in shapes)
    counts = check(Program(types, (line,), (2,), goal, (Call(shapes, (1, 1, 1), 0),)), LAZY)
    assert counts["results"] + counts["errors"] == 3
