"""The loop of `StretchedElemwise`.

An axis that may be 1 is indexed with a stride of 0 or 1. The last axis alone is really stretched
beforehand, and summed afterwards, so that the innermost loop can be vectorised.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)
from pytensor.scalar import get_scalar_type

from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.ops.stretched_elemwise import StretchedElemwise

_MISMATCH = "Lengths do not broadcast on axis {}: an operand has length {} and the result {}."


@numba_njit
def _widen(x: np.ndarray, n: int) -> np.ndarray:
    """Stretch the last axis, which has length 1."""
    flat = x.ravel()
    out = np.empty((len(flat), n), x.dtype)
    for i in range(len(flat)):
        for j in range(n):
            out[i, j] = flat[i]
    return out.reshape((*x.shape[:-1], n))


@numba_njit
def _narrow(y: np.ndarray) -> np.ndarray:
    """Sum the last axis to length 1."""
    out = np.zeros((*y.shape[:-1], 1), y.dtype)
    totals, flat, n = out.ravel(), y.ravel(), y.shape[-1]
    for i in range(len(totals)):
        total = 0.0
        for j in range(n):
            total += flat[i * n + j]
        totals[i] = total
    return out


def _element(name: str, layout: str) -> str:
    indices = [
        "0" if kind == "1" else f"i{axis} * {name}_{axis}" if kind == "?" else f"i{axis}"
        for axis, kind in enumerate(layout[:-1] + layout[-1].replace("?", ":"))
    ]
    return f"{name}[{', '.join(indices)}]"


def _prepare(op: StretchedElemwise, node: Apply, summed: list[bool]) -> tuple[list[str], list[str]]:
    """Return the arguments, and the lines that check every length and allocate the outputs."""
    arrays = {f"x{i}": layout for i, layout in enumerate(op.inputs)}
    arguments, lines = [*arrays, *(f"length{axis}" for axis in op.given_axes)], []
    for axis in range(len(op.inputs[0])):
        whole = [f"{name}.shape[{axis}]" for name, layout in arrays.items() if layout[axis] == ":"]
        given = [f"length{axis}.item()"] if axis in op.given_axes else []
        lines.append(f"n{axis} = {[*given, *whole, 1][0]}")
    for i, (layout, out) in enumerate(zip(op.outputs, node.outputs, strict=True)):
        arguments += [f"target{i}_{axis}" for axis, kind in enumerate(layout) if kind == "?"]
        lengths = {"1": "1", ":": "n{0}", "?": f"target{i}_{{0}}.item()"}
        wide = layout[:-1] + layout[-1].replace("?", ":")
        shape = "".join(f"{lengths[kind].format(axis)}, " for axis, kind in enumerate(wide))
        dtype = "float64" if summed[i] else out.dtype.replace("bool", "bool_")
        lines.append(f"y{i} = np.{'zeros' if summed[i] else 'empty'}(({shape}), np.{dtype})")
        arrays[f"y{i}"] = layout
    for name, layout in arrays.items():
        for axis, kind in enumerate(layout):
            own = f"{name}.shape[{axis}]"
            if name[0] == "y" and kind == "?" and axis == len(layout) - 1:
                own = f"target{name[1:]}_{axis}.item()"
            allowed = {"1": ["1"], ":": [f"n{axis}"], "?": ["1", f"n{axis}"]}[kind]
            lines.append(f"if {' and '.join(f'{own} != {n}' for n in allowed)}:")
            lines.append(f"    fail(({axis}, {own}, n{axis}))")
            if kind == "?":
                lines.append(f"{name}_{axis} = int({own} == n{axis})")
        if name[0] == "x" and layout[-1] == "?":
            last = len(layout) - 1
            lines.append(
                f"{name} = contiguous({name}) if {name}_{last} else widen({name}, n{last})"
            )
    return arguments, lines


def _row(op: StretchedElemwise, summed: list[bool]) -> list[str]:
    """Return the loop over the last axis. A sum along it is kept in a register."""
    last = len(op.inputs[0]) - 1
    operands = ", ".join(_element(f"x{i}", layout) for i, layout in enumerate(op.inputs))
    values = ", ".join(f"v{i}" for i in range(len(op.outputs)))
    before, body, after = [], [f"{values} = scalar_function({operands})"], []
    for i, layout in enumerate(op.outputs):
        element = _element(f"y{i}", layout)
        if summed[i] and layout[-1] == "1":
            before.append(f"total{i} = 0.0")
            body.append(f"total{i} += v{i}")
            after.append(f"{element} += total{i}")
        else:
            body.append(f"{element} {'+=' if summed[i] else '='} v{i}")
    return [*before, f"for i{last} in range(n{last}):", *_indent(body), *after]


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@register_funcify_and_cache_key(StretchedElemwise)
def _stretched_elemwise(
    op: StretchedElemwise, node: Apply, **kwargs: Any
) -> tuple[Callable, str | None]:
    operands = node.inputs[: len(op.inputs)]
    scalar_node = op.scalar_op.make_node(*(get_scalar_type(x.dtype)() for x in operands))
    scalar_function, scalar_key = numba_funcify_and_cache_key(op.scalar_op, node=scalar_node)

    last = len(op.inputs[0]) - 1
    loop = [
        axis in op.given_axes or any(layout[axis] != "1" for layout in op.inputs)
        for axis in range(last + 1)
    ]
    summed = [
        out.dtype in ("float32", "float64")
        and any(kind != ":" and runs for kind, runs in zip(layout, loop, strict=True))
        for layout, out in zip(op.outputs, node.outputs, strict=True)
    ]
    arguments, lines = _prepare(op, node, summed)
    body = _row(op, summed)
    for axis in reversed(range(last)):
        body = [f"for i{axis} in range(n{axis}):", *_indent(body)]
    for i, layout in enumerate(op.outputs):
        body += [f"y{i} = y{i} if y{i}_{last} else narrow(y{i})"] if layout[-1] == "?" else []
    results = ", ".join(
        f"y{i}.astype(np.float32)" if summed[i] and out.dtype == "float32" else f"y{i}"
        for i, out in enumerate(node.outputs)
    )
    head = f"def stretched_elemwise({', '.join(arguments)}):"
    source = "\n".join([head, *_indent([*lines, *body, f"return {results}"])])
    scope = {"np": np, "fail": raiser(_MISMATCH), "scalar_function": scalar_function}
    scope |= {"contiguous": np.ascontiguousarray, "widen": _widen, "narrow": _narrow}
    function = numba_njit(compile_numba_function_src(source, "stretched_elemwise", scope))
    key = sha256(repr(("pytensor_bcast", source, scalar_key)).encode()).hexdigest()
    return function, None if scalar_key is None else key
