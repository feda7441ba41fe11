"""This package's static-size Ops: a loop over the examples, around each Op's kernel."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir.arrays import Array, Position, Shape, along
from pytensor_bcast.compiler.ir.scalars import Length, as_scalar, equal, product, unwrapped
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.static_size import KERNELS, SORTED, Example, Flat
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.checks import stretched
from pytensor_bcast.compiler.lower.rules.ordering import argsorted
from pytensor_bcast.compiler.lower.rules.searching import common_shape
from pytensor_bcast.compiler.lower.rules.shapes import new_shape
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.static_size.ops.batched import BatchedOp
from pytensor_bcast.static_size.ops.sliding_window import SlidingWindows


def _operator(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], "_Number"]:
    def method(self: "_Number", other: Any) -> "_Number":
        pair = (unwrapped(as_scalar(getattr(x, "value", x), "int64")) for x in (self, other))
        return _Number(function(*pair))

    return method


class _Number:
    """A length or a condition, with the operators that an Op's `requirements` use."""

    def __init__(self, value: Any) -> None:
        self.value = value

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __ge__ = _operator(operator.sub), _operator(operator.ge)
    __eq__ = _operator(equal)  # type: ignore[assignment]


def _check(b: GraphBuilder, op: BatchedOp, cores: Sequence[Shape], lengths: Shape) -> None:
    *shapes, given = (tuple(map(_Number, shape)) for shape in (*cores, lengths))
    got = " and ".join(f"({', '.join('{}' for _ in shape)})" for shape in cores)
    for condition, message in op.requirements(shapes, given):
        failure = b.failure(ValueError, f"{literal(message)} Got shape {got}.")
        b.check(getattr(condition, "value", condition), failure, *(n for s in cores for n in s))


@lowers(SlidingWindows)
def _windows(b: GraphBuilder, node: Apply, x: Array) -> Array:
    """Windows are a view, so whatever reads them needs no copy."""
    axis, window = x.ndim + node.op.axis, node.op.window
    _check(b, node.op, [x.shape[axis:]], ())
    indices = list(map(along, range(x.ndim)))
    indices[axis] = Position(0, ((axis, 1), (x.ndim, 1)))
    shape = [*x.shape[:axis], x.shape[axis] - (window - 1), *x.shape[axis + 1 :], window]
    return x.view(shape, indices)


@lowers(BatchedOp)
def _batched(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    op, count = node.op, len(node.op.core_ndims)
    if op.kernel not in KERNELS:
        raise Unsupported
    batches, cores = op.split_shapes([x.shape for x in inputs])
    lengths = tuple(map(b.integer, inputs[count:]))
    _check(b, op, cores, lengths)
    batch = common_shape(b, batches, f"{op.batch_mismatch} An axis has the lengths {{}} and {{}}.")
    outputs = [
        b.empty(out.type.dtype, new_shape(b, [*batch, *core]))
        for out, core in zip(node.outputs, op.core_output_shapes(cores, lengths), strict=True)
    ]
    new_shape(b, lengths)
    rows = [_flattened(b, b.contiguous(x), n) for x, n in zip(inputs, op.core_ndims, strict=False)]
    if op.kernel in SORTED:
        position, step = SORTED[op.kernel]
        keys = rows[position]
        n = keys.shape[-1]
        rows.append(argsorted(b, keys.sliced(keys.ndim - 1, 0 if step == 1 else n - 1, n, step)))
    operands = [stretched(b.in_memory(x), [*batch, x.shape[-1]]) for x in rows]
    operands += [n for shape in (*cores, lengths) for n in shape]  # type: ignore[misc]
    routine = partial(_each_example, op, cores, lengths, len(rows), outputs[0].shape[len(batch) :])
    b.call(routine, operands, outputs, may_fail=op.refusal is not None)
    return outputs


def _flattened(b: GraphBuilder, x: Array, ndim: int) -> Array:
    """Join the last axes of a contiguous array into one."""
    return b.reshaped(x, [*x.shape[: x.ndim - ndim], product(x.shape[x.ndim - ndim :])])


def _each_example(
    op: BatchedOp,
    cores: Sequence[Shape],
    lengths: Sequence[Length],
    count: int,
    shape: Shape,
    callee: Callee,
    *operands: Any,
) -> None:
    code, batch = callee.code, operands[0].shape[:-1]
    *shapes, given = (tuple(map(callee.length, each)) for each in (*cores, lengths))
    with code.nest(batch) as at:
        arrays = [x for x in operands if isinstance(x, Memory)]
        flat = [Flat(x.address(*at), x.dtype, prod(x.shape[len(batch) :])) for x in arrays]
        example = Example(
            callee, code, Failure(ValueError, op.refusal or ""), flat[count - 1], shape
        )
        arguments = op.kernel_arguments(tuple(flat[: len(cores)]), shapes, given)
        KERNELS[op.kernel](example, *arguments, *flat[count:])
