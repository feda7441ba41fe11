"""Function transforms. Most programs run, from the same source, here and on JAX."""

from collections import namedtuple
from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import NullTypeGradError, grad_undefined
from pytensor.graph.replace import clone_replace

from pytensor_bcast import grad, hessian, jacfwd, jacrev, value_and_grad
from pytensor_bcast.compat import with_pullback
from tests.batching.helpers import assert_all_close, assert_close, compile_for, normal, on
from tests.transforms.against_jax import VERBS, agrees, layers, loops, network

Pair = namedtuple("Pair", "first second")
JACOBIANS = ["jacrev", "jacfwd", "hessian"]


@pytest.mark.parametrize("verb", VERBS[:-1])
@pytest.mark.parametrize(
    "argnums, has_aux", [(0, False), (-1, True), ((2, 0), True), ((1,), False)]
)
def test_argnums_and_aux_agree_with_jax(verb, argnums, has_aux):
    def program(lib, *args):
        def fn(a, b, c, *, power):
            value = (lib.np.sin(a @ b) * c).sum() ** power
            return (value, {"seen": [a * c, None]}) if has_aux else value

        return getattr(lib, verb)(fn, argnums, has_aux=has_aux)(*args, power=2)

    agrees(program, normal(2, 3), normal(3), 0.7)


@pytest.mark.parametrize(
    "verb, static", [*product(JACOBIANS, [True]), ("jacrev", False), ("jacfwd", False)]
)
def test_nested_arguments_and_results_agree_with_jax(verb, static):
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
def test_derivatives_are_right_when_lengths_stretch(verb, a, b):
    def program(lib, x, y):
        return getattr(lib, verb)(lambda x, y: lib.np.exp(x * y) + x, (0, 1))(x, y)

    agrees(program, normal(*a), normal(*b, seed=1))


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_derivatives_of_empty_products(shape, static):
    def program(lib, w, m):
        return [getattr(lib, verb)(lambda w: m @ w)(w) for verb in JACOBIANS]

    agrees(program, normal(shape[1]), normal(*shape), static=static)


@pytest.mark.parametrize("verb", VERBS[:-1])
def test_derivatives_have_the_documented_dtypes(verb):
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


@pytest.mark.parametrize(
    "outer, inner",
    [*product(["jacrev", "jacfwd"], repeat=2), ("hessian", "jacrev"), ("jacfwd", "hessian")],
)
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
def test_derivatives_through_vmap_and_cond(verb):
    def program(lib, x, w):
        def root(v, w):
            return lib.cond(v > 0, lambda: lib.np.sqrt(v) * w**2, lambda: (v * w) ** 2)

        transform = getattr(lib, verb)
        inside = lib.vmap(transform(root, (0, 1)), (0, None))(x, w)
        return inside, transform(lambda w: lib.vmap(root, (0, None))(x, w))(w)

    agrees(program, np.array([0.5, 2.0, 4.0]), normal(2))


@pytest.mark.parametrize("verb", ["jacrev", "jacfwd"])
def test_derivatives_through_while_loop(verb):
    def program(lib, xs):
        def grow(x):
            step = lambda s: {"v": s["v"] * x + 1, "n": s["n"] + 1}  # noqa: E731
            test = lambda s: s["v"].sum() < 9  # noqa: E731
            return lib.while_loop(test, step, {"v": x, "n": 0}, max_steps=6)["v"]

        return lib.vmap(getattr(lib, verb)(grow))(xs)

    agrees(program, np.array([[1.1, 0.5], [2.0, 1.5], [7.0, 8.0]]))


@pytest.mark.parametrize("verb", JACOBIANS)
def test_derivatives_through_scan(verb):
    def program(lib, w, h, xs):
        def run(w, h):
            return lib.states(lambda x, h: lib.np.tanh(w @ h + x), h, xs)[-2:].sum(0)

        fn = (lambda w, h: run(w, h)[0]) if verb == "hessian" else run
        return getattr(lib, verb)(fn, 1 if verb == "jacfwd" else 0)(w, h)

    agrees(program, normal(2, 2), normal(2), normal(4, 2))


def test_transforms_work_inside_control_flow():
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


