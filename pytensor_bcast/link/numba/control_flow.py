"""Branches and loops. The generated code holds numbered names only; messages come in as globals."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    numba_njit,
    register_funcify_and_cache_key,
)
from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
from pytensor.tensor.type import TensorType

from pytensor_bcast.compat import rewritten_graph
from pytensor_bcast.ops.examplewise import (
    UNKNOWN,
    Cond,
    Examplewise,
    RowCond,
    RowLoop,
    ShapeMismatchError,
)
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.ops.while_loop import While

#: Raise this when a helper below changes.
_VERSION = 1

Compiled = tuple[Callable[..., Any], str | None]


@numba_njit
def _take(x: Any, rows: Any) -> Any:
    """`x[rows]`, several times faster than Numba's own indexing."""
    out = np.empty((len(rows), *x.shape[1:]), x.dtype)
    width = out.size // len(rows)
    source, target = np.ascontiguousarray(x).reshape(len(x), width), out.reshape(len(rows), width)
    for i in range(len(rows)):
        row = rows[i]
        for j in range(width):
            target[i, j] = source[row, j]
    return out


@numba_njit
def _put(out: Any, rows: Any, part: Any) -> None:
    """`out[rows] = part`."""
    width = part.size // len(rows)
    source, target = (
        np.ascontiguousarray(part).reshape(len(rows), width),
        out.reshape(len(out), width),
    )
    for i in range(len(rows)):
        row = rows[i]
        for j in range(width):
            target[row, j] = source[i, j]


