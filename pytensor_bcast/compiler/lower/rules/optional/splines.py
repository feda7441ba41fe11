"""The splines behind PyMC's `Interpolated`."""

from functools import partial

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.searching import searched, taken

#: What SciPy's `ext` asks for outside the knots.
_EXTRAPOLATE, _ZEROS, _RAISE, _NEAREST = range(4)


@lowers(SplineWrapper)
def _spline(b: GraphBuilder, node: Apply, points: Array) -> Array:
    """Evaluate a B-spline by de Boor's recurrence, which is exact at the knots of a linear one."""
    from scipy.interpolate import UnivariateSpline

    spline, apply = node.op.spline, partial(b.map, dtype="float64")
    if type(spline).__call__ is not UnivariateSpline.__call__ or spline.ext == _RAISE:
        raise Unsupported
    breaks, coefficients = spline.get_knots(), spline.get_coeffs()
    degree = len(coefficients) - len(breaks) + 1
    knots, ends = np.pad(breaks, degree, "edge"), [breaks[0], breaks[-1]]
    given = b.cast(points, "float64")
    x = given if spline.ext == _EXTRAPOLATE else apply("clip", [given, *ends])
    piece = searched(b, b.constant(breaks[1:-1]), x, "right")
    values = [taken(b, b.constant(coefficients[j:]), piece) for j in range(degree + 1)]
    near = {j: taken(b, b.constant(knots[j:]), piece) for j in range(1, 2 * degree + 1)}
    for level in range(1, degree + 1):
        for j in range(degree, level - 1, -1):
            left, right = near[j], near[j + 1 + degree - level]
            before = apply("mul", [apply("sub", [right, x]), values[j - 1]])
            after = apply("mul", [apply("sub", [x, left]), values[j]])
            values[j] = apply("div", [apply("add", [before, after]), apply("sub", [right, left])])
    result = values[-1]
    if spline.ext == _ZEROS:
        for symbol, end in zip("<>", ends, strict=True):
            result = apply("switch", [b.map(symbol, [given, end], "bool"), 0.0, result])
    return b.cast(result, points.dtype)
