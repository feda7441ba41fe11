import pickle
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import clone_replace, vectorize_graph

import pytensor_bcast
from pytensor_bcast import assume_not_one, assume_same_length
from tests.graphs import OUR_OPS, op_classes, op_counts
from tests.modes import PY, UNREWRITTEN, every_backend

X, Y = np.array([1.0, 2.0, 4.0]), np.array([3.0, 5.0, 7.0])


def both_not_one(x, y):
    return assume_not_one(x), assume_not_one(y)


each_assumption = pytest.mark.parametrize("assume", [assume_same_length, both_not_one])


@pytest.fixture
def general():
    pytensor_bcast.enable(specialize=False)


def assert_assumed(inputs, outputs, arguments, expected):
    """The graph has no run-time broadcast, is right, and refuses a first argument of length 1."""
    f = pytensor.function(inputs, outputs, mode=PY)
    assert not op_classes(f.maker.fgraph) & OUR_OPS
    np.testing.assert_allclose(f(*arguments), expected)
    with pytest.raises(ValueError, match=r"assume_\w+ failed"):
        f(arguments[0][..., :1], *arguments[1:])


@every_backend
def test_assumptions_are_checked_on_every_backend(mode, specialize):
    x, y, z = pt.vectors("xyz")
    a, b = assume_same_length(x, y)
    f = pytensor.function([x, y, z], (a * b).sum() + assume_not_one(z).sum(), mode=mode)
    assert f(X, Y, X) == X @ Y + X.sum()
    assert f(X[:1], Y[:1], X[:0]) == X[0] * Y[0]
    with pytest.raises(ValueError, match="`x` has length 1 on axis 0 and `y` has length 3"):
        f(X[:1], Y, X)
    with pytest.raises(ValueError, match="`z` has length 1 on axis 0"):
        f(X, Y, X[:1])


def test_a_failed_assumption_names_its_line():
    x = pt.vector("{x}")
    out, line = assume_not_one(x), sys._getframe().f_lineno
    with pytest.raises(ValueError, match=rf'(?s)`\{{x\}}`.*test_assume.py", line {line}'):
        out.eval({x: [1.0]}, mode=UNREWRITTEN)


@each_assumption
@pytest.mark.usefixtures("general")
class TestSurvives:
    def test_gradients(self, assume):
        x, y = pt.vectors("xy")
        a, b = assume(x, y)
        first = pt.grad((a**2 * b).sum(), x)
        assert_assumed([x, y], first, (X, Y), 2 * X * Y)
        assert_assumed([x, y], pt.grad(first.sum(), x), (X, Y), 2 * Y)

    def test_vectorize_graph(self, assume):
        x, y = pt.vectors("xy")
        a, b = assume(x, y)
        rows = pt.matrix("rows")
        out = vectorize_graph(pt.grad((a**2 * b).sum(), x), {x: rows})
        # A batch of one is no breach: the assumption has moved with its axis.
        assert_assumed([rows, y], out, (X[None], Y), [2 * X * Y])

    def test_cloning_and_pickling(self, assume):
        x, y, z = pt.vectors("xyz")
        out = clone_replace(pt.mul(*assume(x, y)), {x: z})
        assert_assumed(*pickle.loads(pickle.dumps(([z, y], out))), (X, Y), X * Y)
        f = pickle.loads(pickle.dumps(pytensor.function([z, y], out, mode=PY)))
        with pytest.raises(ValueError, match="failed"):
            f(X[:1], Y)

    @pytest.mark.parametrize("inline", [False, True])
    def test_op_from_graph(self, assume, inline):
        x, y, u, v = pt.vectors("xyuv")
        inside = OpFromGraph([u, v], [pt.mul(*assume(u, v))], inline=inline)(x, y)
        outside = OpFromGraph([u, v], [u * v], inline=inline)(*assume(x, y))
        for out in (inside, outside):
            assert_assumed([x, y], out, (X, Y), X * Y)
            assert_assumed([x, y], pt.grad((out**2).sum(), x), (X, Y), 2 * X * Y**2)

    @pytest.mark.parametrize("inside", [False, True])
    def test_scan(self, assume, inside):
        x, y = pt.vectors("xy")
        steps = pytensor.scan(
            lambda t, u, v: pt.mul(*(assume(u * t, v) if inside else (u * t, v))),
            sequences=pt.arange(3.0),
            non_sequences=[x, y] if inside else list(assume(x, y)),
            return_updates=False,
        )
        assert_assumed([x, y], steps, (X, Y), np.outer(range(3), X * Y))
        assert_assumed([x, y], pt.grad((steps**2).sum(), x), (X, Y), 10 * X * Y**2)

    def test_marked_variables_as_inputs(self, assume):
        x, y = assume(*pt.vectors("xy"))
        assert_assumed([x, y], pt.grad((x**2 * y).sum(), x), (X, Y), 2 * X * Y)

    def test_a_graph_of_shapes_only(self, assume):
        x, y = pt.vectors("xy")
        assert_assumed([x, y], pt.add(*assume(x, y)).shape, (X, Y), [3])

    def test_fusion_and_stabilisation(self, assume):
        x, y = pt.vectors("xy")
        out = pt.log(pt.add(*assume(pt.exp(x), pt.exp(y))))
        assert_assumed([x, y], out, (800 * X, 800 * X), 800 * X + np.log(2))
        f = pytensor.function([x, y], pt.tanh(pt.mul(*assume(pt.sin(x), pt.cos(y)))), mode=PY)
        counts = op_counts(f.maker.fgraph)
        assert counts["Composite"] == 1
        assert {"fused sin", "fused cos", "fused mul", "fused tanh"} <= set(counts)


def test_assumptions_check_data_dependent_lengths(specialize):
    y = pt.vector("y")
    f = pytensor.function([y], pt.mul(*assume_same_length(y[y > 4], y[y < 6])), mode=PY)
    np.testing.assert_array_equal(f(Y), [15, 35])
    with pytest.raises(ValueError, match=r"`y\[y > 4\]` has length 1"):
        f([2.0, 5.0])


def test_axis_selects_what_is_assumed():
    m, v = pt.matrix("m"), pt.vector("v")
    values = {m: np.ones((1, 3)), v: Y}
    for marked in (assume_not_one(m, axis=-1), assume_same_length(m, v, axis=-1)[0]):
        np.testing.assert_array_equal((marked * v).eval(values, mode=PY), [Y])
    for marked in (assume_not_one(m, axis=(0, 1)), assume_same_length(m, v, axis=0)[0]):
        with pytest.raises(ValueError, match="`m` has length 1 on axis 0"):
            (marked * v).eval(values, mode=PY)


def test_static_lengths_are_decided_at_once():
    three = pt.tensor("three", shape=(3,))
    assert assume_not_one(three) is three
    assert assume_same_length(three, X)[0] is three
    with pytest.raises(ValueError, match="has length 1 on axis 0"):
        assume_not_one(pt.row("row"))
    with pytest.raises(ValueError, match="`three` has length 3"):
        assume_same_length(three, X[:2])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda v: assume_not_one(v, axis=1), ValueError, "axis 1 is out of range for `v`"),
        (lambda v: assume_not_one(v, axis=0.5), TypeError, "integer"),
        (lambda v: assume_not_one(v, axis="0"), TypeError, "integer"),
        (lambda v: assume_same_length([v, v]), TypeError, "separate arguments"),
        (lambda v: assume_same_length(v, pt.matrix("m")), ValueError, "Say which with `axis`"),
        (lambda v: assume_same_length(v, v, 0), ValueError, "Say which with `axis`"),
    ],
)
def test_bad_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(pt.vector("v"))
