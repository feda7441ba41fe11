"""Pairs of features that each work alone: `vmap`, `grad`, `einsum`, Scan, JAX and empty batches."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.graph import vectorize_graph
from pytensor.tensor import fft

from pytensor_bcast import grad, vmap, while_loop
from pytensor_bcast.compat import ifelse
from tests.modes import JAX, PY

Y = np.array([3.0, 5.0, 7.0])


def test_operand_of_a_mapped_einsum_stretches():
    a, y = pt.matrix("a"), pt.vector("y")
    out = vmap(lambda row: pt.einsum("i,i->", row, y))(a)
    value, gradient = pytensor.function([a, y], [out, pt.grad(out.sum(), a)], mode=PY)(
        [[1], [2]], Y
    )
    assert (value.tolist(), gradient.tolist()) == ([15, 30], [[15], [15]])


@pytest.mark.parametrize("order", ["grad of vmap", "vmap of grad"])
def test_einsum_of_three_operands_is_mapped_and_differentiated(order):
    a, b, m = pt.matrices("a", "b", "m")

    def total(r, s):
        return pt.einsum("i,i,ij->j", r, s, m).sum()

    is_outer = order == "grad of vmap"
    out = pt.grad(vmap(total)(a, b).sum(), a) if is_outer else vmap(grad(total))(a, b)
    rows, matrix = np.arange(6.0).reshape(2, 3), np.outer(Y, [1, 2])
    assert_allclose(out.eval({a: rows + 1, b: rows, m: matrix}, mode=PY), rows * matrix.sum(1))


def test_vectorised_scan_with_outputs_of_two_ranks_runs_on_jax():
    v, rows = pt.vector("v"), pt.matrix("rows")
    outputs = pytensor.scan(
        lambda s: (s * 2, s.sum()), None, [v, None], None, 2, return_updates=False
    )
    states, sums = pytensor.function([rows], vectorize_graph(outputs, {v: rows}), mode=JAX)([Y])
    assert_allclose(states, [[2 * Y, 4 * Y]])
    assert_allclose(sums, [[15, 30]])


@pytest.mark.filterwarnings("ignore:`axes` should not be")  # NumPy's, about stock's call.
@pytest.mark.parametrize(
    "function, shape",
    [
        (fft.rfft, (0, 3, 2, 2)),
        (lambda m: fft.irfft(fft.rfft(m)), (0, 3, 2)),
        (lambda m: pt.linalg.solve_discrete_lyapunov(m, m, method="direct"), (0, 3, 3)),
    ],
)
def test_empty_batch_has_the_shape_of_an_example(function, shape):
    x = pt.tensor3("x")
    assert vmap(function)(x).eval({x: np.ones((0, 3, 3))}, mode=PY).shape == shape


@pytest.mark.parametrize("use", [lambda s: s.shape[0], lambda s: pt.ones_like(s).sum()])
def test_clipped_slice_raises_on_jax_when_only_its_length_is_used(use):
    v, i = pt.vector("v"), pt.lscalar("i")
    function = pytensor.function([v, i], use(v[i : i + 3]), mode=JAX)
    assert function(np.arange(6.0), 3) == 3
    with pytest.raises(Exception, match="reaches past the ends"):
        np.asarray(function(np.arange(6.0), 5))


def test_clipped_slice_in_a_taken_branch_raises_on_jax():
    v, i = pt.vector("v"), pt.lscalar("i")
    function = pytensor.function([v, i], ifelse(i > 0, v[i : i + 3].shape[0], i), mode=JAX)
    assert function(np.arange(6.0), 3) == 3
    with pytest.raises(Exception, match="reaches past the ends"):
        np.asarray(function(np.arange(6.0), 5))


def test_inverted_boolean_is_right_in_a_fused_python_loop():
    b, v = pt.vector("b", dtype="bool"), pt.vector("v")
    out = pt.switch(~b, v, 0) + 1
    assert out.eval({b: [True, False], v: [1.0, 2.0]}, mode=PY).tolist() == [1, 3]


def test_mapped_gradient_of_a_loop_with_a_done_flag():
    def doubled(x):
        def step(value, done):
            return 2 * value, 2 * value > 10

        return while_loop(lambda _, done: ~done, step, (x, np.array(False)), max_steps=8)[0]

    x = pt.vector("x")
    assert vmap(grad(doubled))(x).eval({x: [1.0, 3.0, 7.0]}, mode=PY).tolist() == [16, 4, 2]