def test_arguments_can_be_numbers_arrays_and_shared_variables():
    weights = pytensor.shared(np.array([1.0, 2.0]))
    outputs = [
        grad(pt.sin)(2.0),
        grad(lambda v, mode, n: (v**n).sum() if mode == "power" else 0.0)(normal(2), "power", 2),
        grad(lambda v: v @ weights**2)(weights),
        grad(lambda v: 1.0)(normal(2)),
    ]
    fn = compile_for([], outputs)
    weights.set_value(np.array([3.0]))
    assert_all_close(fn(), [np.cos(2), 2 * normal(2), [9], [0, 0]])
    with pytensor.config.change_flags(floatX="float32"):
        assert hessian(pt.sin)(2.0).dtype == "float32"
        assert jacfwd(pt.sin)(pt.dvector()).dtype == "float64"


def test_a_function_that_clones_its_graph_is_differentiated():
    x = pt.scalar("x")
    slope = grad(lambda v: clone_replace(v**3 * x))(x)
    assert_close(compile_for([x], slope)(2.0), 24)


def test_both_forms_of_grad_take_keywords():
    x = pt.scalar("x")
    outputs = [
        grad(cost=x**3, wrt=x),
        value_and_grad(x**3, wrt={"x": x})[1]["x"],
        grad(fn=lambda a, b: a * b, argnums=1)(12.0, x),
        value_and_grad(OpFromGraph([x], [x**3]), has_aux=False)(x)[1],
    ]
    assert_close(compile_for([x], outputs)(2.0), [12] * 4)


def test_transforms_accept_xtensors():
    x = pytest.importorskip("pytensor.xtensor").xtensor("x", dims=("i",))
    slope, squares = grad(lambda v: ((v**3).sum("i"), v**2), has_aux=True)(x)
    assert slope.dims == squares.dims == ("i",)
    fn = compile_for([x], [slope.values, jacfwd(lambda v: v**2)(x)])
    assert_all_close(fn([1.0, 2.0]), [[3, 12], [[2, 0], [0, 4]]])


def test_jacfwd_works_when_a_pullback_is_not_differentiable():
    def undefined(inputs, outputs, cotangents):
        return [grad_undefined(triple, 0, inputs[0])]

    x = pt.vector("x")
    triple = OpFromGraph([x], [3 * x], **with_pullback(undefined))
    op = OpFromGraph([x], [pt.round(x)], **with_pullback(lambda x, y, g: [triple(g[0])]))
    assert_close(compile_for([x], jacfwd(op)(x))([1.0, 2.0]), 3 * np.eye(2))
    with pytest.raises(NullTypeGradError):
        jacfwd(triple)(x)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: grad(pt.sin)(2), TypeError, "argument 0 must be .* floating.* int64.* 2.0"),
        (lambda x: jacfwd(abs)({"n": pt.lvector()}), TypeError, r"jacfwd: argument 0\['n'\] must"),
        (lambda x: hessian(abs)(pt.zscalar()), TypeError, "not complex128"),
        (lambda x: grad(pt.sin)("x"), TypeError, "must be a dense tensor"),
        (lambda x: grad(pt.sin)(x), TypeError, r"must return a scalar, not .* shape \(\?,\)"),
        (lambda x: grad(lambda v: (v[0], v))(x), TypeError, "pass has_aux=True"),
        (lambda x: grad(pt.sum, has_aux=True)(x), TypeError, "must return a pair"),
        (lambda x: jacrev(lambda v: [v > 0])(x), TypeError, r"result\[0\] must be .* not bool"),
        (lambda x: grad(pt.sum, 1)(x), TypeError, "argnums is 1, but the call has 1 positional"),
        (lambda x: grad(pt.sum, (0, -1))(x), ValueError, "names an argument twice"),
        (lambda x: grad(pt.sum, x), TypeError, "argnums must be an int"),
        (lambda x: grad(pt.sum, wrt=x), TypeError, r"grad\(\) got an unexpected keyword"),
        (lambda x: hessian(x.sum(), x), TypeError, r"must be a function.*hessian\(fn\)\(x\)"),
    ],
)
def test_transforms_refuse_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(pt.vector("x"))
