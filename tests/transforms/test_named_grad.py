"""`grad(cost, wrt)` for a cost whose named dims are examples."""

import numpy as np
import pytensor.tensor as pt
import pytensor.xtensor as ptx
import pytest
import scipy.special
from pytensor.gradient import DisconnectedInputError
from pytensor.graph.traversal import ancestors

from pytensor_bcast import cond, grad, value_and_grad, vmap
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    normal,
    on,
)
from tests.modes import PY

X, W = normal(3, 2), normal(2, 4)


def run(outputs, values, mode=PY):
    return compile_for(list(values), outputs, mode)(*values.values())


def test_grad_is_per_example_for_a_named_cost_and_summed_for_its_total():
    x, y = ptx.xtensor("x", dims=("i",)), ptx.xtensor("y", dims=())
    outputs = [grad(x + y, y), grad((x + y).sum("i"), y)]
    assert [output.dims for output in outputs] == [("i",), ()]
    assert_all_close(run(outputs, {x: [0.0, 1, 2], y: 1.0}), [[1, 1, 1], 3])


@on("jax")
def test_different_names_give_an_outer_product(mode):
    x, y = ptx.xtensor("x", dims=("i",)), ptx.xtensor("y", dims=("j",))
    cost, (gx, gy) = value_and_grad(x * ptx.math.sin(y), [x, y])
    assert gx.dims == gy.dims == ("i", "j")
    fn = compile_for([x, y], [cost, gx, gy], mode)
    for a, b in [(normal(2), normal(3)), (normal(0), normal(3)), (normal(2), normal(1))]:
        expected = [np.outer(a, np.sin(b)), np.outer(a**0, np.sin(b)), np.outer(a, np.cos(b))]
        assert_all_close(fn(a, b), expected)


def positional(x, w):
    hidden = pt.special.log_softmax(pt.tanh(x.values @ w.values), axis=1)
    return ptx.as_xtensor(hidden[:, 0] + pt.logsumexp(hidden[:, 1:], axis=1), dims=("i",))


def positional_reference(x, w):
    hidden = scipy.special.log_softmax(np.tanh(x @ w), axis=1)
    return hidden[:, 0] + scipy.special.logsumexp(hidden[:, 1:], axis=1)


def centred(x, w):
    hidden = x.dot(w, dim="f")
    return ((hidden - hidden.mean("i")) ** 2).cumsum("i").sum("h")


def centred_reference(x, w):
    return ((x @ w - (x @ w).mean(0)) ** 2).cumsum(0).sum(1)


def pairwise(x, w):
    scores = (x * w).sum("f")
    return (scores * ptx.math.exp(scores.rename(i="other"))).sum(["other", "h"])


GROUP, SCALE = np.array([3, 0, 3]), np.array([1.0, 2.0, 3.0])

COSTS = {
    "dot": (
        lambda x, w: ptx.math.tanh(x.dot(w, dim="f")).sum("h"),
        lambda x, w: np.tanh(x @ w).sum(1),
    ),
    "positional": (positional, positional_reference),
    "lookup": (
        lambda x, w: (w.isel(h=ptx.as_xtensor(GROUP, dims=("i",))) * x).sum("f") ** 2,
        lambda x, w: (w[:, GROUP].T * x).sum(1) ** 2,
    ),
    "constant": (
        lambda x, w: ptx.as_xtensor(SCALE, dims=("i",)) * (x * w).max(["f", "h"]),
        lambda x, w: SCALE * (x[:, :, None] * w).max((1, 2)),
    ),
    "concat": (
        lambda x, w: (ptx.concat([x, x**2], dim="f").isel(f=slice(1, 3)) * w).sum(["f", "h"]),
        lambda x, w: (np.concatenate([x, x**2], 1)[:, 1:3] @ w).sum(1),
    ),
    "centred": (centred, centred_reference),
    "pairwise": (pairwise, lambda x, w: (x @ w) @ np.exp(x @ w).sum(0)),
}


def variables():
    return ptx.xtensor("x", dims=("i", "f")), ptx.xtensor("w", dims=("f", "h"))


