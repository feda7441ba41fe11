"""Each kind of operation that the compiler fuses matches NumPy, for any number of rows."""

from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special

import pytensor_bcast
from tests.compiler.compiling import accelerated, foreign_ops, kernels

#: Fewer rows than SIMD lanes, whole vectors, a remainder, and several blocks of partial sums.
ROWS = (37, 0, 1, 3, 32, 2100)


def _added(x, index, y):
    x = np.array(x)
    np.add.at(x, index, y)
    return x


def _set(x, index, y):
    x = np.array(x)
    x[index] = y
    return x


NUMPY = SimpleNamespace(
    **{name: getattr(special, name) for name in ("softmax", "logsumexp", "log_softmax")},
    added=_added,
    set=_set,
    np=np,
)
PYTENSOR = SimpleNamespace(
    softmax=pt.special.softmax,
    log_softmax=pt.special.log_softmax,
    logsumexp=pt.logsumexp,
    added=lambda x, index, y: x[index].inc(y),
    set=lambda x, index, y: x[index].set(y),
    np=pt,
)

# Each argument is written as dtype:shape, with "f" for float64, "h" for float32, "b" for
# booleans, or "i" for integers from -3 to 2. "n" is the number of rows.
CASES = {
    "several sums": (
        "f:n f:n f",
        lambda m, x, y, a: [(r := y - a * m.np.exp(x)).sum(), (r * x).sum(), (r > 0).all(), r],
    ),
    "other reductions": (
        "f:n i:n",
        lambda m, x, i: [(1 + m.np.sin(x) / 9).prod(), (x * i > 2).any(), (x > i).sum()],
    ),
    "float32": ("h:n h:n", lambda m, x, y: [(t := m.np.tanh(x) * y).sum(), t]),
    "mixed types": (
        "h:n i:n b:n f:n",
        lambda m, x, i, b, y: [
            m.np.where(b, m.np.exp(x), y) + abs(i),
            ~b | (i * i - 1 > x),
            -i & 6,
        ],
    ),
    "rounding and signs": (
        "f:n f:n",
        lambda m, x, y: [
            m.np.floor(x) + 3 * m.np.ceil(y) + 9 * m.np.trunc(x) + 27 * m.np.sign(y),
            m.np.clip(x, -1, abs(y)) + m.np.maximum(x, y) * m.np.minimum(x, 0) + x**5,
            m.np.arctan2(x, y) + m.np.arcsinh(x) + m.np.sqrt(abs(y)) + m.np.cos(x),
        ],
    ),
    "gather and scatter": (
        "f:3 i:n f:n",
        lambda m, a, i, y: [(e := m.np.exp(a[i]) - y).sum(), m.added(a, i, e)],
    ),
    "rows of a table": (
        "f:3,5 i:n f:n,5",
        lambda m, a, i, x: [m.added(a, i, m.np.tanh((a[i] * x).sum(-1))[:, None] * x)],
    ),
    "two scatters": (
        "f:3 i:n i:n",
        lambda m, a, i, j: [m.added(m.added(a, i, e := m.np.tanh(a[i] - a[j])), j, -e)],
    ),
    "two indices": (
        "f:3,4 i:n i:n",
        lambda m, a, i, j: [m.added(a, (j, i), m.np.exp(a[i, j]))],
    ),
    "regression": (
        "f:n,7 f:7,3 f:n",
        lambda m, x, w, y: [x.T @ (t := m.np.tanh(x @ w) * y[:, None]), t, t.sum(0)],
    ),
    "softmax": (
        "f:n,3 i:n",
        lambda m, x, i: [
            m.log_softmax(x, axis=1)[m.np.arange(x.shape[0]), i],
            m.added(m.softmax(x, axis=1), (m.np.arange(x.shape[0]), i), 1.0),
            m.set(m.softmax(x, axis=1), (m.np.arange(x.shape[0]), i), 0.0),
        ],
    ),
    "rows last": (
        "f:3,n f:3",
        lambda m, x, a: [m.logsumexp(x * a[:, None], axis=0), m.np.exp(x).max(0)],
    ),
    "slices and joins": (
        "f:n,4",
        lambda m, x: [
            m.np.concatenate([(e := m.np.exp(x))[:, 1:] - e[:, :-1], e[:, :2]], axis=1),
            m.np.stack([e[:, 0] * e[:, -1], e[:, 2]], axis=1),
            m.added(e, (slice(None), slice(1, 3)), e[:, 2:]),
            m.set(e, (slice(None), 1), e[:, 0]),
        ],
    ),
    "small matrices": (
        "f:n,2,3 f:n,3,3",
        lambda m, a, b: [m.np.exp(p := a @ b @ a.transpose(0, 2, 1)) + p.transpose(0, 2, 1)],
    ),
    "two stages": (
        "f:n f:n",
        lambda m, x, y: [((e := m.np.exp(x)) / (1 + e.sum()) * m.np.cos(y) + e).sum()],
    ),
    "around a cumulative sum": (
        "f:n",
        lambda m, x: [(e := m.np.exp(x / 9)) * m.np.sin(m.np.cumsum(e) / 99)],
    ),
    "long rows": (
        "f:n,300 f:300",
        lambda m, x, a: [(t := m.np.tanh(x + a)).sum(0), t.sum(1), t.sum(), t.max(1), t],
    ),
    "three axes": (
        "f:n,5,40 f:n,1,40",
        lambda m, x, y: [(t := m.np.sin(x * y)).sum((0, 2)), t.sum(1), (t > 0).any(0), t],
    ),
    "outer": ("f:n", lambda m, x: [m.np.cos(x[:40, None] - x[None, :40] * 2).sum(0)]),
}
DTYPES = {"f": "float64", "h": "float32", "b": "bool", "i": "int32"}


