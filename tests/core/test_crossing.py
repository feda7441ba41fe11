"""Graphs, caches and pickles that are made on one side of the switch and used on the other."""

import json
import pickle
import re
from importlib.util import find_spec

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import clone_replace, graph_replace, rewrite_graph, vectorize_graph

import pytensor_bcast
from pytensor_bcast import disabled
from tests.core.processes import run
from tests.modes import PY

X, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def test_disable_leaves_only_what_serves_our_own_ops():
    script = "import sys; from tests.core.snapshot import main; main(sys.argv[1] == 'ours')"
    stock, ours = (json.loads(run(script, side)) for side in ("stock", "ours"))
    assert len(stock) > 10_000
    assert {path: ours.get(path) for path in stock} == stock
    # Rewrites, and entries keyed by our classes. `docs/reference/patches.md` says why they stay.
    added = [path for path in ours.keys() - stock.keys() if ours[path] != "a rewrite"]
    assert [path for path in added if not re.search(r"\[pytensor_bcast\.[\w.]+\]$", path)] == []


def test_eval_follows_the_switch():
    x, y = pt.vectors("x", "y")
    product = x * y
    for _ in range(2):
        with disabled(), pytest.raises(ValueError, match="Runtime broadcasting not allowed"):
            product.eval({x: X, y: Y}, mode=PY)
        assert product.eval({x: X, y: Y}, mode=PY).tolist() == [6, 10, 14]


def rewritten(gradient, x, y):
    return rewrite_graph(gradient), x


def vectorised(gradient, x, y):
    rows = pt.matrix("rows")
    return vectorize_graph(gradient, {x: rows})[0], rows


def both(gradient, x, y):
    return vectorised(rewrite_graph(gradient), x, y)


def mapped(gradient, x, y):
    rows = pt.matrix("rows")
    return pytensor_bcast.vmap(lambda row: graph_replace(gradient, {x: row}))(rows)[0], rows


def wrapped(gradient, x, y):
    return pytensor.OpFromGraph([x, y], [gradient])(x, y), x


def scanned(gradient, x, y):
    rows = pt.matrix("rows")
    steps = pytensor.scan(lambda row: graph_replace(gradient, {x: row}), rows, return_updates=False)
    return steps[0], rows


def frozen_rewritten(gradient, x, y):
    return wrapped(rewrite_graph(gradient), x, y)


def inlined(gradient, x, y):
    inlining = pytensor.OpFromGraph([x, y], [gradient], inline=True)(x, y)
    return rewrite_graph(inlining, include=["canonicalize", "specialize"]), x


def retyped(gradient, x, y):
    single = pt.fvector("single")
    return clone_replace(gradient, {x: single}, rebuild_strict=False), single


def compiled(gradient, x, y):
    fgraph = pytensor.function([x, y], gradient, mode=PY).maker.fgraph
    return clone_replace(fgraph.outputs[0], dict(zip(fgraph.inputs, (x, y), strict=True))), x


STEPS = [
    rewritten,
    vectorised,
    both,
    wrapped,
    scanned,
    frozen_rewritten,
    inlined,
    retyped,
    compiled,
]


def assert_refused(gradient, x, y):
    """The gradient is that of `((x + y) ** 2).sum()`."""
    function = pytensor.function([x, y], gradient, mode=PY, accept_inplace=True)
    np.testing.assert_allclose(function(np.array(Y, x.dtype, ndmin=x.ndim), Y), 4 * Y)
    with pytest.raises(ValueError, match="Import pytensor_bcast first"):
        function(np.array(X, x.dtype, ndmin=x.ndim), Y)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("step", STEPS)
def test_stock_gradient_that_changed_before_the_switch_is_strict(step, is_pickled):
    with disabled():
        x, y = pt.vectors("x", "y")
        graph = (*step(pt.grad(((x + y) ** 2).sum(), x), x, y), y)
        stored = pickle.dumps(graph)
    assert_refused(*(pickle.loads(stored) if is_pickled else graph))


@pytest.mark.parametrize("step", [*STEPS, mapped])
def test_stock_gradient_that_changed_after_the_switch_is_strict(step, specialize):
    x, y = pt.vectors("x", "y")
    cost = ((x + y) ** 2).sum()
    with disabled():
        gradient = pt.grad(cost, x)
    changed, given = step(gradient, x, y)
    function = pytensor.function([given, y], changed, mode=PY, accept_inplace=True)
    with pytest.raises(ValueError, match="Import pytensor_bcast first"):
        function(np.array(X, given.dtype, ndmin=given.ndim), Y)
    assert pt.grad(cost, x).eval({x: X, y: Y}, mode=PY) == [42]


@pytest.mark.parametrize("rewrite_on_stock", [False, True])
def test_stock_gradient_that_a_rewrite_reduces_to_the_forward_graph_is_strict(rewrite_on_stock):
    x, y = pt.vectors("x", "y")
    cost = pt.exp(x + y).sum()
    with disabled():
        gradient = pt.grad(cost, x)
        gradient = rewrite_graph(gradient) if rewrite_on_stock else gradient
    with pytest.raises(ValueError, match="Import pytensor_bcast first"):
        rewrite_graph(gradient).eval({x: X, y: Y}, mode=PY)


