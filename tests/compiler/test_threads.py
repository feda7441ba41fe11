"""Threads share a large kernel, and change no bit of its results."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pytensor_bcast
from pytensor_bcast import state
from pytensor_bcast.compiler.llvm import chunks
from tests.compiler.compiling import accelerated

ROWS, GROUPS = 20_011, 7
needs_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads")


@pytest.fixture(scope="module")
def regression():
    """Return a grouped regression's cost, gradients and residuals, with arguments for it."""
    x, effect, y, group = pt.matrix("x"), pt.vector("effect"), pt.vector("y"), pt.lvector("group")
    beta = pt.vector("beta")
    residual = y - x @ beta - effect[group]
    cost = (residual**2).sum() / 2
    outputs = [cost, *pt.grad(cost, [beta, effect]), residual, residual.max()]
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) for shape in [(ROWS, 3), 3, GROUPS, ROWS]]
    values.append(rng.integers(GROUPS, size=ROWS))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "LARGE", 1000)
        (function := accelerated([x, beta, effect, y, group], outputs))(*values)
    return function, values


@pytest.mark.parametrize("rows", [ROWS, 1025, 40])
def test_any_number_of_threads_gives_the_same_bits(regression, rows):
    function, (x, beta, effect, y, group) = regression
    values = x, beta, effect, y, group = x[:rows], beta, effect, y[:rows], group[:rows]
    residual = y - x @ beta - effect[group]
    expected = [residual @ residual / 2, -residual @ x, -np.bincount(group, residual, GROUPS)]
    alone = function(*values)
    for found, wanted in zip(alone, [*expected, residual, residual.max()], strict=True):
        assert_allclose(found, wanted, rtol=1e-10, atol=1e-12)
    for threads in (2, 3, 100):
        with pytensor_bcast.enabled(threads=threads):
            for found, wanted in zip(function(*values), alone, strict=True):
                assert_array_equal(found, wanted)


def test_the_first_bad_index_is_reported(regression):
    function, (*values, group) = regression
    bad = group.copy()
    bad[[5_000, -1]] = 41, 99
    with pytensor_bcast.enabled(threads=4):
        with pytest.raises(IndexError, match="41"):
            function(*values, bad)
        assert np.isfinite(function(*values, group)[0])


def test_callers_on_several_threads_share_the_workers(regression):
    function, values = regression
    run = function.vm.variants[-1].vm.native.run
    alone = function(*values)[2]
    with pytensor_bcast.enabled(threads=3), ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: run(*values), range(100)):
            assert_array_equal(results[2], alone)


@needs_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own(regression):
    function, values = regression
    ours, theirs = multiprocessing.Pipe()

    def child():
        before = len(os.listdir("/proc/self/task"))
        theirs.send((function(*values)[1], len(os.listdir("/proc/self/task")) - before))

    with pytensor_bcast.enabled(threads=3):
        expected = function(*values)[1]
        multiprocessing.get_context("fork").Process(target=child, daemon=True).start()
    assert ours.poll(60)
    found, started = ours.recv()
    assert_array_equal(found, expected)
    assert started == 2


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2"])
def test_a_bad_number_of_threads_changes_nothing(threads):
    with pytest.raises((TypeError, ValueError), match="threads must be"):
        pytensor_bcast.enable(specialize=False, threads=threads)
    assert state.threads.value == 1
    assert state.switches.specialize
