"""Sums, products, extrema, and softmax."""

from collections.abc import Iterable, Sequence

from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.special import LogSoftmax, Softmax

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.scalars import Scalar, as_scalar, equal, product, select
from pytensor_bcast.compiler.ir.statements import Step
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, entry_for, lowers
from pytensor_bcast.compiler.lower.rules.elementwise import FUNCTIONS

_EMPTY = "Cannot take the extremum of a zero-size array: axis {} has length 0."


def axes_of(axis: int | Iterable[int] | None, ndim: int) -> list[int]:
    if axis is None:
        return list(range(ndim))
    return sorted(each % ndim for each in ([axis] if isinstance(axis, int) else axis))


def dropped(x: Array, axes: Sequence[int]) -> Array:
    return x.transposed(axis for axis in range(x.ndim) if axis not in axes)


def check_not_empty(b: GraphBuilder, x: Array, axes: Sequence[int]) -> None:
    for axis in axes:
        b.check(x.shape[axis] > 0, b.failure(ValueError, _EMPTY), axis)


@lowers(CAReduce)
def _reduction(b: GraphBuilder, node: Apply, x: Array) -> Array:
    op, dtype = node.op, node.outputs[0].type.dtype
    name, axes = entry_for(op.scalar_op, FUNCTIONS), axes_of(op.axis, x.ndim)
    if name not in ("add", "mul", "max", "min", "and", "or", "xor"):
        raise Unsupported
    accumulator = getattr(op, "acc_dtype", None) or dtype
    if name in ("max", "min") and not getattr(op, "initial", False):
        check_not_empty(b, x, axes)
    total = _checked_sum(b, x, accumulator) if (name, len(axes)) == ("add", x.ndim) else None
    total = total or b.reduce(name, [x], axes, accumulator)
    return b.cast(dropped(total, axes), dtype)


def _checked_sum(b: GraphBuilder, x: Array, dtype: str) -> Array | None:
    """``sum(switch(ok, x, -inf))`` becomes ``switch(ok, sum(x), -inf)``, for a scalar `ok`.

    That is how PyMC checks parameters. `ok` is often a reduction over the same rows, and the sum
    can then share its loop.
    """
    writers = x.tensor.buffer.writers if x.tensor.buffer and x.is_whole() else []
    if len(writers) != 1 or not isinstance(step := writers[0], Step) or dtype[0] != "f":
        return None
    if step.function != "switch" or step.reduce or step.target.tensor is not x.tensor:
        return None
    condition, inner, other = step.operands
    if not (
        isinstance(condition, Scalar) and isinstance(inner, Array) and isinstance(other, Scalar)
    ):
        return None
    inner, count = b.cast(inner, x.dtype), product(x.shape)
    total = _checked_sum(b, inner, dtype) or b.reduce("add", [inner], range(inner.ndim), dtype)
    rest = as_scalar(as_scalar(other, x.dtype), dtype) * as_scalar(count, dtype)
    rest = select(equal(count, 0), as_scalar(0, dtype), rest)
    return b.filled(select(as_scalar(condition, "bool"), b.element(total), rest), [1] * x.ndim)


def _softmax_parts(b: GraphBuilder, node: Apply, x: Array) -> tuple[Array, Array, Array]:
    """Return ``x - max(x)``, its exponential, and the sum of that."""
    axes, dtype = axes_of(node.op.axis, x.ndim), node.outputs[0].type.dtype
    shifted = b.map("sub", [x, b.reduce("max", [x], axes, x.dtype).broadcast(x.shape)], dtype)
    raised = b.map("exp", [shifted], dtype)
    return shifted, raised, b.reduce("add", [raised], axes, dtype).broadcast(x.shape)


# Since 3.0 it has an inner graph, which stock's rewrites would turn into a softmax again.
@lowers(Softmax)
def _softmax(b: GraphBuilder, node: Apply, x: Array) -> Array:
    _, raised, total = _softmax_parts(b, node, x)
    return b.map("div", [raised, total], raised.dtype)


@lowers(LogSoftmax)
def _log_softmax(b: GraphBuilder, node: Apply, x: Array) -> Array:
    shifted, _, total = _softmax_parts(b, node, x)
    return b.map("sub", [shifted, b.map("log", [total], total.dtype)], total.dtype)


@lowers(*compat.SOFTMAX_GRAD)
def _softmax_grad(b: GraphBuilder, node: Apply, cotangent: Array, x: Array) -> Array:
    shape, dtype = list(map(b.same, cotangent.shape, x.shape)), node.outputs[0].type.dtype
    weighted = b.map("mul", [b.resolved(cotangent), x := b.resolved(x)], dtype)
    total = b.reduce("add", [weighted], axes_of(node.op.axis, x.ndim), dtype).broadcast(shape)
    return b.map("sub", [weighted, b.map("mul", [total, x], dtype)], dtype)
