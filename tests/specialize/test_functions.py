"""One compiled function serves every pattern, with all that a PyTensor function can do."""

import copy
import io
import itertools
import logging
import os
import pickle
import subprocess
import sys
import threading
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import In, Out, shared
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.rewriting.basic import node_rewriter, out2in
from pytensor.link.jax.linker import JAXLinker
from pytensor.link.numba.linker import NumbaLinker
from pytensor.link.vm import VMLinker
from pytensor.tensor import fft

import pytensor_bcast
from pytensor_bcast import BroadcastTo, compat
from pytensor_bcast.compat import DEBUG_PACKAGE, ifelse
from pytensor_bcast.ops.lengths import BroadcastLengths
from pytensor_bcast.specialize.vm import MAX_VARIANTS
from tests.compiler.compiling import foreign_ops
from tests.graphs import OUR_OPS, op_classes
from tests.modes import JAX, LAZY, NUMBA, PY, C, every_backend

x, y = pt.vectors("x", "y")
ONE, THREE = np.array([2.0]), np.array([3.0, 5.0, 7.0])
PATTERNS = [(THREE, THREE), (ONE, THREE), (THREE, ONE), (ONE, ONE), (ONE, THREE[:0])]


def product(mode=PY, **options):
    return pytensor.function([x, y], [x * y, pt.grad((x * y).sum(), x)], mode=mode, **options)


def check_product(function, patterns=PATTERNS):
    for a, b in patterns:
        value, gradient = function(a, b)
        spread = np.broadcast_to(b, (a * b).shape)
        np.testing.assert_array_equal(value, a * b)
        np.testing.assert_array_equal(
            gradient, spread.sum(keepdims=True) if len(a) == 1 else spread
        )
        assert gradient.shape == a.shape


@every_backend
@pytest.mark.parametrize("trust_input", [False, True])
def test_stretch_patterns_may_come_in_any_order(mode, trust_input):
    function = product(mode, trust_input=trust_input)
    check_product(function, PATTERNS[::-1] + PATTERNS)
    assert len(function.vm.variants) == 3


def test_only_a_new_pattern_builds_and_logs(caplog):
    function = product(name="product")
    with caplog.at_level(logging.INFO, logger="pytensor_bcast"):
        check_product(function, [(np.ones(n), np.ones(n)) for n in range(5)])
        assert not caplog.records
        check_product(function, [(ONE, np.ones(n)) for n in range(5)])
    [record] = caplog.records
    assert "axis 0 of `x`" in record.message and "product" in record.message


def test_first_variant_follows_shared_values():
    data = shared(ONE, name="data")
    function = pytensor.function([y], data * y, mode=PY)
    np.testing.assert_array_equal(function(THREE), [6, 10, 14])
    assert len(function.vm.variants) == 1
    assert function.get_shared() == [data]
    data.set_value(THREE)
    np.testing.assert_array_equal(function(THREE), [9, 25, 49])


def test_guard_reads_lengths_from_integer_inputs():
    n, m = shared(1, name="n"), pt.lscalar("m")
    function = pytensor.function([y, m], pt.arange(n) + y[:m], mode=PY)
    for count, stop in [(1, 3), (3, 3), (3, 1), (2, -1), (1, 0)]:
        n.set_value(count)
        np.testing.assert_array_equal(function(THREE, stop), np.arange(count) + THREE[:stop])
    for variant in function.vm.variants:
        assert not op_classes(variant.maker.fgraph) & OUR_OPS


@every_backend
def test_input_that_only_the_guard_reads_is_still_checked(mode):
    function = pytensor.function([x, y], x + 0 * y, mode=mode)
    for a, b in [(THREE, THREE), (THREE, ONE), (ONE, THREE)]:
        np.testing.assert_array_equal(function(a, b), a + 0 * b, strict=True)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(THREE, THREE[:2])


@pytest.mark.parametrize(
    "build, expected",
    [
        (lambda total: total, 30),
        (lambda total: 0 * total, 0),
        (lambda total: pt.zeros(0) + total, []),
        (lambda total: ifelse(x[0] > 0, 0 * total, x[0]), 0),
    ],
    ids=["value", "constant", "empty", "branch"],
)
def test_general_graph_on_jax_checks_integer_inputs_when_it_runs(build, expected):
    pytensor_bcast.enable(specialize=False)
    n = pytensor.shared(np.array(3))
    fitted = BroadcastTo([0])(x, BroadcastLengths("{} and {} differ")(n, y.shape[0]))
    function = pytensor.function([x, y], build((fitted * y).sum()), mode=JAX)
    n.set_value(np.array(2))
    with pytest.raises((ValueError, RuntimeError), match="2 and 3 differ"):
        function(ONE, THREE).block_until_ready()
    for length in (3, 1):
        n.set_value(np.array(length))
        np.testing.assert_array_equal(function(ONE, THREE), expected)


