import sys
import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast import StretchWarning, assume_same_length, explain, watch
from tests.diagnostics.test_explain import ALWAYS, FAILS, NEVER, OPEN, STRETCHES, Page
from tests.modes import PY

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # ArviZ announces its next release.
    pm = pytest.importorskip("pymc")


@pytest.fixture(autouse=True)
def _python_linker():
    with pytensor.config.change_flags(mode=PY):
        yield


def regression(dose):
    with pm.Model(coords={"unit": range(4)}) as model:
        x = pm.Data("x", np.arange(4.0), dims="unit")
        dose = pm.Data("dose", dose)
        slope = pm.Normal("slope")
        mean, line = slope * x + dose, sys._getframe().f_lineno
        pm.Normal("y", mean, 1.0, observed=np.arange(4.0), dims="unit")
    return model, line


def test_a_model_uses_its_current_data_or_the_given_values():
    model, line = regression(np.ones(1))
    own, folded = explain(model).rows
    assert (own["line"], own["verdict"], own["stretched"]) == (line, STRETCHES, ["dose"])
    assert (folded["line"], folded["variable"], folded["operation"]) == (line + 1, "y", "Normal")
    assert [row["verdict"] for row in explain(model, {"dose": (4,)}).rows] == [OPEN, NEVER]
    assert explain(model, {model["dose"]: np.ones(3)}).rows[0]["verdict"] == FAILS
    model.set_data("dose", np.ones(4))
    assert explain(model).rows[0]["verdict"] == OPEN


def test_new_data_resizes_its_dims():
    with pm.Model(coords={"unit": range(4)}) as model:
        pm.Normal("y", pm.Data("x", np.ones(4), dims="unit"), dims="unit")
    [row] = explain(model, {"x": (7,)}).rows
    assert (row["verdict"], row["shapes"]) == (NEVER, [[7]])


def start():
    return pm.Normal.dist()


DISTRIBUTIONS = [
    lambda one, x: pm.Normal("v", x, tau=one),
    lambda one, x: pm.HalfNormal("v", one, dims="unit"),
    lambda one, x: pm.Beta("v", mu=one, sigma=x, observed=x),
    lambda one, x: pm.MvNormal("v", one, np.eye(2), dims=("unit", "pair")),
    lambda one, x: pm.NormalMixture("v", w=np.ones(4) / 4, mu=x, sigma=one),
    lambda one, x: pm.ZeroInflatedPoisson("v", psi=one, mu=x, observed=np.ones(4)),
    lambda one, x: pm.Censored("v", pm.Normal.dist(x), lower=one, upper=None),
    lambda one, x: pm.Truncated("v", pm.Gamma.dist(x, 1), lower=one, dims="unit"),
    lambda one, x: pm.GaussianRandomWalk("v", mu=one, sigma=x, init_dist=start(), steps=3),
    lambda one, x: pm.OrderedLogistic("v", eta=one, cutpoints=[0.0, 1.0], dims="unit"),
    lambda one, x: pm.CustomDist("v", one, x, dist=lambda a, b, size: start() + a * b, observed=x),
]


@pytest.mark.parametrize("build", DISTRIBUTIONS)
def test_a_distribution_folds_into_one_row_at_the_users_line(build):
    with pm.Model(coords={"unit": range(4), "pair": range(2)}) as model:
        build(pm.Data("one", [0.5]), pm.Data("x", np.full(4, 0.1), dims="unit"))
    report = explain(model)
    [row] = report.rows
    assert (row["variable"], row["verdict"], row["stretched"]) == ("v", STRETCHES, ["one"])
    assert (row["file"], row["line"]) == (__file__, build.__code__.co_firstlineno)
    assert set(row["operands"]) <= {"one", "x", "<constant>"}
    marked = [text for text, state in Page(report._repr_html_()).cells if state == "stretched"]
    assert marked[0] in ("1→4", "1→2")


@pytest.mark.parametrize(
    "build, verdict, reason",
    [
        (lambda x: pm.Normal("v", x, observed=np.ones((4, 1))), FAILS, "target has length 1"),
        (lambda x: pm.Normal("v", x, pm.Data("s", [1.0, 2.0])), FAILS, "`s` has length 2"),
        (
            lambda x: pm.Normal("v", x, shape=4, observed=pm.Data("d", [1.0])),
            FAILS,
            "observed data (from `d`) has length 1",
        ),
        (lambda x: pm.Normal("v", x, shape=(3, 4)), ALWAYS, "`x` lacks this axis"),
        (lambda x: pm.Normal("v", x, shape=x.shape), NEVER, "same source"),
    ],
)
def test_verdicts_of_a_distribution(build, verdict, reason):
    with pm.Model() as model:
        build(pm.Data("x", np.ones(4)))
    [row] = explain(model).rows
    assert row["verdict"] == verdict
    assert reason in row["reason"]


