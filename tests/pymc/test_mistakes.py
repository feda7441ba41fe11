"""Parameters stretch; values, stale containers, weights and draws never do."""

from unittest import mock

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import stats

from pytensor_bcast.compat import ifelse
from tests.graphs import op_classes, stock
from tests.modes import LAZY
from tests.pymc.helpers import refused

FOUR = np.arange(4.0)


def one_observation():
    pm.Normal("y", pm.Normal("b") * pm.Data("x", FOUR), observed=pm.Data("data", [1.0]))
    return "`y`", "axis 0", "length 1", "length 4", "`x`", "one observation for each"


def one_observation_on_a_dim():
    pm.Normal("y", pm.Normal("b") + FOUR, observed=pm.Data("data", [1.0]), dims="four")
    return "`y`", "axis 0", "length 1", "length 4"


def column_of_observations():
    pm.Normal("y", pm.Normal("b") * pm.Data("x", FOUR), observed=pm.Data("data", FOUR[:, None]))
    return "`y`", "axis 1", "length 1", "length 4", "(n, 1)"


def observations_on_the_support_axis():
    mean = pm.Normal("b") + pm.Data("x", FOUR)
    pm.MvNormal("y", mean, np.eye(4), observed=pm.Data("data", np.ones((2, 1))))
    return "`y`", "axis 1", "length 1", "length 4"


def short_free_variable():
    pm.Normal("z", pm.Data("x", FOUR), dims="one")
    return "`z`", "axis 0", "length 1", "length 4", "`dims`"


def short_variable_with_long_bounds():
    pm.Uniform("z", pm.Data("x", FOUR), 9, dims="one")
    return "`z`", "axis 0", "length 1", "length 4"


def stale_container():
    pm.Normal("y", pm.Normal("b") * pm.Data("x", [1.0], dims="four"), observed=FOUR)
    return "`x`", "axis 0", "`four`", "length 1", "length 4", "set_data"


def stale_container_in_a_potential():
    pm.Potential("p", pm.Normal("b") * pm.Data("x", [1.0], dims="four") * pm.Data("w", FOUR))
    return "`x`", "`four`", "length 1", "length 4"


def container_that_defines_its_dim():
    x, w = pm.Data("x", [1.0], dims="row"), pm.Data("w", FOUR, dims="row")
    pm.Potential("p", pm.Normal("b") * x * w)
    return "`x`", "`row`", "length 1", "`w` has length 4"


def one_weight():
    b = pm.Normal("b")
    parts = [pm.Normal.dist(b + i) for i in range(3)]
    pm.Mixture("y", pm.Data("w", [1.0]), parts, observed=FOUR)
    return "`y`", "`w`", "axis 0", "length 1", "3 components", "one mixture weight for each"


def one_weight_for_a_batched_component():
    mean = pm.Normal("b") + pm.Data("x", FOUR)
    pm.NormalMixture("y", pm.Data("w", [1.0]), mean, 1, observed=[0.0, 1.0])
    return "`y`", "`w`", "length 1", "4 components"


def one_concentration():
    pm.Dirichlet("y", pm.Data("a", [2.0]) + pm.HalfNormal("b"), observed=np.full(4, 0.25))
    return "`y`", "length 1", "4 categories"


def scaled_observation():
    mean = pm.Normal("b") * pm.Data("x", FOUR)
    pm.Normal("y", mean, observed=pm.Data("data", [1.0]), total_size=100)
    return "`y`", "length 1", "length 4", "total_size"


def shifted_copies():
    def dist(mean, shift, size):
        return pm.Normal.dist(mean) + shift

    pm.CustomDist("y", pm.Normal("b", dims="one"), pm.Data("x", FOUR), dist=dist, observed=FOUR)
    return "`y`", "axis 0", "length 1", "length 4", "not independent"


