"""`check` inside `ifelse`, `scan` and `CustomDist`, and its agreement with `explain`."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast import BroadcastError, check, cond, explain
from pytensor_bcast.compat import ifelse

pm = pytest.importorskip("pymc")

from tests.diagnostics.healthy import ROWS, index, x  # noqa: E402
from tests.diagnostics.test_check import assert_healthy, built, normal, ones, suspects  # noqa: E402
from tests.diagnostics.test_explain import FAILS  # noqa: E402

MISTAKES = {
    "lengths": (lambda: (x() * ones("w", 5)).sum(), "`x` has length 6.*`w` has length 5"),
    "index": (lambda: normal("a", "row")[index("species")].sum(), "`species_of` holds 2"),
}
each_mistake = pytest.mark.parametrize("mistake, pattern", MISTAKES.values(), ids=MISTAKES)


def zero():
    return pt.zeros(())


@each_mistake
@pytest.mark.parametrize(
    "branch", [lambda c, a, b: ifelse(c, a(), b()), cond], ids=["ifelse", "cond"]
)
def test_a_fault_in_a_branch_that_a_draw_picks_is_a_warning(mistake, pattern, branch):
    model = built(lambda: pm.Potential("p", branch(pm.Normal("u") > 0, mistake, zero)))
    with pytest.warns(UserWarning, match=f"^`p`: .*{pattern}.*if this is evaluated") as caught:
        check(model)
    assert len(caught) == 1
    row = explain(model).rows[0]
    assert (row["verdict"], "if this is evaluated" in row["reason"]) == (FAILS, True)


@each_mistake
def test_data_that_pick_the_branch_decide_whether_its_fault_counts(mistake, pattern):
    model = built(
        lambda: pm.Potential("p", ifelse(pm.Data("on", 1.0) > 0, mistake(), pt.zeros(())))
    )
    with pytest.raises(BroadcastError, match=pattern):
        check(model)
    model.set_data("on", 0.0)
    assert suspects(model) == []


def test_an_index_that_is_guarded_by_a_length_is_healthy():
    def build():
        a, k = normal("a", "species"), pm.Data("k", np.int64(5))
        pm.Potential("p", ifelse(k < a.shape[0], a[k], a[0]))

    assert_healthy(built(build))


def test_dims_pass_through_ifelse():
    def build():
        either = ifelse(pm.Normal("u") > 0, normal("a", "species"), normal("b", "species"))
        pm.Potential("p", either * normal("c", "island"))

    [text] = suspects(built(build))
    assert "the dim `species`" in text
    assert "the dim `island`" in text


def scanned(step, *constants):
    steps = {"sequences": x(), "non_sequences": list(constants), "return_updates": False}
    return pm.Potential("p", pytensor.scan(step, **steps).sum())


def test_an_index_that_is_computed_in_a_scan_is_checked():
    model = built(
        lambda: scanned(lambda v, a, i: v * a[i + 1], normal("a", "species"), index("species"))
    )
    with pytest.raises(BroadcastError, match=r"holds 3, but `a` has length 3"):
        check(model)


def test_a_fault_in_a_branch_of_a_scan_is_a_warning():
    def step(v, a, w):
        return ifelse(v > 2, (a * w).sum(), v)

    [text] = suspects(built(lambda: scanned(step, normal("a", "species"), ones("w", 5))))
    assert "`w` has length 5, if this is evaluated" in text


def custom(logp, dims, **options):
    return built(lambda: pm.CustomDist("y", normal("a", dims), logp=logp, **options))


def squared_error(value, mean):
    return -((value - mean) ** 2)


@pytest.mark.parametrize("dist", [None, lambda a, size: pm.Normal.dist(a.sum(), size=size)])
def test_a_fault_in_the_logp_of_a_custom_dist_raises(dist):
    model = custom(squared_error, "species", dist=dist, observed=ROWS)
    line = squared_error.__code__.co_firstlineno + 1
    with pytest.raises(BroadcastError, match=rf"(?s)^`y`: .*`a` has length 3.*line {line}"):
        check(model)
    row = explain(model).rows[0]
    assert (row["verdict"], row["line"]) == (FAILS, line)
    check(model, predictions=True)


def test_a_stretch_in_the_logp_of_a_custom_dist_warns():
    model = custom(squared_error, "one", observed=ROWS)
    [text] = suspects(model)
    assert "has length 1 on the dim `one`, and stretches to length 6" in text
    assert suspects(model, allow="one") == []


def test_a_custom_logp_that_cannot_be_built_is_a_fault():
    with pytest.raises(BroadcastError, match="`y`: its `logp` function raises IndexError"):
        check(custom(lambda value, a: value * a[0, 0], "species", observed=ROWS))


def test_a_custom_dist_without_a_logp_is_healthy():
    assert_healthy(custom(None, "species", observed=ROWS))
