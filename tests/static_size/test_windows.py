"""Reductions over sliding windows match NumPy, and compile without building the windows."""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import pytensor_bcast as pb
from pytensor_bcast.static_size.ops.window_reduce import WindowMax, WindowSum
from tests.modes import BACKENDS, JAX, PY, UNREWRITTEN, every_backend
from tests.static_size import reference
from tests.static_size.helpers import (
    assert_same,
    compiled,
    finite_differences,
    op_names,
    pushforward,
    run,
)

BUILDS_WINDOWS = {"SlidingWindows", "AddWindows"}
X = np.random.default_rng(0).normal(size=(5, 8))

REDUCTIONS = {
    "sum": lambda view, x: view(x, 3, -1).sum(-1),
    "mean": lambda view, x: view(x, 3, 0).mean(-1),
    "max": lambda view, x: view(x, 4, 1).max(-1),
    "min": lambda view, x: view(x, 2, 0).min(-1),
    "keepdims": lambda view, x: view(x, 3, 1).max(-1, keepdims=True),
    "whole axis": lambda view, x: view(x, 8, 1).mean(-1),
    "everything": lambda view, x: view(x, 3, 1).sum(),
    "with another axis": lambda view, x: view(x, 3, 1).max((0, 2)),
    "with the sliding axis": lambda view, x: view(x, 3, 1).mean((1, 2)),
    "2-d mean": lambda view, x: view(x, (2, 3)).mean((-1, -2)),
    "2-d max": lambda view, x: view(x, (3, 2)).max((-1, -2)),
    "transposed": lambda view, x: view(x, 3, 1).T.sum(0),
    "squares": lambda view, x: (view(x, 3, 1) ** 2).mean(-1),
    "range": lambda view, x: (w := view(x, 3, 1)).max(-1) - w.min(-1),
    "mean and max": lambda view, x: (w := view(x, 3, 1)).mean(-1) * w.max(-1),
    "stacked": lambda view, x: view(view(x, 3, 1).mean(-1), 2, 1).max(-1),
}
#: Graphs that may build the windows. Only their values and gradients are checked.
OTHERS = {
    "sliding axis only": lambda view, x: view(x, 3, 1).sum(1),
    "one of two window axes": lambda view, x: view(x, (2, 3)).max(-2),
    "sum of maxima": lambda view, x: view(x, (2, 3)).max(-1).sum(-1),
    "one axis twice": lambda view, x: view(x, (2, 3), (1, 1)).mean((-1, -2)),
    "windows of a window": lambda view, x: view(view(x, 4, 1), 2, -1).sum((-1, -2)),
    "weighted": lambda view, x: (view(x, 3, 1) * np.array([1.0, 2.0, 4.0])).sum(-1),
    "scaled by position": lambda view, x: (view(x, 3, 1) * x[:, :6, None]).max(-1),
    "variance": lambda view, x: view(x, 3, 1).var(-1),
    "first window against all": lambda view, x: (view(x[:, :3], 3, 1) * view(x, 3, 1)).sum(-1),
    "window of 1": lambda view, x: view(x, 1, 1).max(-1),
    "2-d of height 1": lambda view, x: view(x, (1, 3)).max((-1, -2)),
    "window of 0": lambda view, x: view(x, 0, 1).sum(-1),
}


@pytest.mark.parametrize(
    ("power", "specialize"), [(1, True), (2, True), (2, False)], indirect=["specialize"]
)
@pytest.mark.parametrize("name", REDUCTIONS | OTHERS)
def test_window_reductions_and_their_gradients_match_numpy(name, power, specialize):
    reduce = (REDUCTIONS | OTHERS)[name]

    def build(x):
        x = pt.specify_shape(x, X.shape) if name == "first window against all" else x
        out = reduce(pb.sliding_window_view, x)
        return out, pt.grad((out**power).sum(), x)

    def expect(x):
        return np.asarray(reduce(reference.sliding_window_view, x))

    function = compiled(build, X)
    gradient = finite_differences(lambda x: (expect(x) ** power).sum(), X)
    assert_same(function(X), [expect(X), gradient], rtol=1e-6)
    if name in REDUCTIONS:
        assert not BUILDS_WINDOWS & op_names(function)


@pytest.mark.parametrize("reduction", ["sum", "mean", "max"])
@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("mode", [PY, JAX], ids=["py", "jax"])
def test_gradient_of_a_vmapped_loss_builds_no_windows(reduction, inside, mode):
    def loss(row, target):
        return ((getattr(pb.sliding_window_view(row, 3), reduction)(-1) - target) ** 2).sum()

    def build(x, target):
        if inside:
            return pb.vmap(lambda r, t: pt.grad(loss(r, t), r), (1, None), 1)(x, target)
        return pt.grad(pb.vmap(loss, (1, None))(x, target).sum(), x)

    def expect(x):
        return (
            (getattr(reference.sliding_window_view(x, 3, 0), reduction)(-1).T - X[0, :3]) ** 2
        ).sum()

    function = compiled(build, X, X[0], mode=mode)
    assert_same(function(X, X[0, :3]), finite_differences(expect, X), rtol=1e-6)
    assert not BUILDS_WINDOWS & op_names(function)


@pytest.mark.parametrize("reduction", ["mean", "max"])
@pytest.mark.parametrize("mode", [PY, JAX], ids=["py", "jax"])
def test_reductions_broadcast_at_run_time(reduction, mode, specialize):
    def loss(view, x, scale, target):
        return ((getattr(view(x, 3, 1) * scale[:, None, None], reduction)(-1) - target) ** 2).sum()

    def build(x, *others):
        return pt.grad(loss(pb.sliding_window_view, x, *others), x)

    function = compiled(build, X, X[0], X, mode=mode)
    for x, scale, target in [
        (X, X[:, 0], X[:, :6]),
        (X[:1], X[:, 0], X[:, :1]),
        (X[:, :3], X[:1, 0], X[:1]),
    ]:
        cost = partial(loss, reference.sliding_window_view, scale=scale, target=target)
        assert_same(function(x, scale, target), finite_differences(cost, x), rtol=1e-6)


