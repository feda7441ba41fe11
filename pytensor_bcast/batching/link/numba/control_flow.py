"""Numba dispatch for branches and loops.

The generated source holds only numbered names. Error messages are passed in as globals.
"""

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_and_cache_key,
    register_funcify_and_cache_key,
)
from pytensor.link.numba.dispatch.compile_ops import numba_deepcopy
from pytensor.tensor.type import TensorType

from pytensor_bcast.batching.bodies import fgraphs_of
from pytensor_bcast.batching.link.numba.rows import copy_rows, find_rows
from pytensor_bcast.batching.ops.examplewise import Cond, Examplewise, RowCond, RowLoop
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.batching.ops.thunk import for_lengths
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.link.numba.errors import raiser
from pytensor_bcast.link.numba.source import Compiled, indent, jit


def _tuple(items: Sequence[str]) -> str:
    return "(" + "".join(f"{item}, " for item in items) + ")"


def _shape(array: str, start: int, ndim: int) -> list[str]:
    return [f"{array}.shape[{axis}]" for axis in range(start, start + ndim)]


def _as_declared(name: str, variable: Variable) -> str:
    """Wrap a 0-d value in an array: some of PyTensor's implementations return a number for it."""
    is_scalar = isinstance(variable.type, TensorType) and variable.type.ndim == 0
    return f"np.asarray({name})" if is_scalar else name


def _contiguous(name: str) -> str:
    return f"np.ascontiguousarray({name})"


def _empty_rows(count: str, like: str, ndim: int) -> str:
    return f"np.empty({_tuple([count, *_shape(like, 1, ndim - 1)])}, {like}.dtype)"


def _require_equal(index: int, first: Sequence[str], second: Sequence[str]) -> list[str]:
    """Raise a result's error if two shapes differ where both are known."""
    pairs = zip(first, second, strict=True)
    differ = " or ".join(f"({a} != {b} and min({a}, {b}) != {UNKNOWN})" for a, b in pairs)
    return [f"if {differ}:", f"    fail{index}({_tuple([*first, *second])})"] if differ else []


def _compile(
    node: Apply, body: Sequence[str], fgraphs: Sequence[FunctionGraph], templates: Sequence[str]
) -> Compiled:
    """Compile `body`. It reads `x<i>`, sets `out<i>`, and may call `graph<i>` and `fail<i>`."""
    scope: dict[str, object] = {"copy_rows": copy_rows, "find_rows": find_rows}
    scope["deepcopy"] = numba_deepcopy
    scope |= {f"fail{index}": raiser(template) for index, template in enumerate(templates)}
    keys = []
    for index, fgraph in enumerate(fgraphs):
        scope[f"graph{index}"], key = numba_funcify_and_cache_key(fgraph, fgraph_name="inner")
        keys.append(key)
    lines = [
        *(f"x{i} = {_as_declared(f'a{i}', variable)}" for i, variable in enumerate(node.inputs)),
        *body,
        "return " + ", ".join(f"out{i}" for i in range(len(node.outputs))),
    ]
    arguments = [f"a{i}" for i in range(len(node.inputs))]
    return jit("control_flow", arguments, lines, scope, [*keys, *templates])


def _compile_examplewise(
    op: Examplewise, node: Apply, body: Sequence[str], fgraphs: Sequence[FunctionGraph]
) -> Compiled:
    _, _, expected = op.split([f"x{i}.item()" for i in range(len(node.inputs))])
    checks, templates = [], []
    for index, (result, shapes) in enumerate(zip(op.results, expected, strict=True)):
        checks += _require_equal(index, *shapes) if len(shapes) == 2 else []
        templates.append(for_lengths(result.mismatch, len(shapes[0])))
    return _compile(node, [*checks, *body], fgraphs, templates)


@register_funcify_and_cache_key(Cond)
def numba_funcify_cond(op: Cond, node: Apply, **kwargs: object) -> Compiled:
    operands = ", ".join(f"x{1 + i}" for i in range(len(op.mapped)))

    def run(graph: int) -> list[str]:
        results = [
            f"out{i} = {_as_declared(f'parts{graph}[{i}]', v)}" for i, v in enumerate(node.outputs)
        ]
        return indent([f"parts{graph} = graph{graph}({operands})", *results])

    fgraphs = fgraphs_of(node, "NUMBA")
    return _compile_examplewise(op, node, ["if x0.item():", *run(0), "else:", *run(1)], fgraphs)


