"""The Numba dispatch of `BatchedOp`: a generated loop over examples around the Op's kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pytensor_bcast.link.numba.source import Compiled, jit
from pytensor_bcast.static_size.ops.batched import BatchedOp
from pytensor_bcast.static_size.ops.loop_source import Syntax, loop_lines

#: Compiles without fast math, which may reorder sums and turn a division into a product.
exact_njit = partial(numba_njit, fastmath=False, error_model="numpy")

_KERNELS: dict[str, Callable] = {}
_SYNTAX = Syntax(
    declare="{name} = 1",
    require="if not {condition}: raise ValueError({message})",
    loop="for {index} in range({stop}):",
    brackets="()",
)


def kernel(function: Callable) -> None:
    """Register a function as the Numba kernel of each Op whose `kernel` is the function's name."""
    _KERNELS[function.__name__] = exact_njit(function)


@intrinsic
def _example(typing_context: Any, array: Any, index: Any, size: Any) -> Any:
    """Return `array.ravel()[index * size : (index + 1) * size]`, but compile much faster."""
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


@register_funcify_and_cache_key(BatchedOp)
def _funcify(op: BatchedOp, node: Apply, **kwargs: object) -> Compiled:
    def allocate(i: int, shape: str) -> str:
        dtype = node.outputs[i].type.dtype.replace("bool", "bool_")
        return f"out{i} = np.empty({shape}, np.{dtype})"

    body = [
        *(f"data{i} = np.ascontiguousarray(in{i})" for i in range(len(op.core_ndims))),
        *loop_lines(node, _SYNTAX, allocate),
        f"return {', '.join(f'out{i}' for i in range(len(node.outputs)))}",
    ]
    arguments = [f"in{i}" for i in range(len(node.inputs))]
    scope = {"example": _example, op.kernel: _KERNELS[op.kernel]}
    return jit(f"batched_{op.kernel}", arguments, body, scope, njit=exact_njit)
