"""The length that a -1 stands for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pytensor_bcast.ops.reshape_length import ReshapeLength


@register_funcify_default_op_cache_key(ReshapeLength)
def numba_funcify_reshape_length(
    op: ReshapeLength, node: Apply, **kwargs: Any
) -> Callable[..., Any]:
    names = [f"n{i}" for i in range(len(node.inputs))]
    old, requested = (
        " * ".join(["1", *(f"{name}.item()" for name in part)])
        for part in (names[: op.ndim], names[op.ndim :])
    )
    source = f"""
def reshape_length({", ".join(names)}):
    length = {names[op.ndim + op.axis]}.item()
    return np.array({old} // max(-({requested}), 1) if length == -1 else length)
"""
    return numba_njit(compile_numba_function_src(source, "reshape_length", {"np": np}))
