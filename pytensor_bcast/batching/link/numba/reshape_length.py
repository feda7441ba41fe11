"""Numba dispatch for `ReshapeLength`."""

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.link.numba.source import Compiled, jit


@register_funcify_and_cache_key(ReshapeLength)
def numba_funcify_reshape_length(op: ReshapeLength, node: Apply, **kwargs: object) -> Compiled:
    names = [f"n{i}" for i in range(len(node.inputs))]
    old, requested = (
        " * ".join(["1", *(f"{name}.item()" for name in part)])
        for part in (names[: op.ndim], names[op.ndim :])
    )
    body = [
        f"length = {names[op.ndim + op.axis]}.item()",
        f"return np.array({old} // max(-({requested}), 1) if length == -1 else length)",
    ]
    return jit("reshape_length", names, body)
