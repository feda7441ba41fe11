"""Elemwise, Alloc and Blockwise: graphs that stock gets wrong or refuses."""

from functools import partial
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from pytensor_bcast import compat
from pytensor_bcast.compat import ifelse
from tests.graphs import finite_differences
from tests.modes import LAZY, PY, UNREWRITTEN, C, every_backend

DebugMode = import_module(f"{compat.DEBUG_PACKAGE}.debugmode").DebugMode

x, y = pt.vectors("x", "y")
X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def product_op():
    a, b = pt.vectors("a", "b")
    keyword = "pullback" if compat.HAS_PULLBACK else "lop_overrides"
    pullback = {keyword: lambda inputs, outputs, g: [g[0] * inputs[1], g[0] * inputs[0]]}
    return OpFromGraph([a, b], [a * b], inline=True, **pullback)


CASES = {
    "product": (lambda: x * y, [6, 10, 14]),
    "gradient": (lambda: pt.grad((x * y).sum(), x), [15]),
    "cancelled": (lambda: x * y / y, [2, 2, 2]),
    "times zero": (lambda: x + 0 * y, [2, 2, 2]),
    "equal branches": (lambda: pt.where(y > 4, x, x), [2, 2, 2]),
    "alloc": (lambda: pt.broadcast_to(x, y.shape).sum(), 6),
    "alloc gradient": (lambda: pt.grad(pt.broadcast_to(x, y.shape).sum(), x), [3]),
    "shape": (lambda: (x + y).shape, [3]),
    "dropped": (lambda: (x * y).sum() * 0, 0),
    "gradient of a sum": (lambda: pt.grad((x + y).sum(), y), [1, 1, 1]),
    "own pullback": (lambda: pt.grad((product_op()(x, y) ** 2).sum(), x), [332]),
    "second derivative": (lambda: pt.grad(pt.grad(((x * y) ** 2).sum(), x).sum(), x), [166]),
    "tangent": (lambda: pytensor.gradient.Rop(x + y, x, pt.ones_like(x)), [1, 1, 1]),
}
MODES = {
    "debug": DebugMode(check_c_code=False),
    "rewritten": PY,
    "unrewritten": UNREWRITTEN,
    "fast_compile": "FAST_COMPILE",
}
pytestmark = pytest.mark.filterwarnings("ignore:Rop is deprecated")


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES.keys())
@pytest.mark.parametrize("case", CASES)
def test_value_matches_numpy_and_a_mismatch_raises(case, mode, specialize):
    build, expected = CASES[case]
    function = pytensor.function([x, y], build(), mode=mode)
    with pytest.raises(ValueError, match=r"length 2.*length 3|length 3.*length 2"):
        function(np.ones(2), Y)
    result = function(X, Y)
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected)


@every_backend
def test_cases_match_numpy_on_each_backend(mode, specialize):
    function = pytensor.function([x, y], [build() for build, _ in CASES.values()], mode=mode)
    with pytest.raises(ValueError, match=r"length 2.*length 3|length 3.*length 2"):
        function(np.ones(2), Y)
    for result, (_, expected) in zip(function(X, Y), CASES.values(), strict=True):
        assert result.shape == np.shape(expected)
        np.testing.assert_allclose(result, expected)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("include", [("canonicalize",), ("ShapeOpt", "canonicalize", "specialize")])
def test_rewrite_graph_keeps_broadcasts(case, include, specialize):
    build, expected = CASES[case]
    rewritten = rewrite_graph(rewrite_graph(build(), include=include), include=include)
    result = pytensor.function([x, y], rewritten, mode=PY, on_unused_input="ignore")(X, Y)
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected)


def test_inner_lengths_of_a_product_do_not_stretch(specialize):
    function = pytensor.function([x, y], x @ y + (x * y).sum(), mode=PY)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"not aligned|mismatch"):
            function(X, Y)
    assert function(X, X) == 8


def test_eval_broadcasts():
    np.testing.assert_array_equal((x * y / y).eval({x: X, y: Y}, mode=PY), [2, 2, 2])


def test_length_one_broadcasts_to_zero(specialize):
    function = pytensor.function([x, y], [x + y, pt.grad((x + y).sum(), x)], mode=PY)
    value, gradient = function(X, np.empty(0))
    assert value.shape == (0,)
    np.testing.assert_array_equal(gradient, [0])