def _start(op: Examplewise, node: Apply) -> list[str]:
    """Set each result to its value for an empty batch."""
    _, _, expected = op.split([f"x{i}.item()" for i in range(len(node.inputs))])
    lines = ["first = True"]
    for i, (result, output) in enumerate(zip(op.results, node.outputs, strict=True)):
        if result.kind == "rng":
            lines.append(f"out{i} = deepcopy(x{1 + result.operand})")
        else:
            shape = [f"max({', '.join(lengths)}, 0)" for lengths in zip(*expected[i], strict=True)]
            shape = ["0", *shape] if result.kind == "rows" else shape
            lines.append(f"out{i} = np.zeros({_tuple(shape)}, np.dtype('{output.type.dtype}'))")
    return lines


def _call(op: Examplewise, graph: int, rows: dict[int, str]) -> str:
    """Call a graph on the given rows of the mapped operands, and on the generators' states."""
    arguments = {i: f"x{1 + i}" for i in range(len(op.mapped))} | rows
    arguments |= {r.operand: f"out{i}" for i, r in enumerate(op.results) if r.kind == "rng"}
    return f"parts{graph} = graph{graph}({', '.join(arguments.values())})"


def _merge(op: Examplewise, index: int, part: str, from_rows: str = "") -> list[str]:
    """Put one run's part into a result. The first run fixes its shape."""
    out, kind, ndim = f"out{index}", op.results[index].kind, len(op.example_shape(index))
    if kind == "rng":
        return [f"{out} = {part}"]
    if kind == "sum":
        have, got = _shape(out, 0, ndim), _shape(part, 0, ndim)
        create = f"np.zeros({_tuple(got)}, {out}.dtype)"
        store = f"{out} += {part}" if ndim else f"{out}[()] = {out}.item() + {part}.item()"
    else:
        have, got = _shape(out, 1, ndim), _shape(part, op.row_ndim, ndim)
        create = f"np.empty({_tuple(['size', *got])}, {out}.dtype)"
        store = f"{out}[row] = {part if ndim else f'{part}.item()'}"
        if from_rows:
            store = f"copy_rows(count, {out}, rows, {_contiguous(part)}, {from_rows})"
    return ["if first:", f"    {out} = {create}", *_require_equal(index, have, got), store]


def _run_on_rows(op: RowCond, graph: int, fgraph: FunctionGraph) -> list[str]:
    """Gather a branch's rows, run it and scatter. Rows that it only returns are copied directly."""
    lines, rows, in_place = [], {}, {}
    for i, variable in enumerate(fgraph.inputs):
        if op.mapped[i] and any(variable in node.inputs for node in fgraph.apply_nodes):
            rows[i], x = f"rows{i}", f"x{1 + i}"
            lines.append(f"rows{i} = {_empty_rows('count', x, variable.type.ndim)}")
            lines.append(f"copy_rows(count, rows{i}, None, {_contiguous(x)}, rows)")
        elif op.mapped[i]:
            in_place[variable] = "rows"
    lines.append(_call(op, graph, rows))
    for index, output in enumerate(fgraph.outputs):
        lines.append(f"part{graph}_{index} = {_as_declared(f'parts{graph}[{index}]', output)}")
        lines += _merge(op, index, f"part{graph}_{index}", in_place.get(output, "None"))
    return [*lines, "first = False"]


@register_funcify_and_cache_key(RowCond)
def numba_funcify_row_cond(op: RowCond, node: Apply, **kwargs: object) -> Compiled:
    fgraphs = fgraphs_of(node, "NUMBA")
    body = ["size = len(x0)", f"flags = {_contiguous('x0')}", "rows = np.empty(size, np.int64)"]
    body += _start(op, node)
    for graph, value in enumerate([True, False]):
        body += [f"count = find_rows(flags, 0, {value}, rows)", "if count:"]
        body += indent(_run_on_rows(op, graph, fgraphs[graph]))
    return _compile_examplewise(op, node, body, fgraphs)


