"""What `explain` says of accelerated code: foreign nodes, the cache, and time by line."""

import json
import pickle
import time
from copy import deepcopy

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import pytensor_bcast
from pytensor_bcast import explain
from pytensor_bcast.compat import ifelse
from pytensor_bcast.compiler.runtime import cache
from pytensor_bcast.diagnostics.cost_rows import duration
from tests.compiler.compiling import accelerated, native_of
from tests.modes import PY


class Pause(Op):
    """Returns its input, after a pause that outlasts any native code in these tests."""

    __props__ = ("seconds",)
    calls = 0

    def __init__(self, seconds=0.0):
        self.seconds = seconds

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        Pause.calls += 1
        time.sleep(self.seconds)
        outputs[0][0] = inputs[0].copy()


def test_a_foreign_node_is_listed_with_its_line_and_its_form_before_any_call():
    x = pt.vector("x")
    paused = Pause()(pt.exp(x))
    function = accelerated([x], paused.sum())
    report = explain(function)
    [row] = report.outside
    assert (row["file"], row["code"]) == (__file__, "paused = Pause()(pt.exp(x))")
    assert (row["operation"], row["runs_in"]) == ("Pause{seconds=0.0}", "Python")
    assert [build["cached"] for build in report.builds] == [None]
    assert not native_of(function).versions
    assert "1 node runs outside" in str(report)
    assert "pass `values` with an array for `x`" in str(report)


def test_a_foreign_node_in_an_inner_graph_names_what_it_is_inside():
    x = pt.vector("x")
    inner = pytensor.compile.builders.OpFromGraph([x], [Pause()(x) * 2], name="twice")
    [row] = explain(accelerated([x], inner(x))).outside
    assert (row["operation"], row["inside"], row["file"]) == (str(Pause()), "twice", __file__)


