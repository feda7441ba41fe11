"""JAX code for sliding windows and the reductions over them."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor_bcast.static_size.link.jax.batched import compute_example
from pytensor_bcast.static_size.ops.sliding_window import AddWindows, SlidingWindows
from pytensor_bcast.static_size.ops.window_reduce import MatchedWindowSum, WindowMax, WindowSum


def _positions(count: int, window: int) -> Array:
    return jnp.arange(count)[:, None] + jnp.arange(window)


@compute_example.register
def sliding_windows(op: SlidingWindows, x: Array) -> list[Array]:
    return [jnp.moveaxis(x[_positions(len(x) - op.window + 1, op.window)], 1, -1)]


@compute_example.register
def add_windows(op: AddWindows, windows: Array) -> list[Array]:
    count, *item, _ = windows.shape
    out = jnp.zeros((count + op.window - 1, *item), windows.dtype)
    return [out.at[_positions(count, op.window)].add(jnp.moveaxis(windows, -1, 1))]


@compute_example.register
def window_sum(op: WindowSum, x: Array) -> list[Array]:
    padding = [(op.padding, op.padding)]
    return [lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (op.window,), (1,), padding)]


@compute_example.register
def window_max(op: WindowMax, x: Array) -> list[Array]:
    if x.dtype == bool:
        return window_max(op, x.astype("uint8"))
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
    return [lax.reduce_window(x, np.array(lowest, x.dtype), lax.max, (op.window,), (1,), "VALID")]


@compute_example.register
def matched_window_sum(op: MatchedWindowSum, values: Array, x: Array, peaks: Array) -> list[Array]:
    def add_shift(k: Array, out: Array) -> Array:
        shift = jnp.unravel_index(k, op.window)
        matches = (lax.dynamic_slice(x, shift, peaks.shape) == peaks).astype(values.dtype)
        if not op.spread:
            return out + matches * lax.dynamic_slice(values, shift, peaks.shape)
        part = lax.dynamic_slice(out, shift, peaks.shape) + matches * values
        return lax.dynamic_update_slice(out, part, shift)

    zeros = jnp.zeros(x.shape if op.spread else peaks.shape, values.dtype)
    return [lax.fori_loop(0, prod(op.window), add_shift, zeros)]
