"""What a library gets from `rewrite_graph`: stock's graph, wherever that is sound."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor as ptx
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import optdb
from pytensor.graph.basic import equal_computations
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import (
    EquilibriumGraphRewriter,
    GraphRewriter,
    MergeOptimizer,
    SequentialGraphRewriter,
    in2out,
    out2in,
)
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.rewriting.basic import constant_folding
from pytensor.tensor.rewriting.math import local_mul_canonizer
from pytensor.xtensor import vectorization

import pytensor_bcast
from pytensor_bcast.compat import ifelse
from pytensor_bcast.rewrites.editor import Editor
from tests.graphs import all_nodes, op_counts, stock
from tests.modes import LAZY, PY

x, y, z = pt.vectors("x", "y", "z")
m, flag, n = pt.matrix("m"), pt.scalar("flag", dtype="bool"), pt.lscalar("n")
X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])

QUERIES = [("canonicalize",), ("canonicalize", "stabilize"), ("ShapeOpt", "canonicalize")]


def ours(outputs):
    nodes = all_nodes(FunctionGraph(outputs=outputs, clone=True))
    return {
        type(n.op).__name__ for n in nodes if type(n.op).__module__.startswith("pytensor_bcast")
    }


def evaluate(out, values):
    return pytensor.function(list(values), out, mode=LAZY, on_unused_input="ignore")(
        *values.values()
    )


def scanned():
    return pytensor.scan(lambda row, s, x: s * x + row, [m], [y], [x], return_updates=False)


def wrapped():
    a, b = pt.vectors("a", "b")
    return OpFromGraph([a, b], [pt.exp(a) * b])(x * z, y)


def named():
    return ptx.as_xtensor(x, dims=("city",)) + ptx.as_xtensor(y, dims=("city",))


UNDROPPED = {
    "product": lambda: x * y,
    "chain": lambda: pt.exp(x * y) + pt.log(z) * x,
    "reused": lambda: (t := pt.tanh(x + y)).sum() + t * z,
    "static": lambda: x * y * np.arange(3.0),
    "padded": lambda: (m * x).T + y,
    "stabilised": lambda: pt.log(1 + pt.exp(x * y)) * z,
    "log softmax": lambda: pt.log(pt.exp(x) / pt.exp(x).sum()) * y,
    "log sum": lambda: pt.log(pt.exp(m).sum(0)) * y,
    "shared product": lambda: (x * y * z).sum() + (x * y).sum(),
    "shared, padded": lambda: (m * pt.log(pt.exp(x)[None])).sum() + pt.exp(x).sum(),
    "sums": lambda: (x * y).sum() + (y * z).sum(),
    "matmul": lambda: (m @ x + y) * z,
    "batched": lambda: pt.linalg.solve(m[:, None, None], (x * y)[:, None], b_ndim=1),
    "written": lambda: m[0].inc(x * y),
    "index arrays": lambda: m[x.astype("int64"), y.astype("int64")],
    "mask": lambda: x[x > 0] * y,
    "draw": lambda: pt.random.normal(x * y, z),
    "sized draw": lambda: pt.random.normal(x, y, size=(n,)) * z,
    "static draw": lambda: pt.random.normal(x * y, z, size=(3,)),
    "branches": lambda: ifelse(flag, (x * y).sum(), (y * z).sum()),
    "scan": scanned,
    "inner graph": wrapped,
    "xtensor": named,
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("include", QUERIES, ids="+".join)
@pytest.mark.parametrize("case", UNDROPPED)
def test_the_result_has_stocks_ops(case, include):
    def counts():
        out = rewrite_graph(UNDROPPED[case](), include=include)
        return op_counts(FunctionGraph(outputs=[out], clone=True))

    with stock():
        expected = counts()
    assert counts() == expected


DROPPED = {
    "cancelled": (lambda xp, x, y: xp.exp(x * y / y), {"BroadcastTo"}),
    "times zero": (lambda xp, x, y: (x + 0 * y).sum(), {"BroadcastTo"}),
    "only checked": (lambda xp, x, y: (x * y).sum() * 0, {"Checked"}),
    "indexed": (lambda xp, x, y: (x + y)[2], {"BroadcastTo"}),
    "made up for": (lambda xp, x, y: xp.sin(x * y / y) + y, set()),
}


@pytest.mark.parametrize("case", DROPPED)
def test_broadcast_stays_when_a_rewrite_drops_its_operand(case, specialize):
    build, kept = DROPPED[case]
    out = rewrite_graph(build(pt, x, y))
    assert ours([out]) & {"BroadcastTo", "Checked"} == kept
    for a, b in [(X, Y), (Y, X), (Y, Y)]:
        np.testing.assert_allclose(evaluate(out, {x: a, y: b}), build(np, a, b), strict=True)
    with pytest.raises(ValueError, match="do not broadcast"):
        evaluate(out, {x: Y[:2], y: Y})


def test_a_check_in_one_branch_is_not_made_by_the_other():
    out = rewrite_graph(ifelse(flag, (x * y).sum() * 0, (x * y).prod()))
    with pytest.raises(ValueError, match="do not broadcast"):
        evaluate(out, {flag: True, x: Y[:2], y: Y})


def test_an_assumption_stays():
    out = rewrite_graph(pytensor_bcast.assume_same_length(x, y)[0] * y)
    with pytest.raises(ValueError, match="assume_same_length"):
        evaluate(out, {x: X, y: Y})


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_variables_keep_their_identity():
    mean = x * y
    draw = pt.random.normal(mean * 1, z)
    shifted = pt.exp(draw) + z
    out = rewrite_graph(shifted * y)
    assert {mean, draw, shifted} <= set(ancestors([out]))
    fixed = clone_replace(out, {draw: pt.zeros_like(z)})
    np.testing.assert_allclose(evaluate(fixed, {z: Y, y: X}), 2 + 2 * Y)


def test_a_variable_that_is_held_keeps_its_value():
    held = pt.sin(x * y / y)
    rewrite_graph(held + y)
    np.testing.assert_allclose(evaluate(held, {x: X, y: Y}), np.sin([2.0] * 3))


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("part", [slice(None), slice(1, None)])
def test_no_length_is_read_from_an_unrelated_draw(part):
    draw = pt.random.normal(size=(n,))
    ones = pt.cumsum(pt.ones(n))[part]
    for order in (1, -1):
        _, out = rewrite_graph([pt.exp(draw[part]), x * ones / ones][::order], clone=True)[::order]
        assert not any(
            isinstance(v.type, type(draw.owner.inputs[0].type)) for v in ancestors([out])
        )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_checks_do_not_hide_a_draw():
    out = rewrite_graph(pt.random.normal((x * y).sum() * 0))
    assert out.owner.op.name == "normal"
    with pytest.raises(ValueError, match="do not broadcast"):
        evaluate(out, {x: Y[:2], y: Y})


@pytest.mark.parametrize("include", QUERIES, ids="+".join)
def test_the_result_can_be_vectorised(include):
    out = vectorize_graph(rewrite_graph(x * y / y, include=include), {x: m})
    result = evaluate(out, {m: np.array([[1.0], [2.0]]), y: Y})
    np.testing.assert_allclose(result, [[1] * 3, [2] * 3])


@pytest.mark.skipif(not hasattr(vectorization, "vectorize_graph"), reason="not in this release")
def test_an_xtensor_result_can_be_vectorised():
    a, b = (ptx.xtensor(name, dims=("city",)) for name in "ab")
    draws = ptx.xtensor("draws", dims=("draw", "city"))
    out = rewrite_graph(a + b, include=("canonicalize", "ShapeOpt"))
    out = vectorization.vectorize_graph(out, {a: draws})
    np.testing.assert_allclose(evaluate(out, {draws: np.ones((2, 3)), b: Y}), [Y + 1] * 2)


def test_query_of_optdb_keeps_broadcasts():
    fgraph = FunctionGraph([x, y], [pt.exp(x * y) * 1], clone=False)
    optdb.query("+canonicalize").rewrite(fgraph)
    assert equal_computations(fgraph.outputs, [pt.exp(x * y)])


def test_a_modes_rewriter_leaves_the_graph_ready_to_link():
    fgraph = FunctionGraph([x, y], [x * y])
    LAZY.excluding("inplace").optimizer.rewrite(fgraph)
    assert "BroadcastTo" in ours(fgraph.outputs)


def test_a_length_that_only_an_inner_graph_computes():
    a, v, u = pt.matrix("a"), pt.vector("v"), pt.vector("u")
    kept = u[u > 0]
    out = OpFromGraph([a, v], [a[:, 1:] @ v])(m, kept) * kept * y
    values = {m: np.ones((2, 3)), u: np.array([1.0, -1.0, 2.0]), y: X}
    np.testing.assert_allclose(evaluate(rewrite_graph(out), values), [6, 12])


def test_an_inner_graph_that_many_nodes_share_is_edited_once(monkeypatch):
    op = OpFromGraph([x, y], [x * y])
    for _ in range(8):
        op = OpFromGraph([x, y], [op(op(x, y), y)])
    runs, run = [], Editor.run
    monkeypatch.setattr(Editor, "run", lambda self: runs.append(self) or run(self))
    out = rewrite_graph(op(x, y))
    assert 0 < len(runs) < 2**7
    assert out.owner.op is op


class SeesProducts(GraphRewriter):
    """Notes the Ops that a rewriter of the caller's own is given."""

    def apply(self, fgraph):
        self.seen = {type(node.op) for node in fgraph.apply_nodes}