MISTAKES = [
    one_observation,
    one_observation_on_a_dim,
    column_of_observations,
    observations_on_the_support_axis,
    short_free_variable,
    short_variable_with_long_bounds,
    stale_container,
    stale_container_in_a_potential,
    container_that_defines_its_dim,
    one_weight,
    one_weight_for_a_batched_component,
    one_concentration,
    scaled_observation,
    shifted_copies,
]


def built(mistake):
    with pm.Model(coords={"one": ["a"], "four": range(4)}) as model:
        return model, mistake()


@pytest.mark.core
@pytest.mark.parametrize("mistake", MISTAKES)
def test_logp_and_gradient_name_the_mistake(mistake, specialize):
    model, words = built(mistake)
    point = {v.name: np.zeros((1,) * v.ndim) for v in model.value_vars}
    with refused(*words):
        model.compile_logp()(point)
    with refused(*words):
        model.compile_dlogp()(point)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistake_stops_the_sampler(mistake):
    model, words = built(mistake)
    with refused(*words):
        pm.sample(1, tune=0, chains=1, nuts_sampler="pymc", progressbar=False, model=model)


@pytest.mark.core
@pytest.mark.parametrize("mistake", [one_observation_on_a_dim, stale_container, one_weight])
def test_mistake_survives_freezing(mistake):
    model, words = built(mistake)
    with refused(*words):
        freeze_dims_and_data(model).point_logps()


@pytest.mark.parametrize("mistake", [one_observation, short_free_variable, stale_container])
@pytest.mark.parametrize("backend", ["numba", "jax"])
def test_mistake_stops_nutpie(mistake, backend):
    nutpie = pytest.importorskip("nutpie")
    model, words = built(mistake)
    with refused(*words):
        nutpie.compile_pymc_model(model, backend=backend)


@pytest.mark.parametrize("mistake", [one_observation, stale_container, one_weight])
def test_mistake_stops_the_jaxified_logp(mistake):
    pytest.importorskip("jax")
    from pymc.sampling.jax import get_jaxified_logp

    model, words = built(mistake)
    with refused(*words):
        get_jaxified_logp(model)([np.array(0.0)])


def test_debug_reports_a_mistake(capsys):
    built(one_observation)[0].debug()
    assert "The value of `y` has length 1 on axis 0" in capsys.readouterr().out


def test_set_data_mends_a_mistake_in_a_compiled_function(specialize):
    model, words = built(one_observation)
    logp = model.compile_logp()
    for _ in range(2):
        with refused(*words):
            logp({"b": 1.0})
        pm.set_data({"data": FOUR}, model)
        assert_allclose(logp({"b": 1.0}), stats.norm.logpdf([1, 0, 0, 0, 0]).sum())
        pm.set_data({"data": [1.0]}, model)


def test_one_weight_is_refused_in_draws():
    with refused("`w`", "length 1", "3 components"):
        pm.draw(built(one_weight)[0]["y"])


@pytest.mark.filterwarnings("error::UserWarning")
def test_freezing_does_not_warn_of_a_missing_support_point():
    with pm.Model(coords={"one": ["a"]}) as model:
        pm.Normal("x", 2, 1e-9, dims="one")
        pm.Normal("y", pm.Data("means", FOUR), observed=pm.Data("data", FOUR))
    with mock.patch(
        "pymc.distributions.distribution.support_point", side_effect=NotImplementedError
    ) as lookup:
        frozen = freeze_dims_and_data(model)
    assert lookup.called
    assert_allclose(pm.draw(frozen["x"]), [2.0])


def test_draws_ignore_stale_observations_after_freezing():
    frozen = freeze_dims_and_data(built(one_observation_on_a_dim)[0])
    assert pm.draw(frozen["y"]).shape == (4,)


@pytest.mark.core
def test_data_that_misfit_their_dims_but_never_stretch_are_accepted(specialize):
    with pm.Model(coords={"one": ["a"], "four": range(4)}) as model:
        short, long = pm.Data("short", [2.0], dims="four"), pm.Data("long", FOUR[1:], dims="four")
        shared = pm.Data("shared", [1.0], dims="one")
        mean = (short * pm.Data("other", [1.0])).sum() + (shared * long).sum()
        pm.Normal("y", mean, observed=pm.Data("data", [1.0]))
    assert_allclose(model.compile_logp()({}), stats.norm.logpdf(1, 8))


