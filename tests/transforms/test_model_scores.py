"""`scores` against closed forms and finite differences, with its labels and its errors."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from scipy import special, stats

from pytensor_bcast import BroadcastError, scores

pm = pytest.importorskip("pymc")
xr = pytest.importorskip("xarray")

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(30, 3)), RNG.integers(4, size=30)
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=30) * (1 + abs(X[:, 0]))
FEATURES = ["age", "height", "weight"]
BETA = np.linalg.lstsq(X, Y, rcond=None)[0]
RESIDUALS = Y - X @ BETA
SIGMA = np.sqrt(np.mean(RESIDUALS**2))


def differences(function, at, step=1e-5):
    """Return a Jacobian by central differences, with the parameters last."""
    columns = [function(at + e) - function(at - e) for e in np.eye(len(at)) * step]
    return np.stack(columns, -1) / (2 * step)


def assert_matches(fit, pointwise, prior=lambda theta: 0):
    at = fit.point.to_numpy()
    np.testing.assert_allclose(fit.score_matrix, differences(pointwise, at), rtol=1e-6, atol=1e-7)

    def slope(theta):
        return differences(lambda t: pointwise(t).sum() + prior(t), theta, 1e-4)

    np.testing.assert_allclose(fit.hessian_matrix, differences(slope, at, 1e-4), 1e-5, 1e-4)


@pytest.fixture(scope="module")
def regression():
    with pm.Model(coords={"feature": FEATURES, "row": range(100, 130)}) as model:
        beta, sigma = pm.Flat("beta", dims="feature"), pm.HalfFlat("sigma")
        mean = pm.Data("x", X, dims=("row", "feature")) @ beta
        pm.Normal("y", mean, sigma, observed=pm.Data("outcome", Y, dims="row"), dims="row")
    return model


@pytest.fixture(scope="module")
def fit(regression):
    return scores(regression, {"beta": BETA, "sigma": SIGMA})


def test_a_regression_has_the_closed_forms_and_the_model_s_labels(fit):
    by_beta = fit.scores["y"]["beta"]
    assert by_beta.dims == ("row", "feature")
    np.testing.assert_allclose(by_beta, X * RESIDUALS[:, None] / SIGMA**2)
    np.testing.assert_allclose(fit.scores["y"]["sigma"], RESIDUALS**2 / SIGMA**3 - 1 / SIGMA)
    assert fit.hessian["beta"]["beta"].dims == ("feature", "feature_bis")
    np.testing.assert_allclose(fit.hessian["beta"]["beta"], -X.T @ X / SIGMA**2)
    np.testing.assert_allclose(fit.hessian["sigma"]["sigma"], -60 / SIGMA**2)
    one = fit.score_matrix.sel(observation="y[107]", parameter="beta[height]")
    assert one == by_beta.sel(row=107, feature="height") == by_beta[7, 1]
    assert repr(fit) == "Scores(observations: 30 (y), parameters: 4 (beta, sigma), points: 1)"


def test_the_sandwich_is_white_s_covariance_with_and_without_clusters(fit):
    bread, rows = np.linalg.inv(X.T @ X), X * RESIDUALS[:, None]
    np.testing.assert_allclose(fit.sandwich()[:3, :3], bread @ rows.T @ rows @ bread)
    sums = np.array([rows[g == GROUP].sum(0) for g in range(4)])
    clustered = fit.sandwich(np.array(list("abcd"))[GROUP])
    np.testing.assert_allclose(clustered[:3, :3], bread @ sums.T @ sums @ bread)
    with pytest.raises(ValueError, match="each of the 30 observations, but has 29"):
        fit.sandwich(GROUP[1:])


def test_influence_is_the_change_on_refitting_without_a_row_but_for_its_leverage(fit):
    without = np.linalg.lstsq(X[1:], Y[1:], rcond=None)[0]
    leverage = X[0] @ np.linalg.solve(X.T @ X, X[0])
    np.testing.assert_allclose(fit.influence()[0, :3], (BETA - without) * (1 - leverage))


def test_a_transformed_value_may_be_given_and_differentiated_for(regression, fit):
    at = {"beta": BETA, "sigma_log__": np.log(SIGMA)}
    found = scores(regression, at, var_names="sigma", unconstrained=True)
    assert list(found.point["parameter"]) == ["sigma_log__"]
    np.testing.assert_allclose(found.scores["y"]["sigma_log__"], fit.scores["y"]["sigma"] * SIGMA)


def test_a_posterior_is_read_by_its_labels_at_its_mean_or_at_each_draw(regression, fit):
    noise = np.array([[-0.1, 0.0, 0.1], [0.2, -0.3, 0.1]])
    beta = xr.DataArray(
        BETA + noise[..., None],
        {"feature": FEATURES, "draw": [5, 6, 7]},
        ("chain", "draw", "feature"),
    )
    shuffled = beta.isel(feature=[2, 0, 1]).transpose("feature", "draw", "chain")
    posterior = xr.Dataset({"beta": shuffled, "sigma": (("chain", "draw"), SIGMA + noise)})
    at_mean = scores(regression, xr.DataTree.from_dict({"posterior": posterior}))
    np.testing.assert_allclose(at_mean.score_matrix, fit.score_matrix)
    each = scores(regression, posterior, each_draw=True)
    mean, sigma = X @ (BETA - 0.3), SIGMA - 0.3
    np.testing.assert_allclose(
        each.scores["y"]["beta"].sel(chain=1, draw=6), X * (Y - mean)[:, None] / sigma**2
    )
    np.testing.assert_allclose(
        each.hessian_matrix.sel(chain=0, draw=6), fit.hessian_matrix, 0, 1e-9
    )


@pytest.mark.parametrize("prior", [True, False])
def test_a_centred_model_with_two_likelihoods_and_a_potential(prior):
    counts = np.array([3, 0, 7, 2])
    with pm.Model(coords={"group": list("abcd")}) as model:
        tau = pm.HalfNormal("tau")
        effect = pm.Normal("effect", 0, tau, dims="group")
        pm.StudentT("y", 4, mu=effect[GROUP], observed=Y)
        pm.Poisson("counts", pt.exp(effect), observed=counts, dims="group")
        pm.Potential("penalty", -(tau**4))

    def pointwise(theta):
        effects = theta[1:]
        first = stats.t.logpdf(Y, 4, effects[GROUP])
        return np.concatenate([first, stats.poisson.logpmf(counts, np.exp(effects))])

    def log_prior(t):
        return prior * (
            stats.norm.logpdf(t[0]) + stats.norm.logpdf(t[1:], 0, t[0]).sum() - t[0] ** 4
        )

    fit = scores(model, {"tau": 0.8, "effect": [0.3, -0.2, 0.5, 0.1]}, prior=prior)
    assert_matches(fit, pointwise, log_prior)
    assert not fit.scores["y"]["tau"].any()
    assert fit.scores["counts"]["effect"].dims == ("group", "group_bis")
    if not prior:
        with pytest.raises(np.linalg.LinAlgError, match="Keep the prior"):
            fit.sandwich()


def test_a_simplex_stays_transformed_and_a_bound_may_be_a_parameter():
    with pm.Model(coords={"kind": list("abc")}) as model:
        w = pm.Dirichlet("w", np.ones(3), dims="kind")
        top = pm.HalfFlat("top")
        low = pm.Uniform("low", 0, top)
        pm.NormalMixture("y", w, pt.stack([-top, low, top]), 1.5, observed=Y)

    def pointwise(theta):
        weights = special.softmax([*theta[:2], -theta[:2].sum()])
        return np.log(stats.norm.pdf(Y[:, None], [-theta[2], theta[3], theta[2]], 1.5) @ weights)

    fit = scores(model, {"w": [0.2, 0.3, 0.5], "top": 2.0, "low_interval__": 0.0}, prior=False)
    assert list(fit.point["parameter"]) == ["w_simplex__[0]", "w_simplex__[1]", "top", "low"]
    assert fit.point[-1] == 1
    assert_matches(fit, pointwise)


def test_rows_that_depend_on_each_other_and_a_multivariate_likelihood():
    with pm.Model(coords={"time": range(30), "axis": FEATURES}) as model:
        steps = pm.Flat("steps", shape=(1, 3))
        path = pt.cumsum(pt.tanh(steps * X), axis=0)
        pm.MvNormal("y", path, np.eye(3) + 1, observed=X[::-1], dims=("time", "axis"))

    def pointwise(theta):
        errors = X[::-1] - np.cumsum(np.tanh(theta * X), axis=0)
        return stats.multivariate_normal.logpdf(errors, cov=np.eye(3) + 1)

    fit = scores(model, {"steps": [[0.1, -0.2, 0.3]]})
    assert fit.scores["y"]["steps"].dims == ("time", "steps_dim_0", "steps_dim_1")
    assert_matches(fit, pointwise)


def test_a_discrete_variable_is_held_fixed_and_has_no_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("slope") * pm.Poisson("k", 3), observed=2.0)
    fit = scores(model, {"slope": 1.0, "k": 3})
    assert (fit.scores["y"]["slope"], fit.hessian["slope"]["slope"]) == (-3, -9)
    with pytest.raises(ValueError, match="`k` is discrete"):
        scores(model, xr.Dataset({"slope": ("draw", [1.0, 1.0]), "k": ("draw", [3, 4])}))


@pytest.mark.filterwarnings("ignore:.*(experimental|xtensor)")
def test_a_model_of_named_variables():
    pmd = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"feature": FEATURES, "row": range(30)}) as model:
        x, beta = pmd.Data("x", X, dims=("row", "feature")), pmd.Normal("beta", dims="feature")
        y = pmd.Data("outcome", Y, dims="row")
        pmd.Normal("y", x.dot(beta), pmd.HalfNormal("sigma"), observed=y, dims="row")
    fit = scores(model, {"beta": BETA, "sigma": 2.0})
    np.testing.assert_allclose(fit.scores["y"]["beta"], X * RESIDUALS[:, None] / 4)
    np.testing.assert_allclose(fit.hessian["beta"]["beta"], -X.T @ X / 4 - np.eye(3))


class Sine(Op):
    """The sine, whose derivative is an Op without a derivative."""

    __props__ = ("shift",)

    def __init__(self, shift=0.0):
        self.shift = shift

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(np.sin(inputs[0] + self.shift))

    def pullback(self, inputs, outputs, cotangents):
        if self.shift:
            return [pytensor.gradient.grad_not_implemented(self, 0, inputs[0])]
        return [cotangents[0] * Sine(np.pi / 2)(*inputs)]

    if not hasattr(Op, "pullback"):
        L_op = pullback


def test_an_op_without_a_second_derivative_still_gives_scores():
    with pm.Model() as model:
        pm.Normal("y", Sine()(pm.Flat("angle")), observed=Y)
    with pytest.raises(pytensor.gradient.NullTypeGradError, match="pass hessian=False"):
        scores(model, {"angle": 0.4})
    fit = scores(model, {"angle": 0.4}, hessian=False)
    np.testing.assert_allclose(fit.scores["y"]["angle"], (Y - np.sin(0.4)) * np.cos(0.4))
    with pytest.raises(ValueError, match="have no Hessian"):
        fit.sandwich()


@pytest.mark.parametrize(
    "at, options, message",
    [
        ({"beta": BETA}, {}, "no value for `sigma` or `sigma_log__`"),
        ({"beta": [1.0], "sigma": 1}, {}, r"`beta` has the shape \(1,\) in `at`"),
        ({"beta": 1.0, "sigma": 1}, {}, r"`beta` has the shape \(\) in `at`"),
        ({"beta": BETA, "sigma": -1}, {}, "`y` and `sigma` is not finite"),
        ({}, {"var_names": ["y"]}, "free variables are `beta` and `sigma`"),
        ({"beta": BETA, "sigma": 1}, {"each_draw": True}, "needs a posterior"),
    ],
)
def test_a_bad_point_is_named(regression, at, options, message):
    with pytest.raises(ValueError, match=message):
        scores(regression, at, **options)


def test_minibatches_and_stale_data_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), observed=pm.Minibatch(Y, batch_size=5), total_size=30)
    with pytest.raises(ValueError, match="log-density is random"):
        scores(model, {"mean": 0.0})
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("slope") * pm.Data("x", X[:, 0]), observed=Y)
        pm.set_data({"x": X[:7, 0]})
    with pytest.raises(BroadcastError):
        scores(model, {"slope": 0.0})


def test_a_point_far_from_a_maximum_warns(regression):
    with pytest.warns(RuntimeWarning, match="not negative definite"):
        scores(regression, {"beta": BETA, "sigma": 50}).influence()
