"""Tracing: which draws belong to a traced function, and how it receives shared numbers."""

import operator

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import clone_replace, graph_replace

from pytensor_bcast import cond, grad, hessian, jacfwd, jacrev, vmap, while_loop
from tests.batching.helpers import assert_all_close, assert_close, compile_for
from tests.batching.test_random import draw, generator, stream_draw

pytestmark = pytest.mark.filterwarnings("ignore:Setting default_update is deprecated")


def nested_draw():
    rng = generator().type()
    return OpFromGraph([rng], list(draw(rng)))(generator())[1]


DRAWS = {
    "own generator": lambda: draw(generator())[1],
    "stream": stream_draw,
    "chained": lambda: draw(*draw(generator(), 1.0))[1],
    "inner graph": nested_draw,
}
CLONES = {
    "clone_replace": lambda y, x, v: clone_replace(y, {x: v}),
    "graph_replace": lambda y, x, v: graph_replace(y, {x: v}),
    "twice": lambda y, x, v: clone_replace(clone_replace(y), {x: v}),
    "in a branch": lambda y, x, v: cond(v < 9, lambda: clone_replace(y, {x: v}), lambda: v),
    "in a loop": lambda y, x, v: while_loop(
        lambda s: True, lambda s: clone_replace(y, {x: v}), v, max_steps=2
    ),
    "in a vmap": lambda y, x, v: vmap(lambda u: clone_replace(y, {x: u}))(pt.stack([v, v]))[1],
    "in a grad": lambda y, x, v: grad(lambda u: u * clone_replace(y, {x: v}))(v),
}


@pytest.mark.parametrize(
    "make, clone",
    [*((make, "clone_replace") for make in DRAWS), *(("own generator", name) for name in CLONES)],
)
def test_a_cloned_outer_draw_is_shared(make, clone):
    x, xs, noise = pt.scalar("x"), pt.vector("xs"), DRAWS[make]()
    mapped = vmap(lambda v: CLONES[clone](x + noise, x, v))(xs)
    found, drawn = compile_for([xs], [mapped, noise])(np.arange(3.0))
    assert_close(found, np.arange(3.0) + drawn)


def test_an_outer_draw_with_another_shared_parameter_is_shared():
    mean, xs = pt.scalar("mean"), pt.vector("xs")
    outer = draw(generator(), mean)[1]
    mapped = vmap(lambda v, m: v + clone_replace(outer, {mean: m}), (0, None))(xs, 5.0)
    assert_close(compile_for([xs], mapped)(np.zeros(3)), [np.random.default_rng(7).normal(5)] * 3)


def test_clones_that_are_new_draws_stay_independent():
    rng = generator()
    outer = draw(rng)[1]
    for fn in (
        lambda: clone_replace(draw(rng)[1]),
        lambda: clone_replace(outer, {rng: generator()}),
    ):
        assert len(set(compile_for([], vmap(fn, axis_size=3)())())) == 3


@pytest.mark.parametrize("transform", [jacrev, jacfwd, hessian])
def test_every_row_of_a_jacobian_uses_the_same_draw_as_the_value(transform):
    xs = pt.matrix("xs")
    noisy = transform(lambda x: (stream_draw(size=2) * x**2,) * 2, has_aux=True)
    derivatives, noise = compile_for([xs], vmap(noisy)(xs))(np.ones((3, 2)))
    assert len(set(noise.ravel())) == 6
    expected = 2 * noise[..., None] * np.eye(2)
    if transform is hessian:
        expected = expected[..., None] * np.eye(2)
    assert_close(derivatives, expected)


def test_draws_in_a_branch_have_a_gradient_but_no_jacobian():
    def noisy(x):
        return cond(x[0] > 0, lambda: stream_draw(size=2) * x, lambda: x)

    x = pt.vector("x")
    outputs = grad(lambda x: ((y := noisy(x)).sum(), y), has_aux=True)(x)
    assert_close(*compile_for([x], outputs)(np.ones(2)))
    with pytest.raises(ValueError, match="Draw before it"):
        jacrev(noisy)(x)


def test_a_transform_keeps_default_updates():
    x = pt.vector("x")
    slope = grad(lambda v: (v * stream_draw(size=v.shape)).sum())
    fn = compile_for([x], [slope(x), vmap(slope)(pt.stack([x, x]))])
    assert len({*np.vstack([*fn(np.ones(2)), *fn(np.ones(2))]).ravel()}) >= 8


NARROW = pt.constant(np.array([1, 2], "float32"))


@pytest.mark.parametrize("number", [2.0, 0.1, np.float32(0.1), np.float64(2.0), 3])
@pytest.mark.parametrize(
    "fn, dtype",
    [
        (operator.mul, "float32"),
        (pt.mul, "float32"),
        (lambda a, x: x / (a + 1) ** 2, "float32"),
        (lambda a, x: a / 3 * x, "float64"),
        (lambda a, i: a * NARROW[i], "int64"),
        (lambda a, x: a * x.astype("float32"), "float64"),
    ],
)
def test_a_shared_number_promotes_as_for_one_example(fn, dtype, number):
    x, xs, values = pt.scalar(dtype=dtype), pt.vector(dtype=dtype), np.array([1, 0], dtype)
    one, mapped = fn(number, x), vmap(fn, (None, 0))(number, xs)
    assert mapped.dtype == one.dtype
    expected = list(map(compile_for([x], one), values))
    assert_close(compile_for([xs], mapped)(values), expected, 1e-14)


def test_a_shared_number_does_not_widen_a_float32_loop():
    def halve(options, x):
        return while_loop(lambda v: v > 1, lambda v: v * options["rate"], x, max_steps=9)

    xs = pt.fvector("xs")
    found = compile_for([xs], vmap(halve, (None, 0))({"rate": 0.5}, xs))([3, 4])
    assert found.dtype == "float32"
    assert_close(found, [0.75, 1])


def test_a_shared_number_can_be_used_as_a_variable():
    xs, narrow = pt.dvector("xs"), pt.fvector("narrow")
    precise = vmap(lambda a, x: pt.exp(a) * x, (None, 0))(2.0, xs)
    slopes = vmap(lambda a, x: pt.grad(a**2 * x, a), (None, 0))(2.0, narrow)
    assert_all_close(
        compile_for([xs, narrow], [precise, slopes])([1], [3]), [[np.e**2], [12]], 1e-14
    )
