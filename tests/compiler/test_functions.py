"""An accelerated function behaves as any other: copies, pickles, updates, threads and `jit_fn`."""

import copy
import gc
import os
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.io import In, Out

from tests.compiler.compiling import accelerated, native_of

X = np.random.default_rng(0).normal(size=(4, 3))
DUPLICATES = {
    "copy": lambda f: f.copy(),
    "share_memory": lambda f: f.copy(share_memory=True),
    "pickle": lambda f: pickle.loads(pickle.dumps(f)),
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(params=[(3,), (None,)], ids=["static", "guarded"])
def shape(request):
    return request.param


def normal(rng):
    return pt.random.normal.make_node(rng, None, 0.0, 1.0).outputs


def accumulator(shape, **options):
    """Return a function that adds to a shared vector, and gives an element of its old value."""
    total = pytensor.shared(np.zeros(3), shape=shape, name="total")
    x, i = pt.vector("x", shape=shape), pt.lscalar("i")
    return accelerated([x, i], total[i], updates={total: total + pt.exp(x)}, **options), total


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_duplicate_is_accelerated_and_shares_state_as_on_stock(shape, duplicate):
    function, total = accumulator(shape)
    function(X[0], 0)
    other = DUPLICATES[duplicate](function)
    assert other(X[1], 2) == pytest.approx(np.exp(X[0, 2]))
    assert native_of(other).versions
    calls = 1 if duplicate in ("pickle", "deepcopy") else 2
    np.testing.assert_allclose(total.get_value(), np.exp(X[:calls]).sum(0))


def test_a_copy_may_swap_a_shared_variable_or_drop_the_updates(shape):
    function, total = accumulator(shape)
    other = pytensor.shared(np.ones(3), shape=shape)
    assert function.copy(swap={total: other})(X[0], 1) == 1
    np.testing.assert_allclose(other.get_value(), 1 + np.exp(X[0]))
    function.copy(delete_updates=True)(X[0], 1)
    np.testing.assert_array_equal(total.get_value(), 0)


@pytest.mark.parametrize("duplicate", DUPLICATES)
def test_a_duplicate_does_not_advance_a_generator_that_has_no_update(duplicate):
    rng = pytensor.shared(np.random.default_rng(1))
    function = DUPLICATES[duplicate](accelerated([], normal(rng)[1]))
    assert function() == function() == np.random.default_rng(1).normal()


def test_a_call_that_fails_updates_nothing(shape):
    function, total = accumulator(shape)
    with pytest.raises(IndexError):
        function(X[0], 3)
    np.testing.assert_array_equal(total.get_value(), 0)
    function(X[0], 0)
    np.testing.assert_allclose(total.get_value(), np.exp(X[0]))


def test_a_profile_counts_the_calls_and_prints(shape, tmp_path):
    from pytensor.compile import ProfileStats

    function, _ = accumulator(shape, profile=ProfileStats(atexit_print=False))
    function(X[0], 0), function(X[1], 0)
    with open(tmp_path / "profile", "w") as file:
        function.profile.summary(file)
    assert "Time in 2 calls" in (tmp_path / "profile").read_text()


def test_trusted_inputs_are_converted_or_refused_and_never_misread(shape):
    x = pt.vector("x", shape=shape)
    function = accelerated([x], (2 * x).sum(), trust_input=True)
    unaligned = np.frombuffer(b"\0" + X[0].tobytes(), offset=1)
    for value in (X[0], X[:3, 0], [1, 2, 3], np.arange(3), X[0].astype(">f8"), unaligned):
        assert function(value) == pytest.approx(2 * np.sum(value))
    for value in (X, None, 1.0):
        with pytest.raises((TypeError, ValueError)):
            function(value)


@pytest.mark.parametrize("borrow", [False, True])
def test_outputs_outlive_the_next_call_and_alias_nothing_unless_lent(shape, borrow):
    x = pt.vector("x", shape=shape)
    outputs = [x, pt.exp(x), pt.exp(x), pt.as_tensor(X[3])]
    function = accelerated([In(x, borrow=borrow)], [Out(y, borrow=borrow) for y in outputs])
    given = X[0].copy()
    first = function(given)
    if not borrow:
        function(X[1])
    np.testing.assert_allclose(first, [X[0], np.exp(X[0]), np.exp(X[0]), X[3]])
    if not borrow:
        for array in first:
            array += 1
        np.testing.assert_allclose(first[1:3], np.exp([X[0], X[0]]) + 1)
        np.testing.assert_allclose(function(given)[::3], [X[0], X[3]])


def sorting():
    x = pt.vector("x")
    return accelerated([x], (pt.sort(pt.exp(x)) * x).sum()), lambda x: np.sort(np.exp(x)) @ x


def test_free_gives_back_the_workspace_and_deleting_frees_the_code():
    function, expected = sorting()
    x = np.linspace(1, 0, 5000)
    function(x)
    [version] = native_of(function).versions
    assert version.executable.workspace_bytes >= x.nbytes
    function.free()
    assert version.executable.workspace_bytes == 0
    assert function(x) == pytest.approx(expected(x))
    library = weakref.ref(version.executable.library)
    del function, version
    gc.collect()
    assert library() is None


def test_threads_may_compile_and_call_their_own_copies():
    function, expected = sorting()
    rows = np.random.default_rng(0).normal(size=(4, 20, 300))
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda f, xs: list(map(f, xs)), [function.copy() for _ in rows], rows)
    np.testing.assert_allclose(list(found), np.apply_along_axis(expected, 2, rows))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_runs_old_code_and_compiles_new():
    (old, expected), (new, _) = sorting(), sorting()
    old(X[0])
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(not np.allclose([old(X[1]), new(X[1])], expected(X[1])))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_jit_fn_is_built_when_read_and_serves_python_and_numba():
    import numba

    x, i, unused = pt.matrix("x"), pt.lscalar("i"), pt.vector("unused")
    function = accelerated([x, i, unused], [x[i].sum(), x.T > 0])
    assert "jit_fn" not in vars(getattr(function.vm, "variants", [function])[0].vm)
    jit_fn = function.vm.jit_fn
    del function
    gc.collect()
    total, signs = jit_fn(X, np.array(1), X[0])
    assert total == pytest.approx(X[1].sum())
    np.testing.assert_array_equal(signs, X.T > 0, strict=True)
    with pytest.raises(IndexError, match="7"):
        jit_fn(X, np.array(7), X[0])
    caller = numba.njit(lambda x: jit_fn(x.T, 2, x[0])[0].item())
    assert caller(X) == pytest.approx(X[:, 2].sum())
    # Its code holds addresses, so Numba must know not to store it.
    assert caller.overloads[caller.signatures[0]].library.has_dynamic_globals


def test_jit_fn_takes_a_generator():
    rng = pytensor.shared(np.random.default_rng(1))
    following, draw = normal(rng)
    jit_fn = accelerated([], draw, updates={rng: following}).vm.jit_fn
    mine = np.random.default_rng(2)
    assert [jit_fn(mine)[0] for _ in range(2)] == list(np.random.default_rng(2).normal(size=2))
