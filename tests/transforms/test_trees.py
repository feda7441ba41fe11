"""Nested arguments, results and loop states."""

from collections import OrderedDict, namedtuple
from enum import Enum

import numpy as np
import optree
import pytensor.tensor as pt
import pytest

from pytensor_bcast import cond, tree_map, vmap, while_loop
from tests.batching.helpers import assert_all_close, assert_close, evaluate

Pair = namedtuple("Pair", "first second")
Colour = Enum("Colour", "red green")


class Settings(dict):
    pass


class Layers(list):
    pass


@optree.dataclasses.dataclass(namespace="pytensor_bcast")
class Line:
    slope: object
    offset: object


def test_tree_map_agrees_with_jax():
    jax = pytest.importorskip("jax")
    tree = {"z": [1, (2, None)], "a": Pair(3, {}), "m": OrderedDict(y=4, x=5)}
    deeper = jax.tree.map(lambda v: [v, -v], tree)
    for arguments, options in [
        ((str, tree), {}),
        ((lambda v, rest: v * rest[1], tree, deeper), {}),
        ((repr, tree), {"is_leaf": lambda node: node is None or isinstance(node, Pair)}),
    ]:
        assert tree_map(*arguments, **options) == jax.tree.map(*arguments, **options)
    assert list(tree_map(str, tree)) == ["z", "a", "m"]


def test_tree_map_refuses_bad_input():
    with pytest.raises(ValueError, match="key mismatch"):
        tree_map(max, {"a": 1}, {"b": 1})
    with pytest.raises(TypeError, match="fn must be a function"):
        tree_map({"a": 1}, abs)


@pytest.mark.parametrize(
    "container, a, b",
    [
        (dict, "b", "a"),
        (dict, 1, "a"),
        (dict, Colour.red, Colour.green),
        (OrderedDict, "b", "a"),
        (Settings, "b", "a"),
    ],
)
def test_entries_pair_by_key_and_keep_their_order(container, a, b):
    def example(v):
        return cond(
            v[a] > 0,
            lambda: container([(a, v[a]), (b, v[b])]),
            lambda: container([(b, -v[b]), (a, -v[a])]),
        )

    def outputs(x, w):
        result = vmap(example, ({b: None, a: 0},))(container([(a, x), (b, w)]))
        assert list(result) == [a, b]
        return list(result.values())

    assert_all_close(evaluate(outputs, np.array([1.0, -2.0]), np.array(5.0)), [[1, 2], [5, -5]])


def test_subclassed_and_registered_containers_are_trees():
    def outputs(x, w):
        result = vmap(lambda f: Layers([Line(f.offset, f.slope * 2)]))(Line(x, w))
        assert type(result) is Layers
        return [result[0].slope, result[0].offset]

    assert_all_close(evaluate(outputs, np.arange(2.0), np.ones(2)), [[1, 1], [0, 2]])


def test_a_loop_state_can_be_nested():
    def fibonacci(n, w):
        def step(count, state):
            a, b = state["pair"]
            return count + 1, {"none": None, "pair": (b, a + b), "w": [state["w"][0] * w]}

        init = (0, {"w": [1.0], "pair": Pair(0, 1), "none": None})
        _, state = while_loop(lambda count, state: count < n, step, init, max_steps=20)
        assert list(state) == ["w", "pair", "none"]
        return [state["pair"].first, pt.grad(state["w"][0], w)]

    found = evaluate(vmap(fibonacci, (0, None)), np.array([3, 10]), np.array(2.0))
    assert_all_close(found, [[2, 55], [3 * 2**2, 10 * 2**9]])


@pytest.mark.parametrize(
    "pack, unpack",
    [
        (lambda v: v, lambda s: s),
        (lambda v: {"v": v}, lambda s: s["v"]),
        (lambda v: Pair(None, v), lambda s: s.second),
        (lambda v: [0, (v,)], lambda s: s[1][0]),
        (lambda v: Line(v, 1.0), lambda s: s.slope),
    ],
)
def test_loop_functions_can_take_the_whole_state(pack, unpack):
    def double(v):
        final = while_loop(
            lambda s: unpack(s) < 10, lambda s: pack(2 * unpack(s)), pack(v), max_steps=9
        )
        assert type(final) is type(pack(v))
        return unpack(final)

    assert_close(evaluate(vmap(double), np.array([1.0, 3.0])), [16, 12])


@pytest.mark.parametrize("step", [lambda v: (v * 2,), lambda v: ([2 * v[0], v.sum() + v[0]],)])
def test_a_list_in_a_loop_state_can_be_used_as_a_vector(step):
    def outputs(x):
        return while_loop(lambda v: v[0] < 3, step, ([x, 2 * x],), max_steps=9)[0]

    assert_close(evaluate(outputs, np.array(1.0)), [4, 8])


@pytest.mark.parametrize(
    "result, message",
    [
        ({"b": [1.0]}, r"init has the entries \['a', 'n'\], but body_fn returns the entries \['b"),
        ({"a": 1.0, "n": None}, r"init\['a'\] has the entries \[0\], but .* a single value"),
        ({"a": [1.0], "n": 1.0}, r"init\['n'\] has the entries \[\], but .* a single value"),
        ({"a": [np.ones(2)], "n": None}, r"init\['a'\]\[0\] is float64 of shape \(\), but"),
    ],
)
def test_a_state_of_another_structure_is_refused(result, message):
    with pytest.raises(TypeError, match=message):
        while_loop(lambda s: True, lambda s: result, {"a": [1.0], "n": None}, max_steps=2)