@every_backend
def test_batch_axes_of_matmul_and_solve_broadcast(mode, specialize):
    a, b, rhs = pt.tensor3("a"), pt.tensor3("b"), pt.matrix("rhs")
    cost = (pt.linalg.solve(b, rhs, b_ndim=1) ** 2).sum()
    # Numba takes a minute to compile the factorisation that this rewrite would introduce.
    mode = mode.excluding("reuse_decomposition_multiple_solves")
    function = pytensor.function([a, b, rhs], [a @ b, pt.grad(cost, rhs)], mode=mode)
    rng = np.random.default_rng(0)
    args = rng.normal(size=(1, 2, 2)), rng.normal(size=(3, 2, 2)) + 3 * np.eye(2), np.ones((1, 2))
    product, gradient = function(*args)
    np.testing.assert_allclose(product, args[0] @ args[1])
    expected = finite_differences(
        lambda _, b, rhs: (np.linalg.solve(b, rhs[..., None]) ** 2).sum(), args, 2
    )
    assert gradient.shape == (1, 2)
    np.testing.assert_allclose(gradient, expected, rtol=1e-6)


def test_row_broadcasts_against_a_matrix_product(specialize):
    row, tall = pt.matrices("row", "tall")
    gradient = pt.grad(((row + tall @ pt.eye(2)) ** 2).sum(), row)
    function = pytensor.function([row, tall], gradient, mode=PY)
    np.testing.assert_array_equal(function([[1, 2]], [[1, 2], [3, 4], [5, 6]]), [[24, 36]])


@pytest.mark.parametrize("replace", [clone_replace, graph_replace])
def test_gradient_is_right_if_an_input_later_becomes_static(replace, specialize):
    unit = pt.vector("unit", shape=(1,))
    gradient = replace(pt.grad((x * y).sum(), x), {x: unit})
    np.testing.assert_array_equal(pytensor.function([unit, y], gradient, mode=PY)(X, Y), [15])


STABLE = {
    "logaddexp": (lambda: pt.log(pt.exp(x) + pt.exp(y)), 800 + np.log(2)),
    "three terms": (lambda: pt.log(pt.exp(x) + pt.exp(y) + pt.exp(x + y - 800)), 800 + np.log(3)),
    "reused term": (lambda: pt.log(pt.exp(x) + pt.exp(y)) + (pt.exp(x) < 0).sum(), 800 + np.log(2)),
    "outer": (lambda: pt.log(pt.exp(x) + pt.exp(y[None] + x[:, None] - 800))[0], 800 + np.log(2)),
    "sigmoid": (lambda: y * pt.exp(x) / (1 + pt.exp(x)), 800),
    "ratio": (lambda: pt.exp(x) / pt.exp(y), 1),
}


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("case", STABLE)
@pytest.mark.parametrize("length", [1, 2])
def test_stabilising_rewrites_still_apply(case, length, specialize):
    build, expected = STABLE[case]
    result = pytensor.function([x, y], build(), mode=PY)(np.full(length, 800.0), [800.0, 800.0])
    np.testing.assert_allclose(result, [expected] * 2)


@pytest.mark.parametrize("length", [1, 2])
def test_gradient_of_a_rewritten_graph_is_stable(length, specialize):
    cost = rewrite_graph(pt.log(pt.exp(x) + pt.exp(y)).sum(), include=("canonicalize", "stabilize"))
    function = pytensor.function([x, y], pt.grad(cost, x), mode=PY)
    np.testing.assert_allclose(
        function(np.full(length, 800.0), [800.0, 800.0]), [1 / length] * length
    )


@pytest.mark.parametrize("factor", [pt.scalar, pt.vector, pt.matrix])
def test_gradient_of_a_rewritten_graph_for_small_operands(factor):
    def cost(xp, data, weights, scale):
        return (-0.5 * (data / (scale * weights)) ** 2 - xp.log(scale * weights)).sum()

    inputs = [pt.matrix("data"), pt.matrix("weights"), factor("scale")]
    rewritten = rewrite_graph(cost(pt, *inputs), include=("canonicalize", "stabilize"))
    function = pytensor.function(inputs, pt.grad(rewritten, inputs), mode=PY)
    rng, ndim = np.random.default_rng(0), inputs[2].ndim
    for shapes in [
        [(3, 4), (3, 1), (1, 4)],
        [(3, 4), (1, 4), (3, 4)],
        [(1, 4), (3, 1), (1, 1)],
        [(0, 4), (1, 1), (1, 4)],
        [(3, 4), (1, 1), (1, 1)],
    ]:
        values = [rng.uniform(1, 2, shape) for shape in (*shapes[:2], shapes[2][2 - ndim :])]
        for position, result in enumerate(function(*values)):
            expected = finite_differences(partial(cost, np), values, position)
            np.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-8, strict=True)


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")
def test_gradient_of_a_rewritten_switch_stays_finite_when_it_stretches(specialize):
    cost = (pt.switch(x > 0, pt.log(x), 0) * y).sum()
    cost = rewrite_graph(cost, include=("canonicalize", "stabilize"))
    function = pytensor.function([x, y], pt.grad(cost, x), mode=PY)
    np.testing.assert_array_equal(function([0.0], Y), [0])
    np.testing.assert_allclose(function([2.0], Y), [7.5])