def _canonicalize():
    return optdb["canonicalize"].query("+fast_run")


def _query():
    return optdb.query(RewriteDatabaseQuery(["canonicalize"]))


def _appended():
    query = _query()
    query.append(MergeOptimizer())
    return query


REWRITERS = {
    "inner_database": _canonicalize,
    "appended": _appended,
    "added": lambda: SequentialGraphRewriter([MergeOptimizer(), *_query()]),
    "nested": lambda: SequentialGraphRewriter(SeesProducts(), SequentialGraphRewriter([_query()])),
    "walk": lambda: in2out(local_mul_canonizer),
    "group": lambda: out2in(local_mul_canonizer, constant_folding),
    "equilibrium": lambda: EquilibriumGraphRewriter([local_mul_canonizer], max_use_ratio=10),
}


@pytest.mark.parametrize("method", ["rewrite", "apply", "__call__"])
@pytest.mark.parametrize("name", REWRITERS)
def test_stock_rewriter_keeps_a_broadcast_however_it_is_combined(name, method):
    x, y = pt.vectors("x", "y")
    fgraph, rewriter = FunctionGraph([x, y], [x * y / y], clone=False), REWRITERS[name]()
    if method == "apply":
        rewriter.add_requirements(fgraph)
    getattr(rewriter, method)(fgraph)
    assert not any(node.op == pt.true_div for node in fgraph.apply_nodes)
    assert fgraph.outputs[0].eval({x: [2.0], y: [3.0, 5.0, 7.0]}, mode=PY).tolist() == [2, 2, 2]


def test_own_rewriter_beside_stocks_sees_no_broadcast():
    x, y = pt.vectors("x", "y")
    own = SeesProducts()
    SequentialGraphRewriter(_query(), own, _query()).rewrite(FunctionGraph([x, y], [x * y]))
    assert own.seen == {type(pt.mul)}