def _tuple(items: Sequence[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"


def _indent(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _as_declared(name: str, variable: Variable) -> str:
    """Some of PyTensor's implementations return a number for a 0-d tensor."""
    is_scalar = isinstance(variable.type, TensorType) and variable.type.ndim == 0
    return f"np.asarray({name})" if is_scalar else name


def _compile(
    node: Apply, body: Sequence[str], graphs: Sequence[Subgraph], messages: Sequence[str]
) -> Compiled:
    """Compile `body`, which reads `x0`... and sets `out0`..., with `graph0` and `message0`..."""
    names = {f"message{i}": message for i, message in enumerate(messages)}
    scope: dict[str, Any] = {
        "np": np,
        "take": _take,
        "put": _put,
        "deepcopy": numba_deepcopy,
        "Mismatch": ShapeMismatchError,
        **names,
    }
    keys = []
    for index, graph in enumerate(graphs):
        fgraph = rewritten_graph(graph.inputs, graph.outputs, get_mode("NUMBA"), copies=True)
        scope[f"graph{index}"], key = numba_funcify_and_cache_key(fgraph, fgraph_name="inner")
        keys.append(key)
    lines = [
        *(f"x{i} = {_as_declared(f'a{i}', variable)}" for i, variable in enumerate(node.inputs)),
        *body,
        "return " + ", ".join(f"out{i}" for i in range(len(node.outputs))),
    ]
    arguments = ", ".join(f"a{i}" for i in range(len(node.inputs)))
    source = "\n".join([f"def control_flow({arguments}):", *_indent(lines)])
    function = numba_njit(compile_numba_function_src(source, "control_flow", scope))
    if None in keys:
        return function, None
    return function, sha256(repr((_VERSION, source, keys, messages)).encode()).hexdigest()


def _check_expected(op: Examplewise, node: Apply) -> list[str]:
    """Set `shape0`... from the expected lengths, and raise if the graphs disagree on them."""
    _, _, expected = op.split([f"x{i}.item()" for i in range(len(node.inputs))])
    lines = []
    for i, shapes in enumerate(expected):
        pairs = list(zip(shapes[0], shapes[-1], strict=True))
        if pairs and len(shapes) > 1:
            differ = " or ".join(f"({a} != {b} and min({a}, {b}) != {UNKNOWN})" for a, b in pairs)
            lines += [
                f"if {differ}:",
                f"    raise Mismatch(message{i}, {_tuple(shapes[0])}, {_tuple(shapes[-1])})",
            ]
        lines.append(f"shape{i} = {_tuple([f'max({a}, {b}, 0)' for a, b in pairs])}")
    return lines


def _compile_examplewise(op: Examplewise, node: Apply, body: Sequence[str]) -> Compiled:
    messages = [result.mismatch for result in op.results]
    return _compile(node, [*_check_expected(op, node), *body], op.linked_graphs(node), messages)


@register_funcify_and_cache_key(Cond)
def numba_funcify_cond(op: Cond, node: Apply, **kwargs: Any) -> Compiled:
    operands = ", ".join(f"x{1 + i}" for i in range(len(op.mapped)))

    def run(graph: int) -> list[str]:
        results = [
            f"out{i} = {_as_declared(f'parts{graph}[{i}]', v)}" for i, v in enumerate(node.outputs)
        ]
        return _indent([f"parts{graph} = graph{graph}({operands})", *results])

    return _compile_examplewise(op, node, ["if x0.item():", *run(0), "else:", *run(1)])


def _allocate(op: Examplewise, node: Apply) -> list[str]:
    """Set each result to its value for an empty batch."""
    lines = ["first = True"]
    for i, (result, output) in enumerate(zip(op.results, node.outputs, strict=True)):
        if result.kind == "rng":
            lines.append(f"out{i} = deepcopy(x{1 + result.operand})")
        else:
            shape = f"(0,) + shape{i}" if result.kind == "rows" else f"shape{i}"
            lines.append(f"out{i} = np.zeros({shape}, np.dtype('{output.type.dtype}'))")
    return lines


def _run(op: Examplewise, node: Apply, graph: int, rows_of: Callable[[str, int], str]) -> list[str]:
    """Run a graph on `rows`, and merge what it returns into the results."""
    operands = [
        rows_of(f"x{1 + i}", node.inputs[1 + i].type.ndim) if mapped else f"x{1 + i}"
        for i, mapped in enumerate(op.mapped)
    ]
    for i, result in enumerate(op.results):
        if result.kind == "rng":
            operands[result.operand] = f"out{i}"
    lines = [f"parts{graph} = graph{graph}({', '.join(operands)})"]
    for i, result in enumerate(op.results):
        out, part = f"out{i}", f"part{graph}_{i}"
        inner = op.graphs[graph].outputs[i]
        lines.append(f"{part} = {_as_declared(f'parts{graph}[{i}]', inner)}")
        if result.kind == "rng":
            lines.append(f"{out} = {part}")
            continue
        if result.kind == "sum":
            have, got, create = (
                f"{out}.shape",
                f"{part}.shape",
                f"np.zeros({part}.shape, {out}.dtype)",
            )
            store = (
                f"{out} += {part}"
                if inner.type.ndim
                else f"{out}[()] = {out}.item() + {part}.item()"
            )
        else:
            have, got = f"{out}.shape[1:]", f"{part}.shape[{op.row_ndim}:]"
            create = f"np.empty((size,) + {got}, {out}.dtype)"
            value = part if inner.type.ndim else f"{part}.item()"
            store = f"put({out}, rows, {part})" if op.row_ndim else f"{out}[rows] = {value}"
        lines += ["if first:", f"    {out} = {create}"]
        if op.example_shape(i):
            lines += [f"if {have} != {got}:", f"    raise Mismatch(message{i}, {have}, {got})"]
        lines.append(store)
    return [*lines, "first = False"]


@register_funcify_and_cache_key(RowCond)
def numba_funcify_row_cond(op: RowCond, node: Apply, **kwargs: Any) -> Compiled:
    body = ["size = len(x0)", *_allocate(op, node)]
    for graph, chosen in enumerate(["x0", "~x0"]):
        body += [f"rows = np.nonzero({chosen})[0]", "if len(rows):"]
        body += _indent(_run(op, node, graph, lambda x, ndim: f"take({x}, rows)"))
    return _compile_examplewise(op, node, body)


@register_funcify_and_cache_key(RowLoop)
def numba_funcify_row_loop(op: RowLoop, node: Apply, **kwargs: Any) -> Compiled:
    run = _run(op, node, 0, lambda x, ndim: f"{x}[rows]" if ndim > 1 else f"np.asarray({x}[rows])")
    body = ["size = x0.item()", *_allocate(op, node), "for rows in range(size):", *_indent(run)]
    return _compile_examplewise(op, node, body)


@register_funcify_and_cache_key(While)
def numba_funcify_while(op: While, node: Apply, **kwargs: Any) -> Compiled:
    count = len(node.outputs)
    arguments = [f"out{i}" if i < count else f"x{i}" for i in range(len(node.inputs))]
    step = [f"parts = graph0({', '.join(arguments)})"]
    for i, output in enumerate(node.outputs):
        step.append(f"out{i} = {_as_declared(f'parts[{i}]', output)}")
        if getattr(output.type, "ndim", 0):
            step += [
                f"if out{i}.shape != x{i}.shape:",
                f"    raise Mismatch(message{i}, out{i}.shape, x{i}.shape)",
            ]
    body = [
        *(f"out{i} = deepcopy(x{i})" for i in range(count)),
        "while out0.any():",
        *_indent(step),
    ]
    return _compile(node, body, [op.linked_graph(node)], op.mismatches)
