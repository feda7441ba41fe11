"""Raise errors about traced values: during tracing if possible, and else at run time."""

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
    """Return `lengths` unchanged, or raise if a scalar among them is traced."""
    if any(is_traced(n) and not n.ndim for n in lengths):
        raise NotImplementedError(
            f"{op} needs its lengths while JAX traces the graph, but one is computed from array "
            "values. Take it from a shape or a constant, or use another back end."
        )
    return lengths


def checked(
    value: ArrayLike, is_valid: ArrayLike, check: Callable[..., object], *arguments: ArrayLike
) -> jax.Array:
    """Return `value` if `is_valid`, and else call `check(*arguments)` on the host to raise.

    Compiled JAX code cannot raise, so a callback does. Valid input makes no callback. The caller
    gets JAX's run-time error, with our message.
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
    """Make `x` depend on a `checked(True, ...)`, so that JAX does not drop that as dead code."""
    # An empty array depends on nothing, so use a side effect, although that slows each call.
    if not jnp.size(x):
        jax.debug.callback(lambda _: None, confirmation)
        return x
    # With a constant as the other branch, XLA would fold the `where` if `x` equalled it.
    return jnp.where(confirmation, x, confirmation.astype(jnp.result_type(x)))