def parsed(text):
    for kind, _, lengths in (word.partition(":") for word in text.split()):
        yield DTYPES[kind], [None if n == "n" else int(n) for n in lengths.split(",") if n]


def values(text, rows, rng):
    for dtype, shape in parsed(text):
        shape = [rows if n is None else n for n in shape]
        drawn = rng.integers(-3, 3, shape) if dtype == "int32" else rng.normal(size=shape)
        yield np.asarray(drawn > 0 if dtype == "bool" else drawn, dtype)


def layouts(arrays):
    """Yield the same values in C order, in Fortran order, and with negative, non-unit strides."""
    yield arrays
    yield [np.array(x, order="F") for x in arrays]
    yield [np.flip(np.flip(x).repeat(2, -1)[..., ::2]) if x.ndim else x for x in arrays]


def check(function, source, arguments):
    kept = [x.copy() for x in arguments]
    for result, expected in zip(function(*arguments), source(NUMPY, *kept), strict=True):
        tolerance = 1e-4 if any(x.dtype == "float32" for x in kept) else 1e-11
        assert result.shape == np.shape(expected)
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    for argument, before in zip(arguments, kept, strict=True):
        np.testing.assert_array_equal(argument, before)


@pytest.mark.parametrize("name", CASES)
def test_loop_matches_numpy(name):
    text, source = CASES[name]
    inputs = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in parsed(text)]
    function, rng = accelerated(inputs, source(PYTENSOR, *inputs)), np.random.default_rng(0)
    for rows in ROWS:
        check(function, source, list(values(text, rows, rng)))
    assert not foreign_ops(function)


@pytest.mark.parametrize("name", ["several sums", "rows of a table", "small matrices"])
def test_loop_accepts_any_strides(name):
    text, source = CASES[name]
    inputs = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in parsed(text)]
    function = accelerated(inputs, source(PYTENSOR, *inputs))
    for arguments in layouts(list(values(text, 37, np.random.default_rng(0)))):
        check(function, source, arguments)


@pytest.mark.parametrize(
    "name", ["several sums", "gather and scatter", "regression", "softmax", "slices and joins"]
)
def test_the_whole_graph_fuses_into_one_loop(name):
    text, source = CASES[name]
    inputs = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in parsed(text)]
    function = accelerated(inputs, source(PYTENSOR, *inputs))
    function(*values(text, 300, np.random.default_rng(0)))
    assert sum(not isinstance(kernel.steps[0].rows[-1], int) for kernel in kernels(function)) == 1


