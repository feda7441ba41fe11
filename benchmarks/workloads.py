"""The timed workloads: a value and its gradient, with and without a stretched operand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

Shapes = Sequence[tuple[int, ...]]
Type = tuple[int | None, ...]


@dataclass(frozen=True)
class Workload:
    """A cost, written once for any array library `xp`, and the shapes of its arguments."""

    name: str
    cost: Callable[..., Any]
    shapes: Shapes
    #: The first argument that is differentiated; those before it are data.
    first_parameter: int = 0
    order: int = 1
    #: A PyMC model of the same work, which PyTensor then compiles in place of `cost`.
    model: Callable[..., Any] | None = None
    #: Whether JAX can compile it.
    traceable: bool = True

    def arguments(self, shapes: Shapes | None = None) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        values = [rng.uniform(0.5, 1.5, shape) for shape in shapes or self.shapes]
        if self.cost is masked:
            values[0][::2] *= -1
        return values

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list[np.ndarray]]:
        """Return a function and its arguments. The twin declares the stretched axes."""
        values = self.arguments()

        def declare(shape: Sequence[int], for_jax: Sequence[int] = ()) -> Type:
            """Return a static shape. On JAX the twin also declares the axes that stock needs."""
            needed = for_jax if twin and mode == "JAX" else ()
            return tuple(
                n if (twin and n == 1) or i in needed else None for i, n in enumerate(shape)
            )

        if self.model is not None:
            model = self.model(*values[: self.first_parameter], declare)
            function = model.logp_dlogp_function(ravel_inputs=True, mode=mode)._pytensor_function
            function.trust_input = True  # As the samplers call it.
            size = sum(value.size for value in model.initial_point().values())
            return function, [np.full(size, 0.1)]
        inputs = [pt.tensor(shape=declare(shape)) for shape in self.shapes]
        if self.cost is recurrent:
            inputs[0] = pt.tensor(shape=declare(self.shapes[0], for_jax=[0]))
        out = self.cost(pt, *inputs)
        for _ in range(self.order - 1):
            out = pt.grad(out, inputs[self.first_parameter]).sum()
        outputs = [out, *pt.grad(out, inputs[self.first_parameter :])]
        return pytensor.function(inputs, outputs, mode=mode, trust_input=True), values


def gaussian(xp, data, mu, sigma):
    return (-0.5 * ((data - mu) / sigma) ** 2 - xp.log(sigma)).sum()


def network(xp, x, w1, b1, w2, b2):
    return ((xp.tanh(x @ w1 / 64 + b1) @ w2 + b2) ** 2).mean()


def wave(xp, y, x):
    return (xp.sin(x * y) * xp.exp(-x)).sum()


def recurrent(xp, inputs, start, weights, bias):
    def step(x, state, weights, bias):
        return xp.tanh(weights @ state / 16 + x * bias)

    if xp is pt:
        states = pytensor.scan(step, [inputs], [start], [weights, bias], return_updates=False)
        return (states**2).sum()
    if xp.__name__ == "jax.numpy":
        from jax import lax

        return (
            lax.scan(lambda s, x: (step(x, s, weights, bias),) * 2, start, inputs)[1] ** 2
        ).sum()
    total, state = 0, start
    for x in inputs:
        state = step(x, state, weights, bias)
        total = total + (state**2).sum()
    return total


def masked(xp, data, mu, sigma):
    return gaussian(xp, data[data > 0], mu, sigma)


def _data(name, value, declare, dims=None, for_jax=()):
    import pymc as pm

    return pm.Data(name, value, dims=dims, shape=declare(value.shape, for_jax))


def _groups(rows: int) -> np.ndarray:
    return np.arange(rows) % 20


def hierarchical(xp, x, y, scale, mu, log_tau, a, b):
    mean = a[_groups(len(y))] + (x * b).sum(-1)
    prior = gaussian(xp, a, mu, xp.exp(log_tau)) - (b**2).sum() / 2 - mu**2 / 2
    return gaussian(xp, y, mean, scale) + (prior + log_tau - xp.exp(2 * log_tau) / 2).sum()


def hierarchical_model(x, y, scale, declare):
    import pymc as pm

    coords = {"row": range(len(y)), "group": range(20), "predictor": range(x.shape[1])}
    with pm.Model(coords=coords) as model:
        x = _data("x", x, declare, ("row", "predictor"))
        group = _data("group_of", _groups(len(y)), declare, "row")
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), dims="group")
        b = pm.Normal("b", dims="predictor")
        mean = a[group] + (x * b).sum(-1)
        pm.Normal(
            "y", mean, _data("scale", scale, declare), observed=_data("seen", y, declare, "row")
        )
    return model


def binomial(xp, x, trials, b):
    logit = (x * b).sum(-1)
    return (3 * logit - xp.ceil(10 * trials) * xp.log1p(xp.exp(logit))).sum() - (b**2).sum() / 2


def binomial_model(x, trials, declare):
    import pymc as pm

    with pm.Model(coords={"row": range(len(x)), "predictor": range(x.shape[1])}) as model:
        b = pm.Normal("b", dims="predictor")
        logit = (_data("x", x, declare, ("row", "predictor")) * b).sum(-1)
        trials = _data("trials", np.ceil(10 * trials).astype(int), declare)
        seen = _data("seen", np.full(len(x), 3), declare, "row")
        pm.Binomial("y", trials, logit_p=logit, observed=seen)
    return model


def _covariances(spread: Any, eye: Any) -> Any:
    return 0.1 + spread[:, :, None] * eye


def mvnormal(xp, y, spread, mu, log_scale):
    cov = xp.exp(log_scale) * _covariances(spread, xp.asarray(np.eye(y.shape[-1])))
    residual = (y - mu)[..., None]
    distance = (residual * xp.linalg.solve(cov, residual)).sum((-2, -1))
    return (
        -0.5 * ((distance + xp.linalg.slogdet(cov)[1]).sum() + (mu**2).sum() + log_scale**2).sum()
    )


def mvnormal_model(y, spread, declare):
    import pymc as pm

    with pm.Model(coords={"row": range(len(y)), "outcome": range(y.shape[1])}) as model:
        base = _data("base", _covariances(spread, np.eye(y.shape[1])), declare, for_jax=[1, 2])
        cov = pt.exp(pm.Normal("log_scale")) * base
        seen = _data("seen", y, declare, ("row", "outcome"))
        pm.MvNormal("y", pm.Normal("mu", dims="outcome"), cov, observed=seen)
    return model


def _both(name, cost, shapes, **options):
    """Yield a workload in which nothing stretches, and one in which each length `s(n)` is 1."""
    make = partial(Workload, cost=cost, **options)
    yield make(name, shapes=shapes(lambda n: n))
    yield make(f"{name}, stretched", shapes=shapes(lambda n: 1))


WORKLOADS = [
    *_both("Gaussian 8", gaussian, lambda s: [(8,), (s(8),), (s(8),)], first_parameter=1),
    *_both(
        "Gaussian 500x200",
        gaussian,
        lambda s: [(500, 200), (s(500), 200), (s(500), s(200))],
        first_parameter=1,
    ),
    *_both(
        "network",
        network,
        lambda s: [(128, 64), (64, 128), (s(128), 128), (128, 10), (s(128), 10)],
        first_parameter=1,
    ),
    *_both("third derivative", wave, lambda s: [(2000,), (s(2000),)], first_parameter=1, order=3),
    *_both(
        "hierarchical",
        hierarchical,
        lambda s: [(1000, 5), (1000,), (s(1000),), (1,), (1,), (20,), (5,)],
        first_parameter=3,
        model=hierarchical_model,
    ),
    *_both("Scan", recurrent, lambda s: [(200, 16), (16,), (16, 16), (s(16),)], first_parameter=2),
    *_both(
        "binomial",
        binomial,
        lambda s: [(2000, 5), (s(2000),), (5,)],
        first_parameter=2,
        model=binomial_model,
    ),
    *_both(
        "MvNormal",
        mvnormal,
        lambda s: [(100, 4), (s(100), 4), (4,), (1,)],
        first_parameter=2,
        model=mvnormal_model,
    ),
    *_both(
        "mask",
        masked,
        lambda s: [(20000,), (s(10000),), (s(10000),)],
        first_parameter=1,
        traceable=False,
    ),
]

#: For peak memory: a stretched operand against ten million elements.
LARGE = Workload("Gaussian 10^7, stretched", gaussian, [(10**7,), (1,), (1,)], first_parameter=1)