def test_only_data_dependent_lengths_keep_run_time_broadcasts():
    function = pytensor.function([x, y], [x * y, y[y > x] * y], mode=PY)
    np.testing.assert_array_equal(function([6.0], THREE)[1], [21, 35, 49])
    np.testing.assert_array_equal(function([0.0], THREE)[1], [9, 25, 49])
    with pytest.raises(ValueError, match="length 2 and `y` has length 3"):
        function([4.0], THREE)


def test_past_the_cap_the_general_graph_runs():
    inputs = pt.vectors(4)
    function = pytensor.function(inputs, pt.add(*inputs), mode=PY)
    for _ in range(2):
        for args in itertools.product([ONE, THREE], repeat=4):
            np.testing.assert_array_equal(function(*args), sum(args))
    assert len(function.vm.variants) == MAX_VARIANTS + 1
    with pytest.raises(ValueError, match="do not broadcast"):
        function(ONE, THREE, THREE[:2], ONE)


@every_backend
def test_updates_apply_in_every_variant(mode, specialize):
    total, count = shared(ONE.copy(), name="total"), shared(0, name="count")
    function = pytensor.function([y], updates={total: total + y, count: count + 1}, mode=mode)
    for step in (ONE, THREE, ONE):
        function(step)
    with pytest.raises(ValueError, match="`total` has length 3 and `y` has length 2"):
        function(THREE[:2])
    np.testing.assert_array_equal(total.get_value(), [9, 11, 13])
    function(THREE)
    np.testing.assert_array_equal(total.get_value(), [12, 16, 20])
    assert count.get_value() == 4


def noisy(mode):
    rng = shared(np.random.default_rng(5))
    next_rng, noise = pt.random.normal.make_node(rng, None, 0.0, 1.0).outputs
    return pytensor.function([x, y], (x * y).sum() * 0 + noise, updates={rng: next_rng}, mode=mode)


@pytest.mark.parametrize("mode", [PY, C, NUMBA], ids=["py", "c", "numba"])
def test_variants_share_one_random_stream(mode, specialize):
    function, draws = noisy(mode), []
    for args in PATTERNS[:3]:
        draws.append(function(*args))
        with pytest.raises(ValueError, match="do not broadcast"):
            function(THREE[:2], THREE)
    np.testing.assert_allclose(draws, np.random.default_rng(5).normal(size=3))


@pytest.mark.filterwarnings("ignore:The RandomType SharedVariables")
def test_variants_share_one_random_stream_on_jax():
    changing, steady = noisy(JAX), noisy(JAX)
    draws = [float(changing(*args)) for args in PATTERNS[:3]]
    assert draws == [float(steady(THREE, THREE)) for _ in range(3)]
    assert len(set(draws)) == 3


def test_givens_keywords_and_defaults_work(specialize):
    z = pt.vector("z")
    default = shared(ONE).container if compat.HAS_PULLBACK else ONE
    inputs = [y, In(z, value=default, implicit=False)]
    if not compat.HAS_PULLBACK:
        with pytest.warns((FutureWarning, DeprecationWarning)):
            function = pytensor.function(inputs, x * y, givens={x: 2 * z}, mode=PY)
    else:
        function = pytensor.function(inputs, x * y, givens={x: 2 * z}, mode=PY)
    np.testing.assert_array_equal(function(THREE), [12, 20, 28])
    np.testing.assert_array_equal(function(z=THREE, y=ONE), [12, 20, 28])


def test_unused_inputs_are_still_reported():
    with pytest.raises(Exception, match="not part of the computational graph"):
        pytensor.function([x, y, pt.vector()], x * y, mode=PY)


@every_backend
def test_arguments_and_earlier_results_are_left_alone(mode, specialize):
    function = pytensor.function([x, y], [pt.exp(x * y / y), x * y / y], mode=mode)
    kept = []
    for a, b in PATTERNS[:3] * 2:
        args = a.copy(), b.copy()
        results = function(*args)
        assert not any(np.shares_memory(np.asarray(r), arg) for r in results for arg in args)
        np.testing.assert_array_equal(np.concatenate(args), np.concatenate([a, b]))
        kept.append((results[1], a * b / b))
    for result, expected in kept:
        np.testing.assert_allclose(result, expected)


def test_borrowed_output_is_not_reused_across_variants():
    mode = Mode(VMLinker(use_cloop=True, allow_gc=False), "fast_run")
    inputs = [In(x, borrow=True), y]
    out = Out(x[::-1][::-1] * pt.exp(y * 0) ** (y.shape[0] - 1), borrow=True)
    function = pytensor.function(inputs, out, mode=mode)
    given = THREE.copy()
    function(given, ONE)
    np.testing.assert_array_equal(function(np.zeros(3), THREE), np.zeros(3))
    np.testing.assert_array_equal(given, THREE)


