"""Errors about values that are unknown while JAX traces."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from pytensor.graph.op import Op


def is_traced(value: object) -> bool:
    """Whether a value is unknown while tracing."""
    return isinstance(value, jax.core.Tracer)


def concrete(op: Op, lengths: Sequence[ArrayLike]) -> Sequence[ArrayLike]:
    """Return lengths, and arrays that give theirs, unless one is unknown while tracing."""
    if any(is_traced(n) and not n.ndim for n in lengths):
        raise NotImplementedError(
            f"{op} needs its lengths while JAX traces the graph, but one is computed from array "
            "values. Take it from a shape or a constant, or use another back end."
        )
    return lengths


def checked(
    value: ArrayLike, is_valid: ArrayLike, check: Callable[..., object], *arguments: ArrayLike
) -> jax.Array:
    """Return `value`, after `check(*arguments)` has raised on the host unless `is_valid`.

    Compiled JAX code cannot raise by itself. Valid input never leaves it, and the error arrives
    as JAX's run-time error, with our message.
    """
    value = jnp.asarray(value)

    def on_host(value: jax.Array, *arguments: jax.Array) -> jax.Array:
        # Under `jax.vmap` both branches run, so this may see valid input too.
        check(*map(np.asarray, arguments))
        return value

    def call_host() -> jax.Array:
        like = jax.ShapeDtypeStruct(value.shape, value.dtype)
        return jax.pure_callback(on_host, like, value, *arguments, vmap_method="sequential")

    return jax.lax.cond(is_valid, lambda: value, call_host)


def tied(x: jax.Array, confirmation: jax.Array) -> jax.Array:
    """Return `x`, computed after a `checked(True, ...)` that JAX would otherwise drop."""
    if not jnp.size(x):  # Only an effect keeps it then. Effects slow every call down.
        jax.debug.callback(lambda _: None, confirmation)
        return x
    # With a constant as the alternative, XLA would see through an `x` that equals it.
    return jnp.where(confirmation, x, confirmation.astype(jnp.result_type(x)))
