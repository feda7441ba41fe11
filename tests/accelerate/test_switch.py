"""`accelerate=True` applies to each Numba function and its copies, and to no other back end."""

import pickle
import subprocess
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_bcast
from pytensor_bcast import state
from pytensor_bcast.accelerate.op import VectorLoop
from pytensor_bcast.graphs import holds
from pytensor_bcast.specialize.recipe import accelerating
from tests.accelerate.compiling import accelerated, loops, nodes
from tests.modes import BACKENDS, NUMBA

X = np.random.default_rng(0).normal(size=(50, 3))


def test_accelerate_is_off_by_default_and_after_a_with_block():
    x = pt.vector("x")
    with pytensor_bcast.enabled(accelerate=True):
        with pytensor_bcast.enabled():
            assert not loops(pytensor.function([x], pt.exp(x), mode=NUMBA))
        with pytensor_bcast.disabled():
            assert not loops(pytensor.function([x], pt.exp(x), mode=NUMBA))
        assert loops(pytensor.function([x], pt.exp(x), mode=NUMBA))
    assert not loops(pytensor.function([x], pt.exp(x), mode=NUMBA))


def test_accelerate_must_be_a_bool():
    with pytest.raises(TypeError, match="accelerate must be True or False"):
        pytensor_bcast.enable(accelerate="yes")
    assert not state.switches.accelerate


@pytest.mark.parametrize("backend", ["py", "c", "jax"])
def test_other_back_ends_get_no_vector_loops(backend):
    x = pt.matrix("x")
    function = accelerated([x], pt.exp(x).sum(), BACKENDS[backend])
    np.testing.assert_allclose(function(X), np.exp(X).sum())
    assert not holds(nodes(function), VectorLoop)


@pytest.mark.parametrize("duplicate", ["none", "pickle", "copy"])
def test_later_variants_are_accelerated_too(duplicate):
    x, y = pt.vectors("x", "y")
    function = accelerated([x, y], pt.exp(x * y).sum(), NUMBA)
    if duplicate == "pickle":
        function = pickle.loads(pickle.dumps(function))
    function = function.copy() if duplicate == "copy" else function
    np.testing.assert_allclose(function(X[:, 0], [2.0]), np.exp(2 * X[:, 0]).sum())
    assert len(function.vm.variants) == 2
    assert loops(function)


def test_a_static_function_survives_pickling_into_a_plain_process():
    x = pt.vector("x", shape=(50,))
    function = accelerated([x], pt.exp(x), NUMBA)
    assert loops(function.copy())
    code = "import pickle, sys; f = pickle.load(sys.stdin.buffer)\n"
    code += "print(f([1.0] * 50)[0], f.maker.fgraph.toposort())"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(function))
    assert float(printed.split()[0]) == pytest.approx(np.e, rel=1e-15)
    assert b"VectorLoop" in printed


def test_accelerated_and_plain_functions_do_not_share_cached_code():
    x = pt.vector("x")
    given = np.linspace(-3, 3, 2000)
    plain = pytensor.function([x], pt.tanh(x), mode=NUMBA)(given)
    quick = accelerated([x], pt.tanh(x), NUMBA)(given)
    assert (quick != plain).any()
    np.testing.assert_array_equal(pytensor.function([x], pt.tanh(x), mode=NUMBA)(given), plain)


def test_variants_specialise_on_short_axes_but_not_on_the_row_count():
    x, w = pt.matrix("x"), pt.vector("w")
    function = accelerated([x, w], pt.tanh(x @ w).sum())
    for rows in (5, 50, 0, 1):
        np.testing.assert_allclose(function(X[:rows], X[0]), np.tanh(X[:rows] @ X[0]).sum())
        assert len(function.vm.variants) == 2
    assert [type(node.op) for node in nodes(function) if "Dot" in str(node.op)] == []
    np.testing.assert_allclose(function(X.T, X[:, 0] / 9), np.tanh(X.T @ X[:, 0] / 9).sum())
    assert len(function.vm.variants) == 2
    with pytest.raises(ValueError, match=r"(?s)3.*2|2.*3"):
        function(X, X[0, :2])


def test_shared_data_may_change_its_lengths():
    x = pytensor.shared(X)
    function = accelerated([], pt.exp(x).sum(1) @ pt.tanh(x))
    for value in (X, X.T, X[:7, :2]):
        x.set_value(value)
        np.testing.assert_allclose(function(), np.exp(value).sum(1) @ np.tanh(value))


def test_the_body_of_a_scan_is_accelerated(compiled_loops):
    x = pt.vector("x")
    states = pytensor.scan(pt.sin, outputs_info=[x], n_steps=2, return_updates=False)
    function = accelerated([x], states[-1], NUMBA)
    np.testing.assert_allclose(function(X[:, 0]), np.sin(np.sin(X[:, 0])))
    assert "sin" in compiled_loops


def test_the_bodies_of_cond_and_while_loop_are_accelerated(compiled_loops):
    x = pt.vector("x")
    [looped] = pytensor_bcast.while_loop(
        lambda x: x.max() > 1, lambda x: [pt.tanh(x)], [x], max_steps=9
    )
    chosen = pytensor_bcast.cond(x[0] > 0, pt.cos, pt.neg, x)
    results = accelerated([x], [looped, chosen], NUMBA)(X[:, 0])
    np.testing.assert_allclose(results, [np.tanh(X[:, 0]), np.cos(X[:, 0])])
    assert {"tanh", "cos"} <= set(compiled_loops)


def test_unsupported_operations_get_no_vector_loop():
    x, z = pt.vector("x"), pt.zvector("z")
    assert not loops(accelerated([x, z], [pt.gammainc(x, x), pt.exp(z), x.sum()], NUMBA))


@pytest.mark.parametrize("processor", ["generic", "haswell"])
def test_loops_match_numpy_on_other_processors(processor, monkeypatch):
    """Registers hold two floats on `generic`, which has no masked moves, and four on `haswell`."""
    from llvmlite import binding

    if processor == "haswell" and not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("This processor cannot run that code.")
    monkeypatch.setenv("NUMBA_CPU_NAME", processor)
    monkeypatch.setenv("NUMBA_CPU_FEATURES", "+avx,+avx2,+fma" if processor == "haswell" else "")
    code = "from tests.accelerate.test_loops import test_loop_matches_numpy as check\n"
    code += "check('regression'); check('mixed types')"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_declared_shape_is_still_checked():
    x = pt.vector("x")
    function = accelerated([x], pt.specify_shape(x, 3).cumsum(), NUMBA)
    np.testing.assert_array_equal(function([1.0, 2.0, 3.0]), [1, 3, 6])
    assert "KnownShape" in str(nodes(function))
    with pytest.raises(AssertionError, match="dim 0 of input has shape 2, expected 3"):
        function([1.0, 2.0])


def test_no_loop_is_made_when_numba_jit_is_disabled(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytensor_bcast.enabled(accelerate=True):
        assert accelerating(NUMBA) is NUMBA
        monkeypatch.undo()
        assert accelerating(NUMBA) is not NUMBA
