"""How variants are built: what they fall back to, and what they must not depend on or disturb."""

import io
import pickle
import threading
import weakref
from importlib import import_module

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import config, shared
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import GraphRewriter

import pytensor_bcast
from pytensor_bcast import compat
from tests.modes import JAX, LAZY, NUMBA, PY

x, y = pt.vectors("x", "y")
ONE, THREE = np.array([2.0]), np.array([3.0, 5.0, 7.0])
before_3 = pytest.mark.skipif(compat.HAS_PULLBACK, reason="gone from PyTensor 3")


class Fussy(Op):
    """An identity that fails at one stage if its input is statically 1."""

    __props__ = ("stage",)

    def __init__(self, stage):
        self.stage = stage

    def refuse(self, stage, variable):
        if stage == self.stage and variable.type.shape == (1,):
            raise RuntimeError(stage)

    def make_node(self, value):
        self.refuse("typing", value)
        return Apply(self, [value], [value.type()])

    def infer_shape(self, *args):
        return args[-1]

    def make_thunk(self, node, *args, **kwargs):
        self.refuse("linking", node.inputs[0])
        return super().make_thunk(node, *args, **kwargs)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()


class Visit(GraphRewriter):
    def __init__(self, action):
        self.action = action

    def apply(self, fgraph):
        self.action(fgraph)


@pytest.mark.parametrize("stage", ["typing", "rewriting", "linking"])
@pytest.mark.parametrize("start", [ONE, THREE], ids=["first", "later"])
def test_general_graph_replaces_a_variant_that_fails_to_build(stage, start):
    data, op = shared(start), Fussy(stage)
    mode = PY.register((Visit(lambda fgraph: op.refuse("rewriting", fgraph.inputs[1])), 3))
    with config.change_flags(on_opt_error="raise"):
        function = pytensor.function([y], op(data) * y, mode=mode)
    for value in (ONE, THREE, ONE):
        data.set_value(value)
        np.testing.assert_array_equal(function(THREE), value * THREE)
    assert None in [variant.ones for variant in function.vm.variants]


@pytest.mark.parametrize("mode", [NUMBA, JAX], ids=["numba", "jax"])
def test_general_graph_replaces_a_variant_that_fails_in_its_first_call(mode):
    from pytensor.link.jax.dispatch import jax_funcify
    from pytensor.link.numba.dispatch.basic import numba_funcify, numba_njit

    def implement(op, node, **kwargs):
        return (lambda a: a + "text") if node.inputs[0].type.shape == (1,) else (lambda a: a + 0)

    jax_funcify.register(Fussy, implement)
    numba_funcify.register(Fussy, lambda *args, **kwargs: numba_njit(implement(*args, **kwargs)))
    function = pytensor.function([x, y], Fussy(None)(x) * y, mode=mode)
    for _ in range(2):
        np.testing.assert_array_equal(function(ONE, THREE), [6, 10, 14])


@pytest.mark.parametrize("step", [y, pt.as_tensor(THREE)], ids=["input", "constant"])
def test_scan_state_can_be_resized_after_compiling(step):
    state = shared(np.zeros(1))
    out = pytensor.scan(lambda h: h + step, outputs_info=[state], n_steps=2, return_updates=False)
    function = pytensor.function([y], out[-1] + y, mode=PY)
    state.set_value(np.ones(3))
    np.testing.assert_array_equal(function(THREE), 1 + 3 * THREE)


def test_shared_inputs_stay_shared():
    data = shared(ONE, name="data")
    function = pytensor.function([y], data * y, mode=PY)
    given, kept = function.maker.fgraph.inputs
    assert not isinstance(given, SharedVariable)
    assert isinstance(kept, SharedVariable)
    assert kept.name == "data"
    kept.set_value(THREE)
    np.testing.assert_array_equal(data.get_value(), THREE)
    np.testing.assert_array_equal(function(THREE), [9, 25, 49])


def test_prediction_after_an_intervention_on_a_dim_of_length_one():
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"group": [0], "obs": range(3)}) as model:
        mu = pm.Normal("mu", dims="group")
        pm.Normal("y", mu + pm.Data("t", THREE, dims="obs"), 1e-6, observed=THREE, dims="obs")
        options = {"random_seed": 0, "compile_kwargs": {"mode": PY}}
        trace = pm.sample_prior_predictive(2, **options)["prior"]
    trace = trace.to_dataset() if hasattr(trace, "to_dataset") else trace
    with pm.do(model, {"mu": [100.0]}):
        predicted = pm.sample_posterior_predictive(trace, progressbar=False, **options)
    np.testing.assert_allclose(predicted.posterior_predictive["y"][0, 0], 100 + THREE, atol=1e-3)


