"""Numba's code for `KnownShape`."""

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.accelerate.op import MESSAGE, KnownShape
from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.link.numba.source import Compiled, jit


@register_funcify_and_cache_key(KnownShape)
def _known_shape(op: KnownShape, node: Apply, **kwargs: object) -> Compiled:
    lines = [
        f"if x.shape[{axis}] != {length}: fail(({axis}, x.shape[{axis}], {length}))"
        for axis, length in enumerate(op.shape)
        if length is not None
    ]
    return jit(
        "known_shape", ["x"], [*lines, "return x"], {"fail": raiser(MESSAGE, AssertionError)}
    )
