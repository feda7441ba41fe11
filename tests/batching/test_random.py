"""Random draws under `vmap`, `cond` and `while_loop`."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

from pytensor_bcast import cond, vmap, while_loop
from pytensor_bcast.compat import HAS_PULLBACK
from tests.batching.helpers import assert_close, compile_for, on
from tests.modes import JAX

pytestmark = pytest.mark.filterwarnings("ignore:Setting default_update is deprecated")


def generator():
    return pytensor.shared(np.random.default_rng(7))


def draw(rng, *params, distribution=pt.random.normal, **kwargs):
    """Return the generator's next state and a draw."""
    if HAS_PULLBACK:
        return distribution(*params, rng=rng, return_next_rng=True, **kwargs)
    return distribution(*params, rng=rng, **kwargs).owner.outputs


def stream_draw(**kwargs):
    """A draw from a new generator that is updated by default, as `RandomStream` makes them."""
    rng = generator()
    rng.default_update, value = draw(rng, **kwargs)
    return value


def assert_distinct(*arrays):
    values = np.concatenate([np.ravel(array) for array in arrays])
    assert len(np.unique(values)) == len(values) > 0


@pytest.mark.parametrize("size", [None, (2,)])
@pytest.mark.parametrize("mapped", [False, True])
def test_draws_are_those_of_numpy(size, mapped):
    x, rng = pt.matrix("x"), generator()
    next_rng, y = vmap(lambda v: draw(rng, v if mapped else x[0], size=size))(x)
    fn = compile_for([x], y, updates={rng: next_rng})
    values, reference = np.arange(6.0).reshape(3, 2), np.random.default_rng(7)
    for _ in range(2):
        assert_close(fn(values), reference.normal(values if mapped else values[0], size=(3, 2)))
    assert fn(values[:0] if mapped else values[:1]).shape == (not mapped, 2)


def test_multivariate_draws_and_permutations_are_batched():
    def example():
        rng, weights = draw(generator(), np.ones(3), distribution=pt.random.dirichlet)
        return weights, draw(rng, 20, distribution=pt.random.permutation)[1]

    weights, orders = compile_for([], vmap(example, axis_size=4)())()
    assert_distinct(weights)
    assert_close(weights.sum(1), np.ones(4))
    assert_close(np.sort(orders), np.tile(np.arange(20), (4, 1)))
    assert len(np.unique(orders, axis=0)) == 4


def test_a_draw_made_outside_is_shared():
    x, outside = pt.vector("x"), stream_draw()
    y, single = compile_for([x], [vmap(lambda v: v + outside)(x), outside])(np.zeros(3))
    assert_close(y, np.full(3, single))


def in_scan(v):
    def step(total, rng):
        rng, value = draw(rng)
        return total + value, rng

    rng = generator()
    totals, rng.default_update = pytensor.scan(
        step, None, [pt.zeros(()), rng], n_steps=2, return_updates=False
    )
    return totals


def in_op_from_graph(v):
    own, rng = generator().type(), generator()
    rng.default_update, value = OpFromGraph([own], list(draw(own)))(rng)
    return value


def in_both_branches(v):
    rng = generator()
    rng.default_update, value = cond(v > 0, lambda: draw(rng), lambda: draw(rng))
    return value


SETTINGS = {
    "plain": lambda v: stream_draw(),
    "nested": lambda v: vmap(stream_draw, axis_size=2)(),
    "branches": in_both_branches,
    "shared_predicate": lambda v: cond(True, stream_draw, lambda: 0.0),
    "loop": lambda v: while_loop(
        lambda t: pt.eq(t, v), lambda t: (stream_draw(),), (v,), max_steps=3
    )[0],
    "ragged": lambda v: stream_draw(size=(1 + (v > 0),)).sum(),
    "scan": in_scan,
    "op_from_graph": in_op_from_graph,
}


@on()
@pytest.mark.parametrize("name", SETTINGS)
def test_every_example_and_every_call_draws_anew(name, mode):
    x, values = pt.vector("x"), np.array([1.0, -1.0, 1.0, -1.0])
    fn = compile_for([x], vmap(SETTINGS[name])(x), mode)
    assert_distinct(fn(values), fn(values))


def test_a_generator_passes_through_control_flow_on_jax():
    x, values = pt.vector("x"), np.array([1.0, -1.0, 1.0])
    fn = compile_for([x], vmap(SETTINGS["loop"])(x), JAX)
    assert_distinct(fn(values), fn(values))


def noisy(v):
    return cond(v > 0, lambda: v * stream_draw(), lambda: 2 * v * stream_draw(scale=3.0))


def test_gradients_use_the_same_draws_as_the_value():
    def with_slope(v):
        y = noisy(v)
        return y, pt.grad(y, v)

    x, values = pt.vector("x"), np.array([1.0, -2.0, 3.0, -4.0])
    y, inside = vmap(with_slope)(x)
    y, inside, outside = compile_for([x], [y, inside, pt.grad(y.sum(), x)])(values)
    assert_close([inside, outside], [y / values] * 2)


def test_batching_a_backward_pass_through_outside_draws_is_refused():
    v = pt.scalar("v")
    y = noisy(v)
    with pytest.raises(ValueError, match="pass the draws in"):
        vmap(lambda g: pt.grad(None, v, known_grads={y: g}))(pt.vector())


def test_a_generator_cannot_be_mapped():
    with pytest.raises(TypeError, match="random generator, which cannot be mapped"):
        vmap(draw)(generator())
