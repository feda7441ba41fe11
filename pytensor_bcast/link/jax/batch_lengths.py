"""The lengths that `vmap` computes."""

from collections.abc import Callable
from typing import Any

from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.ops.mapped_length import MappedLength
from pytensor_bcast.ops.reshape_length import ReshapeLength


@jax_funcify.register(MappedLength)
def jax_funcify_mapped_length(op: MappedLength, **kwargs: Any) -> Callable[..., Any]:
    return lambda *lengths: op.combine([int(n) for n in lengths])


@jax_funcify.register(ReshapeLength)
def jax_funcify_reshape_length(op: ReshapeLength, **kwargs: Any) -> Callable[..., Any]:
    return lambda *lengths: op.measure([int(n) for n in lengths])
