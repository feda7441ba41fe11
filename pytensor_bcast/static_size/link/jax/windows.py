"""Sliding windows and the reductions over them."""

from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from pytensor_bcast.static_size.link.jax.batched import example_of
from pytensor_bcast.static_size.ops.sliding_window import AddWindows, SlidingWindows
from pytensor_bcast.static_size.ops.window_reduce import MatchedWindowSum, WindowMax, WindowSum


def _positions(count: int, window: int) -> Array:
    return jnp.arange(count)[:, None] + jnp.arange(window)


@example_of(SlidingWindows)
def sliding_windows(op: SlidingWindows, x: Array) -> Array:
    return jnp.moveaxis(x[_positions(len(x) - op.window + 1, op.window)], 1, -1)


@example_of(AddWindows)
def add_windows(op: AddWindows, windows: Array) -> Array:
    count, *item, _ = windows.shape
    out = jnp.zeros((count + op.window - 1, *item), windows.dtype)
    return out.at[_positions(count, op.window)].add(jnp.moveaxis(windows, -1, 1))


@example_of(WindowSum)
def window_sum(op: WindowSum, x: Array) -> Array:
    padding = [(op.padding, op.padding)]
    return lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (op.window,), (1,), padding)


@example_of(WindowMax)
def window_max(op: WindowMax, x: Array) -> Array:
    if x.dtype == bool:
        return window_max(op, x.astype("uint8")).astype(bool)
    lowest = -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else np.iinfo(x.dtype).min
    return lax.reduce_window(x, np.array(lowest, x.dtype), lax.max, (op.window,), (1,), "VALID")


@example_of(MatchedWindowSum)
def matched_window_sum(op: MatchedWindowSum, values: Array, x: Array, peaks: Array) -> Array:
    def add_shift(k: Array, out: Array) -> Array:
        shift = jnp.unravel_index(k, op.window)
        matches = (lax.dynamic_slice(x, shift, peaks.shape) == peaks).astype(values.dtype)
        if not op.spread:
            return out + matches * lax.dynamic_slice(values, shift, peaks.shape)
        part = lax.dynamic_slice(out, shift, peaks.shape) + matches * values
        return lax.dynamic_update_slice(out, part, shift)

    zeros = jnp.zeros(x.shape if op.spread else peaks.shape, values.dtype)
    return lax.fori_loop(0, prod(op.window), add_shift, zeros)
