"""The guard agrees with the graph: on integer arithmetic, on lengths of 1, and in branches."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor import sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.rewriting.basic import NodeRewriter
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.basic import infer_shape_db, infer_static_shape

from pytensor_bcast.analysis import walk
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.compat import ifelse
from pytensor_bcast.patches.shapes import SOUND_REWRITES
from pytensor_bcast.rewrites.builder import Builder
from pytensor_bcast.rewrites.explicit import make_explicit
from tests.graphs import op_classes, op_counts, stock
from tests.modes import LAZY, PY, C

x, y, v, w = pt.vectors("x", "y", "v", "w")
m, k = pt.matrix("m"), pt.lscalar("k")
ONE, THREE = np.array([2.0]), np.array([3.0, 5.0, 7.0])


@pytest.fixture(autouse=True)
def _inner_graphs_compile_nothing():
    """Older releases link an inner graph in the default mode, whatever its function's is."""
    with pytensor.config.change_flags(mode=PY):
        yield


def compiled(inputs, outputs, mode=PY):
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


# Each gives a stop for `k`. They run on NumPy's integers too, which wrap as the graph's do.
STOPS = {
    "narrow product": (lambda n: n.astype("int32") * n.astype("int32"), [1, 2, 2**16, 2**16 + 1]),
    "int8": (lambda n: n.astype("int8") + n.astype("int8"), [1, 2, 127]),
    "unsigned": (lambda n: (n.astype("uint8") - np.uint8(2)).astype("int64"), [0, 3, 4]),
    "hash": (lambda n: (n * 1103515245 + 1) % 3, [0, 1, 2**33, 2**34, 2**35 + 1]),
    "clip": (lambda n: n.clip(1, 3), [-1, 1, 2, 9]),
}


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("case", STOPS)
def test_integers_wrap_as_in_the_graph(case, specialize):
    stop, values = STOPS[case]
    # Stock's fused Python code does not wrap.
    function = compiled([v, w, k], pt.grad((v[: stop(k)] * w).sum(), v), PY.excluding("fusion"))
    for value in values:
        n = len(np.ones(5)[: stop(np.array(value))])
        for length in {n, 1, 4 if n == 1 else n}:
            expected = np.zeros(5)
            expected[:n] = length if n == 1 else 1
            np.testing.assert_array_equal(function(np.ones(5), np.ones(length), value), expected)


@pytest.mark.parametrize(
    "scale, sizes",
    [
        (lambda n: n * 70 / 100, [2, 10, 90]),
        (lambda n: n / 49 * 49, [1, 2, 3]),
        (lambda n: (n * 6364136223846793005 + 1) % 3, [1, 2, 3]),
    ],
)
def test_what_rewrites_round_is_left_to_the_graph(scale, sizes, specialize):
    part = v[: scale(v.shape[0]).astype("int64")]
    function = compiled([v, w], [part, pt.grad((part * w).sum(), w)])
    for size in sizes:
        values = np.arange(1.0, size + 1)
        taken, total = function(values, ONE)
        np.testing.assert_array_equal(total, [taken.sum()])
        np.testing.assert_array_equal(function(values, taken)[1], taken)


@pytest.mark.parametrize("start", [pt.constant(3, dtype="int64"), k], ids=["constant", "input"])
def test_repeated_squares_stay_small(start):
    h, expected = start, np.array([3])
    for _ in range(24):
        h, expected = h * h + 1, expected * expected + 1
    out = v[: h % 3 + 1] * w
    lengths = analyse([v, w, k], [out]).symbols.lengths
    assert all(abs(n.source) < 2**63 for n in lengths if n.kind == "constant")
    result = compiled([v, w, k], out)(THREE, ONE, 3)
    np.testing.assert_array_equal(result, THREE[: expected[0] % 3 + 1] * 2)


def test_guard_computes_the_lengths_of_ranges(specialize):
    start, step = pt.lscalars("start", "step")
    function = compiled(
        [start, k, step, w],
        [pt.arange(start, k, step) * w, pt.concatenate([pt.arange(k), w]) * w[0]],
    )
    for args in itertools.product([0, 4], [-2, 0, 1, 5], [-3, 1, 2]):
        for given in (ONE, np.arange(*args) + 1.0):
            if len(given):
                np.testing.assert_array_equal(function(*args, given)[0], np.arange(*args) * given)
    gradient = compiled([v], pt.grad((pt.arange(v.shape[0] - 1) + v[1:]).sum(), v))
    for n in range(4):
        np.testing.assert_array_equal(gradient(np.ones(n)), np.arange(n) > 0)


