"""What stays refused: a growing Scan state, sparse operands and xtensor dims of two lengths."""

import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor import sparse
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from tests.coverage.checks import compiled
from tests.graphs import op_counts, stock
from tests.modes import LAZY, NUMBA, C, every_backend

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "xtensor module is experimental")
    import pytensor.xtensor as ptx

x, y = pt.vectors("x", "y")
X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])
GROWS = r"scan state `x` has length 1 on axis 0.*length 3.*broadcast its initial value"


def recurrence():
    return pytensor.scan(lambda h, c: h * c, None, [x], [y], n_steps=2, return_updates=False)


@pytest.mark.parametrize(
    "view", [lambda s: s[-1], lambda s: s.shape, lambda s: pt.grad(s.sum(), x), lambda s: s * 0]
)
def test_scan_state_cannot_grow(view, specialize):
    # The general graph of a gradient may meet the same mismatch first in its backward pass.
    with pytest.raises(ValueError, match=GROWS if specialize else f"{GROWS}|length 1 to length 3"):
        compiled([x, y], view(recurrence()), LAZY)(X, Y)


@every_backend
def test_scan_state_cannot_grow_on_any_backend(mode):
    function = compiled([x, y], recurrence()[-1], mode)
    with pytest.raises(ValueError, match=GROWS):
        function(X, Y)
    np.testing.assert_allclose(function(Y, Y), Y**3)


def test_scan_state_made_static_cannot_grow():
    one, three = pt.vector("x", shape=(1,)), pt.vector("y", shape=(3,))
    with pytest.raises(ValueError, match="broadcast its initial value"):
        compiled([one, y], graph_replace(recurrence(), {x: one}), LAZY)(X, Y)
    with pytest.raises(ValueError, match="broadcast its initial value"):
        out = graph_replace(recurrence(), {x: one, y: three})
        compiled([one, three], out, LAZY)(X, Y)


def test_squeeze_keeps_unknown_axes():
    assert compiled([x], x.squeeze(), LAZY)(X).shape == (1,)


s, d = sparse.csr_matrix("s", dtype="float64"), pt.matrix("d")
SPARSE = {
    "product": (lambda: s * d, np.multiply),
    "comparison": (lambda: sparse.gt(s, d), np.greater),
    "two sparse": (lambda: s + sparse.csr_from_dense(d), np.add),
    "row": (lambda: s * d[0], lambda a, b: a * b[0]),
    "shape": (lambda: (s * d).shape, lambda a, b: a.shape),
}


def check_sparse(name, mode):
    build, reference = SPARSE[name]
    function = compiled([s, d], build(), mode)
    a, b = np.array([[0.0, 2.0], [3.0, 0.0]]), np.array([[1.0, 5.0], [2.0, 7.0]])
    result = function(scipy.sparse.csr_matrix(a), b)
    result = result.toarray() if scipy.sparse.issparse(result) else result
    np.testing.assert_allclose(result, reference(a, b))
    for left, right in [(a, b[:, :1]), (a[:, :1], b)]:
        with pytest.raises(ValueError, match="sparse matrix does not broadcast"):
            function(scipy.sparse.csr_matrix(left), right)


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_needs_equal_shapes(name, specialize):
    check_sparse(name, LAZY)


@pytest.mark.parametrize("mode", [C, NUMBA], ids=["c", "numba"])
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_sparse_needs_equal_shapes_on_compiled_backends(mode, specialize):
    check_sparse("product", mode)


def test_sparse_refuses_a_static_one():
    row = pt.row("row")
    with pytest.raises(ValueError, match="sparse matrix does not broadcast"):
        compiled([s, row], s * row, LAZY)(scipy.sparse.csr_matrix(np.eye(2)), np.ones((1, 2)))


def test_dense_operand_of_a_sparse_one_broadcasts(specialize):
    out = sparse.dense_from_sparse(s) * d + sparse.structured_dot(s, d.T * s.shape[0]).sum()
    a, b = np.eye(2), np.array([[1.0, 5.0]])
    result = compiled([s, d], out, LAZY)(scipy.sparse.csr_matrix(a), b)
    np.testing.assert_allclose(result, a * b + 12)


a, b = ptx.as_xtensor(x, dims=("city",)), ptx.as_xtensor(y, dims=("city",))
NAMED = {
    "product": (lambda: a * b, Y * Y),
    "cancelled": (lambda: a * b / b, Y),
    "chain": (lambda: ptx.math.exp(a * 0).cumsum("city") * b, [3, 10, 21]),
    "dot": (lambda: a.dot(b), 83),
    "broadcast": (lambda: ptx.broadcast(a, b)[0], Y),
    "concat": (lambda: ptx.concat([a, b], dim="new"), [Y, Y]),
    "set": (lambda: b.isel(city=slice(None, 5)).set(a), Y),
    "slice": (lambda: a.isel(city=slice(None, 5)) * b, Y * Y),
    "indexers": (
        lambda: ptx.as_xtensor(np.eye(8), dims=("i", "j"))[a.astype("int64"), b.astype("int64")],
        [1, 1, 1],
    ),
}
ONE_LENGTH = "The dim 'city' must have one length"


@pytest.mark.parametrize("form", ["xtensor", "values", "lowered"])
@pytest.mark.parametrize("name", NAMED)
def test_one_dim_has_one_length(name, form, specialize):
    build, expected = NAMED[name]
    out = build() if form == "xtensor" else build().values
    if form == "lowered":
        out = rewrite_graph(out, include=("lower_xtensor",))
    function = compiled([x, y], out, LAZY)
    np.testing.assert_allclose(function(Y, Y), expected)
    with pytest.raises(ValueError, match=ONE_LENGTH):
        function(X, Y)


def test_gradient_of_a_lowered_graph_stays_strict(specialize):
    cost = rewrite_graph((a * b).sum().values, include=("lower_xtensor",))
    function = compiled([x, y], pt.grad(cost, x), LAZY)
    np.testing.assert_allclose(function(Y, Y), Y)
    with pytest.raises(ValueError, match=ONE_LENGTH):
        function(X, Y)


@every_backend
def test_xtensor_input_with_a_static_one_does_not_stretch(mode, specialize):
    u, v = ptx.xtensor("u", dims=("city",), shape=(1,)), ptx.xtensor("v", dims=("city",))
    function = compiled([u, v], u * v, mode)
    np.testing.assert_allclose(function(X, X), [4])
    with pytest.raises(ValueError, match=ONE_LENGTH):
        function(X, Y)


def test_values_of_an_xtensor_broadcast(specialize):
    out = (a + 1).values * y
    function = compiled([x, y], [out, out.shape], LAZY)
    np.testing.assert_allclose(function(X, Y)[0], 3 * Y)
    assert function(X, Y)[1] == 3


@pytest.mark.parametrize("name", NAMED)
def test_xtensor_compiles_to_the_stock_graph(name):
    ours = compiled([x, y], NAMED[name][0]().values, LAZY)
    with stock():
        theirs = compiled([x, y], NAMED[name][0]().values, LAZY)
    assert op_counts(ours.maker.fgraph) == op_counts(theirs.maker.fgraph)
