"""`enable`, `disable`, and what the import does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.tensor.elemwise import Elemwise

import pytensor_bcast
from pytensor_bcast import compat
from tests.graphs import OUR_OPS, op_classes, stock
from tests.modes import PY

x, y = pt.vectors("x", "y")
X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def test_disable_restores_stock():
    for _ in range(2):
        pytensor_bcast.disable()
    assert not pytensor_bcast.is_enabled()
    assert getattr(Elemwise, compat.PULLBACK).__module__ == Elemwise.__module__
    assert not hasattr(getattr(Elemwise, compat.PULLBACK), "__wrapped__")
    assert getattr(Mode(), "function_maker", compat.FunctionMaker) is compat.FunctionMaker
    function = pytensor.function([x, y], [x * y, pt.grad((x * y).sum(), x)], mode=PY)
    assert not op_classes(function.maker.fgraph) & OUR_OPS
    with pytest.raises(ValueError, match="Runtime broadcasting not allowed"):
        function(X, Y)
    for _ in range(2):
        pytensor_bcast.enable()
    assert pytensor_bcast.is_enabled()
    assert pt.grad((x * y).sum(), x).eval({x: X, y: Y}, mode=PY) == [15]


def test_compiled_functions_outlive_disable():
    function = pytensor.function([x, y], [x * y / y, pt.grad((x * y).sum(), x)], mode=PY)
    pytensor_bcast.disable()
    for copy in (function, function.copy()):
        value, gradient = copy(X, Y)
        np.testing.assert_array_equal(value, [2, 2, 2])
        np.testing.assert_array_equal(gradient, [15])


def test_our_gradient_broadcasts_when_compiled_while_disabled():
    gradient = pt.grad(((x * y / y) ** 2).sum(), x)
    pytensor_bcast.disable()
    np.testing.assert_allclose(pytensor.function([x, y], gradient, mode=PY)(X, Y), [12])


@pytest.mark.parametrize("cost", [lambda: (x * y).sum(), lambda: ((x + y) ** 2).sum()])
def test_stock_gradient_is_strict_when_compiled_while_enabled(cost, specialize):
    with stock():
        gradient = pt.grad(cost(), x)
        expected = gradient.eval({x: Y, y: Y}, mode=PY)
    function = pytensor.function([x, y], 1 * gradient, mode=PY)
    np.testing.assert_array_equal(function(Y, Y), expected)
    with pytest.raises(ValueError, match="Take the gradient again"):
        function(X, Y)


def test_gradient_cached_by_stock_is_not_reused():
    op = OpFromGraph([x, y], [x * y])
    with stock():
        pt.grad(op(x, y).sum(), x)
    assert pt.grad(op(x, y).sum(), x).eval({x: X, y: Y}, mode=PY) == [15]


def test_option_that_is_not_a_bool_raises():
    with pytest.raises(TypeError, match="True or False"):
        pytensor_bcast.enable("general")


def test_import_loads_no_backend():
    script = (
        "import sys, pytensor_bcast;"
        "print([name for name in ('numba', 'jax', 'pymc', 'torch') if name in sys.modules])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr


def test_every_public_name_exists():
    assert all(getattr(pytensor_bcast, name) for name in pytensor_bcast.__all__)


def test_the_manual_lists_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "api.md").read_text()
    assert [name for name in pytensor_bcast.__all__ if f"`{name}" not in page] == []


def state():
    function = pytensor.function([x, y], x * y, mode=PY)
    return pytensor_bcast.is_enabled(), bool(op_classes(function.maker.fgraph) & OUR_OPS)


def test_blocks_restore_the_previous_state():
    pytensor_bcast.enable(specialize=False)
    with pytensor_bcast.disabled():
        assert state() == (False, False)
        with pytest.raises(ZeroDivisionError), pytensor_bcast.enabled(specialize=True):
            assert state() == (True, False)
            raise ZeroDivisionError
        assert state() == (False, False)
    assert state() == (True, True)
    with pytensor_bcast.enabled(specialize=True):
        assert state() == (True, False)
        pytensor_bcast.disable()
    assert state() == (True, True)


def test_a_block_does_nothing_until_it_is_entered():
    pytensor_bcast.disabled()
    assert pytensor_bcast.is_enabled()
    with pytest.raises(TypeError, match="True or False"):
        pytensor_bcast.enabled("general")