FOLLOWED = {
    "pad": lambda: pt.pad(v, 1) * w,
    "uneven pad": lambda: pt.pad(m, ((1, 2), (0, 1))) * w,
    "diagonal": lambda: pt.diagonal(m, 1) * w,
    "clip": lambda: v[: pt.clip(k, 0, 3)] * w,
    "range": lambda: pt.arange(1, k, 2) * w,
    "einsum": lambda: pt.einsum("ij,ij,kj->ik", m, 2 * m, m.T) * w,
    "outer einsum": lambda: pt.einsum("ik,kj->ikj", m, m.T) * w,
}


@pytest.mark.parametrize("case", FOLLOWED)
def test_tracked_lengths_leave_stocks_graph(case):
    with stock():
        expected = op_counts(compiled([v, w, m, k], FOLLOWED[case]()).maker.fgraph)
    assert op_counts(compiled([v, w, m, k], FOLLOWED[case]()).maker.fgraph) <= expected


def test_static_einsum_leaves_no_blockwise():
    sizes = dict(zip("ijklmnop", (2, 3, 5, 7, 2, 3, 4, 2), strict=True))
    terms = ["oij", "imj", "mjkn", "lnk", "plk"]
    operands = [pt.tensor(shape=[sizes[label] for label in term]) for term in terms]
    function = compiled(operands, pt.einsum(f"{','.join(terms)}->op", *operands), C)
    assert "Blockwise" not in op_classes(function.maker.fgraph)


@pytest.mark.parametrize("subscripts", ["ij,ij,kj->ik", "...j,...j,jk->...k"])
def test_einsum_of_three_operands_broadcasts(subscripts, specialize):
    operands = pt.matrices(3)
    out = pt.einsum(subscripts, *operands)
    function = compiled(operands, out)
    rng = np.random.default_rng(0)
    for shapes in [[(3, 2), (1, 2), (2, 2)], [(1, 2), (3, 1), (2, 2)], [(3, 1), (3, 2), (1, 1)]]:
        args = [rng.normal(size=shape) for shape in shapes]
        np.testing.assert_allclose(function(*args), np.einsum(subscripts, *args))


# Each runs on NumPy too, and has a length of 1 that its type does not show.
HIDDEN_ONES = {
    "sliced broadcast": lambda xp, x, y, m: xp.broadcast_to(y, m.shape)[:, :1] + y,
    "sliced static broadcast": lambda xp, x, y, m: xp.broadcast_to(y, (2, 3))[:, :1] + y,
    "sliced rows": lambda xp, x, y, m: xp.broadcast_to(y, (m.shape[0], 3))[:, :1] + m,
    "nested broadcast": lambda xp, x, y, m: xp.broadcast_to(xp.ones(x.shape), y.shape),
    "broadcast to one": lambda xp, x, y, m: xp.broadcast_to(y[2:], x.shape) * y,
    "broadcast to a 1": lambda xp, x, y, m: xp.broadcast_to(y[2:], (2, 1)) * y,
    "sliced product": lambda xp, x, y, m: (m * y)[1:] * m,
    "sliced zeros": lambda xp, x, y, m: xp.where(xp.zeros(m.shape)[:, 2:], x, m),
    "reshaped": lambda xp, x, y, m: y[:1].reshape(x.shape) - y,
    "joined": lambda xp, x, y, m: xp.concatenate([y[:0], y[2:]]) / y,
    "counted": lambda xp, x, y, m: xp.broadcast_to(
        xp.ones((xp.ones(1).sum().astype("int64"),)), y.shape
    ),
}


@pytest.mark.parametrize("case", HIDDEN_ONES)
def test_a_declared_one_survives(case, specialize):
    args = ONE, THREE, np.arange(6.0).reshape(2, 3)
    result = compiled([x, y, m], HIDDEN_ONES[case](pt, x, y, m))(*args)
    np.testing.assert_allclose(result, HIDDEN_ONES[case](np, *args), strict=True)


def test_a_one_that_the_user_declares_survives(specialize):
    column = pt.specify_broadcastable(pt.broadcast_to(y, m.shape)[:, :1], 1)
    result = compiled([y, m], column + y)(THREE, np.ones((2, 3)))
    np.testing.assert_array_equal(result, [[6, 8, 10]] * 2)


def test_every_other_rewrite_of_static_shapes_is_guarded():
    assert infer_shape_db._names > SOUND_REWRITES
    for name in infer_shape_db._names:
        if isinstance(rewrite := infer_shape_db[name], NodeRewriter):
            assert ("transform" in vars(rewrite)) == (name not in SOUND_REWRITES)


