"""Numba code for the broadcasting Ops. Messages reach the code as globals, never as source."""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.ops.broadcast import Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck


def _jit(name: str, lines: list[str], message: str = "") -> tuple[Callable, str]:
    """Compile generated lines, in which `fail(lengths)` raises `message`."""
    source = "\n    ".join(lines)
    key = sha256(repr(("pytensor_bcast", source, message)).encode()).hexdigest()
    scope = {"np": np, "fail": raiser(message)}
    return numba_njit(compile_numba_function_src(source, name, scope)), key


@register_funcify_and_cache_key(AxisLength)
def _axis_length(op: AxisLength, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    return _jit("axis_length", ["def axis_length(x):", f"return np.asarray(x.shape[{op.axis}])"])


@register_funcify_and_cache_key(LengthCheck)
def _length_check(op: LengthCheck, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    names = [f"n{i}" for i in range(len(node.inputs))]
    values = ", ".join(f"{name}.item()" for name in names)
    lines = [f"def length_check({', '.join(names)}):", "out = n0.item()"]
    lines += [f"spare = {op.tolerated(len(names))}"]
    for name in names[1:]:
        lines += [f"n = {name}.item()", f"spare -= int({op.conflict})", "if spare < 0:"]
        lines += [f"    fail(({values},))"]
        if op.stretches:
            lines += ["out = n if out == 1 else out"]
    return _jit("length_check", [*lines, "return np.asarray(out)"], message=op.message)


@register_funcify_and_cache_key(Checked)
def _checked(op: Checked, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    names = ", ".join(f"x{i}" for i in range(len(node.inputs)))
    return _jit("checked", [f"def checked({names}):", "return x0"])


@register_funcify_and_cache_key(Resize)
def _resize(op: Resize, node: Apply, **kwargs: Any) -> tuple[Callable, str]:
    ndim, dtype = node.inputs[0].type.ndim, node.inputs[0].type.dtype
    small = "x.shape[{0}]" if op.grows else "n{0}"
    lines = [f"def resize(x, {', '.join(f'length{axis}' for axis in op.axes)}):"]
    for axis in range(ndim):
        if axis not in op.axes:
            lines += [f"n{axis} = x.shape[{axis}]"]
            continue
        is_tensor = node.inputs[1 + op.axes.index(axis)].ndim
        lines += [
            f"n{axis} = length{axis}" + (f".shape[{axis - ndim}]" if is_tensor else ".item()"),
            f"if n{axis} != x.shape[{axis}] and (n{axis} < 0 or {small.format(axis)} != 1):",
            f"    fail(({axis}, x.shape[{axis}], n{axis}))",
        ]
    shape = "".join(f"n{axis}, " for axis in range(ndim))
    # Both returns must have one layout, or Numba types the result as non-contiguous.
    lines += [f"if x.shape == ({shape}):", "    return np.ascontiguousarray(x)"]
    lines += _stretch_loops(op, ndim, shape) if op.grows else _sum_loops(op, ndim, shape, dtype)
    return _jit("resize", lines, message=op.message)


def _outer_loops(op: Resize, ndim: int, large: str, small: str) -> tuple[list[str], str, str, str]:
    """Loop over all axes but the last: the lines, their indent, and both arrays' indices."""
    lines, large_index, small_index = [], "", ""
    for axis in range(ndim - 1):
        lines += [f"{'    ' * axis}for i{axis} in range({large}.shape[{axis}]):"]
        large_index += f"i{axis}, "
        stays = f"i{axis} if {small}.shape[{axis}] != 1 else 0"
        small_index += f"{stays}, " if axis in op.axes else f"i{axis}, "
    return lines, "    " * (ndim - 1), large_index, small_index


def _stretch_loops(op: Resize, ndim: int, shape: str) -> list[str]:
    loops, indent, to, source = _outer_loops(op, ndim, "out", "x")
    body = [
        "if x.shape[-1] == 1:",
        f"    value = x[{source}0]",
        "    for j in range(out.shape[-1]):",
        f"        out[{to}j] = value",
        "else:",
        "    for j in range(out.shape[-1]):",
        f"        out[{to}j] = x[{source}j]",
    ]
    start = f"out = np.empty(({shape}), x.dtype)"
    return [start, *loops, *(indent + line for line in body), "return out"]


def _sum_loops(op: Resize, ndim: int, shape: str, dtype: str) -> list[str]:
    accumulator = SumToShape.accumulator(dtype)
    loops, indent, source, to = _outer_loops(op, ndim, "x", "out")
    body = [
        "if out.shape[-1] == 1:",
        f"    total = out[{to}0]",
        "    for j in range(x.shape[-1]):",
        f"        total += x[{source}j]",
        f"    out[{to}0] = total",
        "else:",
        "    for j in range(x.shape[-1]):",
        f"        out[{to}j] += x[{source}j]",
    ]
    start = f"out = np.zeros(({shape}), np.{accumulator})"
    end = "return out" if accumulator == dtype else "return out.astype(x.dtype)"
    return [start, *loops, *(indent + line for line in body), end]
