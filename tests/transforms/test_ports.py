"""Programs as JAX's users write them, run from the same source here and on JAX."""

import numpy as np
import pytest

from tests.batching.helpers import normal
from tests.transforms.against_jax import agrees, layers, loops, network


def squared_error(lib, params, xs, ys):
    predictions = lib.vmap(lambda x: network(lib, params, x))(xs)
    return ((predictions - ys) ** 2).mean()


def training_step(lib, params, xs, ys):
    def loss(params):
        error = squared_error(lib, params, xs, ys)
        return error + sum((w**2).sum() for w, _ in params), {"error": error}

    (value, metrics), slopes = lib.value_and_grad(loss, has_aux=True)(params)
    return lib.tree_map(lambda p, g: p - 0.1 * g / (abs(g) + 1e-3), params, slopes), value, metrics


def clipped_gradients(lib, params, xs, ys):
    def clipped(x, y):
        slopes = lib.grad(lambda p: (network(lib, p, x) - y) ** 2)(params)
        norm = lib.np.sqrt(sum((g**2).sum() for g in lib.tree_leaves(slopes)))
        return lib.tree_map(lambda g: g / lib.np.maximum(norm, 1), slopes)

    return lib.tree_map(lambda g: g.mean(0), lib.vmap(clipped)(xs, ys))


def tangent_kernel(lib, params, xs, ys):
    jacobian = lib.jacrev(lambda p: lib.vmap(lambda x: network(lib, p, x))(xs))(params)
    rows = [block.reshape((block.shape[0], -1)) for block in lib.tree_leaves(jacobian)]
    return sum(block @ block.T for block in rows)


def meta_learning(lib, params, xs, ys):
    def adapted_loss(params, shift):
        slopes = lib.grad(squared_error, 1)(lib, params, xs[:2], ys[:2] + shift)
        adapted = lib.tree_map(lambda p, g: p - 0.1 * g, params, slopes)
        return squared_error(lib, adapted, xs[2:], ys[2:] + shift)

    return lib.grad(lambda p: lib.vmap(adapted_loss, (None, 0))(p, ys[:2]).mean())(params)


def burgers_residual(lib, params, xs, ys):
    def residual(params, t, x):
        u = lambda t, x: network(lib, params, lib.np.stack([t, x]))  # noqa: E731
        u_t, u_x = lib.grad(u, (0, 1))(t, x)
        return u_t + u(t, x) * u_x - 0.01 * lib.grad(lib.grad(u, 1), 1)(t, x)

    def loss(params):
        return (lib.vmap(residual, (None, 0, 0))(params, xs[:, 0], xs[:, 1]) ** 2).mean()

    return lib.value_and_grad(loss)(params)


def gauss_newton(lib, params, xs, ys):
    def residuals(theta):
        return theta[0] * lib.np.exp(theta[1] * xs[:, 0]) - ys

    theta = xs[0]
    jacobian = lib.jacfwd(residuals)(theta)
    return lib.np.linalg.solve(jacobian.T @ jacobian, jacobian.T @ residuals(theta))


def implicit_layer(lib, params, xs, ys):
    """A Newton step at a fixed point has that point's derivative."""

    def layer(w, x):
        def gap(z, w):
            return lib.np.tanh(0.2 * w @ w.T @ z + x) - z

        def newton(z, w):
            return z - lib.np.linalg.solve(lib.jacfwd(gap)(z, w), gap(z, w))

        fixed = lib.stop_gradient(w)
        is_open = lambda z: abs(gap(z, fixed)).max() > 1e-12  # noqa: E731
        z = lib.while_loop(is_open, lambda z: newton(z, fixed), x, max_steps=30)
        return newton(lib.stop_gradient(z), w)

    return lib.grad(lambda w: (lib.vmap(layer, (None, 0))(w, xs) ** 2).sum())(params[0][0])


PROGRAMS = [
    training_step,
    clipped_gradients,
    tangent_kernel,
    meta_learning,
    burgers_residual,
    gauss_newton,
    implicit_layer,
]
DATA = (layers(2, 3, 1), normal(5, 2), np.linspace(0.5, 2, 5))


@pytest.mark.parametrize("program", PROGRAMS)
def test_ported_program_agrees_with_jax(program):
    assert not loops(agrees(program, *DATA))
