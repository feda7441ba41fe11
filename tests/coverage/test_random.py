"""Parameters stretch against one another and `size`, and draw as with static shapes."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor.random import basic

from tests.coverage.checks import compiled
from tests.graphs import stock
from tests.modes import JAX, LAZY, NUMBA, C

pytestmark = pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")

ONE, THREE = np.array([2.0]), np.array([3.0, 5.0, 7.0])
# A random variable, its parameters and its size.
CASES = {
    "normal": (basic.normal, [ONE, THREE], None),
    "normal, size": (basic.normal, [ONE, ONE], (3,)),
    "normal, larger size": (basic.normal, [THREE[:, None], ONE], (2, 3, 3)),
    "gamma": (basic._gamma, [THREE, ONE], None),
    "poisson": (basic.poisson, [1000 * ONE], (3,)),
    "categorical": (basic.categorical, [np.full((1, 500), 1 / 500)], (3,)),
    "dirichlet": (basic.dirichlet, [THREE[None]], (3,)),
    "multinomial": (basic.multinomial, [np.array([100, 200, 300]), np.array([[0.4, 0.6]])], None),
    "multivariate_normal": (
        basic.MvNormalRV(method="cholesky"),
        [np.ones((3, 2)), np.eye(2)[None]],
        None,
    ),
}


def draw(op, parameters, size):
    rng = pytensor.shared(np.random.default_rng(7))
    return op.make_node(rng, size, *parameters).outputs[1]


def check_draws(name, mode):
    op, values, size = CASES[name]
    inputs = [pt.tensor(shape=(None,) * v.ndim, dtype=v.dtype) for v in values]
    result = compiled(inputs, draw(op, inputs, size), mode)(*values)
    with stock():
        declared = [pt.tensor(shape=v.shape, dtype=v.dtype) for v in values]
        twin = compiled(declared, draw(op, declared, size), mode)(*values)
    assert result.shape == twin.shape
    np.testing.assert_allclose(result, twin)
    assert len(np.unique(result, axis=0)) == len(result) > 1
    return inputs, twin.shape


@pytest.mark.parametrize("name", CASES)
def test_draws_equal_those_of_the_static_graph(name, specialize):
    inputs, shape = check_draws(name, LAZY)
    op, values, size = CASES[name]
    assert tuple(compiled(inputs, draw(op, inputs, size).shape, LAZY)(*values)) == shape


@pytest.mark.parametrize("mode", [C, NUMBA, JAX], ids=["c", "numba", "jax"])
@pytest.mark.parametrize("name", ["normal", "normal, size"])
def test_parameters_broadcast_on_each_backend(name, mode, specialize):
    check_draws(name, mode)


def test_draws_are_independent(specialize):
    x, y = pt.vectors("x", "y")
    function = compiled([x, y], draw(basic.normal, [x, y], None), LAZY)
    expected = np.random.default_rng(7).normal(ONE, THREE)
    np.testing.assert_allclose(function(ONE, THREE), expected)
    assert function(ONE, THREE[:0]).shape == (0,)


def test_parameters_that_do_not_fit_raise(specialize):
    x, y, n = pt.vector("x"), pt.vector("y"), pt.lscalar("n")
    for out in (draw(basic.normal, [x, y], None), draw(basic.normal, [x, y], None).shape):
        with pytest.raises(ValueError, match="`x` has length 2 and `y` has length 3"):
            compiled([x, y], out, LAZY)(THREE[:2], THREE)
    sized = compiled([x, n], draw(basic.normal, [x, 1.0], (n,)), LAZY)
    assert sized(ONE, 4).shape == (4,)
    for size in (1, 2):
        with pytest.raises(ValueError, match=f"has length 3, but the target has length {size}"):
            sized(THREE, size)


def test_parameters_broadcast_inside_a_scan(specialize):
    def function(x, y):
        def step(rng):
            return basic.normal.make_node(rng, None, x, y).outputs

        rng = pytensor.shared(np.random.default_rng(7))
        outputs = pytensor.scan(step, None, [rng, None], n_steps=2, return_updates=False)
        return compiled([x, y], outputs[1], LAZY)

    expected = np.random.default_rng(7).normal(ONE, THREE, size=(2, 3))
    np.testing.assert_allclose(function(*pt.vectors("x", "y"))(ONE, THREE), expected)