def gaussian(m, x, mu, sigma):
    z = (x - mu) / sigma
    return [(-(z**2) / 2 - m.np.log(sigma)).sum()]


@pytest.mark.parametrize("specialize", [True, False], ids=["specialised", "general"])
def test_stretched_operands_and_their_gradients(specialize):
    inputs = pt.matrices("x", "mu", "sigma")
    [cost] = gaussian(PYTENSOR, *inputs)
    function = accelerated(inputs, [cost, *pt.grad(cost, inputs[1:])], specialize=specialize)
    rng = np.random.default_rng(0)
    shapes = [[(40, 50), (1, 50), (40, 1)], [(41, 3), (1, 3), (41, 1)]]
    shapes += [] if specialize else [[(3, 41), (3, 1), (1, 1)], [(1, 1), (0, 20), (1, 20)]]
    for x, mu, sigma in ([rng.uniform(1, 2, shape) for shape in each] for each in shapes):
        z = (x - mu) / sigma
        terms = [(z / sigma, mu), ((z**2 - 1) / sigma, sigma)]
        expected = gaussian(NUMPY, x, mu, sigma) + [
            term.sum(tuple(np.flatnonzero(np.equal(v.shape, 1))), keepdims=True)
            for term, v in terms
        ]
        for result, wanted in zip(function(x, mu, sigma), expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-12, strict=True)


def test_nan_and_infinity_propagate_through_reductions():
    x = pt.vector("x")
    e = pt.exp(x)
    function = accelerated([x], [e.max(), (-e).min(), e.sum(), pt.switch(pt.isnan(e), 0, e).sum()])
    for position in (0, 17, 36):
        given = np.zeros(37)
        given[position] = np.nan
        np.testing.assert_array_equal(function(given), [np.nan, np.nan, np.nan, 36])
        given[position] = np.inf
        np.testing.assert_array_equal(function(given), [np.inf, -np.inf, np.inf, np.inf])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_sum_is_more_accurate_than_adding_in_order(dtype):
    x = pt.vector("x", dtype=dtype)
    function = accelerated([x], abs(x * x - 1).sum())
    given = np.full(10**6, 0.1, dtype)
    terms = abs(given * given - 1)
    exact = float(terms[0]) * 10**6
    assert abs(function(given) - exact) <= 128 * np.finfo(dtype).eps * exact
    assert abs(np.cumsum(terms)[-1] - exact) > 1000 * np.finfo(dtype).eps * exact


@pytest.mark.parametrize("name", ["gather and scatter", "softmax"])
@pytest.mark.parametrize("bad", [3, -4])
def test_an_index_out_of_range_raises(name, bad):
    text, source = CASES[name]
    inputs = [pt.tensor(dtype=dtype, shape=shape) for dtype, shape in parsed(text)]
    function = accelerated(inputs, source(PYTENSOR, *inputs))
    arguments = list(values(text, 37, np.random.default_rng(0)))
    arguments[1][-1] = bad
    with pytest.raises(IndexError, match="out of bounds"):
        function(*arguments)


def test_the_loop_checks_the_lengths_of_a_fused_product():
    x, w = pt.tensor("x", shape=(None, 3)), pt.vector("w")
    function = accelerated([x, w], pt.exp(x @ w).sum())
    assert function(np.zeros((40, 3)), np.ones(3)) == 40
    with pytest.raises(ValueError, match=r"\b3\b.*\b4\b|\b4\b.*\b3\b"):
        function(np.zeros((40, 3)), np.ones(4))


def test_indexing_with_a_shorter_arange_reads_only_those_rows():
    x, i = pt.tensor("x", shape=(None, 3)), pt.lvector("i")
    function = accelerated([x, i], pt.exp(x)[pt.arange(i.shape[0]), i].sum())
    given = np.random.default_rng(0).normal(size=(50, 3))
    np.testing.assert_allclose(function(given, [2] * 40), np.exp(given[:40, 2]).sum())


