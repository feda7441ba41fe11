"""One table of cases drives the tests of values, shapes, batching, derivatives and back ends."""

import pickle
from itertools import product
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.gradient import jacobian
from pytensor.graph.replace import vectorize_graph

import pytensor_bcast as pb
from tests.modes import BACKENDS, PY, UNREWRITTEN
from tests.static_size import reference
from tests.static_size.helpers import (
    as_list,
    assert_same,
    compiled,
    finite_differences,
    input_like,
    op_names,
    pushforward,
    run,
    stacked,
)


def normal(*shape):
    return lambda rng: rng.normal(size=shape)


def integers(low, high, *shape):
    return lambda rng: rng.integers(low, high, size=shape)


def choice(values, *shape):
    return lambda rng: rng.choice(values, size=shape)


def boxes(n):
    def draw(rng):
        corners = rng.integers(0, 6, (n, 2))
        result = np.hstack([corners, corners + rng.integers(-1, 6, (n, 2))]).astype(float)
        result[rng.integers(n), rng.integers(4)] = np.nan
        return result

    return draw


class Case(NamedTuple):
    #: Takes `pytensor_bcast` or `reference`, then the operands.
    call: object
    operands: tuple
    #: Whether the first result is differentiable in the first operand.
    smooth: bool = False
    #: Whether it also runs on JAX.
    on_jax: bool = False

    def draw(self, *batch):
        rng = np.random.default_rng(0)
        examples = [[draw(rng) for draw in self.operands] for _ in np.ndindex(batch)]
        return [np.reshape(x, batch + np.shape(x[0])) for x in zip(*examples, strict=True)]

    def build(self, *operands):
        return self.call(pb, *operands)

    def expect(self, *operands):
        return self.call(reference, *operands)


SPECIAL = [0.0, -0.0, 0.0, 1.0, -2.5, np.nan, np.inf, -np.inf]
CASES = {
    "nonzero": Case(
        lambda m, x: m.nonzero(x, size=15, fill_value=(-1, 7, 0)),
        (choice(SPECIAL, 2, 3, 4),),
        on_jax=True,
    ),
    "flatnonzero": Case(lambda m, x: m.flatnonzero(x, size=3), (choice([True, False], 2, 3),)),
    "flatnonzero-scalar": Case(
        lambda m, x: m.flatnonzero(x, size=2, fill_value=-1), (integers(0, 2),)
    ),
    "argwhere": Case(
        lambda m, x: m.argwhere(x, size=4, fill_value=(8, 9)), (integers(0, 2, 2, 3),)
    ),
    "compress": Case(
        lambda m, x, c: m.compress(c, x, 1, size=3, fill_value=7),
        (normal(2, 5, 3), choice([True, False], 5)),
        smooth=True,
        on_jax=True,
    ),
    "compress-flat": Case(
        lambda m, x, c: m.compress(c, x, size=8, fill_value=-1),
        (normal(2, 3), integers(0, 3, 8)),
        smooth=True,
    ),
    "unique": Case(
        lambda m, x: m.unique(x, True, True, True, size=7, fill_value=99),
        (choice(SPECIAL, 3, 25),),
        on_jax=True,
    ),
    "unique-cut": Case(lambda m, x: m.unique(x, True, True, True, size=2), (integers(0, 5, 6),)),
    "unique-minimum": Case(lambda m, x: m.unique(x, size=8), (normal(2, 3),), smooth=True),
    "repeat": Case(
        lambda m, x, n: m.repeat(x, n, -1, total_repeat_length=6),
        (normal(2, 4), integers(0, 4, 4)),
        smooth=True,
        on_jax=True,
    ),
    "repeat-scalar": Case(
        lambda m, x, n: m.repeat(x, n, total_repeat_length=7),
        (normal(2, 2), integers(0, 3)),
        smooth=True,
    ),
    "bincount": Case(lambda m, x: m.bincount(x, length=4), (integers(-1, 6, 9),)),
    "bincount-weights": Case(
        lambda m, w, x: m.bincount(x, w, length=4), (normal(9), integers(0, 6, 9)), smooth=True
    ),
    "as_strided": Case(
        lambda m, x, step, start: m.as_strided(x, (2, 3, 2), (0, step, -2), start),
        (normal(3, 4), integers(-1, 3), integers(4, 8)),
        smooth=True,
        on_jax=True,
    ),
    "as_strided-lengths": Case(
        lambda m, x: m.as_strided(x, (x.shape[0] - 1, 2), (x.shape[1] + 1, 1)),
        (normal(4, 4),),
        smooth=True,
    ),
    "as_strided-scalar": Case(lambda m, x: m.as_strided(x, (), (), 2), (normal(4),), smooth=True),
    "windows": Case(
        lambda m, x: m.sliding_window_view(x, (2, 3)), (normal(4, 5),), smooth=True, on_jax=True
    ),
    "windows-one-axis": Case(
        lambda m, x: m.sliding_window_view(x, 3, 0), (normal(5, 2),), smooth=True
    ),
    "windows-twice": Case(
        lambda m, x: m.sliding_window_view(x, (2, 3), (0, 0)), (normal(5, 2),), smooth=True
    ),
    "window-mean": Case(
        lambda m, x: m.sliding_window_view(x, 4, 0).mean(-1),
        (normal(13, 2),),
        smooth=True,
        on_jax=True,
    ),
    "window-max": Case(
        lambda m, x: m.sliding_window_view(x, (2, 3)).max((-1, -2)),
        (normal(4, 7),),
        smooth=True,
        on_jax=True,
    ),
    "nms": Case(
        lambda m, b, s, t: m.nms(b, s, t, size=25, fill_value=-7),
        (boxes(40), choice([0.0, 1.0, 2.0, -np.inf, np.nan], 40), choice([0.0, 0.25, 0.5])),
        on_jax=True,
    ),
}


