"""Common mistakes: the wrong dim in a product, unseen groups, columns and old outcomes."""

import numpy as np
import pytest

from pytensor_bcast import BroadcastError, check, explain

pm = pytest.importorskip("pymc")

from tests.diagnostics.healthy import COORDS, ROWS, design, likelihood, x  # noqa: E402
from tests.diagnostics.test_check import SUSPECTS, built, column, normal, suspects  # noqa: E402
from tests.diagnostics.test_explain import STRETCHES  # noqa: E402

SUSPECT = "legal but suspect"


@pytest.mark.parametrize("product", [lambda X, b: X @ b, pm.math.dot])
def test_check_and_explain_agree_on_a_product_over_two_dims(product):
    model = built(lambda: likelihood(product(design(), normal("b", "row"))))
    [text] = suspects(model)
    report = explain(model)
    row = report.rows[0]
    assert (row["verdict"], row["operands"]) == (SUSPECT, ["X", "b"])
    assert row["dims"] == [["obs", "feature"], ["row"]]
    assert row["reason"] in text
    assert SUSPECT in str(report)
    assert SUSPECT in report._repr_html_()
    assert "X @ b" in report.rows[-1]["operands"]


@pytest.mark.parametrize("build", [case[0] for case in SUSPECTS])
def test_explain_shows_each_warning_of_check(build):
    assert explain(built(build)).rows[0]["verdict"] in (STRETCHES, SUSPECT)


def for_prediction(outcome, **new):
    with pm.Model(coords=COORDS) as model:
        mean = pm.Normal("b") * x() + pm.Data("offset", ROWS, dims="obs")
        pm.Normal("y", mean, observed=outcome(), dims="obs")
        pm.Potential("fit", (mean - pm.Data("target", ROWS)).sum())
        pm.set_data({"x": np.ones(4), **new}, coords={"obs": range(4)})
    return model


@pytest.mark.parametrize("outcome", [lambda: ROWS, lambda: pm.Data("old", ROWS, dims="obs")])
def test_predictions_ignore_the_old_outcome_but_not_an_old_predictor(outcome):
    model = for_prediction(outcome, offset=np.ones(4))
    assert suspects(model, predictions=True) == []
    with pytest.raises(BroadcastError, match=r"`predictions=True`.*`check`"):
        check(model)
    with pytest.raises(BroadcastError, match="`offset` has length 6"):
        check(for_prediction(outcome), predictions=True)


def test_predictions_need_a_likelihood_that_follows_the_new_rows():
    model = built(lambda: pm.Normal("y", pm.Data("v", ROWS), observed=ROWS))
    model.set_data("v", np.ones(4))
    with pytest.raises(BroadcastError, match="keeps the shape of the old outcome"):
        check(model, predictions=True)


CODES = np.array([0, 1, -1, 2, 0, 1], "int8")


@pytest.mark.parametrize(
    "codes",
    [
        lambda: pm.Data("g", CODES, dims="obs"),
        lambda: pm.Data("g", CODES.astype(float)).astype("int64"),
        lambda: pm.Minibatch(pm.Data("g", CODES), batch_size=2),
        lambda: pm.Data("g", [-1]),
        lambda: CODES,
    ],
)
def test_a_group_code_of_minus_one_warns(codes):
    model = built(lambda: pm.Potential("p", normal("a", "species")[codes()]))
    [text] = suspects(model)
    assert "holds -1, which picks the last entry of `a` on the dim `species`" in text
    assert explain(model).rows[0]["verdict"] == SUSPECT
    assert suspects(model, allow=eval(text.partition("`allow=")[2].partition("`")[0])) == []


@pytest.mark.parametrize(
    "index",
    [
        lambda: -1,
        lambda: [0, -1],
        lambda: pm.Data("last", np.int64(-1)),
        lambda: pm.Data("g", CODES + 1) - 1,
    ],
)
def test_counting_from_the_end_is_silent(index):
    assert suspects(built(lambda: pm.Potential("p", normal("a", "species")[index()]))) == []


@pytest.mark.parametrize("options", [{}, {"dims": "obs"}, {"shape": 6}])
@pytest.mark.parametrize(
    "data, name",
    [(column, "`col`"), (lambda: ROWS[:, None], "`<constant>`")],
    ids=["data", "array"],
)
def test_a_column_in_a_parameter_is_named_while_the_model_is_built(data, name, options):
    with pm.Model(coords=COORDS), pytest.raises(ValueError) as caught:
        logit = normal("a", "species")[np.arange(6) % 3] + pm.Normal("b") * data()
        pm.Bernoulli("y", logit_p=logit, observed=ROWS > 0.5, **options)
    for word in ("`y`", f"{name} has shape (6, 1)", "flatten it", __file__):
        assert word in str(caught.value)


def test_other_errors_of_a_distribution_keep_their_text():
    with pm.Model(coords=COORDS), pytest.raises(ValueError, match=r"^Incompatible param"):
        pm.Bernoulli("y", observed=ROWS > 0.5)
