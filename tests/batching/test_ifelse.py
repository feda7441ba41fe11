"""A batched `ifelse` stays lazy for each example."""

from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import vectorize_graph

from pytensor_bcast import vmap
from pytensor_bcast.compat import ifelse
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    evaluate,
    normal,
    on,
    stack,
)

TABLE, INDEX = np.array([5.0, 6.0]), np.array([1, 9, 0])


def test_a_value_guarded_by_two_ifelses_stays_lazy():
    def example(v, k):
        item, fits = v[k], k < v.shape[0]
        return ifelse(fits, item, -v[0]) + ifelse(fits, 10 * item, 0 * v[0])

    assert_close(evaluate(vmap(example, (None, 0)), TABLE, INDEX), [66, -5, 55])


def test_a_value_guarded_in_both_branches_stays_lazy():
    def example(v, k):
        item, fits = v[k], k < v.shape[0]
        return ifelse(k > 0, ifelse(fits, item, -v[0]), ifelse(fits, 2 * item, v[0]))

    assert_close(evaluate(vmap(example, (None, 0)), TABLE, INDEX), [6, -5, 10])


def test_a_ragged_intermediate_stays_in_its_branch():
    example = vmap(lambda v: ifelse(pt.any(v > 0), v[v > 0].min(), v[0]))
    assert_close(evaluate(example, np.array([[3.0, 2.0], [-1.0, -2.0]])), [2, -1])


def test_draws_after_an_ifelse_are_made_for_each_example():
    rng = pytensor.shared(np.random.default_rng(0))

    def example(v):
        return pt.random.normal.make_node(rng, None, ifelse(v > 0, v, -v), 1.0).outputs[1]

    draws = evaluate(vmap(example), np.ones(3))
    assert len(set(draws)) == 3


REDUCED = {
    "sum": lambda part, v: part.sum(),
    "mean": lambda part, v: part.mean() * v,
    "twice": lambda part, v: (part - part.max()).sum() + part[0],
    "length": lambda part, v: part.shape[0] * v,
    "outer": lambda part, v: (part[:, None] * v).sum(0),
}


@pytest.mark.parametrize("reduce", REDUCED.values(), ids=REDUCED)
def test_branches_of_different_lengths_can_be_reduced(reduce):
    x = normal(5, 4)
    found = evaluate(vmap(lambda v: reduce(ifelse(v[0] > 0, v, v[:2]), v)), x)
    assert_close(found, stack(lambda v: reduce(v if v[0] > 0 else v[:2], v), [x], [0]))


def test_branches_whose_lengths_differ_by_broadcasting_can_be_reduced():
    example = vmap(lambda v, w: ifelse(v[0] > 0, v * w, v).sum(), (0, None))
    assert_close(evaluate(example, np.array([[2.0], [-1.0]]), np.ones(3)), [6, -1])


def test_a_long_chain_is_not_copied_into_every_branch():
    def example(choose, v, w):
        for i in range(12):
            v = choose(v[i % 3] > 0, w @ v, v)
        return v.sum()

    x, w = normal(4, 3), normal(3, 3)
    expected = [example(lambda c, a, b: a if c else b, v, w) for v in x]
    assert_close(evaluate(vmap(partial(example, ifelse), (0, None)), x, w), expected)


@on("jax")
def test_two_chained_ragged_ifelses_give_values_and_gradients(mode):
    def example(v):
        part = ifelse(v[0] > 0, v, v[:2])
        return (ifelse(v[1] > 0, part, part[1:]) ** 2).sum()

    x = pt.matrix("x")
    y = vmap(example)(x)
    rows = np.array([[1.0, 2, 3], [-1, 2, 3], [1, -2, 3], [-1, -2, 3]])
    kept = rows * [[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0]]
    values, slopes = compile_for([x], [y, pt.grad(y.sum(), x)], mode)(rows)
    assert_close(values, (kept**2).sum(1))
    assert_close(slopes, 2 * kept)


def test_a_ragged_result_is_refused():
    with pytest.raises(ValueError, match="ragged: the shape that IfElse gives"):
        evaluate(vmap(lambda v: 2 * ifelse(v[0] > 0, v, v[:2])), normal(5, 4))


def test_vectorize_graph_keeps_ifelse_lazy():
    v, k, indices = pt.vector("v"), pt.lscalar("k"), pt.lmatrix("indices")
    y = vectorize_graph(ifelse(k < v.shape[0], v[k], -v[0]), {k: indices})
    fn = compile_for([v, indices], [y, pt.grad(y.sum(), v)])
    assert_all_close(fn(TABLE, [[1, 9], [0, 1]]), [[[6, -5], [5, 6]], [0, 2]])


def test_vectorize_graph_keeps_a_shared_condition_lazy():
    c, v, x = pt.scalar("c"), pt.vector("v"), pt.matrix("x")
    fn = compile_for([c, x], vectorize_graph([ifelse(c > 0, v[5], v[0])], {v: x}))
    assert_all_close(fn(-1, [[1, 2], [3, 4]]), [[1, 3]])