def test_profile_counts_every_variant():
    function = product(C, profile=True)
    function.profile.ignore_first_call = False
    function.profile.flag_time_thunks = True
    check_product(function)
    assert function.profile.fct_callcount == len(PATTERNS)
    graphs = {fgraph for fgraph, _ in function.profile.apply_callcount}
    assert graphs == {variant.maker.fgraph for variant in function.vm.variants}
    function.profile.fct_callcount = function.profile.compile_time = 0  # Print nothing at exit.


def test_copy_can_swap_shared_variables(specialize):
    old, new = shared(ONE.copy()), shared(THREE.copy())
    function = pytensor.function([y], old * y, updates={old: old + 1}, mode=PY)
    swapped = function.copy(swap={old: new})
    np.testing.assert_array_equal(swapped(ONE), [6, 10, 14])
    np.testing.assert_array_equal(swapped(THREE), [12, 30, 56])
    np.testing.assert_array_equal(function.copy(delete_updates=True)(THREE), [6, 10, 14])
    np.testing.assert_array_equal(function.copy()(THREE), [6, 10, 14])
    np.testing.assert_array_equal(old.get_value(), [3])
    np.testing.assert_array_equal(new.get_value(), [5, 7, 9])


@pytest.mark.parametrize("mode", [PY, C, NUMBA], ids=["py", "c", "numba"])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))]
)
def test_copies_serve_every_pattern(clone, mode, specialize):
    function = product(mode)
    function(ONE, THREE)
    check_product(clone(function))


def test_deep_copy_has_its_own_state():
    total = shared(ONE.copy(), name="total")
    function = pytensor.function([y], total + y, updates={total: total + y}, mode=PY)
    twin = copy.deepcopy(function)
    twin(THREE)
    np.testing.assert_array_equal(twin(ONE), [7, 9, 11])
    np.testing.assert_array_equal(total.get_value(), ONE)


def test_pickle_runs_in_a_fresh_process(tmp_path):
    path = tmp_path / "function.pickle"
    path.write_bytes(pickle.dumps(product()))
    script = (
        "import pickle, sys; function = pickle.load(open(sys.argv[1], 'rb'));"
        "print(function([2.0], [3.0, 5.0, 7.0])[1])"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert result.stdout.strip() == "[15.]", result.stderr


def test_numba_jit_fn_is_right_or_raises():
    numba = pytest.importorskip("numba")
    jit_fn = product(NUMBA).vm.jit_fn
    assert isinstance(jit_fn, numba.core.dispatcher.Dispatcher)
    check_product(jit_fn, [(THREE, THREE), (ONE, ONE)])
    with pytest.raises(ValueError, match="do not fit"):
        jit_fn(ONE, THREE)


def test_jax_jit_fn_follows_the_shapes():
    jit_fn = product(JAX).vm.jit_fn
    check_product(jit_fn)
    check_product(jit_fn._fun)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, MemoryError])
def test_interrupted_build_of_a_variant_leaves_the_function_usable(fault):
    faults = []

    @node_rewriter(None)
    def fail(fgraph, node):
        if faults:
            raise faults.pop()

    total = shared(THREE.copy())
    mode = PY.register((out2in(fail), 3))
    with pytensor.config.change_flags(on_opt_error="raise"):
        function = pytensor.function([y], total * y, updates={total: total + y}, mode=mode)
    faults.append(fault())
    with pytest.raises(fault):
        function(ONE)
    assert pytensor.config.on_opt_error != "raise"
    np.testing.assert_array_equal(function(ONE), [6, 10, 14])
    np.testing.assert_array_equal(total.get_value(), [5, 7, 9])
    np.testing.assert_array_equal((x * y / y).eval({x: ONE, y: THREE}, mode=PY), [2, 2, 2])


def test_threads_can_run_their_own_copies():
    function, errors = product(), []

    def work():
        try:
            check_product(function.copy(), PATTERNS * 20)
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not errors


def test_long_graphs_need_no_recursion(specialize):
    out = x
    for _ in range(400):
        out = pt.cumsum(out * y)[::-1] * y
    limit = sys.getrecursionlimit()
    fgraph = pytensor.graph.FunctionGraph([x, y], [out])
    sys.setrecursionlimit(200)
    try:
        PY.excluding("fast_run").optimizer.rewrite(fgraph)
    finally:
        sys.setrecursionlimit(limit)
    assert "BroadcastTo" in op_classes(fgraph)


