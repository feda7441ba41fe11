"""Check the operands of linear algebra. The errors are of the types that Numba raises."""

from math import inf

from numpy.linalg import LinAlgError
from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.lower.builder import Builder
from pytensor_bcast.compiler.lower.graph import Unsupported

_NOT_SQUARE = "Last 2 dimensions of the array must be square, but have the lengths {} and {}."
_NOT_FINITE = "Array must not contain infs or NaNs."


def float_dtype(node: Apply, output: int = 0) -> str:
    """Return the dtype of an output. Some Ops declare integers, which are left to stock."""
    if (dtype := node.outputs[output].type.dtype) not in ("float32", "float64"):
        raise Unsupported
    return dtype


def square(b: Builder, a: Array, dtype: str) -> Array:
    """Check that matrices are square, and convert them."""
    b.same(a.shape[-2], a.shape[-1], b.failure(LinAlgError, _NOT_SQUARE))
    return b.cast(b.resolved(a), dtype)


def check_all(b: Builder, conditions: Array, message: str) -> None:
    holds = b.element(b.reduce("and", [conditions], range(conditions.ndim), "bool"))
    b.check(holds, b.failure(LinAlgError, message), guards=False)


def check_finite(b: Builder, a: Array) -> None:
    check_all(b, b.map("<", [b.map("abs", [a], a.dtype), inf], "bool"), _NOT_FINITE)
