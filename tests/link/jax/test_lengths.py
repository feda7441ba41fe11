"""Lengths that integer inputs decide, on JAX. Stock PyTensor can run none of these."""

import gc
import pickle
import weakref

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.raise_op import Assert

import pytensor_bcast
from pytensor_bcast import BroadcastError, cond, vmap, while_loop
from pytensor_bcast.compat import ifelse
from tests.graphs import finite_differences, op_counts, stock

jax = pytest.importorskip("jax")
from pytensor_bcast.link.jax.linker import MAX_TRACES  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:Skipping .* Op", "ignore:The RandomType Shared", "ignore:JAX ignores the `order`"
)

v, m, n, k = pt.vector("v"), pt.matrix("m"), pt.lscalar("n"), pt.lscalar("k")
V = np.linspace(0.5, 3.0, 12)


def compiled(inputs, outputs, **options):
    return pytensor.function(inputs, outputs, mode="JAX", on_unused_input="ignore", **options)


@pytest.fixture
def compilations():
    """A list that grows each time that XLA compiles."""
    found = []

    def listen(event, *args, **kwargs):
        found.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield found
    jax.monitoring.unregister_event_duration_listener(listen)


def split(xp, v, n):
    return np.split(v, [n])[1] if xp is np else pt.split(v, [n, v.shape[0] - n], n_splits=2)[1]


def convolve(xp, a, b, mode):
    return np.convolve(a, b, mode) if xp is np else pt.signal.convolve1d(a, b, mode=mode)


CASES = {
    "zeros": lambda xp, v, n: xp.zeros((2, n + 1)) + v[0],
    "arange": lambda xp, v, n: xp.arange(1, 2 * n, 2) * v[1],
    "linspace": lambda xp, v, n: xp.linspace(v[0], v[1], n),
    "eye": lambda xp, v, n: xp.eye(n, n + 1, n - 2) * v[0],
    "tri": lambda xp, v, n: xp.tri(n) * v[0],
    "reshape": lambda xp, v, n: v.reshape((n, -1)),
    "tile": lambda xp, v, n: xp.tile(v, n),
    "repeat": lambda xp, v, n: xp.repeat(v, n),
    "repeat each": lambda xp, v, n: xp.repeat(v[:3], xp.stack([n, 1, n - 2])),
    "pad": lambda xp, v, n: xp.pad(v, n),
    "pad edge": lambda xp, v, n: xp.pad(v, (n, 1), mode="edge"),
    "split": split,
    "slice": lambda xp, v, n: v[: n - 1],
    "step": lambda xp, v, n: v[::n],
    "roll": lambda xp, v, n: xp.roll(v, n),
    "join": lambda xp, v, n: xp.concatenate([v[:n], xp.ones(n), v[n:] ** 2]),
    "through floats": lambda xp, v, n: v[: xp.ceil(n / 2).astype("int64")],
    "mask of a range": lambda xp, v, n: v[xp.arange(12) % n < 1],
    "indices": lambda xp, v, n: v[:9].reshape((3, 3))[xp.tril_indices(n)],
    "convolve valid": lambda xp, v, n: convolve(xp, v, v[:n], "valid"),
    "convolve full": lambda xp, v, n: convolve(xp, v[:n], v, "full"),
    "stretched": lambda xp, v, n: v[: n - 1] * v[:2],
}


def assert_like_numpy(build, reference):
    out = build(v, n)
    function = compiled([v, n], [out, pt.grad((out**2).sum(), v)])
    for count in (3, 2):
        value, gradient = function(V, count)
        assert_allclose(value, reference(V, count), strict=True)
        expected = finite_differences(lambda v, n: (reference(v, int(n)) ** 2).sum(), (V, count), 0)
        assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("case", CASES)
def test_value_and_gradient_are_right(case):
    assert_like_numpy(lambda v, n: CASES[case](pt, v, n), lambda v, n: CASES[case](np, v, n))


def in_scan(body, v, n):
    rows = pt.stack([v, 2 * v])
    return pytensor.scan(body, [rows], non_sequences=[n], return_updates=False)[1]


def in_loop(body, v, n):
    step = lambda i, total: (i + 1, total + body(v, n))  # noqa: E731
    start = (0, pt.zeros_like(body(v, n)))
    return while_loop(lambda i, total: i < 1, step, start, max_steps=2)[1]


def in_op(body, v, n):
    a, b = v.type(), n.type()
    return OpFromGraph([a, b], [body(a, b)], inline=False)(v, n)


