"""Special functions run in native code, and match SciPy and mpmath."""

import mpmath
import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.scalar import math as psm
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import ProdWithoutZeros, mul_without_zeros
from scipy import special

from pytensor_bcast.compat import rare_ops as compat
from tests.compiler.compiling import accelerated, foreign_ops, run_natively

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0, -0.5, 1, 2.5, -3, 40, np.inf, -np.inf, np.nan]


def arguments(count, dtype):
    rng = np.random.default_rng(0)
    return [
        np.r_[rng.uniform(0, 1, 12), rng.permutation(EDGES)].astype(dtype) for _ in range(count)
    ]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_op_that_names_a_scipy_function_computes_it(dtype):
    ops = {op for op in vars(psm).values() if isinstance(op, ps.ScalarOp)} - {psm.polygamma}
    ops = [op for op in ops if getattr(op, "nfunc_spec", [""])[0].startswith("scipy.special.")]
    assert len(ops) > 20
    inputs, values = [pt.vector(dtype=dtype) for _ in range(4)], arguments(4, dtype)
    outputs = [Elemwise(op)(*inputs[: op.nfunc_spec[1]]) for op in ops]
    for op, result in zip(ops, run_natively(inputs, outputs, *values), strict=True):
        path, count, _ = op.nfunc_spec
        function = getattr(special, path.split(".")[-1])
        expected = function(*(x.astype(float) for x in values[:count])).astype(dtype)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, 50 * np.finfo(dtype).eps, err_msg=path)


def test_operands_may_be_scalars_integers_broadcast_or_empty():
    v, x = pt.lcol(), pt.drow()
    outputs = [pt.ive(v, x), pt.kve(v[0, 0], 2.0), pt.gammainc(1.5, x[:, :0])]
    orders, points = np.arange(3)[:, None], np.linspace(0.1, 5, 20)[None]
    table, one, none = run_natively([v, x], outputs, orders, points)
    np.testing.assert_array_equal(table, special.ive(orders, points))
    assert one == special.kve(0, 2.0)
    assert none.shape == (1, 0)


def test_polygamma_matches_mpmath():
    n, x = pt.lcol(), pt.drow()
    orders = np.array([[0, 1, 2, 3, 8, 30, 100]]).T
    points = np.array([[1e-2, 0.7, 1, 5.3, 13.1, 14, 60, 1e3, 1e9, -1e-2, -0.3, -7.8, -300.1]])
    table, trigamma = run_natively([n, x], [pt.polygamma(n, x), pt.tri_gamma(x)], orders, points)
    with mpmath.workdps(40):
        exact = [[float(mpmath.polygamma(int(k), p)) for p in points[0]] for k in orders[:, 0]]
    np.testing.assert_allclose(table, exact, rtol=2e-14, atol=1e-300)
    np.testing.assert_allclose(trigamma[0], exact[1], rtol=1e-15)


def test_polygamma_has_the_special_values_of_scipy():
    n, x = pt.lcol(), pt.drow()
    orders, points = np.array([[-2, -1, 1, 2, 200]]).T, np.array([[*EDGES, -1e300]])
    result = run_natively([n, x], pt.polygamma(n, x), orders, points)
    np.testing.assert_allclose(result, special.polygamma(orders, points), rtol=1e-14)


def test_the_bessel_ops_of_pymc_are_covered():
    dist_math = pytest.importorskip("pymc.distributions.dist_math")
    x, [values] = pt.dvector(), arguments(1, "float64")
    results = run_natively([x], [dist_math.i0e(x), dist_math.i1e(x)], values)
    np.testing.assert_array_equal(results, [special.i0e(values), special.i1e(values)])


def test_a_subclass_with_its_own_impl_is_not_taken_for_its_base():
    class Doubled(psm.I0):
        def impl(self, x):
            return 2 * special.i0(x)

    op, x = Doubled.__new__(Doubled), pt.dvector()
    vars(op).update(vars(psm.i0))
    assert foreign_ops(accelerated([x], Elemwise(op)(x)))


def test_rare_scalar_ops_match_their_python_forms():
    classes = [*compat.DEG_TO_RAD, *compat.RAD_TO_DEG, *compat.GAMMA_UPPER, *compat.GAMMA_LOWER]
    ops = [cls(ps.upgrade_to_float) for cls in (*classes, *compat.X_LOG_Y, *compat.ANGLE)]
    ops += [ps.real, ps.imag, ps.conj, mul_without_zeros]
    inputs, values = [pt.dvector(), pt.dvector()], arguments(2, "float64")
    outputs = [Elemwise(op)(*inputs[: op.nin]) for op in ops]
    for op, result in zip(ops, run_natively(inputs, outputs, *values), strict=True):
        np.testing.assert_allclose(result, list(map(op.impl, *values[: op.nin])), 1e-14)


def test_the_gradient_of_a_product_with_zeros():
    x = pt.dmatrix()
    values = np.array([[2.0, 3, 4], [2, 0, 5], [0, 0, 7], [0, 0, 0]])
    outputs = [ProdWithoutZeros(axis=1)(x), pt.grad(x.prod(1).sum(), x)]
    products, gradient = run_natively([x], outputs, values)
    np.testing.assert_array_equal(products, [24, 10, 7, 0])
    np.testing.assert_array_equal(gradient, [[12, 8, 6], [0, 10, 0], [0, 0, 0], [0, 0, 0]])
