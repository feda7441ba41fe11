"""JAX dispatch for `ReshapeLength`. It returns a Python int."""

from collections.abc import Callable

from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.batching.ops.reshape_length import ReshapeLength


@jax_funcify.register(ReshapeLength)
def jax_funcify_reshape_length(op: ReshapeLength, **kwargs: object) -> Callable[..., int]:
    return lambda *lengths: op.measure([int(n) for n in lengths])