@register_funcify_and_cache_key(RowLoop)
def numba_funcify_row_loop(op: RowLoop, node: Apply, **kwargs: object) -> Compiled:
    [fgraph] = fgraphs_of(node, "NUMBA")
    rows = {
        i: _as_declared(f"x{1 + i}[row]", v) for i, v in enumerate(fgraph.inputs) if op.mapped[i]
    }
    step = [_call(op, 0, rows)]
    for index, output in enumerate(fgraph.outputs):
        step.append(f"part{index} = {_as_declared(f'parts0[{index}]', output)}")
        step += _merge(op, index, f"part{index}")
    body = ["size = x0.item()", *_start(op, node), "for row in range(size):"]
    return _compile_examplewise(op, node, [*body, *indent([*step, "first = False"])], [fgraph])


def _step(node: Apply, values: Sequence[str], mapped: Sequence[bool]) -> list[str]:
    """Advance the state, which comes first in `values`, and check that it keeps its shapes."""
    lines = [f"parts = graph0({', '.join(values)})"]
    for i, output in enumerate(node.outputs):
        new, ndim = f"parts[{i}]", getattr(output.type, "ndim", 0) - mapped[i]
        new = _contiguous(new) if mapped[i] else _as_declared(new, output)
        lines.append(f"{values[i]} = {new}")
        lines += _require_equal(i, *(_shape(x, mapped[i], ndim) for x in (values[i], f"x{i}")))
    return lines


def _on_active_rows(op: While, node: Apply) -> list[str]:
    """Keep the active rows at the front of working arrays, and run each step on those alone.

    The place of a row that stops is filled from the end, which moves one row for each stop. A
    loop that makes draws closes the gaps instead, so that a seed gives what it does in Python.
    """
    states, mapped = range(len(node.outputs)), [i for i, flag in enumerate(op.mapped) if flag]
    values = [
        f"work{i}" if flag else f"out{i}" if i in states else f"x{i}"
        for i, flag in enumerate(op.mapped)
    ]
    start = [
        "size = len(x0)",
        *(f"{name} = np.empty(size, np.int64)" for name in ("stopped", "moved", "places")),
        "rows = np.empty(size, np.int64)",
        "for i in range(size):",
        "    rows[i] = i",
        *(f"work{i} = x{i}.copy()" for i in mapped),
        "out0 = np.zeros(size, np.bool_)",
    ]
    for i in states[1:]:
        empty = _empty_rows("size", f"x{i}", getattr(node.outputs[i].type, "ndim", 0))
        start.append(f"out{i} = {empty if op.mapped[i] else f'deepcopy(x{i})'}")
    compact = [
        "copy_rows(count, places, None, rows, stopped)",
        *(f"copy_rows(count, out{i}, places, work{i}, stopped)" for i in mapped[1:] if i in states),
        "size -= count",
    ]
    keeps_order = not all(isinstance(output.type, TensorType) for output in node.outputs)
    first, places = ("0", "None") if keeps_order else ("size", "stopped")
    compact.append(f"count = find_rows(work0, {first}, True, moved)")
    for name in ["rows", *(f"work{i}" for i in mapped)]:
        compact += [f"copy_rows(count, {name}, {places}, {name}, moved)", f"{name} = {name}[:size]"]
    loop = [
        "count = find_rows(work0, 0, False, stopped)",
        "if count:",
        *indent(compact),
        "if size:",
        *indent(_step(node, values, op.mapped)),
    ]
    return [*start, "while size:", *indent(loop)]


@register_funcify_and_cache_key(While)
def numba_funcify_while(op: While, node: Apply, **kwargs: object) -> Compiled:
    count, mapped = len(node.outputs), op.mapped or [False] * len(node.inputs)
    if op.mapped:
        body = _on_active_rows(op, node)
    else:
        values = [f"out{i}" if i < count else f"x{i}" for i in range(len(node.inputs))]
        body = [f"out{i} = deepcopy(x{i})" for i in range(count)]
        body += ["while out0.any():" if node.inputs[0].type.ndim else "while out0.item():"]
        body += indent(_step(node, values, mapped))
    ndims = [getattr(v.type, "ndim", 0) - mapped[i] for i, v in enumerate(node.outputs)]
    templates = list(map(for_lengths, op.mismatches, ndims))
    return _compile(node, body, fgraphs_of(node, "NUMBA"), templates)
