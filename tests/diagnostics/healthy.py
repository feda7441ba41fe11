"""Models in which `check` must find nothing. Each function fills the model on the stack."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from pytensor_bcast.compat import ifelse

N = 6
COORDS = {
    "obs": range(N),
    "species": range(3),
    "island": range(3),
    "feature": ["height", "mass"],
    "other_feature": ["height", "mass"],
    "row": range(2),
    "column": range(2),
    "time": range(4),
    "one": ["all"],
}
ROWS = np.linspace(0.1, 1, N)
HEALTHY = []


def healthy(build):
    HEALTHY.append(build)
    return build


def x():
    return pm.Data("x", ROWS, dims="obs")


def design():
    return pm.Data("X", np.c_[ROWS, ROWS**2], dims=("obs", "feature"))


def index(dim):
    return pm.Data(f"{dim}_of", np.arange(N) % 3, dims="obs")


def likelihood(mean):
    pm.Normal("y", mean, pm.HalfNormal("s"), observed=pm.Data("data", ROWS, dims="obs"), dims="obs")


@healthy
def crossed_effects():
    a, b = pm.Normal("a", dims="species"), pm.Normal("b", dims="island")
    i, j = index("species"), index("island")
    both = pm.Deterministic("both", a[:, None] * b, dims=("species", "island"))
    likelihood(a[i] + b[j] + both[i, j] + both.T[j, i] + both[i][:, 0] + a[i - 3] + both[-1, j])


@healthy
def nested_groups():
    of_island = pm.Data("of_island", [0, 0, 2], dims="island")
    b = pm.Normal("b", pm.Normal("a", dims="species")[of_island], dims="island")
    likelihood(b[of_island[index("island")]])


@healthy
def separated_indices():
    cube = pm.Normal("cube", dims=("species", "time", "island"))
    i, j = index("species"), index("island")
    pm.Deterministic("apart", cube[i, :, j], dims=("obs", "time"))
    pm.Deterministic("with_integer", cube[0, :, j], dims=("obs", "time"))
    pm.Deterministic("last", cube[..., j], dims=("species", "time", "obs"))
    pm.Deterministic("new_axis", cube[None, :, 0, j][0], dims=("species", "obs"))
    pm.Deterministic("taken", pt.take(cube, i, axis=0), dims=("obs", "time", "island"))


@healthy
def products():
    X, w = design(), pm.Normal("w", dims=("feature", "species"))
    scores = pm.Deterministic("scores", X @ w, dims=("obs", "species"))
    pm.Deterministic("back", pt.einsum("os,fs->of", scores, w), dims=("obs", "feature"))
    pm.Deterministic("gram", X.T @ X, dims=("feature", "other_feature"))
    pm.Deterministic("cross", pt.tensordot(X, scores, (0, 0)), dims=("feature", "species"))
    likelihood(pt.dot(X, w[:, 0]) + (X * w.T[0]).sum(-1) + (scores - scores.mean(0)).max(1))


@healthy
def reference_level():
    free = pm.Normal("free", dims="row")
    a = pm.Deterministic("a", pt.concatenate([[0.0], free]), dims="species")
    pm.Deterministic("set", pt.zeros(3)[1:].set(free) + a, dims="species")
    pm.Deterministic("stacked", pt.stack([a, -a], axis=1), dims=("species", "feature"))
    likelihood(a[index("species")])


@healthy
def slices_and_shapes():
    v, grid = x(), pm.Normal("grid", dims=("species", "feature"))
    pm.Potential("smooth", -((v[1:] - v[:-1]) ** 2).sum() - pt.diff(grid, axis=0).sum())
    pm.Deterministic("again", v.reshape((3, -1)) + grid, dims=("species", "feature"))
    masked = v[v > 0.5].sum() + pt.zeros(v.shape[0])[v > 0.5].inc(1.0)
    likelihood(grid.ravel() * v + pt.cumsum(v) + v[::-1] + masked + pt.repeat(grid[:, 0], 2))


@healthy
def declared_columns():
    v, b = x(), pm.Normal("b", dims="species")
    pm.Deterministic("outer", v[:, None] * b[None, :], dims=("obs", "species"))
    p = pm.math.softmax(v[:, None] * b, axis=-1)
    pm.Categorical("y", p / p.sum(-1, keepdims=True), observed=np.arange(N) % 3, dims="obs")
    pm.Normal("z", pm.Normal("shared", shape=1), observed=ROWS, dims="obs")


@healthy
def labelled_square():
    sd = pm.Exponential.dist(1.0, shape=2)
    chol, corr, stds = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=sd)
    dims = ("feature", "other_feature")
    corr, stds = (
        pm.Deterministic("R", corr, dims=dims),
        pm.Deterministic("sd", stds, dims="feature"),
    )
    cov = pm.Deterministic("cov", stds[:, None] * corr * stds, dims=dims)
    z = pm.Normal("z", dims=("feature", "species"))
    pm.Deterministic("effects", (chol @ z).T + (cov @ z).T, dims=("species", "feature"))
    pm.MvNormal(
        "y", pm.Normal("m", dims="feature"), cov, observed=design(), dims=("obs", "feature")
    )


@healthy
def counted_square():
    corr = pm.Data("corr", np.eye(2), dims=("row", "column"))
    sd = pm.HalfNormal("sd", dims="row")
    pm.MvNormal("v", pt.zeros(2), sd[:, None] * corr * sd[None, :], dims="row")
    pm.Deterministic("pairs", sd[:, None] - sd, dims=("row", "column"))


@healthy
def own_kernel():
    X, scale = design(), pm.HalfNormal("scale")
    kernel = pt.exp(-((X[:, None, :] - X[None, :, :]) ** 2).sum(-1) / scale)
    pm.MvNormal("y", pt.zeros(N), kernel + pt.eye(N), observed=ROWS, dims="obs")


@healthy
def gp_on_a_column():
    X = pm.Data("X", ROWS[:, None], dims=("obs", "one"))
    kernel = pm.gp.cov.ExpQuad(1, pm.HalfNormal("ls")) + pm.gp.cov.Periodic(1, 1.0, 1.0)
    gp = pm.gp.Marginal(cov_func=kernel * pm.gp.cov.Linear(1, 0.0))
    gp.marginal_likelihood("y", X, pm.Data("data", ROWS, dims="obs"), sigma=1.0, dims="obs")
    gp.conditional("new", pm.Data("Xnew", np.ones((4, 1)), dims=("time", "one")), dims="time")
    pm.gp.HSGP(m=[5], c=2.0, cov_func=pm.gp.cov.Matern32(1, 1.0)).prior("h", X, gp_dims="obs")
    pm.gp.TP(scale_func=kernel, nu=4).prior("t", X, dims="obs")


@healthy
def sparse_gp():
    gp = pm.gp.MarginalApprox(cov_func=pm.gp.cov.ExpQuad(2, pm.HalfNormal("ls")), approx="FITC")
    gp.marginal_likelihood("y", design(), np.eye(2), pm.Data("data", ROWS, dims="obs"), sigma=1.0)


@healthy
def scanned():
    steps, rate = pm.Normal("steps", dims=("time", "species")), pm.Normal("rate", dims="species")
    path = pytensor.scan(
        lambda step, last, rate: rate * last + step,
        sequences=steps,
        outputs_info=pt.zeros_like(rate),
        non_sequences=rate,
        return_updates=False,
    )
    likelihood(pm.Deterministic("path", path, dims=("time", "species"))[-1, index("species")])


@healthy
def time_series():
    drift, start = pm.Normal("drift", dims="species"), pm.Normal.dist()
    pm.GaussianRandomWalk("walk", drift, init_dist=start, dims=("species", "time"))
    rho = pm.Normal("rho", dims=("species", "row"))
    pm.AR("ar", rho, ar_order=2, init_dist=start, dims=("species", "time"))
    pm.GARCH11("garch", 0.1, 0.1, 0.1, 0.1, dims="time")
    start = pm.MvNormal.dist(np.zeros(2), np.eye(2))
    pm.MvGaussianRandomWalk(
        "mv", np.zeros(2), cov=np.eye(2), init_dist=start, dims=("time", "feature")
    )


@healthy
def mixtures():
    w, means = pm.Dirichlet("w", np.ones(3), dims="species"), pm.Normal("means", dims="species")
    v = x()
    pm.NormalMixture("y", w, v[:, None] * means, 1.0, observed=ROWS, dims="obs")
    pm.Mixture("z", w, [pm.Normal.dist(v + i) for i in range(3)], observed=ROWS, dims="obs")
    centres = pm.Normal("centres", dims=("species", "feature"))
    pm.Mixture("u", w, pm.MvNormal.dist(centres, np.eye(2)), dims=("obs", "feature"))
    pm.HurdleGamma("h", 0.5, v, 1.0, observed=ROWS, dims="obs")
    pm.Potential("p", pm.logp(pm.Normal.dist(means), v[:, None]).sum())


@healthy
def multivariate():
    share = pm.Dirichlet("share", pm.HalfNormal("a", dims="species"), dims=("obs", "species"))
    counts = np.ones((N, 3), int)
    pm.Multinomial("counts", 3, share, observed=counts, dims=("obs", "species"))
    pm.DirichletMultinomial("more", 3, share, observed=counts, dims=("obs", "species"))
    pm.ZeroSumNormal("zero", n_zerosum_axes=2, dims=("obs", "species", "island"))
    pm.MatrixNormal("m", np.zeros((3, 2)), np.eye(3), colcov=np.eye(2), dims=("species", "feature"))
    pm.KroneckerNormal("k", np.zeros(N), covs=[np.eye(2), np.eye(3)], dims="obs")
    pm.MvStudentT("t", 4, mu=0.0, scale=np.eye(3), dims="species")
    pm.CAR("car", np.zeros(3), 1 - np.eye(3), 0.5, 1.0, dims="island")
    pm.ICAR("icar", 1 - np.eye(3), dims="island")
    pm.StickBreakingWeights("sticks", 1.0, 2, dims="species")
    pm.OrderedProbit("rank", x(), pm.Normal("cuts", dims="row"), observed=counts[:, 0], dims="obs")


@healthy
def imputed():
    data = np.c_[ROWS, ROWS]
    data[0, 1] = np.nan
    mean = pm.Normal("mean", dims="feature")
    filled = pm.Normal("filled", mean, observed=data, dims=("obs", "feature"))
    pm.MvNormal("joint", mean, np.eye(2), observed=data, dims=("obs", "feature"))
    likelihood(filled @ mean)


@healthy
def minibatches():
    v, i, y = pm.Minibatch(x(), index("species"), ROWS, batch_size=2)
    pm.Normal("y", pm.Normal("a", dims="species")[i] * v, observed=y, total_size=N)


@healthy
def own_densities():
    def logp(value, w, v):
        return -((value - w.sum() * v) ** 2)

    w, v = pm.Normal("w", dims="species"), x()
    pm.CustomDist("y", w, v, logp=logp, observed=ROWS, dims="obs")
    pm.CustomDist("z", v, dist=lambda v, size: pt.exp(pm.Normal.dist(v, size=size)), dims="obs")
    pm.Censored("c", pm.Normal.dist(v), lower=v - 1, upper=None, observed=ROWS, dims="obs")
    pm.Truncated("t", pm.Gamma.dist(v, 1.0), upper=2 + v, observed=ROWS, dims="obs")


@healthy
def guarded_index():
    a, k = pm.Normal("a", dims="species"), pm.Data("k", np.int64(5))
    likelihood(ifelse(k < 3, a[k], a[0]) * x())


@healthy
def nested_models():
    v = x()
    with pm.Model("inner"):
        b = pm.Normal("b", dims="species")
    likelihood(b[index("species")] * v)


@healthy
def without_dims():
    v = pm.Data("x", ROWS)
    pm.Normal("y", pm.Normal("b") * v, observed=pm.Data("data", ROWS), shape=v.shape)
    pm.Normal("empty", pm.Data("none", np.zeros(0)), observed=np.zeros(0))


@healthy
def dims_that_data_define():
    v, w = pm.Data("x", ROWS[:1], dims="new"), pm.Data("w", ROWS[:1], dims="new")
    pm.Normal("y", pm.Normal("b") * v + w, dims="new")


@healthy
def named_tensors():
    import pymc.dims as pmd

    X = pmd.Data("X", np.c_[ROWS, ROWS], dims=("obs", "feature"))
    i = pmd.Data("i", np.arange(N) % 3, dims=("obs",))
    a, b = pmd.Normal("a", dims=("species",)), pmd.Normal("b", dims=("feature", "island"))
    mean = pmd.Deterministic("mean", (X * b).sum("feature") + a.isel(species=i))
    pmd.Normal("y", mean, observed=pmd.Data("data", np.ones((3, N)), dims=("island", "obs")))
    pm.Normal("tail", mean.isel(obs=slice(2, None), island=0).values, dims="time")