@pytest.mark.parametrize(
    "build",
    [
        lambda a: a * y,
        lambda a: pt.second(y, a),
        lambda a: pt.switch(1, a, y),
        lambda a: pt.concatenate([a * y]),
        lambda a: (a * y)[:],
        lambda a: (a * y)[None].sum(0),
        lambda a: pt.specify_shape(pt.specify_shape(a * y, (None,)), (None,)),
        lambda a: pt.alloc(a, y.shape[0])[::1],
        lambda a: pytensor.raise_op.Assert()(a * y, k > 0),
        lambda a: pytensor.gradient.zero_grad(a * y),
        lambda a: pt.einsum("i,i->i", a, y),
        lambda a: pt.einsum("i,i->i", y, a),
    ],
)
def test_static_shapes_take_no_stretching_operands_length(build):
    hidden_one = pt.alloc(x[0], 1).copy()[:k]
    for operand in (hidden_one, x):
        assert infer_static_shape([build(operand).shape[0]])[1] == (None,)


@pytest.mark.parametrize("other", [lambda: x, lambda: x[x > 0]], ids=["input", "mask"])
def test_a_reshape_does_not_stretch(other, specialize):
    function = compiled([x, y], other().reshape(y.shape) * y + other())
    np.testing.assert_array_equal(function(THREE, THREE), [12, 30, 56])
    with pytest.raises(ValueError, match=r"reshape|broadcast"):
        function(ONE, THREE)


@pytest.mark.parametrize("take", [lambda a: a[v > 0], lambda a: a[1:] * w, lambda a: a[v > 0] * w])
@pytest.mark.parametrize("swapped", [False, True])
def test_no_length_is_read_from_an_untaken_branch(take, swapped, specialize):
    sides = take(v), take(m[k])
    out = ifelse(k < m.shape[0], *sides[::-1]) if swapped else ifelse(k >= m.shape[0], *sides)
    function = compiled([k, m, v, w], out * w, LAZY)
    for row, factor in [(5, 1), (0, 2)]:
        part = take(pt.as_tensor(factor * THREE))
        expected = part.eval({v: THREE, w: ONE}, mode=PY, on_unused_input="ignore") * ONE
        np.testing.assert_array_equal(function(row, [2 * THREE], THREE, ONE), expected)


def test_a_missing_input_is_named(specialize):
    with pytest.raises(MissingInputError, match=r"\(y\)"):
        compiled([x], x * y)


def test_sparse_constant_with_one_entry_compiles(specialize):
    s = sparse.as_sparse_variable(scipy.sparse.csr_matrix([[0, 2.0], [0, 0]]))
    np.testing.assert_array_equal(compiled([x, y], sparse.dot(s, x) * y)([1, 2], [3]), [12, 0])


@pytest.mark.parametrize("mode", [PY, C], ids=["py", "c"])
def test_a_dense_term_stretches_to_a_sparse_matrix(mode, specialize):
    s, dense = sparse.csr_matrix("s", dtype="float64"), np.eye(2, 3)
    function = compiled([s, m], [s + m, pt.grad((s + m).sum(), m)], mode)
    for shape in [(2, 3), (1, 3)]:
        total, gradient = function(scipy.sparse.csr_matrix(dense), np.ones(shape))
        np.testing.assert_array_equal(total, dense + 1)
        np.testing.assert_array_equal(gradient, np.full(shape, 2 / shape[0]), strict=True)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(scipy.sparse.csr_matrix(dense[:1]), dense)


def test_nested_graphs_are_not_analysed_at_each_call(monkeypatch):
    depth, op, calls = 8, OpFromGraph([x, y], [x * y]), []
    for _ in range(depth):
        op = OpFromGraph([x, y], [op(op(x, y), y)])
    for cls, name in [(walk, "_run"), (Builder, "build")]:
        method = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda self, method=method: calls.append(1) or method(self))
    make_explicit([x, y], [op(x, y)])
    assert len(calls) <= 4 * (depth + 1)


def test_calls_of_one_graph_keep_their_own_data(specialize):
    positive = OpFromGraph([x, y], [(x * y)[x * y > 0]])
    function = compiled([x, y], pt.grad((positive(x, y) * positive(-x, y)).sum(), x))
    np.testing.assert_array_equal(function([1.0, -2.0, -3.0], [1.0]), [5, -1, -1])


def test_the_core_of_a_solve_does_not_stretch(specialize):
    a, b = pt.matrix("a"), pt.vector("b")
    function = pytensor.function([a, b], [pt.linalg.solve_triangular(a, b), a * b], mode=PY)
    with pytest.raises(ValueError):
        function(np.ones((1, 1)), np.ones(3))
    np.testing.assert_allclose(function([[2.0]], [3.0])[0], [1.5])
