"""The matrix exponential, by scaling, a Padé approximant, and squaring."""

from collections.abc import Sequence
from functools import partial
from math import comb, inf, perm

from pytensor.graph.basic import Apply

from pytensor_bcast.compat import linalg
from pytensor_bcast.compiler.ir.arrays import Array, likely_size
from pytensor_bcast.compiler.ir.scalars import Scalar, apply, as_scalar, select
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.lower.rules.products import matmul
from pytensor_bcast.compiler.matrices import factors
from pytensor_bcast.compiler.matrices.operands import float_dtype, square
from pytensor_bcast.compiler.matrices.views import identity

#: For each degree, the largest 1-norm at which the approximant is as accurate as a double.
_REACH = {3: 0.014955, 5: 0.25393, 7: 0.95041, 13: 5.3719}


@lowers(linalg.Expm)
def _expm(b: GraphBuilder, node: Apply, a: Array) -> Array:
    a = square(b, a, dtype := float_dtype(node))
    if a.size == 0:
        return a
    norm = b.element(b.reduce("max", [b.reduce("add", [a], [0], dtype, "abs")], [1], dtype))
    excess = apply("ceil", [apply("log2", [norm / _REACH[13]], dtype)], dtype)
    squarings = select((excess > 0) & (excess < inf), excess, 0.0)
    scaled = b.map("mul", [a, apply("exp2", [as_scalar(-squarings)], dtype)], dtype)
    # For a small matrix, the lower degrees cost more to compile than they save.
    degrees = list(_REACH) if likely_size(a.shape[:1]) > factors.BATCHED else [13]
    odd, even = _cheapest(b, scaled, norm, degrees)
    result = b.copy(factors.solve(b, *(b.map(f, [even, odd], dtype) for f in ("sub", "add"))))

    def square_once(*_: object) -> tuple[bool, list[Scalar]]:
        product = matmul(b, result, result, dtype)
        b.pin([product := b.in_memory(product)])
        b.write(result, product)
        return False, []

    b.loop(as_scalar(squarings, "int64"), [], square_once)
    return result


def _cheapest(b: GraphBuilder, a: Array, norm: Scalar, degrees: Sequence[int]) -> Sequence:
    first, *others = degrees
    if not others:
        return _pade(b, a, first)
    branches = [partial(_pade, b, a, first), partial(_cheapest, b, a, norm, others)]
    return b.choose(as_scalar(norm <= _REACH[first]), branches)


def _pade(b: GraphBuilder, a: Array, degree: int) -> Sequence[Array]:
    """Return the odd and even parts of an approximant's numerator."""
    times, dtype = partial(matmul, b, dtype=a.dtype), a.dtype
    powers = [identity(b, a), times(a, a)]
    while len(powers) < min(4, (degree + 1) // 2):
        powers.append(times(powers[-1], powers[1]))

    def polynomial(weights: Sequence[float]) -> Array:
        """Weigh the even powers. Those beyond the sixth share one product with it."""
        terms = [b.map("mul", [x, w], dtype) for x, w in zip(powers, weights, strict=False) if w]
        if len(weights) > len(powers):
            terms.append(times(powers[-1], polynomial([0, *weights[len(powers) :]])))
        total = terms.pop()
        for term in reversed(terms):
            total = b.map("add", [total, term], dtype)
        return total

    weights = [comb(degree, j) / perm(2 * degree, j) for j in range(degree + 1)]
    return times(a, polynomial(weights[1::2])), polynomial(weights[::2])
