"""What crosses a switch or leaves the process: gradients, caches, pickles and PyTensor itself."""

import json
import pickle
import re
from importlib.util import find_spec

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import graph_replace, rewrite_graph, vectorize_graph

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
    # Rewrites, and entries keyed by our classes. `docs/patches.md` says why they stay.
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


def assert_refused(gradient, x, y):
    """The gradient is that of `((x + y) ** 2).sum()`."""
    function = pytensor.function([x, y], gradient, mode=PY)
    np.testing.assert_allclose(function(np.array(Y, ndmin=x.ndim), Y), 4 * Y)
    with pytest.raises(ValueError, match="Take the gradient again"):
        function(np.array(X, ndmin=x.ndim), Y)


@pytest.mark.parametrize("step", [rewritten, vectorised, both, wrapped, scanned])
def test_stock_gradient_that_changed_before_the_switch(step):
    with disabled():
        x, y = pt.vectors("x", "y")
        cost = ((x + y) ** 2).sum()
        changed = step(pt.grad(cost, x), x, y)
    assert_refused(*changed, y)
    assert pt.grad(cost, x).eval({x: X, y: Y}, mode=PY) == [42]


@pytest.mark.parametrize("step", [rewritten, vectorised, both, mapped])
def test_stock_gradient_that_changed_after_the_switch(step):
    x, y = pt.vectors("x", "y")
    with disabled():
        gradient = pt.grad(((x + y) ** 2).sum(), x)
    assert_refused(*step(gradient, x, y), y)


def test_stock_gradient_that_a_rewrite_reduces_to_the_forward_graph():
    x, y = pt.vectors("x", "y")
    with disabled():
        gradient = pt.grad(pt.exp(x + y).sum(), x)
    with pytest.raises(ValueError, match="Take the gradient again"):
        rewrite_graph(gradient).eval({x: X, y: Y}, mode=PY)


def test_stock_gradient_without_call_stacks():
    x, y = pt.vectors("x", "y")
    with disabled(), pytensor.config.change_flags(traceback__limit=0):
        gradient = pt.grad(((x + y) ** 2).sum(), x)
    assert_refused(gradient, x, y)


def test_our_gradient_is_not_taken_for_stocks():
    x, y = pt.vectors("x", "y")
    gradient, rows = both(pt.grad(((x + y) ** 2).sum(), x), x, y)
    with disabled():
        pt.grad((x * y).sum(), x)
    assert gradient.eval({rows: [X], y: Y}, mode=PY) == [42]


def test_forward_graphs_from_before_the_import_broadcast_if_no_gradient_was_taken():
    run("""
        import pytensor, pytensor.tensor as pt

        x, y, rows = pt.vector(), pt.vector(), pt.matrix()
        out = pytensor.graph.rewrite_graph((x + y) * 2 * 3)
        out = pytensor.graph.vectorize_graph(out, {x: rows})
        from tests.modes import PY
        import pytensor_bcast

        assert out.eval({rows: [[1.0]], y: [1.0, 2.0]}, mode=PY).tolist() == [[12, 18]]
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
