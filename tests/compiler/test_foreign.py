"""Nodes that the compiler has no code for run in their Python form, or in a compiled one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from pytensor_bcast.compiler.runtime import foreign
from tests.compiler.compiling import accelerated, native_of

X = np.random.default_rng(0).normal(size=(5, 3))


class Own(Op):
    """Applies a Python function, whose result has the type of the first operand."""

    def __init__(self, function):
        self.function = function

    def make_node(self, *inputs):
        inputs = list(map(pt.as_tensor, inputs))
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = self.function(*inputs)


def forms(function):
    return [runner.form for runner in native_of(function).foreign]


@pytest.mark.parametrize("value", [X, X[:0], X.T, X > 0, X.astype("float32"), np.array(2), X * 1j])
def test_a_users_op_gets_its_operands_and_constants(value):
    x = pt.tensor(dtype=value.dtype.name, shape=(None,) * value.ndim)
    op = Own(lambda x, scale, same: (x * scale + same).astype(x.dtype))
    function = accelerated([x], op(x, 3, x))
    np.testing.assert_array_equal(function(value), (value * 3 + value).astype(value.dtype))
    assert forms(function) == ["Python"]


@pytest.mark.parametrize("error", [KeyError("mine"), NotImplementedError(), KeyboardInterrupt()])
def test_a_users_exception_is_raised_as_it_is(error):
    def negate_unless_empty(x):
        if not x.size:
            raise error
        return -x

    x = pt.vector("x")
    function = accelerated([x], pt.exp(Own(negate_unless_empty)(x)))
    with pytest.raises(type(error)) as caught:
        function([])
    assert caught.value is error
    np.testing.assert_allclose(function(X[0]), np.exp(-X[0]))


@pytest.mark.parametrize(
    ("result", "error"), [(None, TypeError), (X, ValueError), (X[0, :2], ValueError)]
)
def test_a_result_that_contradicts_its_type_raises(result, error):
    x = pt.vector("x", shape=(1,))
    with pytest.raises(error, match="Own"):
        accelerated([x], Own(lambda x: result)(x) + 1)(X[0, :1])


@pytest.mark.parametrize("length", [2, 300])
def test_a_result_may_have_another_length_than_its_type_as_on_stock(length):
    x = pt.vector("x", shape=(3,))
    function = accelerated([x], (Own(lambda x: np.arange(float(length)))(x) + 1).sum())
    assert function(X[0]) == length * (length + 1) / 2


def test_a_users_op_may_keep_and_overwrite_its_operand():
    kept = []

    def keep(x):
        kept.append(x)
        x += 1
        return x

    x = pt.vector("x")
    function = accelerated([x], Own(keep)(2 * x) + 2 * x)
    for row in X:
        np.testing.assert_allclose(function(row), 4 * row + 1)
    np.testing.assert_allclose(kept, 2 * X + 1)


def test_a_users_op_may_call_the_function_that_it_is_in():
    x = pt.vector("x")
    op = Own(lambda x: np.append(x[0], function(x[1:])) if x.size else x)
    function = accelerated([x], op(x + 1) + x)
    np.testing.assert_array_equal(function([1.0, 2.0, 3.0]), [3, 9, 18])


def test_threads_may_share_compiled_code():
    x = pt.vector("x", shape=(2000,))
    run = native_of(accelerated([x], (Own(np.sort)(-x) * x).sum())).run
    rows = np.random.default_rng(0).normal(size=(200, 2000))
    with ThreadPoolExecutor(4) as pool:
        results = [total for [total] in pool.map(run, rows)]
    np.testing.assert_allclose(results, (np.sort(-rows) * rows).sum(1))


class Root(Own):
    """A square root with a Numba form, which adds 1 so that a test can tell which form ran."""


def test_a_hot_node_moves_to_its_numba_form_and_still_raises(monkeypatch):
    from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit

    def root(x):
        if x[0] < 0:
            raise ValueError("negative")
        return np.sqrt(x)

    compiled = numba_njit(root)
    numba_funcify.register(Root)(lambda op, **_: numba_njit(lambda x: compiled(x) + 1))
    monkeypatch.setattr(foreign, "HOT_CALLS", 2)
    x = pt.vector("x")
    function = accelerated([x], 2 * Root(root)(x))
    assert [function([4.0, 9.0]).tolist() for _ in range(3)] == [[4, 6], [4, 6], [6, 8]]
    assert forms(function) == ["Numba"]
    with pytest.raises(ValueError, match="negative"):
        function([-1.0, 1.0])
    np.testing.assert_array_equal(function(np.full(500, 16.0)), 10)
