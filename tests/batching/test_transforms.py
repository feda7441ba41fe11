"""Function transforms. Most programs run, from the same source, here and on JAX."""

from collections import namedtuple

import numpy as np
import pytest

from tests.batching.against_jax import VERBS, agrees, layers, loops, network
from tests.batching.helpers import normal, on

Pair = namedtuple("Pair", "first second")
JACOBIANS = ["jacrev", "jacfwd", "hessian"]


@pytest.mark.parametrize("verb", VERBS[:-1])
@pytest.mark.parametrize(
    "argnums, has_aux", [(0, False), (-1, True), ((2, 0), True), ((1,), False)]
)
def test_argnums_and_aux(verb, argnums, has_aux):
    def program(lib, *args):
        def fn(a, b, c, *, power):
            value = (lib.np.sin(a @ b) * c).sum() ** power
            return (value, {"seen": [a * c, None]}) if has_aux else value

        return getattr(lib, verb)(fn, argnums, has_aux=has_aux)(*args, power=2)

    agrees(program, normal(2, 3), normal(3), 0.7)


@pytest.mark.parametrize("verb", JACOBIANS)
@pytest.mark.parametrize("static", [False, True])
def test_nested_arguments_and_results(verb, static):
    def program(lib, params):
        def fn(p):
            w, b = p["layer"]
            h = lib.np.tanh(w * b)
            return {"h": h, "more": [Pair(h.sum() * p["scale"], None), b], "fixed": lib.np.ones(2)}

        return getattr(lib, verb)(fn)(params)

    params = {"scale": 1.5, "layer": Pair(normal(2, 3), normal(3)), "unused": [normal(1), None]}
    assert not loops(agrees(program, params, static=static))


@pytest.mark.parametrize("verb", JACOBIANS)
@pytest.mark.parametrize("a, b", [((1,), (3,)), ((2, 1), (1, 3)), ((1,), (1,)), ((0,), (1,))])
def test_lengths_that_stretch(verb, a, b):
    def program(lib, x, y):
        return getattr(lib, verb)(lambda x, y: lib.np.exp(x * y) + x, (0, 1))(x, y)

    agrees(program, normal(*a), normal(*b, seed=1))


@pytest.mark.parametrize("verb", VERBS[:-1])
def test_dtypes(verb):
    def program(lib, x, y):
        narrow = getattr(lib, verb)(lambda x: lib.np.sin(x).sum() ** 2)(x)
        return narrow, getattr(lib, verb)(lambda x, y: (x**2 * y).sum() ** 2, (0, 1))(x, y)

    agrees(program, normal(3).astype("float32"), normal(3, seed=1), tolerance=1e-5)


ALIASES = {
    "passed twice": lambda d, x: d(lambda a, b: a * b**3, (0, 1))(x, x),
    "twice in a tree": lambda d, x: d(lambda p: p[0] * p[1] ** 3)([x, x]),
    "also a plain argument": lambda d, x: d(lambda a, b: a**2 * b**3)(x, x),
    "also closed over": lambda d, x: d(lambda a: a**2 * x**3)(x),
    "only closed over": lambda d, x: d(lambda a: x**3)(x),
    "computed from another": lambda d, x: d(lambda a, b: a**2 * b**3, (0, 1))(x, x**2),
    "returned as it is": lambda d, x: d(lambda a: a)(x),
    "nested": lambda d, x: d(lambda a: a * d(lambda b: (a + b) ** 2 * b)(x))(x),
    "nested on its own argument": lambda d, x: d(lambda a: a * d(lambda b: a * b**3)(a))(x),
    "a constant": lambda d, x: d(lambda a: d(lambda b: (a * b) ** 3)(2.0))(x),
}


@pytest.mark.parametrize("case", ALIASES)
def test_each_argument_is_its_own_variable(case):
    verbs = ["grad", *JACOBIANS]
    agrees(lambda lib, x: [ALIASES[case](getattr(lib, verb), x) for verb in verbs], 1.3)


@pytest.mark.parametrize("outer", JACOBIANS)
@pytest.mark.parametrize("inner", JACOBIANS)
def test_transforms_compose(outer, inner):
    def program(lib, x, w):
        fn = lambda v: lib.np.tanh(w @ v) * v[0]  # noqa: E731
        return getattr(lib, outer)(getattr(lib, inner)(fn))(x)

    assert not loops(agrees(program, normal(2), normal(3, 2)))


@on("jax")
def test_jacobian_of_a_laplacian(mode):
    def program(lib, params, xs):
        def laplacian(params, x):
            return lib.np.trace(lib.hessian(network, 2)(lib, params, x))

        return lib.vmap(lib.jacrev(laplacian, (0, 1)), (None, 0))(params, xs)

    assert not loops(agrees(program, layers(2, 4, 3, 1), normal(5, 2), mode=mode))


@pytest.mark.parametrize("verb", JACOBIANS)
def test_around_vmap_and_cond(verb):
    def program(lib, x, w):
        def root(v, w):
            return lib.cond(v > 0, lambda: lib.np.sqrt(v) * w**2, lambda: (v * w) ** 2)

        transform = getattr(lib, verb)
        inside = lib.vmap(transform(root, (0, 1)), (0, None))(x, w)
        return inside, transform(lambda w: lib.vmap(root, (0, None))(x, w))(w)

    agrees(program, np.array([0.5, 2.0, 4.0]), normal(2))


@pytest.mark.parametrize("verb", JACOBIANS)
def test_around_while_loop(verb):
    def program(lib, xs):
        def grow(x):
            step = lambda s: {"v": s["v"] * x + 1, "n": s["n"] + 1}  # noqa: E731
            test = lambda s: s["v"].sum() < 9  # noqa: E731
            return lib.while_loop(test, step, {"v": x, "n": 0}, max_steps=6)["v"]

        return lib.vmap(getattr(lib, verb)(grow))(xs)

    agrees(program, np.array([[1.1, 0.5], [2.0, 1.5], [7.0, 8.0]]))


@pytest.mark.parametrize("verb", JACOBIANS)
def test_around_scan(verb):
    def program(lib, w, h, xs):
        def run(w, h):
            return lib.states(lambda x, h: lib.np.tanh(w @ h + x), h, xs)[-2:].sum(0)

        return getattr(lib, verb)(run, (0, 1))(w, h)

    agrees(program, normal(2, 2), normal(2), normal(4, 2))


def test_inside_control_flow():
    def program(lib, x, xs):
        def cost(v):
            return (lib.np.exp(v) - 2 * v).sum() + v.sum() ** 2

        def newton(v):
            return v - lib.grad(cost)(v) / lib.hessian(cost)(v).sum(0)

        test = lambda v: abs(lib.grad(cost)(v)).max() > 1e-10  # noqa: E731
        return [
            lib.while_loop(test, newton, x, max_steps=20),
            lib.states(lambda x, v: lib.jacfwd(lib.np.sin)(v) @ x, x, xs),
            lib.cond(x[0] > 0, lib.jacrev(lib.np.cos), lib.hessian(cost), x),
        ]

    agrees(program, normal(2), normal(3, 2))