PLACES = {
    "scan": lambda body, v, n: in_scan(body, v / 2, n),
    "op": in_op,
    "op in scan": lambda body, v, n: in_scan(lambda v, n: in_op(body, v, n), v / 2, n),
    "ifelse": lambda body, v, n: ifelse(v[0] > 0, body(v, n), -body(2 * v, n)),
    "cond": lambda body, v, n: cond(v[0] > 0, lambda v: body(v, n), lambda v: -body(v, n), v),
    "while_loop": in_loop,
    "vmap": lambda body, v, n: vmap(body, (0, None))(pt.stack([v, 2 * v]), n)[0],
    "vectorize": lambda body, v, n: vectorize_graph(body(v, n), {v: pt.stack([v, 2 * v])})[0],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("case", ["arange", "reshape", "join", "convolve valid"])
def test_integer_input_decides_a_length_in_an_inner_graph(place, case):
    body = lambda v, n: CASES[case](pt, v, n)  # noqa: E731
    assert_like_numpy(lambda v, n: PLACES[place](body, v, n), lambda v, n: CASES[case](np, v, n))


@pytest.mark.parametrize("case", ["zeros", "tile", "slice", "stretched"])
def test_general_graph_takes_lengths_from_integer_inputs(case):
    pytensor_bcast.enable(specialize=False)
    test_value_and_gradient_are_right(case)


@pytest.mark.parametrize("last_only", [False, True])
def test_integer_input_decides_the_number_of_steps(last_only):
    def build(v, n):
        path = pytensor.scan(lambda s, v: s * v, None, [v], [v], n_steps=n, return_updates=False)
        return path[-1] if last_only else path

    def reference(v, n):
        path = v ** np.arange(2, n + 2)[:, None]
        return path[-1] if last_only else path

    assert_like_numpy(build, reference)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_integer_input_decides_the_size_of_a_draw():
    shape = pt.tensor("shape", shape=(2,), dtype="int64")
    draws = [
        pt.random.normal(v[0], 1e-9, size=(n + 1, 2)),
        pt.random.lognormal(size=shape),
        pt.random.permutation(n),
        pt.random.choice(v, size=n, replace=False),
    ]
    function = compiled([v, n, shape], draws)
    for count in (2, 4):
        normal, lognormal, order, chosen = function(V, count, [count, 3])
        assert_allclose(normal, np.full((count + 1, 2), V[0]), atol=1e-6, strict=True)
        assert lognormal.shape == (count, 3)
        assert sorted(order) == list(range(count))
        assert len({*np.asarray(chosen)} & {*V}) == count


def test_only_a_new_length_compiles(compilations):
    function = compiled([v, n, k], pt.tile(v, n) * v[k] + k)
    function(V, 2, 0)
    function(V, 3, 0)
    compilations.clear()
    for count, index in [(2, 1), (3, 5), (2, 7)]:
        assert_allclose(function(V, count, index), np.tile(V, count) * V[index] + index)
    assert not compilations
    function(V, 4, 0)
    assert compilations


def test_what_stock_traces_stays_traced(compilations):
    positive = Assert("positive")(v.shape[0], (v > 0).all())
    outputs = [pt.eye(3, 3, k), pt.unravel_index(5, pt.stack([4, k + 2]))[0], pt.ones(positive)]
    function = compiled([v, k], outputs)
    function(V, 0)
    compilations.clear()
    results = function(V, 1)
    assert not compilations
    for result, expected in zip(results, [np.eye(3, k=1), 1, np.ones(12)], strict=True):
        assert_allclose(result, expected)


def test_new_value_of_a_shared_length_is_used():
    size, mask = pytensor.shared(2), pytensor.shared(V > 2)
    function = compiled([v], [pt.ones(size), v[mask], pt.unique(mask.astype("int64"))])
    for count, chosen in [(2, V > 2), (3, V > 9)]:
        size.set_value(count)
        mask.set_value(chosen)
        for result, expected in zip(
            function(V), [np.ones(count), V[chosen], np.unique(chosen)], strict=True
        ):
            assert_allclose(result, expected)


def test_updated_counter_can_decide_a_length():
    size = pytensor.shared(1)
    function = compiled([], pt.arange(size), updates={size: size + 1})
    assert [function().tolist() for _ in range(3)] == [[0], [0, 1], [0, 1, 2]]


def test_old_traces_are_dropped():
    function = compiled([n], pt.zeros(n))
    function(0)
    [first] = map(weakref.ref, function.vm.jit_fn._jitted.values())
    for count in range(1, MAX_TRACES + 1):
        assert function(count).shape == (count,)
    gc.collect()
    assert first() is None
    assert function(0).shape == (0,)


def test_a_mismatch_is_found_before_any_update(specialize):
    total = pytensor.shared(0.0)
    function = compiled([v, n], pt.ones(n) * v, updates={total: total + 1})
    with pytest.raises(BroadcastError, match=r"length 5.*length 12|length 12.*length 5"):
        function(V, 5)
    assert total.get_value() == 0
    assert_allclose(function(V, 1), V)


WINDOWS = {
    "plain": lambda x, i: x[i : i + 3],
    "pages": lambda x, i: x[i * 3 : (i + 1) * 3],
    "around": lambda x, i: x[i - 1 : i + 2],
    "from the end": lambda x, i: x[-i - 4 : -i - 1],
    "strided": lambda x, i: x[i : i + 5 : 2],
    "two axes": lambda x, i: x.reshape((3, 4))[i - 1 : i, i - 1 : i + 1],
}


@pytest.mark.parametrize("case", WINDOWS)
def test_a_moving_slice_stays_traced(case, compilations):
    window = WINDOWS[case]
    function = compiled([v, k], [window(v, k).mean(), pt.grad((window(v, k) ** 2).sum(), v)])
    function(V, 1)
    compilations.clear()
    for start in (2, 3):
        mean, gradient = function(V, start)
        assert not compilations
        assert_allclose(mean, window(V, start).mean())
        assert_allclose(gradient, 2 * V * np.isin(V, window(V, start)))


@pytest.mark.parametrize("start", [-13, -3, -2, 10, 12])
def test_a_moving_slice_is_never_shifted(start):
    function = compiled([v, k], v[k : k + 3])
    with pytest.raises(Exception, match="reaches past the ends"):
        np.asarray(function(V, start))


@pytest.mark.parametrize("how", ["vmap", "vectorize", "scan"])
@pytest.mark.parametrize("case", ["plain", "pages", "around"])
def test_moving_slice_can_be_vectorised(how, case):
    window, starts = WINDOWS[case], pt.lvector("starts")
    if how == "vmap":
        out = vmap(window, (None, 0))(v, starts)
    elif how == "vectorize":
        out = vectorize_graph(window(v, k), {k: starts})
    else:
        out = pytensor.scan(lambda i, v: window(v, i), starts, None, v, return_updates=False)
    value, gradient = compiled([v, starts], [out, pt.grad(out.sum(), v)])(V, [1, 3, 1])
    expected = np.stack([window(V, i) for i in (1, 3, 1)])
    assert_allclose(value, expected, strict=True)
    assert_allclose(gradient, [(expected == each).sum() for each in V])


def test_moving_slice_takes_its_length_from_an_input(compilations):
    function = compiled([v, n, k], v[k * n : (k + 1) * n].inc(1.0))
    function(V, 4, 0)
    compilations.clear()
    result = function(V, 4, 2)
    assert not compilations
    assert_allclose(result, V + (np.arange(12) >= 8))


labels = pt.lvector("labels")
DATA_DEPENDENT = {
    "compress": lambda: v[v > 1],
    "nonzero": lambda: pt.nonzero(labels)[0],
    "unique": lambda: pt.unique(v),
    "bincount": lambda: pt.bincount(labels),
    "arange": lambda: pt.arange(v.sum()),
    "slice of fixed length": lambda: v[: v.argmax()],
}


@pytest.mark.parametrize("advice", DATA_DEPENDENT)
def test_data_dependent_length_raises_with_advice(advice):
    with pytest.raises(NotImplementedError) as caught:
        compiled([v, labels], DATA_DEPENDENT[advice]())(V, [1, 2])
    assert advice in str(caught.value).partition("Use a fixed size")[2].splitlines()[0]
    assert f'"{advice}": lambda' in str(caught.value)


def test_length_that_changes_in_a_scan_raises():
    out = pytensor.scan(lambda i, v: v[:i].sum(), labels, None, v, return_updates=False)
    with pytest.raises(NotImplementedError, match="Use a fixed size"):
        compiled([v, labels], out)(V, [1, 2])


@pytest.mark.parametrize("stretching", [False, True])
def test_jit_fn_keeps_lengths_concrete(stretching):
    size = pytensor.shared(2)
    out = (pt.tile(v, size) * (v[: size - 1] if stretching else 1)).sum()
    jit_fn, scale = compiled([v], out).vm.jit_fn, V[0] if stretching else 1
    assert_allclose(jit_fn(V, np.array(2))[0], 2 * V.sum() * scale)
    traced = jax.jit(lambda v, size: jit_fn._fun(v, size)[0])
    assert_allclose(traced(V, 2), 2 * V.sum() * scale)
    with pytest.raises(Exception, match="decides a length"):
        np.asarray(traced(V, 3))


def test_copies_and_pickles_keep_lengths_concrete(specialize):
    function = compiled([v, n], [pt.arange(n) * v[:n], pt.tile(v, n)[: 2 * n]])
    with stock():
        others = [function.copy(), pickle.loads(pickle.dumps(function))]
        for other in others:
            assert_allclose(other(V, 3)[0], np.arange(3) * V[:3])


def test_a_graph_that_stock_runs_is_left_alone():
    def counts():
        out = pt.zeros((m.shape[0] + 1, 2)).sum() + m.reshape((-1,))[k] + pt.arange(m.shape[1])
        return op_counts(compiled([m, k], out).maker.fgraph)

    with stock():
        expected = counts()
    assert counts() == expected