def test_the_report_says_whether_the_cache_was_hit(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    x, found = pt.vector("x"), []
    for _ in range(2):
        with pytensor.config.change_flags(numba__cache=True):
            (function := accelerated([x], pt.cos(x).sum()))(np.ones(50))
        found.append(report := explain(function))
        [build] = report.builds
        total = sum(build[stage] for stage in ("rewriting", "generating", "compiling", "outside"))
        assert sum(row["compile_seconds"] for row in report.costs) == pytest.approx(total)
    assert [report.builds[0]["cached"] for report in found] == [False, True]
    assert [" miss" in str(found[0]), " hit" in str(found[1])] == [True, True]
    assert "No node runs outside" in str(report)


def test_run_time_goes_to_the_line_that_takes_it():
    x, choice = pt.vector("x"), pt.scalar("choice")
    slow = Pause(0.004)(x)
    quick = Pause()(slow).sum()
    function = accelerated([x, choice], ifelse(choice > 0, pt.exp(x), Pause(9.0)(x)) + quick)
    report = explain(function, {x: np.ones(30), "choice": 1.0})
    assert report.costs[0]["code"] == "slow = Pause(0.004)(x)"
    assert 0.002 < report.costs[0]["run_seconds"] < report.call_seconds < 9
    assert sum(row["run_seconds"] for row in report.costs) == pytest.approx(report.call_seconds)
    assert len(report.outside) == 3
    json.dumps([report.costs, report.outside, report.builds])


def test_a_backward_pass_counts_for_the_line_that_it_differentiates():
    x, w = pt.matrix("x"), pt.vector("w")
    product = x @ w
    cost = pt.sin(product).sum()
    report = explain(accelerated([x, w], [cost, pt.grad(cost, w)]))
    found = {row["code"]: row["operations"] for row in report.costs}
    assert "cos" in found.pop("cost = pt.sin(product).sum()")
    assert found.pop("product = x @ w")
    assert set(found) == {None}


@pytest.mark.filterwarnings("ignore:RandomVariable Ops will stop hiding")
def test_timing_changes_no_shared_variable_generator_or_input():
    rng, total = pytensor.shared(np.random.default_rng(0)), pytensor.shared(np.zeros(20))
    x, given = pt.vector("x"), np.ones(20)
    following, draw = pt.random.normal(x, rng=rng).owner.outputs
    spec = pytensor.In(x, mutable=True)
    function = accelerated([spec], x + draw, updates={rng: following, total: total + draw})
    before = deepcopy(rng.get_value().bit_generator.state)
    assert explain(function, {x: given}).call_seconds > 0
    assert rng.get_value().bit_generator.state == before
    assert not total.get_value().any() and (given == 1).all()
    np.testing.assert_allclose(function(given), 1 + np.random.default_rng(0).normal(np.ones(20)))


def test_nothing_runs_without_profile_or_for_a_shape():
    x, before = pt.vector("x"), Pause.calls
    function = accelerated([x], Pause()(x))
    assert explain(function, {x: np.ones(3)}, profile=False).call_seconds is None
    assert explain(function, {x: (3,)}).call_seconds is None
    assert Pause.calls == before


def test_the_variant_for_the_values_is_timed():
    x, y = pt.vectors("x", "y")
    function = accelerated([x, y], (x * y).sum())
    report = explain(function, {x: [2], y: np.arange(40.0)})
    assert report.call_seconds > 0
    assert [build["cached"] is None for build in report.builds] == [True, False]
    assert function([2.0], [1.0, 2.0]) == 6


def test_an_error_in_the_call_becomes_a_note():
    x, i = pt.vector("x"), pt.lvector("i")
    report = explain(accelerated([x, i], x[i]), {x: np.ones(30), i: np.arange(40)})
    assert report.call_seconds is None
    assert "the call raises IndexError" in str(report)


@pytest.mark.parametrize("again", [lambda f: f.copy(), lambda f: pickle.loads(pickle.dumps(f))])
def test_copies_and_pickles_are_explained(again):
    x = pt.vector("x")
    report = explain(again(accelerated([x], Pause()(x).sum())), {"x": np.ones(3)})
    assert len(report.outside) == 1 and report.call_seconds > 0


def test_a_function_without_nodes_is_explained():
    assert "One call takes" in str(explain(accelerated([], [])))


def test_other_functions_have_no_costs_and_refuse_a_profile():
    x = pt.vector("x")
    function = pytensor.function([x], x.sum(), mode=PY)
    assert explain(function).costs == [] and "compiler" not in str(explain(function))
    for target in (function, x):
        with pytest.raises(ValueError, match="needs a PyMC model or an accelerated function"):
            explain(target, profile=True)
    with pytest.raises(TypeError, match="`profile` must be"):
        explain(function, profile="yes")


def test_users_text_is_escaped():
    x = pt.vector("<img src=x>\x1b[2J")
    report = explain(accelerated([x], Pause()(x)))  # <script>
    html = report._repr_html_()
    assert "&lt;img src=x&gt;" in html and "&lt;script&gt;" in html
    assert not any(text in html for text in ("<img", "<script", "\x1b"))
    assert "\x1b" not in str(report)


@pytest.mark.parametrize(
    "seconds, text",
    [(12.3, "12 s"), (0.9999, "1.0 s"), (0.0123, "12 ms"), (1.26e-6, "1.3 us"), (4e-8, "40 ns")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


@pytest.fixture
def pm():
    return pytest.importorskip("pymc")


def test_a_model_s_work_is_listed_by_variable_and_by_line(pm):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=20)
        mu = rng.normal(size=(200, 20)) @ beta
        for name in ("first", "second"):  # One line, one length and one parameter.
            pm.Laplace(name, pt.sin(mu + len(name)), 1, observed=rng.normal(size=200))
        pm.Potential("penalty", -pt.cosh(beta).sum())
    with pytensor_bcast.enabled(accelerate=True):
        report = explain(model)
    found = {(row["variable"], (row["code"] or "")[:7]): row["operations"] for row in report.costs}
    assert {"sin", "cos"} <= set(found["first", "pm.Lapl"]) & set(found["second", "pm.Lapl"])
    assert {"sinh", "cosh"} & set(found["penalty", "pm.Pote"])  # Only the costliest are listed.
    assert ("beta", "beta = ") in found and "mu = rn" in {code for _, code in found}
    assert "The log-density with its gradient was compiled" in str(report)
    assert explain(model).costs == []


def test_a_function_that_pymc_compiled_is_listed_by_variable(pm):
    with pm.Model() as model, pytensor_bcast.enabled(accelerate=True):
        rate = pm.Exponential("rate", 1)
        pm.Poisson("counts", rate, observed=np.arange(40))
        report = explain(model.compile_logp(mode="NUMBA"), {"rate_log__": 0.0})
    assert {row["variable"] for row in report.costs} == {"rate", "counts", None}


def test_a_model_without_a_gradient_lists_its_foreign_node(pm):
    with pm.Model() as model:
        mean = Pause()(pm.Normal("mean"))
        pm.Normal("y", mean, observed=1.0)
    report = explain(model, profile=True)
    assert [(row["variable"], row["code"][:12]) for row in report.outside] == [
        ("y", "mean = Pause")
    ]
    assert "The log-density was compiled" in str(report)


def test_timing_a_model_leaves_its_minibatches_alone(pm):
    with pm.Model() as model:
        batch = pm.Minibatch(np.arange(100.0), batch_size=10)
        pm.Normal("y", pm.Normal("mean"), observed=batch, total_size=100)
    [rng] = pm.pytensorf.find_rng_nodes([batch])
    before = deepcopy(rng.get_value().bit_generator.state)
    assert explain(model, profile=True).call_seconds > 0
    assert rng.get_value().bit_generator.state == before
