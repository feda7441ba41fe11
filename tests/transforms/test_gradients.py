"""Per-example gradients, and batched backward passes."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.gradient import hessian, jacobian

from pytensor_bcast import vmap
from tests.batching.helpers import (
    assert_all_close,
    assert_close,
    compile_for,
    differences,
    evaluate,
    normal,
)

ONE, THREE = np.array([2.0]), np.array([3.0, 5.0, 7.0])


def test_grad_inside_vmap_is_per_example_and_outside_is_the_sum():
    def gradients(x, y):
        inside = vmap(lambda x, y: pt.grad(x + y, y), (0, None))
        return [inside(x, y), inside(x, 1.0), pt.grad(vmap(pt.add, (0, None))(x, y).sum(), y)]

    assert_all_close(evaluate(gradients, np.arange(3.0), np.array(1.0)), [[1, 1, 1], [1, 1, 1], 3])


def test_gradients_for_shared_and_mapped_arguments():
    slopes = vmap(lambda x, y: pt.grad(x * pt.sin(y), [x, y]), (None, 0))
    assert_close(evaluate(slopes, np.array(2.0), THREE), [np.sin(THREE), 2 * np.cos(THREE)])


def test_laplacian_of_a_log_determinant():
    def log_amplitude(xp, x, w1, w2):
        orbitals = xp.tanh(x[:, None] * w1) @ w2 + xp.eye(2)
        return xp.linalg.slogdet(orbitals)[1]

    def laplacian_slopes(x, w1, w2):
        slope = pt.grad(log_amplitude(pt, x, w1, w2), x)
        curvature = vmap(lambda e: pt.grad(slope @ e, x) @ e)(pt.eye(2))
        return pt.grad(curvature.sum(), [w1, w2])

    def laplacian(x, w1, w2, h=1e-3):
        def at(offset):
            return log_amplitude(np, x + offset, w1, w2)

        return sum(at(h * e) - 2 * at(0) + at(-h * e) for e in np.eye(2)) / h**2

    x, w1, w2 = normal(3, 2), normal(3), normal(3, 2, seed=1) / 4
    expected = [[differences(laplacian, [row, w1, w2], i, 1e-3) for row in x] for i in (1, 2)]
    assert_all_close(evaluate(vmap(laplacian_slopes, (0, None, None)), x, w1, w2), expected, 1e-4)


def test_operands_that_stretch_within_an_example():
    slopes = vmap(lambda a, b: pt.grad((a * b).sum(), a))
    assert_close(evaluate(slopes, np.ones((2, 1)), np.array([THREE, -THREE])), [[15], [-15]])


def test_cotangents_through_a_stretched_operand():
    def pulled_back(x, y, cotangents):
        z = x * y
        return vmap(lambda g: pt.grad(None, [x, y], known_grads={z: g}))(cotangents)

    found = evaluate(pulled_back, ONE, THREE, np.eye(3))
    assert_all_close(found, [THREE[:, None], 2 * np.eye(3)])


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("product", [pt.mul, vmap(pt.mul)], ids=["broadcast", "vmap"])
def test_jacobian_and_hessian_through_a_stretched_operand(product, vectorize):
    x, y = pt.vectors("x", "y")
    z = product(x**2, y)
    second = jacobian(pt.grad(z.sum(), x), x, vectorize=vectorize)
    fn = compile_for(
        [x, y], [*jacobian(z, [x, y], vectorize=vectorize), second, hessian(z.sum(), x)]
    )
    assert_all_close(fn(ONE, THREE), [4 * THREE[:, None], 4 * np.eye(3), [[30]], [[30]]])
    curvature = np.diag([4, 4, 4])
    assert_all_close(
        fn(THREE, ONE), [np.diag(4 * THREE), THREE[:, None] ** 2, curvature, curvature]
    )
