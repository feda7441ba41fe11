"""What the gradients emit, what the rewrites remove, and that the result is stock's graph."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace

import pytensor_bcast
from pytensor_bcast import SumToShape, broadcast_to, sum_to_shape
from tests.graphs import OUR_OPS, last_variant, op_classes, op_counts, stock
from tests.modes import NUMBA, PY

x, y = pt.matrices("x", "y")
a, b, c = pt.matrices("a", "b", "c")


def general(inputs, outputs):
    pytensor_bcast.enable(specialize=False)
    return pytensor.function(inputs, outputs, mode=PY, on_unused_input="ignore").maker.fgraph


def open_axes(fgraph):
    nodes = fgraph.toposort()
    return sorted(node.op.axes for node in nodes if type(node.op).__name__ in OUR_OPS)


@pytest.mark.parametrize(
    ("left", "right", "axes"),
    [
        ((None, None), (None, None), [(0, 1)]),
        ((None, 3), (None, None), [(0,)]),
        ((None, None), (1, 3), [(1,)]),
        ((1, None), (None, 1), []),
        ((2, 3), (None, None), []),
    ],
)
def test_gradient_sums_only_open_axes(left, right, axes):
    u, v = pt.matrix(shape=left), pt.matrix(shape=right)
    assert open_axes(FunctionGraph(outputs=[pt.grad((u * v).sum(), u)])) == axes


def test_higher_derivatives_add_no_branch():
    derivative = pt.sin(x * y)
    for _ in range(4):
        derivative = pt.grad(derivative.sum(), x)
    assert "IfElse" not in op_classes(FunctionGraph(outputs=[derivative]))


PROVED = {
    "same variable": lambda: x * pt.exp(x),
    "kept axis": lambda: x + x.sum(0, keepdims=True),
    "products": lambda: (a @ b) + (a @ c).sum(1, keepdims=True),
    "specified": lambda: pt.specify_shape(x, (2, 3)) * pt.specify_shape(y, (1, 3)),
    "transposed": lambda: (x @ x.T) * (x @ x.T).T,
    "differences": lambda: x[1:] - x[:-1],
    "reshaped": lambda: x * y.reshape(x.shape),
    "filled": lambda: x * pt.ones(x.shape) + pt.arange(x.shape[1]),
    "same mask": lambda: x[x > 0] * pt.exp(x)[x > 0],
    "constant": lambda: pt.specify_shape(x, (2, 3)) * np.ones((2, 3)),
}


@pytest.mark.parametrize("case", PROVED)
def test_proved_lengths_leave_no_op(case):
    out = PROVED[case]()
    gradients = pt.grad((out**2).sum(), [x, y, a, b, c], disconnected_inputs="ignore")
    assert not op_classes(general([x, y, a, b, c], [out, *gradients])) & OUR_OPS


def test_axes_are_removed_one_by_one():
    out = x * (y[:, :1].sum(1, keepdims=True) + x.sum(0, keepdims=True))
    assert set(open_axes(general([x, y], pt.grad(out.sum(), x)))) == {(0,)}


def test_public_ops_become_static():
    row = pt.row("row")
    fgraph = general(
        [row, x], [broadcast_to(row, (x.shape[0], row.shape[1])), sum_to_shape(x, (1, 1))]
    )
    assert {"Alloc", "Sum"} <= op_classes(fgraph)
    assert not op_classes(fgraph) & OUR_OPS


def test_shapes_declared_after_the_gradient_remove_its_sums():
    gradient = pt.grad((x * y).sum(), x)
    assert isinstance(gradient.owner.op, SumToShape)
    u, v = pt.matrix(shape=(1, 3)), pt.matrix(shape=(2, 3))
    assert not op_classes(general([u, v], clone_replace(gradient, {x: u, y: v}))) & OUR_OPS


def test_lengths_that_are_not_one_keep_their_check():
    pytensor_bcast.enable(specialize=False)
    u, v = pt.vectors("u", "v")
    function = pytensor.function([u, v], (pt.specify_shape(u, 3) * v).sum() * 0, mode=PY)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(np.ones(3), np.ones(2))


def gaussian(data, mu, sigma):
    cost = (-0.5 * ((data - mu) / sigma) ** 2 - pt.log(sigma)).sum()
    return [cost, *pt.grad(cost, [mu, sigma])]


def network(data, weights, bias):
    cost = (pt.tanh(data @ weights + bias) ** 2).mean()
    return [cost, *pt.grad(cost, [weights, bias])]


def third_derivative(u, v, w):
    out = pt.sin(u * v) + w
    for _ in range(3):
        out = pt.grad(out.sum(), v)
    return [out]


def softmax(u, v, w):
    cost = (pt.special.log_softmax(u * v, axis=1) * w).sum()
    return [cost, pt.grad(cost, v)]


MODELS = {
    gaussian: [(4, 4), (1, 4), (1, 1)],
    network: [(4, 4), (4, 4), (1, 4)],
    third_derivative: [(4, 4), (4, 1), (4, 4)],
    softmax: [(4, 4), (1, 4), (4, 4)],
}


def compiled(model, shapes, mode):
    inputs = [pt.matrix(shape=shape) for shape in shapes]
    return pytensor.function(inputs, model(*inputs), mode=mode)


@pytest.mark.parametrize("mode", [PY, NUMBA], ids=["py", "numba"])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("static", [True, False])
def test_graph_is_stocks_when_nothing_stretches(model, static, mode):
    shapes = MODELS[model] if static else [(None, None)] * 3
    with stock():
        expected = op_counts(compiled(model, shapes, mode).maker.fgraph)
    assert op_counts(compiled(model, shapes, mode).maker.fgraph) == expected


@pytest.mark.parametrize("model", MODELS)
def test_graph_equals_the_static_one_when_something_stretches(model):
    shapes = MODELS[model]
    with stock():
        twin = compiled(model, [tuple(1 if n == 1 else None for n in s) for s in shapes], PY)
    function = compiled(model, [(None, None)] * 3, PY)
    rng = np.random.default_rng(0)
    args = [rng.uniform(1, 2, shape) for shape in shapes]
    for result, expected in zip(function(*args), twin(*args), strict=True):
        np.testing.assert_allclose(result, expected, strict=True)
    assert op_counts(last_variant(function)) == op_counts(twin.maker.fgraph)


def test_the_positions_of_one_mask_have_one_length(specialize):
    matrix = pt.matrix("matrix")
    function = pytensor.function([matrix], pt.exp(matrix)[pt.nonzero(matrix)], mode=PY)
    assert not op_classes(function.maker.fgraph) & OUR_OPS
    np.testing.assert_allclose(function(np.diag([1.0, 2.0])), np.exp([1, 2]))


def test_the_broadcast_of_an_alloc_is_one_alloc():
    u, v = pt.vectors("u", "v")
    filled = broadcast_to(pt.alloc(2.0, u.shape[0]), (u * v).shape)
    pytensor_bcast.enable(specialize=False)
    function = pytensor.function([u, v], filled, mode=PY)
    assert "BroadcastTo" not in op_classes(function.maker.fgraph)
    assert function([1], [1, 2, 3]).tolist() == function([1, 2, 3], [1]).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="broadcast"):
        function([1, 2], [1, 2, 3])
