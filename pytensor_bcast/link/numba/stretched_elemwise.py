"""The loop of `StretchedElemwise`.

An axis that may be 1 is indexed with a stride of 0 or 1. The last axis alone is really stretched
beforehand, and summed afterwards, so that the innermost loop can be vectorised.
"""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)

from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.link.numba.source import Compiled, indent, jit
from pytensor_bcast.ops.stretched_elemwise import MISMATCH, StretchedElemwise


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


def _prepare(op: StretchedElemwise, node: Apply, scalars: list[str]) -> list[str]:
    """Return the lines that check every length and allocate the outputs."""
    axes = range(len(op.inputs[0]))
    xs = {f"x{i}": [f"x{i}.shape[{axis}]" for axis in axes] for i in range(len(op.inputs))}
    loop, shapes, checks = op.shapes(list(xs.values()), [f"{n}.item()" for n in scalars])
    ys = {f"y{i}": shape for i, shape in enumerate(shapes)}
    lines = [f"n{axis} = {loop[axis]}" for axis in axes]
    for axis, length, allowed in checks:
        lines.append(f"if {' and '.join(f'{length} != {n}' for n in allowed)}:")
        lines.append(f"    fail(({axis}, {length}, n{axis}))")
    for (name, shape), layout in zip((xs | ys).items(), op.inputs + op.outputs, strict=True):
        lines += [f"{name}_{i} = int({shape[i]} == n{i})" for i in axes if layout[i] == "?"]
    last = axes[-1]
    for x, layout in zip(xs, op.inputs, strict=True):
        if layout[-1] == "?":
            lines.append(f"{x} = contiguous({x}) if {x}_{last} else widen({x}, n{last})")
    for y, layout, out, summed in zip(ys, op.outputs, node.outputs, op.summed(node), strict=True):
        wide = "".join(f"{n}, " for n in [*ys[y][:-1], 1 if layout[-1] == "1" else f"n{last}"])
        dtype = "float64" if summed else out.type.dtype.replace("bool", "bool_")
        lines.append(f"{y} = np.{'zeros' if summed else 'empty'}(({wide}), np.{dtype})")
    return lines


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
    return [*before, f"for i{last} in range(n{last}):", *indent(body), *after]


@register_funcify_and_cache_key(StretchedElemwise)
def _stretched_elemwise(op: StretchedElemwise, node: Apply, **kwargs: Any) -> Compiled:
    scalar_function, scalar_key = numba_funcify_and_cache_key(
        op.scalar_op, node=op.scalar_node(node)
    )
    operands = [f"x{i}" for i in range(len(op.inputs))]
    scalars = [f"length{i}" for i in range(len(node.inputs) - len(operands))]
    last, summed = len(op.inputs[0]) - 1, op.summed(node)
    body = _row(op, summed)
    for axis in reversed(range(last)):
        body = [f"for i{axis} in range(n{axis}):", *indent(body)]
    for i, layout in enumerate(op.outputs):
        body += [f"y{i} = y{i} if y{i}_{last} else narrow(y{i})"] if layout[-1] == "?" else []
    results = ", ".join(
        f"y{i}.astype(np.float32)" if summed[i] and out.type.dtype == "float32" else f"y{i}"
        for i, out in enumerate(node.outputs)
    )
    scope: dict[str, object] = {"fail": raiser(MISMATCH), "scalar_function": scalar_function}
    scope |= {"contiguous": np.ascontiguousarray, "widen": _widen, "narrow": _narrow}
    lines = [*_prepare(op, node, scalars), *body, f"return {results}"]
    return jit("stretched_elemwise", operands + scalars, lines, scope, [scalar_key])