@pytest.mark.parametrize(
    "build",
    [
        lambda xp, a, b: xp.einsum("i,i->", a, b),
        lambda xp, a, b: xp.einsum("i,i,i->i", a, b, b),
        lambda xp, a, b: xp.logaddexp(a, b),
        lambda xp, a, b: xp.repeat(b, a.astype("int64")) * b[:1],
        lambda xp, a, b: xp.ravel_multi_index((a.astype("int64"), b.astype("int64")), (9, 9)),
    ],
    ids=["einsum", "einsum of three", "logaddexp", "repeat", "ravel"],
)
def test_variants_are_built_after_disable(build):
    function = pytensor.function([x, y], build(pt, x, y), mode=PY)
    pytensor_bcast.disable()
    np.testing.assert_allclose(function(ONE, THREE), build(np, ONE, THREE))


def test_a_pickle_keeps_no_compiler_path():
    seen = []
    function = pickle.loads(pickle.dumps(pytensor.function([x, y], x * y, mode=PY)))
    recipe = function.maker.recipe
    assert not recipe.flags.get("cxx")
    recipe.flags["cxx"] = "/elsewhere/g++"  # As the first release stored it.
    recipe.mode = PY.register((Visit(lambda _: seen.append(config.cxx)), 3))
    function(ONE, THREE)
    assert seen == [config.cxx]


def test_a_stored_key_is_trusted_only_by_the_same_guard():
    function = pytensor.function([x, y], x * y, mode=PY)
    assert pickle.loads(pickle.dumps(function.maker)).recipe.source.guard.signature == (
        function.maker.signature
    )
    function.maker.ones, function.maker.signature = 1, None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(ONE, THREE), [6, 10, 14])


def test_other_threads_keep_their_flags():
    seen = []

    def look():
        seen.append((pt.vector().dtype, config.mode))

    def look_from_both(fgraph):
        look()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    with config.change_flags(floatX="float32"):
        function = pytensor.function([x, y], x * y, mode=PY.register((Visit(look_from_both), 3)))
    seen.clear()
    function(ONE, THREE)
    look()
    assert seen[0][0] == "float32"
    assert seen[1] == seen[2] == ("float64", config.mode)


def test_nan_guard_keeps_its_options():
    mode = import_module(f"{compat.DEBUG_PACKAGE}.nanguardmode").NanGuardMode(True, False, False)
    function = pytensor.function([x, y], compat.ifelse(x[0] > 0, x[x > 0] * y, x), mode=mode)
    np.testing.assert_array_equal(function([np.inf], THREE), [np.inf] * 3)
    with pytest.raises(AssertionError, match="NaN detected"):
        function(ONE, [np.nan])


def test_memory_profile_covers_several_variants():
    with config.change_flags(profile=True, profile_memory=True):
        function = pytensor.function([x, y], pt.exp(x * y).sum(), mode=LAZY, profile=True)
        function.profile.ignore_first_call = False
        for args in [(THREE, THREE), (ONE, THREE), (THREE, THREE)]:
            function(*args)
        function.profile.summary(file=(text := io.StringIO()))
    function.profile.fct_callcount = function.profile.compile_time = 0  # Print nothing at exit.
    assert "Memory Profile" in text.getvalue()


def test_vm_can_be_referred_to_weakly():
    function = pytensor.function([x, y], x * y, mode=PY)
    assert weakref.ref(function.vm)() is function.vm


@before_3
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore:Loop VM does not support")
@pytest.mark.parametrize("linker", ["vm", "cvm"])
def test_output_subset_works_in_every_variant(linker):
    z = pt.vector("z")
    mode = Mode(pytensor.link.vm.VMLinker(allow_partial_eval=True, use_cloop=linker == "cvm"))
    function = pytensor.function([x, y, z], [x * y, x + z], mode=mode)
    for a, b in [(THREE, THREE), (ONE, THREE), (THREE, THREE[:2])]:
        np.testing.assert_array_equal(function(a, b, THREE, output_subset=[1]), [a + THREE])


@before_3
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_variants_build_with_test_values_on(specialize):
    with config.change_flags(compute_test_value="raise"):
        a, b = pt.vectors("a", "b")
        a.tag.test_value = b.tag.test_value = THREE
        gradient = pt.grad((a * b).sum(), a)
        np.testing.assert_array_equal(gradient.tag.test_value, THREE)
        np.testing.assert_array_equal(
            pytensor.function([a, b], gradient, mode=PY)(ONE, THREE), [15]
        )