UNARY = "negative abs sign square floor ceil trunc isnan isinf invert sqrt exp tan reciprocal"
BINARY = "add subtract multiply divide maximum minimum less greater_equal equal not_equal"
BINARY += " bitwise_and bitwise_or bitwise_xor"
NAMES = {"negative": "neg", "subtract": "sub", "multiply": "mul", "divide": "true_div"}
NAMES |= {"less": "lt", "greater_equal": "ge", "equal": "eq", "not_equal": "neq"}


@pytest.mark.parametrize(
    "dtypes", ["bool bool", "int8 uint8", "uint32 int16", "int64 float32", "float32 float64"]
)
def test_each_scalar_function_matches_numpy_on_mixed_dtypes(dtypes):
    edges = [0, 1, -1, 2, -3, 127, -128, 2.5, -0.5, 80]
    arrays = []
    for dtype, pattern in zip(dtypes.split(), (np.repeat, np.tile), strict=True):
        numbers = edges + ([np.nan, np.inf] if "float" in dtype else [5, 6])
        arrays.append(pattern(np.array(numbers if "float" in dtype else np.int64(numbers)), 12))
        arrays[-1] = arrays[-1].astype(dtype)
    inputs = [pt.vector(dtype=dtype) for dtype in dtypes.split()]
    outputs, expected = [], []
    for name in f"{UNARY} {BINARY}".split():
        count = 1 if name in UNARY.split() else 2
        with suppress(TypeError, NotImplementedError), np.errstate(all="ignore"):
            out = getattr(pt, NAMES.get(name, name))(*inputs[:count])
            is_float = out.dtype.startswith("float")
            wanted = getattr(np, name)(
                *(x.astype(out.dtype) if is_float else x for x in arrays[:count])
            )
            outputs.append(out)
            expected.append(wanted.astype(out.dtype))
    function = accelerated(inputs, outputs)
    assert len(outputs) >= 15
    with np.errstate(all="ignore"):
        for result, wanted, out in zip(function(*arrays), expected, outputs, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True, err_msg=str(out))


def test_a_trusted_input_of_another_type_is_converted():
    x = pt.vector("x")
    function = accelerated([x], pt.exp(x), trust_input=True)
    np.testing.assert_allclose(function(np.arange(40)), np.exp(np.arange(40)))


def test_a_long_chain_is_split_into_several_loops():
    def chain(xp, x):
        for _ in range(160):
            x = abs(x) / 2 - 1
        return xp.exp(x)

    x = pt.tensor("x", shape=(None, 3))
    function = accelerated([x], chain(pt, x).sum(1))
    given = np.random.default_rng(0).normal(size=(40, 3)) * 2.0**160
    np.testing.assert_allclose(function(given), chain(np, given).sum(1))
    assert len(kernels(function)) == 2


def test_an_axis_that_a_later_dimshuffle_drops_has_length_1():
    x, y = pytensor.shared(np.ones((40, 1))), pt.vector("y")
    out = pt.exp(pt.sin(x).dimshuffle(0)) + pt.cos(y)
    function = accelerated([y], out, specialize=False)
    np.testing.assert_allclose(function(np.zeros(40)), np.full(40, np.exp(np.sin(1)) + 1))


@pytest.mark.parametrize("shape", [(40, 1), (40, 4), (1, 4)])
def test_slice_of_an_open_broadcast(shape):
    pytensor_bcast.enable(accelerate=True, specialize=False)
    m, values = pt.matrix("m"), np.random.default_rng(0).normal(size=shape)
    wide, expected = pt.broadcast_to(pt.exp(m), (40, 4)), np.broadcast_to(np.exp(values), (40, 4))
    outputs = [pt.log1p(wide[:, 1:]).sum(), pt.log1p(wide[:, 2]).sum()]
    found = pytensor.function([m], outputs, mode="NUMBA")(values)
    np.testing.assert_allclose(found, [np.log1p(expected[:, i]).sum() for i in (np.s_[1:], 2)])