@pytest.mark.parametrize("name", COSTS)
def test_each_example_has_its_own_gradient(name):
    build, reference = COSTS[name]
    x, w = variables()
    cost = build(x, w)
    each, total = grad(cost, {"x": x, "w": w}), grad(cost.sum("i"), (x, w))
    assert (each["x"].dims, each["w"].dims) == (("i", "f"), ("i", "f", "h"))
    jx, jw = (differences(reference, [X, W], index) for index in (0, 1))
    expected = [np.einsum("iif->if", jx), jw, jx.sum(0), jw.sum(0)]
    assert_all_close(run([each["x"], each["w"], *total], {x: X, w: W}), expected, 1e-5)


@pytest.mark.parametrize("name", ["dot", "positional"])
def test_independent_examples_take_one_backward_pass(name):
    """A pass for each example would give some variable two axes of the batch's length."""
    x, w = ptx.xtensor("x", dims=("i", "f"), shape=(7, 2)), variables()[1]
    gradient = grad(COSTS[name][0](x, w), w)
    assert max(getattr(v.type, "shape", ()).count(7) for v in ancestors([gradient])) == 1


def test_a_variable_with_every_dim_gets_a_gradient_in_its_own_layout():
    x = ptx.xtensor("x", dims=("f", "i"))
    gradient = grad((x**2).sum("f"), x)
    assert gradient.dims == ("f", "i")
    assert_close(run(gradient, {x: X}), 2 * X)


def test_grad_accepts_plain_tensors():
    v, s = pt.vector("v"), pt.scalar("s")
    cost = ptx.as_xtensor(v * s, dims=("i",)) ** 2
    for_v, for_s = grad(cost, [v, s])
    assert for_s.dims == ("i",)
    outputs = [for_v, for_s, grad(cost.sum("i").values, v), grad((v**3).sum(), v)]
    expected = [np.diag([8, 24]), [4, 36], [8, 24], [3, 27]]
    assert_all_close(run(outputs, {v: [1.0, 3.0], s: 2.0}), expected)


def test_grad_works_for_intermediates_constants_and_second_derivatives():
    x, c = ptx.xtensor("x", dims=("i",)), ptx.as_xtensor(np.array([2.0, 3.0]), dims=("i",))
    square = x**2
    cost = c * square * x
    outputs = [*grad(cost, [square, x, c]), grad(grad(cost, x), x)]
    assert_close(run(outputs, {x: [1.0, 2.0]}), [[2, 6], [6, 36], [1, 8], [12, 36]])


def test_the_graph_is_left_as_it_was():
    x, w = variables()
    cost = COSTS["dot"][0](x, w)
    before = [(v, v.owner and list(v.owner.inputs)) for v in ancestors([cost])]
    grad(cost, w)
    assert before == [(v, v.owner and list(v.owner.inputs)) for v in ancestors([cost])]


def test_vmap_over_named_arguments():
    x, w = variables()
    value, slope = vmap(lambda x, w: value_and_grad(x.dot(w, dim="f"), x), (0, None), (0, -1))(x, w)
    assert (value.dims, slope.dims) == (("i", "h"), ("h", "f", "i"))
    assert_all_close(run([value, slope], {x: X, w: W}), [X @ W, np.dstack([W.T] * 3)])


def test_xtensors_work_inside_a_branch():
    w, p = ptx.xtensor("w", dims=("f",)), pt.vector("p")
    y = vmap(lambda p: cond(p > 0, lambda: ptx.math.log(w * p).sum("f").values, lambda: p))(p)
    assert_close(run(grad(y.sum(), w), {w: [2.0, 4.0], p: [1.0, -1.0, 3.0]}), [1, 0.5])


def test_grad_of_a_cost_refuses_bad_input():
    x, w = variables()
    with pytest.raises(TypeError, match="cost must be a scalar or an xtensor"):
        grad(x.values, x)
    with pytest.raises(TypeError, match=r"wrt\[1\] must be a tensor or xtensor"):
        grad(x, [x, 1.0])
    with pytest.raises(DisconnectedInputError, match=r"does not depend on wrt\[1\], which is w"):
        grad(x**2, [x, w])
    with pytest.raises(TypeError, match="batch axis needs one further name"):
        vmap(lambda v: w * v)(pt.vector())
    with pytest.raises(TypeError, match=r"Use its `\.values`"):
        cond(True, lambda: w, lambda: w)