def test_a_container_may_be_stale_for_an_untaken_branch(specialize):
    with pm.Model(coords={"four": range(4)}) as model:
        x, w = pm.Data("x", [2.0], dims="four"), pm.Data("w", FOUR)
        pm.Potential("p", ifelse(pm.Normal("b") > 0, (x * w).sum(), x.sum()))
    logp = model.compile_logp(mode=LAZY)
    assert_allclose(logp({"b": -1.0}), 2 + stats.norm.logpdf(1))
    with refused("`x`", "`four`"):
        logp({"b": 1.0})


@pytest.mark.core
def test_a_value_stretches_outside_a_model(specialize):
    value, mean = pt.vectors("value", "mean")
    for dist in (pm.Normal.dist(mean), pm.Normal.dist(0, pt.ones_like(mean)) + mean):
        function = pytensor.function([value, mean], pm.logp(dist, value))
        assert_allclose(function([1.0], FOUR), stats.norm.logpdf(1, FOUR))


COPIES = {
    "shifted": lambda x, y: x + y,
    "scaled": lambda x, y: pt.exp(x) * (y + 1),
    "compared": lambda x, y: x > y,
    "clipped": lambda x, y: pt.clip(x, y - 9, 9),
    "switched": lambda x, y: pt.switch(y > 1, x, pm.Normal.dist(y)),
    "times ones": lambda x, y: x * pt.ones_like(y),
    "broadcast": lambda x, y: pt.broadcast_to(x, y.shape),
    "multiplied": lambda x, y: (pt.eye(1) * (y[:, None, None] + 1)) @ x[:, None, None],
}


@pytest.mark.core
@pytest.mark.parametrize("name", COPIES)
def test_copies_of_a_draw_are_refused(name, specialize):
    mean, y = pt.vectors("mean", "y")

    def density():
        rv = COPIES[name](pm.Normal.dist(mean), y)
        value = pt.ones(4, rv.dtype).reshape((4, *[1] * (rv.ndim - 1)))
        return pytensor.function([mean, y], pm.logp(rv, value), on_unused_input="ignore")

    with stock():
        try:
            expected = density()(FOUR, FOUR)
        except NotImplementedError:
            pytest.skip("This PyMC derives no such density.")
    function = density()
    assert_allclose(function(FOUR, FOUR), expected)
    with refused("length 1", "length 4", "not independent"):
        function([0.0], FOUR)


@pytest.mark.core
@pytest.mark.parametrize(
    "draw",
    [lambda m, s: pm.Normal.dist(m, s)[1:], lambda m, s: (pm.Normal.dist(0, s) + m)[1:]],
)
def test_indexing_a_draw_with_a_stretched_parameter(draw, specialize):
    mean, sd = pt.vectors("mean", "sd")
    function = pytensor.function([mean, sd], pm.logp(draw(mean, sd), [1.0]))
    assert_allclose(function([3.0], [1.0, 2.0]), stats.norm.logpdf([1], 3, 2), strict=True)


def test_the_checks_are_not_in_the_specialised_graph():
    with pm.Model(coords={"one": ["a"], "four": range(4)}) as model:
        mean = pm.Normal("b", dims="one") * pm.Data("x", FOUR, dims="four")
        parts = [pm.Normal.dist(mean), pm.Normal.dist(-mean)]
        data = pm.Data("data", FOUR, dims="four")
        pm.Mixture("y", pm.Data("w", [0.5, 0.5]), parts, observed=data, dims="four")
    function = model.logp_dlogp_function(ravel_inputs=True)._pytensor_function
    ours = {"Checked", "BroadcastTo", "SumToShape", "AxisLength"}
    assert not [op for op in op_classes(function.maker.fgraph) if op in ours or "Lengths" in op]
