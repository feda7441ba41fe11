"""Every strategy for running a batched `cond` or `while_loop` gives the per-example results."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

from pytensor_bcast import cond, vmap, while_loop
from pytensor_bcast.batching import costs
from pytensor_bcast.batching.ops.examplewise import Cond, RowCond
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    normal,
    on,
    symbols,
)
from tests.modes import JAX, NUMBA, PY

#: Python, with the rewrite that only Numba has. NumPy warns of the NaNs that are thrown away.
SELECTING = PY.including("bcast_select_cheap_branches")
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def partitions(fn):
    return any(isinstance(node.op, Cond | RowCond) for node in fn.maker.fgraph.apply_nodes)


def test_a_select_leaks_no_nan():
    x, w = pt.vector("x"), pt.scalar("w")
    y = vmap(lambda v: cond(v > 0, lambda: pt.sqrt(w) * pt.sqrt(v), lambda: w * v))(x)
    fn = compile_for([x, w], [y, *pt.grad(y.sum(), [x, w])], SELECTING)
    assert not partitions(fn)
    assert_all_close(fn([9.0, -1.0, 0.0], 4.0), [[6, -4, 0], [1 / 3, 4, 4], 3 / 4 - 1])
    for weight in (-4.0, 0.0):  # Nothing takes the first branch, whose gradient is NaN or 0 / 0.
        assert_all_close(fn([-1.0], weight), [[-weight], [weight], -1])
    assert_all_close(fn([], -4.0), [[], [], 0])


def test_nested_conds_over_vectors_become_selects():
    def example(xp, cond, v, w):
        inner = lambda: cond(v[1] > 0, lambda: v * w, lambda: v - w)  # noqa: E731
        return cond(v[0] > 0, inner, lambda: v + w * v.sum())

    def nested(v, w):
        return cond(v[0] > 0, lambda: cond(v.sum() > 0, lambda: v * w, lambda: v), lambda: -v)

    def reference(x, w):
        return np.array([example(np, lambda p, a, b: a() if p else b(), v, w) for v in x])

    values = [np.array([[1.0, 2], [1, -2], [-1, 3]]), np.array([2.0, 5.0])]
    inputs = symbols(*values)
    y = vmap(lambda v: example(pt, cond, v, inputs[1]))(inputs[0])
    fn = compile_for(inputs, [y, *pt.grad((y**2).sum(), inputs)], SELECTING)
    assert not partitions(
        compile_for(inputs, vmap(lambda v: nested(v, inputs[1]))(inputs[0]), SELECTING)
    )
    slopes = [differences(lambda *x: (reference(*x) ** 2).sum(), values, i) for i in (0, 1)]
    assert_all_close(fn(*values), [reference(*values), *slopes], 1e-5)


UNSAFE = {
    "index": lambda k, table: table[k],
    "fixed_index": lambda k, table: table[3] + k,
    "division": lambda k, table: (7 // k).astype("float64"),
    "power": lambda k, table: (2**k).astype("float64"),
    "check": lambda k, table: Assert("positive")(1.0 * k, k > 0).astype("float64"),
    "maximum": lambda k, table: table.max() + k,
    "loop": lambda k, table: while_loop(lambda v: v < 9, lambda v: v + k, 0.0, max_steps=10**15),
    "lengths": lambda k, table: (table * np.ones(3)).sum() + k,
}


@pytest.mark.parametrize("branch", UNSAFE.values(), ids=UNSAFE)
def test_a_branch_that_may_raise_or_hang_gets_only_its_rows(branch):
    k, table = pt.lvector("k"), pt.vector("table")
    y = vmap(lambda i: cond(i > 0, lambda: branch(i, table), lambda: -1.0))(k)
    fn = compile_for([k, table], y, SELECTING)
    assert_close(fn([0, -9], []), [-1, -1])
    assert partitions(fn) or len(fn.vm.variants) > 1


def test_a_costly_branch_gets_only_its_rows():
    x, w = pt.matrix("x"), pt.matrix("w")
    for costly in (lambda v: v @ w, lambda v: pt.exp(v[:, None] * w).sum(0)):
        y = vmap(lambda v, costly=costly: cond(v[0] > 0, costly, pt.neg, v))(x)
        assert partitions(compile_for([x, w], y, SELECTING))


def test_a_select_does_not_stretch_one_branch_to_the_other():
    x, w = pt.matrix("x"), pt.vector("w")
    y = vmap(lambda v: cond(v[0] > 0, lambda: v, lambda: v[:1] * w))(x)
    fn = compile_for([x, w], y, SELECTING)
    assert_close(fn([[1.0, 2.0], [-1.0, 2.0]], [3.0, 4.0]), [[1, 2], [-3, -4]])
    with pytest.raises(ValueError, match=r"true_fn gives \(2,\), and false_fn gives \(1,\)"):
        fn([[1.0, 2.0], [-1.0, 2.0]], [3.0])


def test_cheap_functions_never_raise_on_numba():
    x, y = pt.vectors("x", "y")
    unary = [
        op
        for op in dict.fromkeys(v for v in vars(ps).values() if isinstance(v, ps.UnaryScalarOp))
        if isinstance(op, (*costs._DIVISIONS, *costs._FUNCTIONS, ps.Floor, ps.Ceil, ps.Trunc))
    ]
    total = pt.add(*(pt.elemwise.Elemwise(op)(x) for op in unary), x / y, x**y, pt.arctan2(x, y))
    fn = compile_for([x, y], total + x.astype("int64") + pt.round(x), NUMBA)
    values = [0.0, -1.0, 1.0, -2.5, 1e308, np.inf, -np.inf, np.nan]
    assert len(unary) > 20
    assert fn(np.repeat(values, 8), np.tile(values, 8)).shape == (64,)


def layers(xp, v, w):
    for _ in range(3):
        v = xp.tanh(xp.sqrt(v**2 * v[0]) @ w)
    return v


def test_a_costly_branch_runs_on_blocks_of_its_own_rows_on_jax():
    """The costly branch is NaN on the other's rows."""
    x, w = pt.matrix("x"), pt.matrix("w")
    y = vmap(lambda v: cond(v[0] > 0, lambda: layers(pt, v, w), lambda: 2 * v))(x)
    rows, weights = normal(100, 70), abs(normal(70, 70)) / 70
    fn = compile_for([x, w], [y, *pt.grad(y.sum(), [x, w])], JAX)

    def reference(rows, weights):
        return np.array([layers(np, v, weights) if v[0] > 0 else 2 * v for v in rows])

    for given in (rows, -abs(rows), abs(rows[:1])):
        found, *slopes = fn(given, weights)
        assert_close(found, reference(given, weights))
        ways = normal(*given.shape, seed=1) * given, normal(70, 70, seed=1) * weights
        along = lambda t: reference(given + t * ways[0], weights + t * ways[1]).sum()  # noqa: B023, E731
        slope = sum((each * way).sum() for each, way in zip(slopes, ways, strict=True))
        assert_close(slope, differences(along, [0.0], 0), 1e-5)


