"""Indexing, shapes and inner graphs: graphs that stock gets wrong or refuses."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.special
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.random.utils import params_broadcast_shapes

from tests.coverage.checks import assert_same, compiled, pushforward
from tests.coverage.table import TENSOR, tensor_call
from tests.graphs import op_classes, op_counts, stock
from tests.modes import LAZY, NUMBA, UNREWRITTEN, C

x, y, n = pt.vector("x"), pt.vector("y"), pt.lvector("n")
X, Y, N = np.array([2.0]), np.array([3.0, 5.0, 7.0]), np.array([2])
tall = pt.as_tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], dtype="float64")


def over_both():
    sequences = pt.broadcast_arrays(x, y)
    return pytensor.scan(lambda a, b: a * b, sequences, return_updates=False)


CASES = {
    "set": (lambda: y[:].set(x), [2, 2, 2]),
    "set gradient": (lambda: pt.grad((y[:2].set(x) ** 2).sum(), x), [8]),
    "inc gradient": (lambda: pt.grad(tall[[0, 2], [1, 0]].inc(x).sum(), x), [2]),
    "item": (lambda: (x + y)[1], 7),
    "slice": (lambda: (x + y)[1:], [7, 9]),
    "repeat shape": (lambda: pt.repeat(y, n).shape, [6]),
    "empty parameter": (lambda: params_broadcast_shapes([x.shape, y[3:].shape], [0, 0])[0][0], 0),
    "einsum": (lambda: pt.einsum("i,i->", x, y), 30),
    "logaddexp": (lambda: pt.logaddexp(x, y), np.logaddexp(X, Y)),
    "logaddexp gradient": (
        lambda: pt.grad(pt.logaddexp(x, y).sum(), x),
        [scipy.special.expit(X - Y).sum()],
    ),
    "xlogy": (lambda: TENSOR.xlogy(x, y), scipy.special.xlogy(X, Y)),
    "xlogy gradient": (lambda: pt.grad(TENSOR.xlogy(x, y).sum(), x), [np.log(Y).sum()]),
    "scan": (over_both, [6, 10, 14]),
    "inlined": (lambda: tensor_call(lambda a, b: a * b / b, x, y, inline=True), [2, 2, 2]),
    "mask": (lambda: y[y > 6] * y, [21, 35, 49]),
    "mask and array": (lambda: pt.exp(tall[y > 6, pt.arange(y.shape[0]) % 2]), np.exp([5, 6, 5])),
    "geomspace": (lambda: pt.geomspace(x, y, 3), np.geomspace(X, Y, 3)),
    "logspace": (lambda: pt.logspace(x, y, 3), np.logspace(X, Y, 3)),
    "tangent": (lambda: pushforward(pt.sin(x + tall[:, 0]), [x], [x]), 2 * np.cos([3, 5, 7])),
    "shared gradient": (lambda: pushforward(y[1:].inc(x), [y, x], [y, x]), [3, 7, 9]),
}


@pytest.mark.parametrize("mode", [LAZY, UNREWRITTEN], ids=["rewritten", "unrewritten"])
@pytest.mark.parametrize("name", CASES)
def test_value_matches_numpy(name, mode, specialize):
    build, expected = CASES[name]
    assert_same(compiled([x, y, n], build(), mode)(X, Y, N), expected, name)


def check_together(names, mode):
    function = compiled([x, y, n], [CASES[name][0]() for name in names], mode)
    for name, result in zip(names, function(X, Y, N), strict=True):
        assert_same(result, CASES[name][1], name)


COMPILED = [name for name in CASES if "space" not in name]


@pytest.mark.parametrize("mode", [C, NUMBA], ids=["c", "numba"])
def test_value_matches_numpy_on_compiled_backends(mode, specialize):
    check_together(COMPILED, mode)


def test_value_matches_numpy_on_jax(specialize):
    check_together([name for name in COMPILED if not name.startswith(("mask", "repeat"))], "JAX")


def test_static_lengths_are_never_wrong():
    """Build-time rewrites would drop the node that stretches, and find the length 1."""
    one = pt.as_tensor([2.0]).reshape((pt.constant(2) - 1 + 0 * y.shape[0],))
    unknown = pt.alloc(1.0, pt.ones(1).sum().astype("int64"))
    for short in (one, unknown):
        for out in (
            pt.second(y, short),
            pt.alloc(short, y.shape[0]),
            pt.where(np.array(True), short, y),
        ):
            assert infer_static_shape([out.shape[0]])[1] in [(None,), (3,)]
            assert compiled([y], pt.zeros(out.shape), LAZY)(Y).shape == (3,)


def test_shape_of_an_op_from_graph_is_cached_for_explicit_graphs_only():
    a, b = pt.vectors("a", "b")
    op = pytensor.compile.builders.OpFromGraph([a, b], [a * b])
    with stock():
        compiled([x, y], op(x, y).shape, LAZY)
    one, three = pt.ones(1), pt.ones(3)
    assert pt.zeros(op(one, three).shape).type.shape in [(3,), (None,)]
    assert pt.zeros(op(one, y).shape).type.shape == (None,)


def test_mask_of_the_wrong_length_beside_an_index_array_raises():
    table = pt.matrix("table")
    function = compiled([table, y, n], table[y > 4, n], LAZY)
    with pytest.raises(IndexError, match="boolean index did not match"):
        function(np.ones((4, 3)), Y, N)


def test_einsum_squeezes_a_stretched_operand():
    a, b = pt.matrices("a", "b")
    function = compiled([a, b], pt.einsum("ij,jk->ik", a, b), LAZY)
    np.testing.assert_allclose(function([[2.0], [1.0]], np.ones((3, 2))), [[6, 6], [3, 3]])
    column = pt.col("a")
    with stock(), pytest.warns(UserWarning, match="same einsum subscript"):
        twin = compiled([column, b], pt.einsum("ij,jk->ik", column, b), LAZY)
    variant = function.vm.variants[-1].maker.fgraph
    assert "Alloc" not in op_classes(variant)
    assert op_counts(variant) == op_counts(twin.maker.fgraph)


@pytest.mark.parametrize(
    "product", [pt.dot, pt.matmul, pt.vecdot, lambda a, b: pt.tensordot(a, b, 1)]
)
def test_contracted_axes_of_products_do_not_stretch(product, specialize):
    function = compiled([x, y], product(x, y) + (x * y).sum(), LAZY)
    with pytest.raises((ValueError, AssertionError)):
        function(X, Y)


@pytest.mark.parametrize("columns", [[True, True], [False, True]])
def test_constant_masks_stay_masks(columns, specialize):
    m, v, index = pt.matrix("m"), pt.vector("v"), (np.array([True, False, True]), np.array(columns))
    assert [mask.dtype for mask in m[index].owner.inputs[1:]] == ["bool", "bool"]
    written = m[index].set(v)
    outputs = [m[index].shape, m[index] * v, written, pt.grad(written.sum(), v)]
    function = compiled([m, v], outputs, LAZY)
    matrix = np.arange(6.0).reshape(3, 2)
    for vector in (np.array([7.0]), np.array([7.0, 9.0])):
        changed = matrix.copy()
        changed[index] = vector
        expected = [[2], matrix[index] * vector, changed, np.full(len(vector), 2 / len(vector))]
        for result, wanted in zip(function(matrix, vector), expected, strict=True):
            np.testing.assert_array_equal(result, wanted)
