# ruff: noqa: E501 (one model to a line)
import sys
import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast import BroadcastError, StretchWarning, check, explain, watch
from tests.diagnostics.test_explain import FAILS, NEVER, STRETCHES, Page
from tests.modes import LAZY

pm = pytest.importorskip("pymc")

from pymc.model.transform.optimization import freeze_dims_and_data  # noqa: E402

from pytensor_bcast.analysis.findings import Kind  # noqa: E402
from pytensor_bcast.pymc.faults import Faults  # noqa: E402
from tests.diagnostics.healthy import COORDS, HEALTHY, ROWS, design, index, likelihood, x  # noqa: E402
from tests.libraries import registry  # noqa: E402
from tests.pymc import test_mistakes  # noqa: E402


@pytest.fixture(autouse=True)
def _python_linker():
    with pytensor.config.change_flags(mode=LAZY, cxx=""):
        yield


def built(build):
    with warnings.catch_warnings(action="ignore"), pm.Model(coords=COORDS) as model:
        build()
    return model


def suspects(model, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        check(model, **options)
    assert all((w.category, w.filename) == (StretchWarning, __file__) for w in caught)
    return [str(w.message) for w in caught]


def assert_healthy(model):
    assert suspects(model) == []
    assert not {row["verdict"] for row in explain(model).rows} & {FAILS}


@pytest.mark.parametrize("build", HEALTHY)
def test_a_healthy_model_gives_no_output(build, capsys):
    model = built(build)
    assert_healthy(model)
    assert capsys.readouterr() == ("", "")
    if build.__name__ not in ("nested_models", "gp_on_a_column"):
        with warnings.catch_warnings(action="ignore"):
            frozen = freeze_dims_and_data(model)
        assert_healthy(frozen)


with warnings.catch_warnings(action="ignore"):
    MODELS = registry.load()


@pytest.mark.parametrize("name", MODELS)
def test_the_library_models_are_healthy(name):
    with warnings.catch_warnings(action="ignore"):
        model = MODELS[name]()
    assert_healthy(model)


def normal(name, *dims):
    return pm.Normal(name, dims=dims)


def ones(name, *shape, dims=None):
    return pm.Data(name, np.ones(shape), dims=dims)


def column():
    return pm.Data("col", ROWS[:, None], dims=("obs", "one"))


def kernel():
    return pm.gp.cov.ExpQuad(1, 1.0)


def in_scan(a, b):
    return pytensor.scan(lambda a, b: a * b, non_sequences=[a, b], n_steps=2, return_updates=False)


# fmt: off
FAULTS = [
    (lambda: likelihood(normal("a", "species") * x() + 1), Kind.LENGTHS, "`a` `x` `species` `obs` 3 6"),
    (lambda: likelihood(design() @ normal("a", "species")), Kind.LENGTHS, "`feature` `species` 2 3"),
    (lambda: likelihood(design() @ normal("a", "one")), Kind.LENGTHS, "`X` `a` 2 1"),
    (lambda: likelihood(pt.stack([x(), ones("w", 5)]).sum(0)), Kind.LENGTHS, "`x` `w` 6 5"),
    (lambda: likelihood(x().reshape((4, -1)).ravel()), Kind.LENGTHS, "`x` (6,) (4,"),
    (lambda: likelihood(pt.specify_shape(ones("w", 5), 6)), Kind.LENGTHS, "`w` (5,) (6,)"),
    (lambda: likelihood(x()[:2].set(ones("w", 3))), Kind.LENGTHS, "`w` 2 3"),
    (lambda: likelihood(in_scan(x(), ones("w", 5))[0]), Kind.LENGTHS, "`x` `w` 6 5"),
    (lambda: likelihood(x() * ones("w", 5, dims="obs")), Kind.LENGTHS, "`w` `obs` 5 6 set_data"),
    (lambda: likelihood(normal("a", "species")), Kind.SIZE, "`y` `a` `species` `obs` 3 6"),
    (lambda: pm.Normal("y", ones("w", 7), observed=ROWS), Kind.SIZE, "`y` `w` 6 7 `dims` `shape`"),
    (lambda: pm.Normal("y", x(), observed=ROWS[:, None]), Kind.SIZE, "`y` `x` column"),
    (lambda: pm.Normal("y", ROWS, observed=ROWS[:, None]), Kind.SIZE, "`y` column"),
    (lambda: pm.Censored("y", pm.Normal.dist(ones("w", 7)), 0, 1, observed=ROWS), Kind.SIZE, "`y` 6 7"),
    (lambda: likelihood(normal("a", "row")[index("species")]), Kind.INDEX, "`species_of` `a` `row` 2"),
    (lambda: likelihood(normal("a", "species")[index("species") + 1]), Kind.INDEX, "holds 3"),
    (lambda: likelihood(normal("a", "obs", "row")[:, -3]), Kind.INDEX, "holds -3"),
    (lambda: likelihood(x()[np.array([6])].inc(1.0)), Kind.INDEX, "holds 6"),
    (lambda: likelihood(x()[ones("w", 5) > 0].sum()), Kind.INDEX, "mask 5 6"),
    (lambda: pm.Potential("p", normal("a", "row")[pm.Minibatch(index("species"), batch_size=2)]), Kind.INDEX, "`a` holds 2"),
    (lambda: likelihood(pytensor.scan(lambda i, a: a[i], index("species"), None, normal("a", "row"), return_updates=False)), Kind.INDEX, "`a` `species_of` holds 2"),
    (lambda: pm.Potential("p", pt.mul(*pm.Minibatch(x(), ones("w", 5), batch_size=2))), Kind.LENGTHS, "`x` `w` 6 5"),
    (lambda: pm.Deterministic("d", design(), dims=("feature", "obs")), Kind.DIMS, "`d` transpose"),
    (lambda: pm.Normal("y", ones("w", 1, dims="new"), observed=ones("old", 6, dims="new")), Kind.STALE, "`w` `shape`"),
    (lambda: pm.gp.MarginalApprox(cov_func=kernel()).marginal_likelihood("y", design(), np.eye(2), column(), 1.0), Kind.DENSITY, "`col` `obs`"),
    (lambda: likelihood(x() * ones("w", 1, dims="obs")), Kind.STALE, "`w` `obs` 1 6 set_data"),
    (lambda: likelihood(normal("a", "row")[pm.Data("i", [0], dims="obs")]), Kind.STALE, "`i` `obs`"),
    (lambda: pm.Normal("y", x(), observed=ones("w", 5, dims="obs"), dims="obs"), Kind.OBSERVED, "`w` 5 6"),
    (lambda: pm.Normal("y", x(), observed=[1.0], dims="obs"), Kind.OBSERVED, "`y` 1 6"),
    (lambda: likelihood(pm.Deterministic("d", 2 * normal("a", "one"), dims="obs")), Kind.DIMS, "`d` `obs` 1 6"),
    (lambda: pm.Deterministic("d", normal("a", "row"), dims="obs"), Kind.DIMS, "`d` `obs` 2 6"),
    (lambda: pm.Normal("a", shape=2, dims="obs"), Kind.DIMS, "`a` `obs` 2 6"),
    (lambda: ones("w", 5, dims="obs"), Kind.DATA, "`w` `obs` 5 6"),
    (lambda: pm.MvNormal("y", np.zeros(6), pt.diag(pt.exp(normal("v", "one"))), observed=ROWS), Kind.MATRIX, "`y` `v` `one` 1 6"),
    (lambda: pm.MvNormal("y", x(), tau=ones("w", 1, 1), dims="obs"), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.MvStudentT("y", 4, mu=x(), scale=ones("w", 1, 1)), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.MvNormal("y", x(), np.eye(6) + pt.diag(ones("w", 1))), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.MvNormal("y", 0.0, ones("w", 1, 1), observed=ROWS), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.MatrixNormal("y", design(), ones("w", 1, 1), colcov=np.eye(2)), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.KroneckerNormal("y", x(), covs=[np.eye(2), ones("w", 1, 1)]), Kind.MATRIX, "`y` 2 6"),
    (lambda: pm.gp.Marginal(cov_func=kernel()).marginal_likelihood("y", ones("w", 1, 1), ROWS, 1.0), Kind.MATRIX, "`y` 1 6"),
    (lambda: pm.NormalMixture("y", ones("w", 2) / 2, normal("a", "species"), 1.0), Kind.WEIGHTS, "`y` 2 3"),
    (lambda: pm.Dirichlet("y", ones("w", 1), dims="species"), Kind.WEIGHTS, "`y` `species` 1 3"),
    (lambda: pm.Potential("p", pm.logp(pm.Normal.dist(x()), column())), Kind.DENSITY, "`p` `col` `obs` two"),
    (lambda: pm.Potential("p", pm.logcdf(pm.Gamma.dist(x(), 1), column()).sum()), Kind.DENSITY, "`p` `col` `obs`"),
]
SUSPECTS = [
    (lambda: pm.Deterministic("d", normal("a", "species") + normal("b", "island")), "`species` `island` 3", "species island a b"),
    (lambda: pm.Normal("b", 2 * normal("a", "species"), dims="island"), "`b` `species` `island`", "species island a b"),
    (lambda: pm.Deterministic("d", normal("m", "species", "island") + normal("a", "species")), "`species` `island`", "a m"),
    (lambda: pm.Deterministic("d", normal("a", "species"), dims="island"), "`d` `species` `island`", "a d island"),
    (lambda: pm.Deterministic("d", design() @ normal("a", "row")), "`feature` `row`", "X a"),
    (lambda: pm.Potential("p", in_scan(normal("a", "species"), normal("b", "island"))), "`species` `island`", "a"),
    (lambda: pm.Normal("y", observed=ones("w", 3, dims="island"), dims="species"), "`w` `island` `species`", "w y"),
    (lambda: likelihood(2 * normal("a", "one")), "`a` `one` `obs` stretches 6", "one a"),
    (lambda: likelihood(pm.Deterministic("d", 2 * normal("a", "one")) * x()), "`d` `one` stretches", "one a d"),
    (lambda: likelihood(ones("w", 1) * normal("a") + x()), "`w` stretches", "w"),
    (lambda: pm.NormalMixture("y", np.ones(3) / 3, normal("a", "one"), ones("w", 3)), "`a` stretches 3", "one"),
    (lambda: pm.NormalMixture("y", np.ones(3) / 3, normal("a", "one"), 1.0, observed=ROWS), "`a` stretches 3", "one"),
    (lambda: pm.CAR("y", normal("a", "one"), 1 - np.eye(6), 0.5, 1.0, observed=ROWS), "`y` 1 6", "one"),
    (lambda: pm.KroneckerNormal("y", normal("a", "one"), covs=[np.eye(2), np.eye(3)], observed=ROWS), "`y` 1 6", "y"),
    (lambda: pm.Normal("y", (w := ones("w", 1)), shape=w.shape, observed=ROWS), "`y` 1 6", "y"),
    (lambda: pm.Potential("p", ((x() - column()) ** 2).sum()), "`obs` two (6, `col`", "obs col x"),
    (lambda: pm.Potential("p", normal("a", "obs")[:, None] * x()), "`obs` two", "obs a"),
    (lambda: pm.Potential("p", pm.logp(pm.Normal.dist(normal("a", "obs")), x()[:, None])), "`obs` two", "obs"),
]
# fmt: on


@pytest.mark.parametrize("build, kind, words", FAULTS)
def test_a_fault_is_listed_once_with_its_line(build, kind, words):
    model = built(build)
    [fault] = Faults(model).select()
    assert fault.kind is kind, fault
    with pytest.raises(BroadcastError) as caught:
        check(model, allow=[*model.named_vars, *COORDS])
    with (
        warnings.catch_warnings(record=True, action="always") as seen,
        pytest.raises(BroadcastError),
    ):
        check(model)
    assert [str(each.message) for each in seen] == []
    assert [word for word in words.split() if word not in str(caught.value)] == [], fault
    assert fault.line.file in (__file__, likelihood.__code__.co_filename)


@pytest.mark.parametrize("build, kind, words", FAULTS)
def test_explain_shows_each_fault(build, kind, words):
    report = explain(built(build))
    if kind in (Kind.DIMS, Kind.DATA):
        assert "`check` says more" in str(report)
    else:
        assert (report.rows[0]["verdict"], report.rows[0]["declaration"]) == (FAILS, None)


@pytest.mark.parametrize("mistake", test_mistakes.MISTAKES)
def test_what_the_log_density_refuses_is_a_fault(mistake):
    model, _ = test_mistakes.built(mistake)
    with pytest.raises(BroadcastError, match=r"(?s)^`[ypz]`: .*length 1.*test_mistakes\.py"):
        check(model)
    assert explain(model).rows[0]["verdict"] == FAILS


@pytest.mark.parametrize(
    "name", ["one_observation_on_a_dim", "stale_container", "one_weight", "one_observation"]
)
def test_freezing_hides_no_fault(name):
    model, _ = test_mistakes.built(getattr(test_mistakes, name))
    with pytest.raises(BroadcastError, match="length 1"):
        check(freeze_dims_and_data(model))


@pytest.mark.parametrize("build, words, allowed", SUSPECTS)
def test_check_warns_once_of_a_suspect_unless_it_is_allowed(build, words, allowed):
    model = built(build)
    [text] = suspects(model)
    assert FAILS not in [row["verdict"] for row in explain(model).rows]
    assert [word for word in [*words.split(), "line"] if word not in text] == [], text
    assert suspects(model, allow="time") == [text]
    for name in allowed.split():
        assert suspects(model, allow=[name]) == [], name
    assert suspects(model, allow=eval(text.partition("`allow=")[2].partition("`")[0])) == []


@pytest.mark.parametrize(
    "coords, count",
    [
        ({"k": range(3), "k_bis": range(3)}, 0),
        ({"home": list("abc"), "away": list("abc")}, 0),
        ({"k": list("abc"), "k_bis": list("cba")}, 1),
        ({"dim1": range(3), "dim2": range(3)}, 1),
    ],
)
def test_two_names_for_one_dim_give_no_warning(coords, count):
    with pm.Model(coords=coords) as model:
        pm.Deterministic("d", pt.add(*(normal(f"on_{dim}", dim) for dim in coords)))
    assert len(suspects(model)) == count


def test_every_fault_is_in_one_error_and_none_cascades():
    with pm.Model(coords=COORDS) as model:
        v, a, line = x(), normal("a", "species"), sys._getframe().f_lineno
        wrong = a * v
        mean = pm.Deterministic("mean", pt.exp(wrong) + v, dims="obs")
        pm.Normal("y", mean + pt.zeros(wrong.shape[0]), observed=ROWS, dims="obs")
        pm.Normal("z", a[pm.Data("i", [3])], shape=1)
        stale = ones("stale", 1, dims="obs")
        pm.Normal("u", pm.Deterministic("d", stale, dims="obs") * v + stale, dims="obs")
        pm.Deterministic("suspect", a + normal("b", "island"))
    faults = Faults(model).select()
    assert [(f.variable, f.line.line - line) for f in faults] == [("mean", 1), ("z", 4), ("d", 6)]
    assert [(axis.dim, axis.length) for axis in faults[0].axes] == [("species", 3), ("obs", 6)]
    with pytest.raises(BroadcastError, match=r"(?s)3 shape faults.*`mean`.*`z`.*`stale`"):
        check(model)  # Although the tests make its warning an error.
    with pytest.warns(StretchWarning, match="`suspect`"), pytest.raises(BroadcastError):
        check(model)
    assert [f.variable for f in Faults(model).select(outputs=[model["y"]])] == ["mean"]
    assert [f.kind for f in Faults(model).select([Kind.STALE], [model["u"]])] == [Kind.STALE]


def test_check_follows_the_data_and_runs_nothing(monkeypatch):
    model = built(lambda: likelihood(normal("a", "species")[index("species")] * x()))
    monkeypatch.setattr(pytensor.graph.fg.FunctionGraph, "__init__", None)
    check(model)
    model["species_of"].set_value(np.arange(6, dtype=model["species_of"].dtype))
    with pytest.raises(BroadcastError, match="`species_of` holds 5"):
        check(model)


def test_a_short_matrix_in_a_potential_is_a_fault():
    with pm.Model(coords=COORDS) as model:
        pm.Potential("p", pm.logp(pm.MvNormal.dist(np.zeros(6), pt.diag(ones("w", 1))), x()))
    with pytest.raises(BroadcastError, match=r"^`p`: .*length 1.*length 6.*kernel matrix"):
        check(model)


def test_check_finds_faults_in_pymc_dims():
    pmd = pytest.importorskip("pymc.dims")
    with pm.Model(coords=COORDS) as model:
        a = pmd.Normal("a", dims=("species",))
        pmd.Deterministic("d", a * pmd.Data("w", np.ones(3), dims=("species",)))
        pmd.Deterministic("e", a.isel(species=pmd.Data("i", np.arange(6) % 3, dims=("obs",))))
    model["w"].set_value(np.ones(1))
    model["i"].set_value(np.arange(6, dtype=model["i"].dtype))
    assert [f.kind for f in Faults(model).select()] == [Kind.LENGTHS, Kind.INDEX]


def test_bad_arguments_raise():
    model = built(x)
    with pytest.raises(ValueError, match=r"`specie`, but the model has no such.*`species`"):
        check(model, allow=["specie"])
    for allow in (3, [None], pt.vector()):
        with pytest.raises(TypeError, match="`allow` takes names"):
            check(model, allow=allow)
        with pytest.raises(TypeError, match="`allow` takes names"):
            watch(allow=allow)
    with pytest.raises(TypeError, match="check takes a PyMC model"):
        check(model["x"])


def pooled():
    scale = pm.Deterministic("scale", 2 * pm.HalfNormal("s", dims="one"))
    pm.StudentT("y", nu=4, mu=pm.Normal("slope") * x(), sigma=scale, observed=ROWS, dims="obs")


@pytest.mark.parametrize("allow", ["one", "s", "scale"])
def test_watch_takes_the_same_allow(allow):
    model = built(pooled)
    point, quiet = (
        model.initial_point(),
        {"progressbar": False, "compute_convergence_checks": False},
    )
    check(model, allow=allow)
    with model, watch("raise", allow=allow):
        assert np.isfinite([model.compile_logp()(point), *model.compile_dlogp()(point)]).all()
        assert pm.draw(model["y"]).shape == (6,)
        assert (
            pm.sample(2, tune=0, chains=1, step=pm.Metropolis(), **quiet).posterior["s"].size == 2
        )
    with watch("raise", allow=["obs", "x"]), pytest.raises(BroadcastError, match="was stretched"):
        model.compile_logp()(point)


def test_watch_allows_the_variables_of_any_graph():
    u, v = pt.vectors("uv")
    with watch("raise", allow=u):
        f = pytensor.function([u, v], pt.exp(u) * v)
    np.testing.assert_array_equal(f([0.0], [1.0, 2.0]), [1, 2])
    with pytest.raises(BroadcastError, match="`v` was stretched"):
        f([1.0, 2.0], [0.0])


@pytest.mark.parametrize("method", ["compile_logp", "compile_dlogp"])
def test_watch_names_a_transformed_variable_and_the_line(method):
    with pm.Model(coords=COORDS) as model:
        s, line = pm.HalfNormal("s", dims="one"), sys._getframe().f_lineno
        pm.StudentT("y", nu=4, mu=normal("m", "one"), sigma=s, observed=ones("w", 6))
    with watch(), pytest.warns(StretchWarning) as caught:
        getattr(model, method)()(model.initial_point())
    for report in caught:
        assert (report.filename, report.lineno) == (__file__, line + 1)
        assert "log-density of `y`" in str(report.message)
        assert "__" not in str(report.message)
    assert all(any(name in str(each.message) for each in caught) for name in ("`s`", "`m`"))


def test_explain_takes_one_dim_as_one_length():
    model = built(lambda: likelihood(x() * normal("b", "obs") + ones("w", 6, dims="obs")))
    report = explain(model)
    assert {row["verdict"] for row in report.rows} == {NEVER}
    row = next(row for row in report.rows if row["operation"] == "mul")
    assert (row["dims"], "`obs`" in row["reason"]) == ([["obs"], ["obs"]], True)
    assert "3 harmless places" in str(report)
    assert "mul" not in str(report)
    report = explain(model, show_all=True)
    assert "x (obs=6), b (obs=6)" in str(report)
    assert "x (obs=6)" in Page(report._repr_html_()).text
    assert explain(model, {"w": (1,)}).rows[0]["verdict"] == FAILS


def test_explain_shows_the_one_useful_row_of_a_gp():
    def build():
        gp = pm.gp.HSGP(m=[5], c=2.0, cov_func=pm.gp.cov.ExpQuad(1, pm.HalfNormal("ls")))
        likelihood(gp.prior("f", x()[:, None], gp_dims="obs") + ones("offset", 1))

    report = explain(built(build))
    assert len(report.rows) > 10
    assert report.rows[0]["verdict"] == STRETCHES
    assert str(report).count(".py:") == 1
    for row in report.rows:
        assert "..." not in (row["declaration"] or "")
