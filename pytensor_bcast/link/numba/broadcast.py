"""Numba code for the broadcasting Ops."""

from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    register_funcify_and_cache_key,
)

from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.link.numba.source import Compiled, indent, jit
from pytensor_bcast.ops.broadcast import Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck
from pytensor_bcast.ops.stretched_elemwise import StretchedElemwise


def _jit_raising(name: str, arguments: list[str], body: list[str], message: str) -> Compiled:
    """Compile generated lines, in which `fail(lengths)` raises `message`."""
    return jit(name, arguments, body, {"fail": raiser(message)}, [message])


@register_funcify_and_cache_key(AxisLength)
def _axis_length(op: AxisLength, node: Apply, **kwargs: object) -> Compiled:
    return jit("axis_length", ["x"], [f"return np.asarray(x.shape[{op.axis}])"])


@register_funcify_and_cache_key(LengthCheck)
def _length_check(op: LengthCheck, node: Apply, **kwargs: object) -> Compiled:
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
def _checked(op: Checked, node: Apply, **kwargs: object) -> Compiled:
    return jit("checked", [f"x{i}" for i in range(len(node.inputs))], ["return x0"])


@register_funcify_and_cache_key(Resize)
def _resize(op: Resize, node: Apply, **kwargs: object) -> Compiled:
    ndim, dtype = node.inputs[0].type.ndim, node.inputs[0].type.dtype
    small = "x.shape[{0}]" if op.grows else "n{0}"
    arguments, lines = ["x", *(f"length{axis}" for axis in op.axes)], []
    for axis in range(ndim):
        if axis not in op.axes:
            lines += [f"n{axis} = x.shape[{axis}]"]
            continue
        is_tensor = node.inputs[1 + op.axes.index(axis)].type.ndim
        lines += [
            f"n{axis} = length{axis}" + (f".shape[{axis - ndim}]" if is_tensor else ".item()"),
            f"if n{axis} != x.shape[{axis}] and (n{axis} < 0 or {small.format(axis)} != 1):",
            f"    fail(({axis}, x.shape[{axis}], n{axis}))",
        ]
    shape = "".join(f"n{axis}, " for axis in range(ndim))
    # Both returns must have one layout, or Numba types the result as non-contiguous.
    lines += [f"if x.shape == ({shape}):", "    return np.ascontiguousarray(x)"]
    if op.grows:
        lines.append(f"out = np.empty(({shape}), x.dtype)")
        lines += [*_rows(op, ndim, "out", "x", _STRETCH_ROW), "return out"]
    else:
        accumulator = SumToShape.accumulator(dtype)
        lines.append(f"out = np.zeros(({shape}), np.{accumulator})")
        lines += _rows(op, ndim, "x", "out", _SUM_ROW)
        lines.append("return out" if accumulator == dtype else "return out.astype(x.dtype)")
    return _jit_raising("resize", arguments, lines, op.message)


def _rows(op: Resize, ndim: int, large: str, small: str, body: str) -> list[str]:
    """Run `body` for each row of `large`. In it, `{large}` and `{small}` index that row of each."""
    axes = range(ndim - 1)
    stays = {axis: f" if {small}.shape[{axis}] != 1 else 0" for axis in op.axes}
    indices = {
        "large": "".join(f"i{axis}, " for axis in axes),
        "small": "".join(f"i{axis}{stays.get(axis, '')}, " for axis in axes),
    }
    lines = body.format(**indices).splitlines()
    for axis in reversed(axes):
        lines = [f"for i{axis} in range({large}.shape[{axis}]):", *indent(lines)]
    return lines


_STRETCH_ROW = """\
if x.shape[-1] == 1:
    value = x[{small}0]
    for j in range(out.shape[-1]):
        out[{large}j] = value
else:
    for j in range(out.shape[-1]):
        out[{large}j] = x[{small}j]"""

_SUM_ROW = """\
if out.shape[-1] == 1:
    total = out[{small}0]
    for j in range(x.shape[-1]):
        total += x[{large}j]
    out[{small}0] = total
else:
    for j in range(x.shape[-1]):
        out[{small}j] += x[{large}j]"""


@register_funcify_and_cache_key(StretchedElemwise)
def _stretched_elemwise(op: StretchedElemwise, node: Apply, **kwargs: object) -> Compiled:
    return numba_funcify_and_cache_key(op.expanded(node), squeeze_output=True)
