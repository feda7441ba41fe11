"""JAX dispatch for branches and loops.

JAX can differentiate them itself, as NumPyro needs, and an untaken branch adds no NaN then.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.batching.bodies import fgraphs_of
from pytensor_bcast.batching.link.jax.partition import Rows, examine, on_all_rows, on_own_rows
from pytensor_bcast.batching.ops.examplewise import Cond, Examplewise, RowCond, RowLoop
from pytensor_bcast.batching.ops.thunk import shape_mismatch
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.link.jax.static_inputs import Body, bodies

JAXFunction = Callable[..., list[jax.Array]]

#: `jax.vmap` gives each example its own copy of what a `cond` reads, so that must be small.
_MOST_SHARED_NUMBERS = 16


def _to_array(value: Any, variable: Variable) -> jax.Array:
    """Return what JAX can carry through control flow: a generator's key, or a typed array."""
    if isinstance(variable.type, RandomType):
        return jnp.asarray(value["jax_state"])
    return jnp.asarray(value, dtype=jax.dtypes.canonicalize_dtype(variable.type.dtype))


def _from_array(array: jax.Array, like: object) -> jax.Array | dict[str, object]:
    """Undo `_to_array`. A generator is a dict that draws change in place, so it gets a new one."""
    return {**like, "jax_state": array} if isinstance(like, dict) else array


def _link(fgraph: FunctionGraph) -> JAXFunction:
    function = jax_funcify(fgraph)
    return lambda *values: list(map(_to_array, function(*values), fgraph.outputs))


@bodies.register(Examplewise)
def _branches(op: Examplewise, node: Apply) -> list[Body]:
    _, positions, _ = op.split(range(len(node.inputs)))
    sources = [None if mapped else i for i, mapped in zip(positions, op.mapped, strict=True)]
    return [Body(graph.inputs, graph.outputs, sources) for graph in op.graphs]


@bodies.register(While)
def _loop_body(op: While, node: Apply) -> list[Body]:
    sources = [None if i < len(node.outputs) else i for i in range(len(node.inputs))]
    return [Body(op.graph.inputs, op.graph.outputs, sources)]


def _unpack(outputs: Sequence[object]) -> object:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def _with_derivative_of(plain: JAXFunction, quick: JAXFunction) -> JAXFunction:
    """Return `quick` with a custom JVP: that of the equivalent function `plain`."""
    function = jax.custom_jvp(quick)
    function.defjvp(partial(jax.jvp, plain))
    return function


def _require_equal(op: Examplewise, first: Sequence[Any], second: Sequence[Any], skip: int) -> None:
    for result, *pair in zip(op.results, first, second, strict=True):
        shapes = [x.shape[skip if result.kind == "rows" else 0 :] for x in pair]
        if shapes[0] != shapes[1]:
            raise shape_mismatch(result.mismatch, *shapes)


def _example_function(op: Examplewise, functions: Sequence[JAXFunction]) -> JAXFunction:
    """Return a function from one example's selector and operands to its results."""

    def run(graph: int, operands: Sequence[Any]) -> list[jax.Array]:
        operands = [
            x[None] if mapped and op.row_ndim else dict(x) if isinstance(x, dict) else x
            for x, mapped in zip(operands, op.mapped, strict=True)
        ]
        return [
            part[0] if result.kind == "rows" and op.row_ndim else part
            for part, result in zip(functions[graph](*operands), op.results, strict=True)
        ]

    def choose(selector: jax.Array, operands: Sequence[Any]) -> list[jax.Array]:
        if len(functions) == 1:
            return run(0, operands)
        traced: dict[int, list[jax.Array]] = {}

        def branch(graph: int) -> list[jax.Array]:
            parts = traced[graph] = run(graph, operands)
            if len(traced) == 2:
                _require_equal(op, traced[0], traced[1], skip=0)
            return parts

        # The operands are closed over, so that lengths among them stay Python ints.
        return jax.lax.cond(selector, lambda: branch(0), lambda: branch(1))

    return choose


def _finish(op: Examplewise, outputs: Sequence[jax.Array], operands: Sequence[object]) -> object:
    return _unpack(
        [
            _from_array(output, operands[result.operand]) if result.kind == "rng" else output
            for output, result in zip(outputs, op.results, strict=True)
        ]
    )


def _row_by_row(
    op: Examplewise, node: Apply, choose: JAXFunction, selector: Any, operands: Sequence[Any]
) -> list[jax.Array]:
    """Scan over the examples, each of which runs its own graph."""
    kinds = [result.kind for result in op.results]
    rows = {i: jnp.asarray(x) for i, x in enumerate(operands) if op.mapped[i]}
    size = len(selector) if isinstance(op, RowCond) else int(selector)
    scanned = (selector if isinstance(op, RowCond) else None, rows)
    rngs = {i: result.operand for i, result in enumerate(op.results) if result.kind == "rng"}

    def example(carried: Rows, row: Any) -> list[jax.Array]:
        given = dict(enumerate(operands)) | row[1]
        given |= {k: _from_array(carried[i], operands[k]) for i, k in rngs.items()}
        return choose(row[0], list(given.values()))

    def step(carried: Rows, row: Any) -> tuple[Rows, Rows]:
        parts = example(carried, row)
        carried = {i: parts[i] if i in rngs else old + parts[i] for i, old in carried.items()}
        return carried, {i: part for i, part in enumerate(parts) if kinds[i] == "rows"}

    start = {i: _to_array(operands[k], node.outputs[i]) for i, k in rngs.items()}
    if "sum" in kinds:
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), scanned)
        parts = jax.eval_shape(example, start, row)
        start |= {i: jnp.zeros(p.shape, p.dtype) for i, p in enumerate(parts) if kinds[i] == "sum"}
    carried, stacked = jax.lax.scan(step, start, scanned, length=size)
    return [(carried | stacked)[i] for i in range(len(kinds))]