def cases(wanted=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if wanted(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen.keys())


def cost(result):
    return (as_list(result)[0] ** 3).sum()


def expected_gradient(case, x, *others):
    return finite_differences(lambda v: cost(case.expect(v, *others)), x)


def gradient(case, x, *others):
    return pt.grad(cost(case.build(x, *others)), x)


@cases()
def test_values_and_inferred_shapes_match_numpy(case):
    values = case.draw()
    expected = as_list(case.expect(*values))
    assert_same(run(case.build, *values, mode=UNREWRITTEN), expected)
    shapes = compiled(lambda *xs: [out.shape for out in as_list(case.build(*xs))], *values)
    assert [tuple(shape) for shape in shapes(*values)] == [value.shape for value in expected]


@cases()
def test_graph_with_static_shapes_survives_pickling(case):
    values = case.draw()
    inputs = [pt.tensor(dtype=v.dtype.name, shape=v.shape) for v in values]
    graph = inputs, as_list(case.build(*inputs))
    inputs, outputs = pickle.loads(pickle.dumps(graph))
    assert_same(pytensor.function(inputs, outputs, mode=PY)(*values), case.expect(*values))


@cases()
def test_nested_vmap_with_the_batch_axis_anywhere(case):
    values = case.draw(2, 3)
    expected = stacked(lambda *rows: stacked(case.expect, *rows), *values)
    last = [np.moveaxis(v, (0, 1), (-1, -2)) for v in values]
    function = compiled(pb.vmap(pb.vmap(case.build, in_axes=-1), in_axes=-1), *last)
    assert_same(function(*last), expected)
    assert not {"Blockwise", "Scan"} & op_names(function)
    assert_same(function(*(v[..., :0] for v in last)), [e[:0] for e in expected])


@cases()
def test_vectorize_graph_matches_a_loop_without_blockwise(case):
    values = case.draw(3)

    def batched(*batches):
        examples = [input_like(v[0]) for v in values]
        replace = dict(zip(examples, batches, strict=True))
        return vectorize_graph(as_list(case.build(*examples)), replace)

    function = compiled(batched, *values)
    assert_same(function(*values), stacked(case.expect, *values))
    assert "Blockwise" not in op_names(function)


@cases(lambda case: len(case.operands) > 1)
def test_operands_mapped_by_different_vmaps_match_nested_loops(case):
    first, *others = case.draw(3)
    inner = pb.vmap(case.build, in_axes=(0, *[None] * len(others)))
    outer = pb.vmap(inner, in_axes=(None, *[0] * len(others)))
    expected = stacked(lambda *o: stacked(lambda x: case.expect(x, *o), first), *others)
    assert_same(run(outer, first, *others), expected)


@cases(lambda case: case.smooth)
def test_first_second_and_forward_derivatives_match_finite_differences(case):
    values = case.draw()
    x, *others = values
    direction = np.random.default_rng(1).normal(size=x.shape)

    def derivatives(x, *others):
        out, first = as_list(case.build(x, *others))[0], gradient(case, x, *others)
        second = pt.grad((first * direction).sum(), x)
        # Older releases have no forward rule for a maximum over several axes.
        forward = pushforward(out, x, pt.as_tensor(direction), case is not CASES["window-max"])
        return first, second, forward

    def along(function, step):
        return (function(x + step * direction) - function(x - step * direction)) / (2 * step)

    expected = [
        expected_gradient(case, *values),
        along(lambda v: expected_gradient(case, v, *others), 1e-2),
        along(lambda v: np.asarray(as_list(case.expect(v, *others))[0]), 1e-6),
    ]
    assert_same(run(derivatives, *values), expected, rtol=1e-4)


@cases(lambda case: case.smooth)
def test_vectorised_jacobian_matches_finite_differences(case):
    x, *others = values = case.draw()

    def flat(m, x, *others):
        return as_list(case.call(m, x, *others))[0].ravel()

    size = flat(reference, *values).size
    rows = [
        finite_differences(lambda v, i=i: flat(reference, v, *others)[i], x) for i in range(size)
    ]
    result = run(lambda x, *o: jacobian(flat(pb, x, *o), x, vectorize=True), *values)
    assert_same(result, np.stack(rows), rtol=1e-6)


@cases(lambda case: case.smooth and len(case.operands) > 1)
def test_gradient_of_a_shared_or_stretched_operand_sums_over_the_batch(case):
    x, *others = case.draw(3)
    total = stacked(lambda *o: expected_gradient(case, x[0], *o), *others)[0].sum(0)

    def outside(axis):
        mapped = pb.vmap(case.build, in_axes=(axis, *[0] * len(others)))
        return lambda x, *others: pt.grad(cost(mapped(x, *others)), x)

    assert_same(run(outside(None), x[0], *others), total, rtol=1e-6)
    assert_same(run(outside(0), x[:1], *others), total[None], rtol=1e-6)


# Compiling is slow, so C and Numba run only the kernels that no other test file covers.
@pytest.mark.parametrize(
    ("name", "backend"),
    [(name, "jax") for name, case in CASES.items() if case.on_jax]
    + list(product(["nonzero", "compress", "windows-one-axis", "window-max"], ["c", "numba"])),
)
def test_native_back_ends_match_numpy(name, backend):
    case = CASES[name]

    # Use the result as its own cotangent, so that there are few other Ops to compile.
    def results(x, *others):
        out = case.build(x, *others)
        return [out, pt.grad(None, x, known_grads={out: out})] if case.smooth else out

    def expect(x, *others):
        out = case.expect(x, *others)
        if not case.smooth:
            return out
        return [out, finite_differences(lambda v: (case.expect(v, *others) * out).sum(), x)]

    values = case.draw(4)
    function = compiled(pb.vmap(results), *values, mode=BACKENDS[backend])
    expected = stacked(expect, *values)
    assert_same(function(*values), expected, rtol=1e-6)
    assert_same(function(*(v[:0] for v in values)), [e[:0] for e in expected])
    if backend == "c":
        assert_same(function(*map(np.asfortranarray, values)), expected, rtol=1e-6)
        ours = [
            thunk
            for node, thunk in zip(function.vm.nodes, function.vm.thunks, strict=True)
            if type(node.op).__module__.startswith("pytensor_bcast")
        ]
        assert ours and all(hasattr(thunk, "cthunk") for thunk in ours)
