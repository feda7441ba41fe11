"""The lengths that `vmap` computes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pytensor_bcast.ops.mapped_length import MISMATCH_ADVICE, MappedLength
from pytensor_bcast.ops.reshape_length import ReshapeLength


def _on_ints(kernel: Callable[..., Any], node: Apply) -> Callable[..., Any]:
    """Call `kernel` with one tuple of ints: constants and other 0-d arrays differ in type."""
    names = [f"n{i}" for i in range(len(node.inputs))]
    ints = "".join(f"np.int64({name}.item()), " for name in names)
    source = f"def length({', '.join(names)}): return np.array(kernel(({ints})))"
    return numba_njit(compile_numba_function_src(source, "length", {"np": np, "kernel": kernel}))


@register_funcify_default_op_cache_key(MappedLength)
def numba_funcify_mapped_length(op: MappedLength, node: Apply, **kwargs: Any) -> Callable[..., Any]:
    labels, exact = op.labels, op.exact

    @numba_njit
    def mapped_length(lengths: tuple[int, ...]) -> int:
        size, source = 1, -1
        for index in range(len(lengths)):
            length = lengths[index]
            if length == 1 and not (exact and index == 0):
                continue
            if length < 0:
                raise ValueError(f"vmap: axis_size must not be negative, but is {length}")
            if source < 0:
                size, source = length, index
            elif length != size:
                raise ValueError(
                    f"vmap: {labels[source]} is {size}, but {labels[index]} is {length}"
                    + MISMATCH_ADVICE
                )
        return size

    return _on_ints(mapped_length, node)


@register_funcify_default_op_cache_key(ReshapeLength)
def numba_funcify_reshape_length(
    op: ReshapeLength, node: Apply, **kwargs: Any
) -> Callable[..., Any]:
    ndim, axis = op.ndim, op.axis

    @numba_njit
    def reshape_length(lengths: tuple[int, ...]) -> int:
        old, requested = 1, 1
        for index in range(len(lengths)):
            if index < ndim:
                old *= lengths[index]
            else:
                requested *= lengths[index]
        length = lengths[ndim + axis]
        return old // max(-requested, 1) if length == -1 else length

    return _on_ints(reshape_length, node)