@jax_funcify.register(Cond)
@jax_funcify.register(RowLoop)
def jax_funcify_examplewise(
    op: Cond | RowLoop, node: Apply, **kwargs: object
) -> Callable[..., Any]:
    choose = _example_function(op, list(map(_link, fgraphs_of(node, "JAX"))))
    run = choose if isinstance(op, Cond) else partial(_row_by_row, op, node, choose)

    def examplewise(*inputs: Any) -> Any:
        selector, operands, _ = op.split(inputs)
        return _finish(op, run(selector, operands), operands)

    return examplewise


@jax_funcify.register(RowCond)
def jax_funcify_row_cond(op: RowCond, node: Apply, **kwargs: object) -> Callable[..., Any]:
    functions = list(map(_link, fgraphs_of(node, "JAX")))
    choose = _example_function(op, functions)
    sums = [result.kind == "sum" for result in op.results]
    draws = any(result.kind == "rng" for result in op.results)

    def row_cond(*inputs: Any) -> Any:
        selector, operands, _ = op.split(inputs)
        if draws or not len(selector):
            return _finish(op, _row_by_row(op, node, choose, selector, operands), operands)
        rows = {i: jnp.asarray(x) for i, x in enumerate(operands) if op.mapped[i]}
        shared = {i: x for i, x in enumerate(operands) if isinstance(x, jax.core.Tracer)}
        shared = {i: x for i, x in shared.items() if i not in rows}

        def given(shared: Rows, rows: Rows) -> list[Any]:
            return list({**dict(enumerate(operands)), **shared, **rows}.values())

        def branch(index: int, shared: Rows, rows: Rows) -> list[jax.Array]:
            return functions[index](*given(shared, rows))

        found = [examine(partial(branch, i, shared), rows, len(selector)) for i in (0, 1)]
        types, is_cheap = zip(*found, strict=True)
        _require_equal(op, types[0], types[1], skip=1)
        sizes = [jnp.size(x) for i, x in enumerate(operands) if i not in rows]
        if all(is_cheap) and max(sizes, default=0) <= _MOST_SHARED_NUMBERS:
            parts = jax.vmap(lambda pred, row: choose(pred, given({}, row)))(selector, rows)
            return _unpack([x.sum(0) if s else x for x, s in zip(parts, sums, strict=True)])

        def plain(selector: jax.Array, shared: Rows, rows: Rows) -> list[jax.Array]:
            return _row_by_row(op, node, choose, selector, given(shared, rows))

        def quick(selector: jax.Array, shared: Rows, rows: Rows) -> list[jax.Array]:
            results = [jnp.zeros(each.shape, each.dtype) for each in types[0]]
            for turn, index in enumerate((0, 1) if is_cheap[0] else (1, 0)):
                run, mask = partial(branch, index, shared), selector ^ bool(index)
                if not is_cheap[index] or any(sums):
                    results = on_own_rows(run, rows, mask, results, sums)
                else:
                    results = on_all_rows(run, rows, mask, results) if turn else run(rows)
            return results

        run = plain if len(selector) == 1 else _with_derivative_of(plain, quick)
        return _unpack(run(jnp.asarray(selector), shared, rows))

    return row_cond


def _any(active: jax.Array) -> jax.Array:
    """Whether any example is active. XLA's `any` never stops early, so try the first few alone."""
    if active.size < 1024:
        return active.any()
    return jax.lax.cond(active.ravel()[:32].any(), lambda: True, active.any)


@jax_funcify.register(While)
def jax_funcify_while(op: While, node: Apply, **kwargs: object) -> Callable[..., Any]:
    [function] = map(_link, fgraphs_of(node, "JAX"))
    count = len(node.outputs)

    def while_loop(*inputs: Any) -> Any:
        def step(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            others = [traced.get(i, x) for i, x in enumerate(inputs) if i >= count]
            new = function(*map(_from_array, state, inputs), *others)
            for i, (before, after) in enumerate(zip(state, new, strict=True)):
                if before.shape != after.shape:
                    shapes = (x.shape[bool(op.mapped) and op.mapped[i] :] for x in (after, before))
                    raise shape_mismatch(op.mismatches[i], *shapes)
            return new

        def until_done(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            return jax.lax.while_loop(lambda s: _any(s[0]), lambda s: step(s, traced), state)

        def for_max_steps(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            def guarded(_: int, state: list[jax.Array]) -> list[jax.Array]:
                return jax.lax.cond(state[0].any(), lambda: step(state, traced), lambda: state)

            return jax.lax.fori_loop(0, op.max_steps, guarded, state)

        # Reverse mode needs a loop of fixed length.
        run = until_done if op.max_steps is None else _with_derivative_of(for_max_steps, until_done)
        traced = {
            i: x for i, x in enumerate(inputs) if i >= count and isinstance(x, jax.core.Tracer)
        }
        final = run(list(map(_to_array, inputs, node.outputs)), traced)
        return _unpack(list(map(_from_array, final, inputs)))

    return while_loop
