"""One draw from each distribution, which uses a generator as PyTensor's Numba back end does."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.compat.draws import has_own_numba_draw
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.generators import Generator
from pytensor_bcast.compiler.llvm.special import from_scipy


class Vector(NamedTuple):
    """The last axis of an array, at one index of the others."""

    memory: Memory
    at: tuple[Value, ...]

    @property
    def length(self) -> Any:
        return self.memory.shape[-1]

    def load(self, i: Any) -> Value:
        return self.memory[*self.at, i]

    def store(self, i: Any, x: Any) -> None:
        self.memory[*self.at, i] = x


class Distribution(NamedTuple):
    #: ``draw(generator, *parameters)`` returns a scalar, or fills one more argument, a `Vector`.
    draw: Callable[..., Value | None]
    #: What scalar parameters are converted to.
    dtype: str | None = "float64"
    #: Whether parameters allow no draw, and the message for that.
    refuses: Callable[..., Value] | None = None
    message: str = ""


def _numpy(name: str, dtype: str = "float64") -> Distribution:
    return Distribution(lambda rng, *parameters: rng(name, *parameters, dtype=dtype))


def _shifted(standard: Callable[..., Value]) -> Distribution:
    """Return a distribution whose last two parameters are a location and a scale."""
    return Distribution(lambda rng, *xs: xs[-2] + xs[-1] * standard(rng, *xs[:-2]))


def _pareto(rng: Generator, b: Value, scale: Value) -> Value:
    return functions.apply("pow", [1 - rng("standard_uniform"), -1 / b], "float64") * scale


def _categorical(rng: Generator, p: Vector) -> Value:
    code, u = rng.code, rng("standard_uniform")
    dtype = "float32" if p.memory.dtype == "float32" else "float64"
    total, count = code.variable(0, dtype), code.variable(0)
    with code.range(p.length) as i:
        total.value += p.load(i).to(dtype)
        count.value += (total.value.to("float64") < u).to("int64")
    return count.value


def _multinomial(rng: Generator, n: Value, p: Vector, out: Vector) -> None:
    code = rng.code
    trials, mass = code.variable(n.to("int64")), code.variable(1.0)
    with code.range(p.length) as i:
        out.store(i, 0)
        with code.when(trials.value > 0):
            own, count = p.load(i).to("float64"), code.variable(trials.value)
            with code.when(i < p.length - 1):
                count.value = rng.binomial(trials.value, own / mass.value)
            out.store(i, count.value)
            trials.value, mass.value = trials.value - count.value, mass.value - own


def _dirichlet(rng: Generator, alpha: Vector, out: Vector) -> None:
    code, dtype = rng.code, out.memory.dtype
    total = code.variable(0, dtype)
    with code.range(out.length) as i:
        out.store(i, x := rng("standard_gamma", alpha.load(i).to("float64")).to(dtype))
        total.value += x
    with code.range(out.length) as i:
        out.store(i, out.load(i) / total.value)


def _half_cauchy(rng: Generator) -> Value:
    return rng.code.call("tan", [rng("standard_uniform") * (np.pi / 2)], "float64")


_BETA = _numpy("beta")._replace(
    # Rejection sampling would never end.
    refuses=lambda a, b: ((a < 0) | (b < 0)) & (a <= 1) & (b <= 1),
    message="The parameters of a beta distribution must be positive.",
)

_STOCK: dict[type, Distribution] = {
    basic.BernoulliRV: Distribution(lambda rng, p: ~(p < rng("standard_uniform"))),
    basic.BetaRV: _BETA,
    basic.BinomialRV: Distribution(Generator.binomial, None),
    basic.CategoricalRV: Distribution(_categorical),
    basic.CauchyRV: _shifted(lambda rng: rng("standard_normal") / rng("standard_normal")),
    basic.DirichletRV: Distribution(_dirichlet),
    basic.ExponentialRV: _numpy("exponential"),
    basic.GammaRV: _numpy("gamma"),
    basic.GeometricRV: _numpy("geometric", "int64"),
    basic.GumbelRV: _numpy("gumbel"),
    basic.HalfCauchyRV: _shifted(_half_cauchy)._replace(
        refuses=lambda loc, scale: ~(scale >= 0),
        message="Domain error in arguments: the scale of a half-Cauchy must be positive.",
    ),
    basic.HalfNormalRV: _shifted(lambda rng: rng.code.overloaded("fabs", rng("standard_normal"))),
    basic.IntegersRV: Distribution(
        Generator.integer,
        "int64",
        lambda low, high: low >= high,
        "low is greater than high in given interval",
    ),
    basic.InvGammaRV: Distribution(lambda rng, shape, scale: 1 / rng("gamma", shape, 1 / scale)),
    basic.LaplaceRV: _numpy("laplace"),
    basic.LogisticRV: _numpy("logistic"),
    basic.LogNormalRV: _numpy("lognormal"),
    basic.MultinomialRV: Distribution(_multinomial, None),
    # Its rule transforms these draws.
    basic.MvNormalRV: _numpy("standard_normal"),
    basic.NegBinomialRV: _numpy("negative_binomial", "int64"),
    basic.NormalRV: _numpy("normal"),
    basic.ParetoRV: Distribution(_pareto),
    basic.PoissonRV: _numpy("poisson", "int64"),
    basic.StudentTRV: _shifted(lambda rng, df: rng("standard_t", df)),
    basic.TriangularRV: _numpy("triangular"),
    basic.UniformRV: Distribution(lambda rng, low, high: rng("uniform", low, high - low)),
    basic.VonMisesRV: _numpy("vonmises"),
    basic.WaldRV: _numpy("wald"),
    basic.WeibullRV: _numpy("weibull"),
}


def _clipped_beta(rng: Generator, a: Value, b: Value) -> Value:
    bounds = map(rng.code.number, [np.nextafter(0.0, 1), np.nextafter(1.0, 0)])
    return functions.apply("clip", [rng("beta", a, b), *bounds], "float64")


def _truncated_normal(rng: Generator, mu: Value, sigma: Value, lower: Value, upper: Value) -> Value:
    """Invert the distribution function, in logarithms and from the nearer tail."""
    code, u = rng.code, rng("standard_uniform")
    sign = code.select(lower < mu, 1.0, -1.0)
    x, y = (
        code.call(name, [weight], "float64") + from_scipy("log_ndtr", sign * (bound - mu) / sigma)
        for name, weight, bound in [("log1p", -u, lower), ("log", u, upper)]
    )
    ratio = code.call("exp", [-code.overloaded("fabs", x - y)], "float64")
    total = code.maximum(x, y) + code.call("log1p", [ratio], "float64")
    draw = mu + sign * sigma * from_scipy("ndtri_exp", code.minimum(0.0, total))
    return functions.apply("clip", [draw, lower, upper], "float64")


#: By module and name, since PyMC may not be installed.
_PYMC = {
    ("continuous", "BetaClippedRV"): _BETA._replace(draw=_clipped_beta),
    ("continuous", "TruncatedNormalRV"): Distribution(
        _truncated_normal,
        refuses=lambda mu, sigma, lower, upper: (
            ~((sigma >= 0) & ((lower - mu) / sigma < (upper - mu) / sigma))
        ),
        message="Domain error in arguments: a truncated normal needs sigma > 0 and lower < upper.",
    ),
    ("continuous", "WaldRV"): Distribution(
        lambda rng, mu, lam, shift: rng("wald", mu, lam) + shift
    ),
    ("discrete", "DiscreteUniformRV"): Distribution(
        lambda rng, lower, upper: rng.integer(lower, upper + 1),
        "int64",
        lambda lower, upper: lower >= upper + 1,
        "Domain error in arguments: a discrete uniform needs lower <= upper.",
    ),
}


def defining_class(op: RandomVariable) -> type:
    """Return the most derived class of an Op that says how it draws."""
    names = ("rng_fn", "rng_fn_scipy", "perform", "name")
    return next(
        cls for cls in type(op).__mro__ if not vars(cls).keys().isdisjoint(names) or cls is object
    )


def distribution_of(op: RandomVariable) -> Distribution | None:
    """Return the native form of an Op, unless it is of a subclass that draws in its own way."""
    cls: Any = defining_class(op)
    if (op.name, op.signature) != (getattr(cls, "name", None), getattr(cls, "signature", None)):
        return None
    if has_own_numba_draw(op):
        return None
    for (module, name), distribution in _PYMC.items():
        if cls is getattr(sys.modules.get(f"pymc.distributions.{module}"), name, None):
            return distribution
    return _STOCK.get(cls)
