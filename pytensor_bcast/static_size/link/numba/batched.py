"""The loop over examples around the kernel of a `BatchedOp`."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import intrinsic
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import (
    default_hash_key_from_props,
    numba_njit,
    register_funcify_and_cache_key,
)

from pytensor_bcast.link.numba.source import Compiled, indent, jit
from pytensor_bcast.static_size.ops.batched import BatchedOp, Shape
from pytensor_bcast.static_size.ops.expression import Expression, render

#: Compiles without fast math, which may reorder sums and turn a division into a product.
exact_njit = partial(numba_njit, fastmath=False, error_model="numpy")
_MISMATCH = BatchedOp.batch_mismatch


@exact_njit
def _broadcast(a: Any, b: Any) -> Any:
    for axis in range(len(a)):
        if a[axis] == 1:
            a = tuple_setitem(a, axis, b[axis])
        elif b[axis] != 1 and b[axis] != a[axis]:
            raise ValueError(_MISMATCH)
    return a


@exact_njit
def _own_example(example: int, batch: tuple[int, ...], own: tuple[int, ...]) -> int:
    """Return the example of an operand with batch shape `own` that serves one of the batch."""
    result, step = 0, 1
    for axis in range(len(batch) - 1, 0, -1):
        if own[axis] != 1:
            result += example % batch[axis] * step
            step *= own[axis]
        example //= batch[axis]
    return result if own[0] == 1 else result + example * step


@intrinsic
def _example(typing_context: Any, array: Any, index: Any, size: Any) -> Any:
    """Return `array.ravel()[index * size : (index + 1) * size]`, which compiles far more slowly."""
    if array.layout != "C":
        return None
    flat = array.copy(ndim=1)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        whole, position, length = arguments
        source = context.make_array(array)(context, builder, whole)
        view = context.make_array(flat)(context, builder)
        context.populate_array(
            view,
            data=builder.gep(source.data, [builder.mul(position, length)]),
            shape=[length],
            strides=[source.itemsize],
            itemsize=source.itemsize,
            meminfo=source.meminfo,
        )
        return impl_ret_borrowed(context, builder, flat, view._getvalue())

    return flat(array, types.intp, types.intp), generate


_NAMES = {"broadcast": _broadcast, "own_example": _own_example, "example": _example}


def _loop(op: BatchedOp, node: Apply, names: list[str]) -> list[str]:
    batches, cores = op.split_shapes(
        [
            tuple(Expression(f"{name}.shape[{axis}]") for axis in range(x.type.ndim))
            for name, x in zip(names, node.inputs, strict=True)
        ]
    )
    lengths = tuple(Expression(f"{name}.item()") for name in names[len(cores) :])
    lines = [
        f"if not {render(condition)}: raise ValueError({message!r})"
        for condition, message in op.requirements(cores, lengths)
    ]

    batched = [i for i, core in enumerate(cores) if node.inputs[i].type.ndim > len(core)]
    batch = batches[batched[0]] if batched else ()
    if len(batched) > 1:
        lines.append(f"batch = {render(batch)}")
        lines.extend(f"batch = broadcast(batch, {render(batches[i])})" for i in batched[1:])
        batch = tuple(Expression(f"batch[{axis}]") for axis in range(len(batch)))

    def example_of(array: str, core: Shape, index: str) -> str:
        return f"example({array}, {index}, {render(prod(core))})"

    loop, operands = [], []
    for i, core in enumerate(cores):
        lines.append(f"data{i} = np.ascontiguousarray(in{i})")
        index = "b" if i in batched else "0"
        if i in batched and len(batched) > 1:
            index = f"b{i}"
            loop.append(f"{index} = own_example(b, batch, {render(batches[i])})")
        operands.append(Expression(example_of(f"data{i}", core, index)))

    arguments = list(op.kernel_arguments(tuple(operands), cores, lengths))
    for i, core in enumerate(op.core_output_shapes(cores, lengths)):
        dtype = node.outputs[i].type.numpy_dtype.type.__name__.replace("bool", "bool_")
        lines.append(f"out{i} = np.empty({render(batch + core)}, np.{dtype})")
        arguments.append(Expression(example_of(f"out{i}", core, "b")))
    call = f"kernel{render(tuple(arguments))}"
    loop.append(call if op.refusal is None else f"if not {call}: raise ValueError({op.refusal!r})")
    results = ", ".join(f"out{i}" for i in range(len(node.outputs)))
    return [*lines, f"for b in range({render(prod(batch))}):", *indent(loop), f"return {results}"]


def kernel_of(op_class: type[BatchedOp]) -> Callable[[Callable], Callable]:
    """Register the decorated function as what `op_class` does for one example.

    The kernel gets the Op's `kernel_arguments` and then the outputs, which it must fill. Arrays
    are flat and contiguous.
    """

    def register(function: Callable) -> Callable:
        kernel = exact_njit(function)

        @register_funcify_and_cache_key(op_class)
        def funcify(op: BatchedOp, node: Apply, **kwargs: object) -> Compiled:
            names = [f"in{i}" for i in range(len(node.inputs))]
            scope, keys = {**_NAMES, "kernel": kernel}, [default_hash_key_from_props(op)]
            return jit(op.kernel, names, _loop(op, node, names), scope, keys, exact_njit)

        return kernel

    return register
