"""`broadcast_to`, `sum_to_shape` and the broadcast of lengths, on their own."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import vectorize_graph

import pytensor_bcast
from pytensor_bcast import BroadcastTo, SumToShape, broadcast_to, sum_to_shape
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths
from tests.graphs import op_classes
from tests.modes import PY, every_backend

PAIRS = [
    ((2, 3), (2, 3)),
    ((1, 3), (2, 3)),
    ((2, 1), (2, 3)),
    ((1, 1), (2, 3)),
    ((1, 3), (0, 3)),
    ((1, 1), (2, 0)),
]


@pytest.fixture
def general():
    pytensor_bcast.enable(specialize=False)


def summed(large, shape):
    axes = tuple(axis for axis, n in enumerate(shape) if n == 1)
    return large.sum(axes, keepdims=True).astype(large.dtype)


@every_backend
def test_ops_are_right_in_compiled_code(mode, general):
    dtypes = ["float32", "int8", "bool"]
    small = [pt.matrix(dtype=dtype) for dtype in dtypes]
    large = [pt.matrix(dtype=dtype) for dtype in dtypes]
    outputs = [broadcast_to(s, b.shape) for s, b in zip(small, large, strict=True)]
    outputs += [sum_to_shape(b, s.shape) for s, b in zip(small, large, strict=True)]
    outputs += [broadcast_lengths(axis_length(small[0], 0), axis_length(large[0], 0))]
    function = pytensor.function(small + large, outputs, mode=mode)
    assert {"BroadcastTo", "SumToShape"} <= op_classes(function.maker.fgraph)
    rng = np.random.default_rng(0)
    for small_shape, large_shape in PAIRS:
        smalls = [rng.integers(0, 3, small_shape).astype(dtype) for dtype in dtypes]
        larges = [rng.integers(0, 3, large_shape).astype(dtype) for dtype in dtypes]
        expected = [np.broadcast_to(value, large_shape) for value in smalls]
        expected += [summed(value, small_shape) for value in larges]
        expected += [np.int64(large_shape[0])]
        for result, value in zip(function(*smalls, *larges), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(result), value, strict=True)
    with pytest.raises(ValueError, match=r"2.*3|3.*2"):
        function(*(np.ones((n, 3), dtype) for n in (2, 3) for dtype in dtypes))


@every_backend
def test_float32_is_accumulated_in_float64(mode, general):
    x, like = pt.fvector(), pt.fvector()
    values = np.array([2**24, *[1] * 64, -(2**24)], "float32")
    function = pytensor.function([x, like], sum_to_shape(x, like.shape), mode=mode)
    np.testing.assert_array_equal(np.asarray(function(values, values[:1])), [64])


@every_backend
def test_result_can_be_written_to(mode, general):
    x, y = pt.vectors("x", "y")
    out = broadcast_to(x, y.shape)[0].set(9.0)
    function = pytensor.function([x, y], out, mode=mode)
    for given in (np.array([2.0]), np.full(3, 2.0)):
        np.testing.assert_array_equal(function(given, np.ones(3)), [9, 2, 2])
        assert (given == 2).all()


def test_ops_add_and_remove_leading_axes(specialize):
    x, y = pt.vector("x"), pt.tensor3("y")
    outputs = [broadcast_to(x, y.shape), sum_to_shape(y, x.shape), sum_to_shape(y, ())]
    values = np.arange(12.0).reshape(2, 2, 3)
    stretched, row, total = pytensor.function([x, y], outputs, mode=PY)([5.0], values)
    np.testing.assert_array_equal(stretched, np.full((2, 2, 3), 5.0), strict=True)
    np.testing.assert_array_equal(row, [66.0], strict=True)
    assert total.shape == () and total == 66


def test_ops_infer_static_shapes():
    x, n = pt.tensor(shape=(None, 3, 1)), pt.lscalar()
    assert broadcast_to(x, (2, n, n)).type.shape == (2, 3, None)
    assert sum_to_shape(x, (1, n, n)).type.shape == (1, None, 1)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: broadcast_to(pt.matrix(), (3,)), ValueError, "cannot remove axes"),
        (lambda: sum_to_shape(pt.vector(), (3, 3)), ValueError, "cannot add axes"),
        (lambda: broadcast_to(pt.ones(2), (3,)), ValueError, "from length 2 to length 3"),
        (lambda: sum_to_shape(pt.ones(3), (2,)), ValueError, "from length 3 to length 2"),
        (lambda: broadcast_to(pt.vector(), (2.5,)), TypeError, "integer scalar"),
        (lambda: broadcast_to(pt.vector(), (-1,)), ValueError, "negative"),
    ],
)
def test_bad_shapes_raise(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_integer_input_gives_the_target_length(specialize):
    x, n = pt.vector("x"), pt.iscalar("n")
    function = pytensor.function([x, n], broadcast_to(x, n), mode=PY)
    for length in (3, 1, 0):
        np.testing.assert_array_equal(function([2.0], length), np.full(length, 2.0))
    for length in (3, -1):
        with pytest.raises(ValueError, match="length 2"):
            function([2.0, 3.0], length)
    with pytest.raises(ValueError, match="-1|negative"):  # noqa: RUF043
        function([2.0], -1)


@pytest.mark.filterwarnings("ignore:Rop is deprecated")
def test_each_is_the_others_derivative(specialize):
    small, large = pt.matrices("small", "large")
    up, down = broadcast_to(small, large.shape), sum_to_shape(large, small.shape)
    pulled = [
        pt.grad(None, small, known_grads={up: large}),
        pt.grad(None, large, known_grads={down: small}),
    ]
    assert [type(g.owner.op) for g in pulled] == [SumToShape, BroadcastTo]
    pushed = [
        pytensor.gradient.Rop(out, x, x, use_op_rop_implementation=True)
        for out, x in ((down, large), (up, small))
    ]
    function = pytensor.function([small, large], pulled + pushed, mode=PY)
    rng = np.random.default_rng(1)
    for shapes in PAIRS:
        a, b = (rng.normal(size=shape) for shape in shapes)
        expected = [summed(b, a.shape), np.broadcast_to(a, b.shape)] * 2
        for result, value in zip(function(a, b), expected, strict=True):
            np.testing.assert_allclose(result, value, strict=True)


def test_ops_can_be_vectorised(specialize):
    small, large = pt.vectors("small", "large")
    smalls, larges = pt.matrices("smalls", "larges")
    outputs = [broadcast_to(small, large.shape), sum_to_shape(large, small.shape)]
    batched = vectorize_graph(outputs, {small: smalls, large: larges})
    function = pytensor.function([smalls, larges], batched, mode=PY)
    assert "Blockwise" not in op_classes(function.maker.fgraph)
    up, down = function([[1.0], [2.0]], [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    np.testing.assert_array_equal(up, [[1, 1, 1], [2, 2, 2]])
    np.testing.assert_array_equal(down, [[6], [15]])


def test_shape_is_inferred(general):
    x, y = pt.vectors("x", "y")
    function = pytensor.function([x, y], sum_to_shape(pt.exp(y), x.shape).shape, mode=PY)
    assert "SumToShape" not in op_classes(function.maker.fgraph)
    np.testing.assert_array_equal(function([1.0], [1.0, 2.0]), [1])


def test_ops_keep_their_pickle_format():
    """The import path and the properties of an Op are a format: these bytes must keep loading."""
    for module, name, state in [
        ("broadcast", "BroadcastTo", "(Vaxes\n(I0\ntd"),
        ("broadcast", "SumToShape", "(Vaxes\n(I0\ntd"),
        ("lengths", "AxisLength", "(Vaxis\nI0\nd"),
        ("lengths", "BroadcastLengths", "(Vmessage\nVm\nd"),
        ("lengths", "FitLengths", "(Vmessage\nVm\nd"),
        ("lengths", "EqualLengths", "(Vmessage\nVm\nd"),
        ("lengths", "UnequalLengths", "(Vmessage\nVm\nd"),
        ("checked", "Checked", "(d"),
    ]:
        op = pickle.loads(
            f"cpytensor_bcast.ops.{module}\n{name}\n)".encode() + b"\x81" + f"{state}b.".encode()
        )
        assert op == type(op)(**vars(op))
        assert set(vars(op)) == set(op.__props__)