def test_numba_cache_is_shared_between_processes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, pytensor, pytensor.tensor as pt\n"
        "if sys.argv[1] == 'ours':\n"
        "    import pytensor_bcast; pytensor_bcast.enable(specialize=False)\n"
        "x, y = pt.vectors('x', 'y')\n"
        "f = pytensor.function([x, y], x * y, mode='NUMBA')\n"
        "f([1.0], [1.0])\n"
        "print('hits', sum(f.vm.jit_fn.stats.cache_hits.values()))\n"
        "try:\n"
        "    print(f([2.0], [3.0, 5.0])); f([1.0] * 2, [1.0] * 3)\n"
        "except ValueError as error:\n"
        "    print('raised', 'has length 2' in str(error))\n"
    )
    environment = {**os.environ, "PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    printed = [
        subprocess.check_output([sys.executable, script, side], env=environment, text=True).split()
        for side in ("ours", "ours", "stock")
    ]
    assert printed[0] == ["hits", "0", "[", "6.", "10.]", "raised", "True"]
    assert printed[1] == ["hits", "1", *printed[0][2:]]
    assert printed[2] == ["hits", "0", "raised", "False"]


def test_copy_of_a_vm_runs_on_the_functions_storage():
    x, y = pt.vectors("x", "y")
    function = pytensor.function([x, y], x * y, mode=PY)
    vm = copy.copy(function.vm)
    for container, value in zip(function.input_storage, ([2.0], [3.0, 5.0]), strict=True):
        container.storage[0] = np.array(value)
    assert vm()[0].tolist() == [6, 10]


@pytest.mark.filterwarnings("ignore")
def test_memory_profile_has_a_summary_when_only_a_later_variant_has_run():
    x, y = pt.vectors("x", "y")
    profile = import_module(f"{DEBUG_PACKAGE}.profiling").ProfileStats(False)
    with pytensor.config.change_flags(profile=True, profile_memory=True):
        pytensor.function([x, y], x * y, mode=LAZY, profile=profile)([2.0], [3.0, 5.0])
        profile.summary(text := io.StringIO())
    assert "Memory Profile" in text.getvalue()


@pytest.mark.filterwarnings("ignore:`axes` should not be")  # NumPy's, about stock's call.
def test_length_of_a_fourier_transform_is_decided_by_the_inputs():
    m, y = pt.matrix("m"), pt.vector("y")
    out = fft.rfft(m)[0, :, 0] * y
    function = pytensor.function([m, y], [out, pt.grad(out.sum(), y)], mode=PY)
    assert not any(
        "pytensor_bcast" in type(n.op).__module__ for n in function.maker.fgraph.toposort()
    )
    spectrum = np.fft.rfft([1.0, 2.0, 4.0, 8.0]).real
    value, gradient = function([[1.0, 2.0, 4.0, 8.0]], [2.0])
    np.testing.assert_allclose([*value, *gradient], [*2 * spectrum, spectrum.sum()])


@pytest.mark.parametrize("accept_inplace", [False, True])
def test_mismatch_that_depends_on_the_data_updates_nothing(specialize, accept_inplace):
    x, y = pt.vectors("x", "y")
    total = shared(np.zeros(3))
    updated = total[1:].inc(1.0)
    out = x[x > updated[0]] * y
    options = {"updates": {total: updated}, "accept_inplace": accept_inplace}
    function = pytensor.function([x, y], out, mode=PY, **options)
    with pytest.raises(ValueError, match="length 3"):
        function([1.0, 2.0, 3.0], [1.0, 2.0])
    assert total.get_value().tolist() == [0, 0, 0]


class OwnNumbaLinker(NumbaLinker):
    pass


class OwnJAXLinker(JAXLinker):
    pass


def test_subclass_of_the_numba_linker_is_accelerated():
    pytensor_bcast.enable(accelerate=True)
    x, y = pt.vectors("x", "y")
    mode = Mode(OwnNumbaLinker(), get_mode("NUMBA").provided_optimizer)
    function = pytensor.function([x, y], pt.exp(x * y).sum(), mode=mode)
    assert foreign_ops(function) == []
    np.testing.assert_allclose(function([1.0, 2.0], [3.0, 1.0]), np.exp([3, 2]).sum())


def test_subclass_of_the_jax_linker_keeps_its_class_and_concrete_lengths():
    x, n = pt.vector("x"), pt.lscalar("n")
    mode = Mode(OwnJAXLinker(), get_mode("JAX").provided_optimizer)
    function = pytensor.function([x, n], x * pt.arange(n), mode=mode)
    for each in (function, pickle.loads(pickle.dumps(function))):
        assert type(each.maker.linker) is OwnJAXLinker
        assert each([2.0], 3).tolist() == [0, 2, 4]
