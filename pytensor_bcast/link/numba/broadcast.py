"""Numba code for the broadcasting Ops."""

from typing import Any

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.link.numba.source import Compiled, jit
from pytensor_bcast.ops.broadcast import Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck


def _jit_raising(name: str, arguments: list[str], body: list[str], message: str) -> Compiled:
    """Compile generated lines, in which `fail(lengths)` raises `message`."""
    return jit(name, arguments, body, {"fail": raiser(message)}, [message])


@register_funcify_and_cache_key(AxisLength)
def _axis_length(op: AxisLength, node: Apply, **kwargs: Any) -> Compiled:
    return jit("axis_length", ["x"], [f"return np.asarray(x.shape[{op.axis}])"])


@register_funcify_and_cache_key(LengthCheck)
def _length_check(op: LengthCheck, node: Apply, **kwargs: Any) -> Compiled:
    names = [f"n{i}" for i in range(len(node.inputs))]
    values = ", ".join(f"{name}.item()" for name in names)
    lines = ["out = n0.item()", f"spare = {op.tolerated(len(names))}"]
    for name in names[1:]:
        lines += [f"n = {name}.item()", f"spare -= int({op.conflict})", "if spare < 0:"]
        lines += [f"    fail(({values},))"]
        if op.stretches:
            lines += ["out = n if out == 1 else out"]
    return _jit_raising("length_check", names, [*lines, "return np.asarray(out)"], op.message)


@register_funcify_and_cache_key(Checked)
def _checked(op: Checked, node: Apply, **kwargs: Any) -> Compiled:
    return jit("checked", [f"x{i}" for i in range(len(node.inputs))], ["return x0"])


@register_funcify_and_cache_key(Resize)
def _resize(op: Resize, node: Apply, **kwargs: Any) -> Compiled:
    ndim, dtype = node.inputs[0].type.ndim, node.inputs[0].type.dtype
    small = "x.shape[{0}]" if op.grows else "n{0}"
    arguments, lines = ["x", *(f"length{axis}" for axis in op.axes)], []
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
    return _jit_raising("resize", arguments, lines, op.message)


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
