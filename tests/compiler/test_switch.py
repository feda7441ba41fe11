"""Every way to switch acceleration on, and the functions that it then applies to."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_bcast
from pytensor_bcast import switch
from pytensor_bcast.specialize.modes import accelerating
from pytensor_bcast.state import switches
from tests.compiler.compiling import accelerated, foreign_ops, native_of
from tests.modes import BACKENDS

X = np.random.default_rng(0).normal(size=(50, 3))
ROOT = Path(pytensor_bcast.__file__).parents[1]


def is_accelerated(mode="NUMBA"):
    x = pt.vector("x")
    return hasattr(pytensor.function([x], x, mode=mode).vm, "native")


def test_accelerate_is_off_by_default_and_after_a_with_block():
    with pytensor_bcast.enabled(accelerate=True):
        with pytensor_bcast.enabled(accelerate=False):
            assert not is_accelerated()
        with pytensor_bcast.disabled():
            assert not is_accelerated()
        assert is_accelerated()
    assert not is_accelerated()


def test_enable_changes_only_the_options_that_it_is_given():
    pytensor_bcast.enable(accelerate=True)
    pytensor_bcast.enable(specialize=False)
    pytensor_bcast.disable()
    pytensor_bcast.enable()
    assert (switches.specialize, switches.accelerate) == (False, True)
    with pytensor_bcast.enabled(specialize=True):
        assert is_accelerated()
    pytensor_bcast.enable(accelerate=False)
    assert (switches.specialize, switches.accelerate) == (False, False)


def test_accelerate_must_be_a_bool(monkeypatch):
    with pytest.raises(TypeError, match="accelerate must be True or False"):
        pytensor_bcast.enable(accelerate="yes")
    monkeypatch.setenv("PYTENSOR_BCAST_ACCELERATE", "fast")
    with pytest.raises(ValueError, match="PYTENSOR_BCAST_ACCELERATE must be 1 or 0"):
        switch.enable_on_import()
    assert not switches.accelerate


def test_the_default_mode_is_accelerated_on_every_release():
    with pytensor.config.change_flags(mode="Mode", linker="auto"):
        with pytensor_bcast.enabled(accelerate=True):
            assert is_accelerated(None) and is_accelerated("FAST_RUN")
            with pytensor_bcast.disabled():
                assert pytensor.config.linker == "auto"
            assert is_accelerated(None)
        assert pytensor.config.linker == "auto"


def test_a_linker_that_the_user_chose_stays():
    with pytensor.config.change_flags(mode="Mode", linker="py"):
        with pytensor_bcast.enabled(accelerate=True):
            assert not is_accelerated(None)
        assert pytensor.config.linker == "py"


@pytest.mark.parametrize("backend", ["py", "c", "jax"])
def test_other_back_ends_are_not_accelerated(backend):
    with pytensor_bcast.enabled(accelerate=True):
        assert not is_accelerated(BACKENDS[backend])


def test_nothing_is_accelerated_when_numba_jit_is_disabled(monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    with pytensor_bcast.enabled(accelerate=True):
        assert accelerating("NUMBA") == "NUMBA"
        monkeypatch.undo()
        assert accelerating("NUMBA") != "NUMBA"


@pytest.mark.parametrize("duplicate", ["none", "pickle", "copy"])
def test_later_variants_are_accelerated_too(duplicate):
    x, y = pt.vectors("x", "y")
    function = accelerated([x, y], pt.exp(x * y).sum())
    if duplicate == "pickle":
        function = pickle.loads(pickle.dumps(function))
    function = function.copy() if duplicate == "copy" else function
    np.testing.assert_allclose(function(X[:, 0], [2.0]), np.exp(2 * X[:, 0]).sum())
    assert len(function.vm.variants) == 2
    assert native_of(function).versions


def test_code_is_specialised_on_short_axes_but_not_on_the_row_count():
    x, w = pt.matrix("x"), pt.vector("w")
    function = accelerated([x, w], pt.tanh(x @ w).sum())
    for rows in (5, 50, 0, 1):
        np.testing.assert_allclose(function(X[:rows], X[0]), np.tanh(X[:rows] @ X[0]).sum())
    assert len(native_of(function).versions) == 1
    np.testing.assert_allclose(function(X.T, X[:, 0] / 9), np.tanh(X.T @ X[:, 0] / 9).sum())
    with pytest.raises(ValueError, match=r"(?s)3.*2|2.*3"):
        function(X, X[0, :2])


def test_shared_data_may_change_its_lengths():
    x = pytensor.shared(X)
    function = accelerated([], pt.exp(x).sum(1) @ pt.tanh(x))
    for value in (X, X.T, X[:7, :2]):
        x.set_value(value)
        np.testing.assert_allclose(function(), np.exp(value).sum(1) @ np.tanh(value))


def test_the_bodies_of_loops_and_branches_are_accelerated():
    x = pt.vector("x")
    states = pytensor.scan(pt.sin, outputs_info=[x], n_steps=2, return_updates=False)
    [looped] = pytensor_bcast.while_loop(
        lambda x: x.max() > 1, lambda x: [pt.tanh(x)], [x], max_steps=9
    )
    function = accelerated(
        [x], [states[-1], looped, pytensor_bcast.cond(x[0] > 0, pt.cos, pt.neg, x)]
    )
    given = X[:, 0]
    np.testing.assert_allclose(
        function(given), [np.sin(np.sin(given)), np.tanh(given), np.cos(given)]
    )
    assert not foreign_ops(function)


def test_a_declared_shape_is_still_checked():
    x = pt.vector("x")
    function = accelerated([x], pt.specify_shape(x, 3).cumsum())
    np.testing.assert_array_equal(function([1.0, 2.0, 3.0]), [1, 3, 6])
    with pytest.raises(AssertionError, match=r"(?s)2.*3|3.*2"):
        function([1.0, 2.0])


PROGRAM = """
import multiprocessing, os, sys

def report():
    assert "pytensor" not in sys.modules
    os.environ["PYTENSOR_FLAGS"] = "floatX=float32"
    import pytensor.tensor as pt
    from pytensor import function

    x = pt.vector()
    f = function([x], 2 * x)
    print(f([1.5]).dtype, len(f.vm.native.versions), "numba" in sys.modules, *sys.argv[1:])

if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=report)
    worker.start()
    worker.join()
    sys.exit(3)
"""


def test_run_accelerates_a_worker_of_a_program_that_never_imports_the_package(tmp_path):
    (script := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "pytensor_bcast", "run", script, "-h"]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    assert (done.stdout.split(), done.returncode) == (["float32", "1", "False", "-h"], 3)


def test_the_environment_variable_accelerates_a_program_that_never_imports_the_package():
    # An installed `.pth` file is read in this way. PyMC imports PyTensor in mid-import.
    code = f"""
import importlib.util, site, sys
site.addpackage({str(ROOT / "pytensor_bcast" / "launch")!r}, "pytensor_bcast.pth", set())
assert "pytensor" not in sys.modules
importlib.import_module("pymc" if importlib.util.find_spec("pymc") else "pytensor")
switches = sys.modules["pytensor_bcast.state"].switches
print(switches.enabled, switches.accelerate)
"""
    environment = os.environ | {"PYTENSOR_BCAST_ACCELERATE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
    assert printed.split() == [b"True", b"True"]