def test_window_count_needs_no_run_time_broadcast():
    function = compiled(lambda x, y: pb.sliding_window_view(x, 3).mean(-1) - y, X[0], X[0])
    assert not {"BroadcastTo", "BroadcastLengths"} & op_names(function)


@every_backend
def test_nan_and_infinity_affect_only_the_windows_that_contain_them(mode):
    def build(x):
        return WindowSum(4, False)(x), WindowMax(4)(x), WindowSum(4, True)(x)

    function, rng = compiled(build, X, mode=mode), np.random.default_rng(0)
    for n in (4, 14) if mode is JAX else range(4, 15):
        extremes = [np.nan, np.inf, -np.inf, 1e300]
        x = np.concatenate([np.where(np.eye(n), value, rng.normal(size=n)) for value in extremes])
        windows = reference.sliding_window_view(x, 4, 1)
        spread = reference.sliding_window_view(np.pad(x, [(0, 0), (3, 3)]), 4, 1).sum(-1)
        assert_same(function(x), [windows.sum(-1), windows.max(-1), spread])
    with pytest.raises(ValueError, match="`window_shape` of 4 is longer"):
        function(np.zeros((2, 3)))


@pytest.mark.parametrize("reduction", ["sum", "max", "min"])
def test_ties_and_nans_get_the_gradient_of_the_unrewritten_graph(reduction):
    def build(x):
        return pt.grad((getattr(pb.sliding_window_view(x, 3), reduction)(-1) ** 2).sum(), x)

    x = np.array([1, 1, 0, 1, 2, 2, 2, np.nan, 3, 4, 4, 1, 1, 5.0])
    [result] = run(build, x)
    assert_same(result, run(build, x, mode=UNREWRITTEN))
    assert np.isfinite(np.delete(result, range(5, 10))).all()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float32"])
def test_window_reductions_have_numpys_dtypes(dtype):
    def call(view, x):
        # PyTensor's Python code for the minimum of booleans is deprecated.
        names = ["sum", "max", "mean"] + ["min"] * (dtype != "bool")
        return [getattr(view(x, 3), name)(-1) for name in names]

    x = np.array([100, 0, 120, 127, 0, 0, 0]).astype(dtype)
    function = compiled(lambda x: call(pb.sliding_window_view, x), x)
    assert_same(function(x), call(reference.sliding_window_view, x), rtol=1e-6)
    assert not BUILDS_WINDOWS & op_names(function)


def test_logsumexp_over_windows_is_still_stabilised():
    [result] = run(lambda x: pt.log(pt.exp(pb.sliding_window_view(x, 3, 1)).sum(-1)), X + 800)
    assert_same(result, logsumexp(reference.sliding_window_view(X + 800, 3, 1), -1))


@pytest.mark.parametrize("reduction", ["sum", "max"])
def test_window_sum_and_window_max_ops_are_differentiable(reduction):
    op, direction = WindowMax(3) if reduction == "max" else WindowSum(3, False), X[::-1].copy()

    def build(x):
        first = pt.grad((op(x) ** 2).sum(), x)
        forward = pushforward(op(x), x, pt.as_tensor(direction))
        return first, pt.grad((first * direction).sum(), x), forward

    def expect(x):
        return getattr(reference.sliding_window_view(x, 3, 1), reduction)(-1)

    def forward(x):
        return (expect(x + 1e-5 * direction) - expect(x - 1e-5 * direction)) / 2e-5

    first = finite_differences(lambda x: (expect(x) ** 2).sum(), X)
    second = finite_differences(lambda x: (2 * expect(x) * forward(X)).sum(), X)
    assert_same(run(build, X), [first, second, forward(X)], rtol=1e-6)


@pytest.mark.parametrize("backend", ["py", "jax"])
@pytest.mark.parametrize("length", [0, 3, 4])
def test_a_long_window_raises_also_when_only_shapes_are_needed(backend, length):
    for use in (lambda w, x: w, lambda w, x: w.shape, lambda w, x: pt.grad(w.mean(), x)):
        with pytest.raises(ValueError, match="`window_shape` of 5 is longer"):
            run(
                lambda x, use=use: use(pb.sliding_window_view(x, 5), x),
                np.zeros(length),
                mode=BACKENDS[backend],
            )


def test_unpickling_in_a_new_process_registers_the_window_rewrite():
    x = pt.vector()
    script = (
        "import pickle, sys, pytensor\n"
        "x, y, mode = pickle.load(sys.stdin.buffer)\n"
        "pytensor.dprint(pytensor.function([x], y, mode=mode))"
    )
    graph = pickle.dumps((x, pb.sliding_window_view(x, 3).sum(-1), PY))
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=graph,
        capture_output=True,
        check=True,
        cwd=Path(pb.__file__).parents[1],
    )
    assert b"WindowSum" in done.stdout
    assert b"SlidingWindows" not in done.stdout


def test_gradient_through_windows_of_a_slice_on_jax():
    pytest.importorskip("jax")
    v = pt.vector("v")
    gradient = pt.grad(pb.sliding_window_view(v[1:], 3).sum(), v)
    result = pytensor.function([v], gradient, mode="JAX")(np.arange(6.0))
    np.testing.assert_array_equal(result, [0, 1, 2, 3, 2, 1])  # Windows per element.