def test_explain_and_watch_locate_a_stretch_in_a_compiled_log_density():
    model, line = regression(np.ones(1))
    for compile_function in (model.compile_logp, model.compile_dlogp):
        row = explain(compile_function()).rows[0]
        assert (row["line"], row["stretched"]) == (line, ["dose"])
        with watch("raise"):
            f = compile_function()
        with pytest.raises(ValueError, match=rf"(?s)`dose` was stretched.*line {line}"):
            f({"slope": 0.0})


def test_the_deterministics_that_a_distribution_adds_fold_into_its_row():
    with pm.Model() as model:
        pm.LKJCholeskyCov("v", n=2, eta=2, sd_dist=pm.Exponential.dist(pm.Data("rate", [1.0, 2.0])))
    [row] = explain(model).rows
    assert (row["variable"], row["operands"]) == ("v", ["rate"])


def test_a_compiled_log_density_folds_its_terms():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), pm.Data("noise", [1.0]), observed=np.ones(4))
    [row] = explain(model.compile_logp()).rows
    assert (row["variable"], row["verdict"], row["stretched"]) == ("y", STRETCHES, ["noise"])


def test_assumptions_in_a_model_are_proved_and_checked():
    with pm.Model() as model:
        x, dose = assume_same_length(pm.Data("x", np.ones(4)), pm.Data("dose", np.ones(4)))
        pm.Normal("y", pm.Normal("slope") * x + dose, observed=np.zeros(4))
    assert explain(model).rows[-1]["verdict"] == NEVER
    dlogp = model.compile_dlogp()
    np.testing.assert_allclose(dlogp({"slope": 1.0}), [-1 - 4 * 2])
    model.set_data("dose", np.ones(1))
    assert explain(model).rows[0]["verdict"] == FAILS
    with pytest.raises(ValueError, match="assume_same_length failed"):
        dlogp({"slope": 1.0})


def sample(**options):
    options = {"nuts_sampler": "pymc", "chains": 1, "draws": 3, "tune": 3} | options
    quiet = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}
    return pm.sample(**options, **quiet).posterior["slope"].values


@pytest.mark.parametrize("sampler", ["pymc", "nutpie", "numpyro"])
def test_watch_raises_before_any_sampler_starts(sampler):
    model, line = regression(np.ones(1))
    with watch("raise"), pytest.raises(ValueError, match=rf"(?s)`dose` was stretched.*line {line}"):
        sample(model=model, nuts_sampler=sampler)


def test_watch_raises_before_sampling_if_a_variable_stretches_to_its_observed_data():
    with pm.Model() as model:
        one = pm.Data("one", [1.0])
        pm.Normal("y", pm.Normal("slope") * one, shape=one.shape, observed=np.ones(4))
    with watch("raise"), pytest.raises(ValueError, match="`y` was stretched from length 1 to 4"):
        sample(model=model, nuts_sampler="numpyro")


def test_watch_warns_once_around_sample_and_changes_no_draw():
    model, line = regression(np.ones(1))
    stock_sample = pm.sample
    with model, pytest.warns(StretchWarning) as caught, watch():
        draws = sample()
    assert [(report.lineno, str(report.message)[:6]) for report in caught] == [(line, "`dose`")]
    assert pm.sample is stock_sample
    np.testing.assert_array_equal(draws, sample(model=model))


def test_a_sound_model_samples_under_watch():
    model, _ = regression(np.ones(4))
    with model, watch("raise"):
        pm.ZeroSumNormal("effect", dims="unit")
        pm.Dirichlet("share", pm.Data("prior", np.ones(4)), dims="unit")
        assert sample().shape == (1, 3)


@pytest.mark.parametrize("kind", ["mask", "logp"])
def test_watch_reports_masks_and_custom_logps_while_sampling(kind):
    with pm.Model() as model:
        x, one, slope = pm.Data("x", np.arange(4.0)), pm.Data("one", [1.0]), pm.Normal("slope")
        if kind == "mask":
            pm.Potential("p", -pt.sum((x[x > 2] * x - slope) ** 2))
        else:
            pm.CustomDist("v", slope, logp=lambda v, s: -((v - s + pt.sum(one * x)) ** 2))
    with model, watch("raise"), pytest.raises(ValueError, match="was stretched"):
        sample()