def test_stock_gradient_without_call_stacks_is_strict():
    x, y = pt.vectors("x", "y")
    with disabled(), pytensor.config.change_flags(traceback__limit=0):
        gradient = pt.grad(((x + y) ** 2).sum(), x)
    assert_refused(gradient, x, y)


def test_graph_of_a_variant_is_strict():
    x, y = pt.vectors("x", "y")
    assert_refused(*compiled(pt.grad(((x + y) ** 2).sum(), x), x, y), y)


@pytest.mark.parametrize("is_pickled", [False, True])
@pytest.mark.parametrize("step", [*STEPS[:-1], mapped])
def test_our_gradient_broadcasts_after_any_change(step, is_pickled):
    x, y = pt.vectors("x", "y")
    graph = (*step(pt.grad(((x + y) ** 2).sum(), x), x, y), y)
    with disabled():
        pt.grad((x * y).sum(), x)
    gradient, x, y = pickle.loads(pickle.dumps(graph)) if is_pickled else graph
    assert gradient.eval({x: np.array(X, x.dtype, ndmin=x.ndim), y: Y}, mode=PY) == [42]


@pytest.mark.parametrize("step", [wrapped, scanned])
def test_function_keeps_broadcasting_in_inner_graphs_after_disable(step):
    x, y = pt.vectors("x", "y")
    gradient, x = step(pt.grad(pt.log(x + y).sum(), x), x, y)
    function = pytensor.function([x, y], gradient, mode=PY)
    with disabled():
        for each in (pickle.loads(pickle.dumps(function)), function):
            np.testing.assert_allclose(each(np.array(X, ndmin=x.ndim), Y), [(1 / (X + Y)).sum()])


def test_nested_inner_graph_broadcasts_when_it_is_built_again_after_the_import():
    def build():
        x, y = pt.vectors("x", "y")
        return wrapped(wrapped(x * y, x, y)[0], x, y)[0], x, y

    with disabled():
        older = build()
    product, x, y = build()
    assert product.owner.op == older[0].owner.op or not hasattr(product.owner.op.fgraph, "bind")
    assert product.eval({x: X, y: Y}, mode=PY).tolist() == [6, 10, 14]


OLDER_MODEL = """
    import pickle, cloudpickle, numpy as np, pymc as pm, pytensor, pytensor.tensor as pt
    from tests.modes import PY

    with pm.Model(coords={"group": ["only"]}) as model:
        mean = pm.Flat("mean", dims="group")
        data = pm.Data("data", [3.0, 5.0, 7.0])
        pm.Normal("y", mean, observed=data)
        loop = pytensor.scan(pt.mul, non_sequences=[mean, data], n_steps=2, return_updates=False)
        pm.Potential("loop", loop.sum())
"""


@pytest.mark.skipif(not find_spec("pymc"), reason="PyMC is not installed.")
def test_model_from_before_the_import_broadcasts_unless_it_holds_a_stock_gradient():
    run(f"""{OLDER_MODEL}
    with pm.Model() as drawn:
        x = pm.Normal("x", pm.Data("mu", [100.0]) + pm.Data("shift", [0.0, 100.0]))
    with pm.Model(coords={{"group": ["only"]}}) as other:
        a = pm.Flat("a", dims="group")
        pm.Potential("slope", pt.grad(((a + pm.Data("b", [3.0, 5.0])) ** 2).sum(), a).sum())
    stored = cloudpickle.dumps([model, other])
    import pytensor_bcast, pytest

    assert pm.draw(x, mode=PY).round(-2).tolist() == [100, 200]
    for good, bad in [(model, other), pickle.loads(stored)]:
        assert good.compile_dlogp(mode=PY)({{"mean": [2.0]}}).tolist() == [9 + 2 * 15]
        with pytest.raises(ValueError, match="Import pytensor_bcast first"):
            bad.compile_logp(mode=PY)({{"a": [2.0]}})
    """)


@pytest.mark.skipif(not find_spec("pymc"), reason="PyMC is not installed.")
@pytest.mark.parametrize("enabled_for", ["building", "pickling"])
def test_a_pickled_model_broadcasts_in_a_fresh_process(tmp_path, enabled_for):
    import cloudpickle
    import pymc as pm

    def switched(step):
        return pytensor_bcast.enabled() if step == enabled_for else disabled()

    with switched("building"), pm.Model(coords={"group": ["only"]}) as model:
        pm.Normal("y", pm.Flat("mean", dims="group"), observed=pm.Data("data", Y))
    with switched("pickling"):
        (tmp_path / "model").write_bytes(cloudpickle.dumps(model))
    script = """
        import pickle, sys
        from tests.modes import PY

        assert "pytensor_bcast" not in sys.modules
        with open(sys.argv[1], "rb") as file:
            model = pickle.load(file)
        print(model.compile_dlogp(mode=PY)({"mean": [2.0]}).tolist())
    """
    assert json.loads(run(script, tmp_path / "model")) == [(Y - 2).sum()]


def test_a_pickled_function_broadcasts_in_a_fresh_process(tmp_path, specialize):
    x, y = pt.vectors("x", "y")
    function = pytensor.function([x, y], x * y / y, mode=PY)
    (tmp_path / "function").write_bytes(pickle.dumps(function))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))([2], [1, 3]).tolist())"
    assert json.loads(run(script, tmp_path / "function")) == [2, 2]