@pytest.mark.parametrize("width", [2, 70], ids=["cheap", "costly"])
def test_jax_grad_of_a_batched_cond_has_no_nan(width):
    jax = pytest.importorskip("jax")
    x, w = pt.matrix("x"), pt.matrix("w")
    y = vmap(lambda v: cond(v[0] > 0, lambda: layers(pt, v, w), lambda: 2 * v))(x)
    values = [normal(4, width) * [[1], [-1], [1], [-1]], abs(normal(width, width)) / width]
    values[0][:, 0] = [1, -1, 2, -2]
    fn = compile_for([x, w], y.sum(), JAX)
    expected = compile_for([x, w], pt.grad(y.sum(), [x, w]))(*values)
    assert_all_close(jax.grad(lambda *a: fn.vm.jit_fn(*a)[0], (0, 1))(*values), expected)


@on("numba")
def test_a_stopped_row_leaves_the_loop_with_all_its_operands(mode):
    def walk(v, k, steps):
        # One step too many reads past the end of `steps`.
        step = lambda v, i: (v[::-1] + steps[i], i + 1)  # noqa: E731
        return while_loop(lambda v, i: i < steps.shape[0], step, (v, k), max_steps=99)[0]

    def reference(v, k, steps):
        for step in steps[k:]:
            v = v[::-1] + step
        return v

    values = [np.asfortranarray(normal(600, 2)), np.arange(600) * 7 % 9, normal(600, 6)]
    before, inputs = [value.copy() for value in values], symbols(*values)
    found = compile_for(inputs, vmap(walk)(*inputs), mode)(*values)
    assert_close(found, [reference(*example) for example in zip(*before, strict=True)])
    assert_all_close(values, before)
