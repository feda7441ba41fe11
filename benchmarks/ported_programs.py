"""Programs as a JAX user would port them. Each is written once, for a library `lib`."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt

import pytensor_bcast as pb


def _scan(step, init, xs=None, length=None):
    """Emulate `lax.scan`, for a tuple of states and at most one output per step."""
    sequences = [] if xs is None else [xs]

    def flat_step(*args):
        state, y = step(args[len(sequences) :], args[0] if sequences else None)
        return [*state] if y is None else [*state, y]

    stacks = flat_step(*[x[0] for x in sequences], *init)[len(init) :]
    outputs_info = [*init, *[None] * len(stacks)]
    traces = pytensor.scan(flat_step, sequences, outputs_info, n_steps=length, return_updates=False)
    traces = traces if isinstance(traces, list) else [traces]
    return tuple(trace[-1] for trace in traces[: len(init)]), traces[-1] if stacks else None


PYTENSOR = SimpleNamespace(
    np=pt,
    vmap=pb.vmap,
    grad=pb.grad,
    cond=pb.cond,
    while_loop=partial(pb.while_loop, max_steps=1000),
    scan=_scan,
    map=lambda fn, *rows: pb.vmap(fn)(*rows),
)


def jax_library():
    """Return the JAX counterpart of `PYTENSOR`. Only the process that runs JAX imports it."""
    import jax
    from jax import lax

    def while_loop(cond_fn, body_fn, init):
        return lax.while_loop(lambda state: cond_fn(*state), lambda state: body_fn(*state), init)

    def tuned_map(fn, chosen, x):
        # `vmap` would run both branches. XLA multiplies a 1 x 64 matrix far faster than a vector.
        return lax.map(lambda row: fn(*row), (chosen, x[:, None]))[:, 0]

    return SimpleNamespace(
        np=jax.numpy,
        vmap=jax.vmap,
        grad=jax.grad,
        cond=lax.cond,
        while_loop=while_loop,
        scan=lax.scan,
        map=tuned_map,
    )


def bisection(lib, targets):
    def root(target):
        def halve(low, high):
            middle = (low + high) / 2
            below = middle**3 + middle < target
            return lib.cond(below, lambda: (middle, high), lambda: (low, middle))

        start = (lib.np.zeros_like(target), target)
        low, high = lib.while_loop(lambda low, high: high - low > 1e-10, halve, start)
        return (low + high) / 2

    return [lib.vmap(root)(targets)]


def newton(lib, targets):
    def cube_root(target):
        def residual(x):
            return x**3 - target

        def step(x, count):
            return x - residual(x) / lib.grad(residual)(x), count + 1

        return lib.while_loop(lambda x, count: abs(residual(x)) > 1e-10, step, (target, 0))

    return lib.vmap(cube_root)(targets)


def runge_kutta(lib, starts, rates):
    def trajectory(start, rate):
        def slope(y):
            meetings = y[0] * y[1]
            return lib.np.stack(
                [rate[0] * y[0] - rate[1] * meetings, rate[2] * meetings - rate[3] * y[1]]
            )

        def step(state, _, dt=0.05):
            [y] = state
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            k4 = slope(y + dt * k3)
            y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return (y,), None

        return lib.scan(step, (start,), length=100)[0]

    return lib.vmap(trajectory)(starts, rates)


def kalman_filter(lib, series, means, covariances, F, H, Q, R):
    def log_likelihood(observations, mean, covariance):
        def step(state, y):
            m, P = state
            m, P = F @ m, F @ P @ F.T + Q
            error, S = y - H @ m, H @ P @ H.T + R
            gain = lib.np.linalg.solve(S, H @ P).T
            distance = error @ lib.np.linalg.solve(S, error)
            logp = -(distance + lib.np.linalg.slogdet(S)[1]) / 2
            return (m + gain @ error, P - gain @ S @ gain.T), logp

        (m, _), logps = lib.scan(step, (mean, covariance), observations)
        return logps.sum(), m

    return lib.vmap(log_likelihood)(series, means, covariances)


def kalman_values(rng):
    F = 0.9 * np.linalg.qr(rng.normal(size=(4, 4)))[0]
    states = [rng.normal(size=(200, 4)), rng.uniform(1, 2, (200, 1, 1)) * np.eye(4)]
    model = [F, rng.normal(size=(2, 4)), 0.1 * np.eye(4), 0.5 * np.eye(2)]
    return [rng.normal(size=(200, 100, 2)), *states, *model]


def ensemble_gradients(lib, x, y, *parameters):
    def loss(parameters):
        w1, b1, w2, b2, w3, b3 = parameters
        hidden = lib.np.tanh(lib.np.tanh(x @ w1 + b1) @ w2 + b2)
        return ((hidden @ w3 + b3 - y) ** 2).mean()

    return lib.vmap(lib.grad(loss))(parameters)


def ensemble_values(rng):
    shapes = [(8, 32), (32,), (32, 32), (32,), (32, 1), (1,)]
    data = [rng.normal(size=(128, 8)), rng.normal(size=(128, 1))]
    return [*data, *(rng.normal(size=(16, *shape)) / 4 for shape in shapes)]


def leapfrog(lib, positions, momenta, uniforms, x, y):
    def potential(q):
        logits = x @ q
        return (lib.np.logaddexp(0.0, logits) - y * logits).sum() + (q**2).sum() / 2

    def transition(q0, p0, uniform):
        def step(state, _, dt=0.1):
            q, p = state
            p = p - dt / 2 * lib.grad(potential)(q)
            q = q + dt * p
            return (q, p - dt / 2 * lib.grad(potential)(q)), None

        (q, p), _ = lib.scan(step, (q0, p0), length=10)
        gain = potential(q0) - potential(q) + ((p0**2).sum() - (p**2).sum()) / 2
        accepted = lib.np.log(uniform) < gain
        return lib.cond(accepted, lambda: q, lambda: q0), accepted

    return lib.vmap(transition)(positions, momenta, uniforms)


def leapfrog_values(rng):
    chains = [rng.normal(size=(256, 10)) / 4, rng.normal(size=(256, 10)), rng.uniform(size=256)]
    return [*chains, rng.normal(size=(100, 10)), rng.integers(2, size=100).astype(float)]


def costly_cond(lib, chosen, x, w):
    def layers(x):
        for _ in range(8):
            x = lib.np.tanh(x @ w)
        return x

    return [lib.map(lambda chosen, x: lib.cond(chosen, layers, lambda x: x, x), chosen, x)]


def costly_cond_values(rng):
    return [rng.permutation(4096) < 205, rng.normal(size=(4096, 64)), rng.normal(size=(64, 64)) / 8]


def per_example_gradients(lib, x, y, *parameters):
    def loss(parameters, x, y):
        w1, b1, w2, b2 = parameters
        return ((lib.np.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2).sum()

    return lib.vmap(lib.grad(loss), (None, 0, 0))(parameters, x, y)


def per_example_values(rng):
    shapes = [(256, 64), (256, 10), (64, 128), (128,), (128, 10), (10,)]
    return [rng.normal(size=shape) / 8 for shape in shapes]


class Program(NamedTuple):
    name: str
    source: Callable
    #: Makes the arguments from a random generator.
    values: Callable
    #: Whether it is one of the programs that the geometric mean covers.
    in_mean: bool = True


PROGRAMS = [
    Program("bisection", bisection, lambda rng: [rng.uniform(1, 10, 20_000)]),
    Program("newton", newton, lambda rng: [rng.uniform(1, 100, 20_000)]),
    Program("rk4", runge_kutta, lambda rng: [rng.uniform(0.5, 1.5, (2000, n)) for n in (2, 4)]),
    Program("kalman", kalman_filter, kalman_values),
    Program("ensemble", ensemble_gradients, ensemble_values),
    Program("leapfrog", leapfrog, leapfrog_values),
    Program("costly cond", costly_cond, costly_cond_values),
    Program("per-example gradients", per_example_gradients, per_example_values, in_mean=False),
]