@pytest.mark.filterwarnings("ignore:divide by zero", "ignore:invalid value")
def test_gradient_of_an_untaken_switch_stays_finite(specialize):
    cost = pt.switch(y > 4, pt.log(x), 0).sum()
    function = pytensor.function([x, y], pt.grad(cost, x), mode=PY)
    np.testing.assert_allclose(function([0.0, 1.0, 2.0], Y), [0, 1, 0.5])


@pytest.mark.parametrize("mode", [LAZY, C])
def test_untaken_branch_does_not_raise(mode, specialize):
    out = ifelse(pt.eq(x.shape[0], y.shape[0]), (x * y).sum(), x.sum())
    function = pytensor.function([x, y], out, mode=mode)
    assert function([1.0, 2.0], Y) == 3
    assert function(Y, Y) == 83


def test_in_place_work_does_not_force_an_untaken_branch(specialize):
    flag = pt.scalar("flag", dtype="bool")
    out = pt.exp(ifelse(flag, (x * y)[0] * 0 + x.sum(), x.prod()))
    function = pytensor.function([flag, x, y], out, mode=LAZY)
    np.testing.assert_allclose(function(False, [1.0, 2.0], Y), np.exp(2))


def test_taken_branch_raises_though_rewritten_away(specialize):
    flag = pt.scalar("flag", dtype="bool")
    function = pytensor.function([flag, x, y], ifelse(flag, (x * y).sum() * 0, x.sum()), mode=LAZY)
    assert function(False, [1.0, 2.0], Y) == 3
    with pytest.raises(ValueError, match="do not broadcast"):
        function(True, [1.0, 2.0], Y)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_fixed_shapes_are_read_unchecked(specialize):
    three = pt.vector("three", shape=(3,))
    n = pt.lscalar("n")
    shapes = [(three * x).shape[0], pt.random.normal(x * y, size=n).shape[0]]
    function = pytensor.function([three, n, x, y], shapes, mode=PY, on_unused_input="ignore")
    assert function(Y, 5, [1.0, 2.0], Y) == [3, 5]
    assert rewrite_graph(shapes[0], include=("ShapeOpt", "canonicalize")).data == 3


def test_error_names_the_operands_and_the_line(specialize):
    out = pt.exp(x) * y  # the faulty line
    function = pytensor.function([x, y], out.sum(), mode=PY)
    with pytest.raises(ValueError) as error:
        function([1.0, 2.0], Y)
    for part in ("mul", "axis 0", "`exp(x)` has length 2", "`y` has length 3", "the faulty line"):
        assert part in str(error.value)


@every_backend
def test_variable_names_are_not_interpreted_as_code(mode, specialize):
    name = 'a{0}\'"%s\\n é"""\nraise'
    odd = pt.vector(name)
    with pytest.raises(ValueError) as error:
        pytensor.function([odd, y], odd * y, mode=mode)(np.ones(2), Y)
    assert f"`{name}` has length 2" in str(error.value)


def test_lengths_pushed_out_of_a_scan_stay_concrete_on_jax(specialize):
    rows = pt.matrix("rows")
    states = pytensor.scan(lambda row, s, x: s + row * x, [rows], [y], [x], return_updates=False)
    function = pytensor.function([rows, x, y], pt.grad(states.sum(), x), mode="JAX")
    np.testing.assert_allclose(function(np.ones((4, 3)), X, Y), [3 * (1 + 2 + 3 + 4)])


def test_taken_branch_raises_though_the_ifelse_is_dropped(specialize):
    flag = pt.scalar("flag", dtype="bool")
    out = x * pt.ones_like(ifelse(flag, (x * y).sum(), x.sum()))
    function = pytensor.function([flag, x, y], out, mode=LAZY)
    np.testing.assert_array_equal(function(False, [1.0, 2.0], Y), [1, 2])
    with pytest.raises(ValueError, match="do not broadcast"):
        function(True, [1.0, 2.0], Y)
