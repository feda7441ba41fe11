"""Branches and loops. A batch is scanned row by row, so each row pays for its own branch only."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from pytensor.graph.basic import Apply, Variable
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.batching.ops.examplewise import Cond, Examplewise, RowCond, RowLoop
from pytensor_bcast.batching.ops.thunk import shape_mismatch
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.batching.rewrites.masks import without_masks
from pytensor_bcast.batching.subgraphs import rewritten
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.rewrites.static_inputs import Body, bodies


def _to_array(value: Any, variable: Variable) -> jax.Array:
    """Return what JAX can carry through control flow: a generator's key, or a typed array."""
    if isinstance(variable.type, RandomType):
        return jnp.asarray(value["jax_state"])
    return jnp.asarray(value, dtype=variable.type.dtype)


def _from_array(array: jax.Array, like: object) -> jax.Array | dict[str, object]:
    """Undo `_to_array`. A generator is a dict that draws change in place, so it gets a new one."""
    return {**like, "jax_state": array} if isinstance(like, dict) else array


def _link(graph: Subgraph) -> Callable[..., list[jax.Array]]:
    graph = Subgraph(graph.inputs, without_masks(graph.outputs))
    function = jax_funcify(rewritten(graph, "JAX", copies=False))
    return lambda *values: list(map(_to_array, function(*values), graph.outputs))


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


def _example_function(op: Examplewise, node: Apply) -> Callable[..., list[jax.Array]]:
    """Return a function from one example's selector and operands to its results."""
    functions = [_link(graph) for graph in op.linked_graphs(node)]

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
        shapes: dict[int, list[tuple[int, ...]]] = {}

        def branch(graph: int) -> list[jax.Array]:
            parts = run(graph, operands)
            shapes[graph] = [part.shape for part in parts]
            if len(shapes) == 2:
                for result, first, second in zip(op.results, shapes[0], shapes[1], strict=True):
                    if first != second:
                        raise shape_mismatch(result.mismatch, first, second)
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


@jax_funcify.register(Cond)
def jax_funcify_cond(op: Cond, node: Apply, **kwargs: object) -> Callable[..., Any]:
    choose = _example_function(op, node)

    def cond(*inputs: Any) -> Any:
        selector, operands, _ = op.split(inputs)
        return _finish(op, choose(selector, operands), operands)

    return cond


@jax_funcify.register(RowCond)
@jax_funcify.register(RowLoop)
def jax_funcify_rows(op: Examplewise, node: Apply, **kwargs: object) -> Callable[..., Any]:
    choose = _example_function(op, node)
    kinds = [result.kind for result in op.results]

    def over_rows(*inputs: Any) -> Any:
        selector, operands, _ = op.split(inputs)
        rows = {i: jnp.asarray(x) for i, x in enumerate(operands) if op.mapped[i]}
        size = len(selector) if isinstance(op, RowCond) else int(selector)
        scanned = (selector if isinstance(op, RowCond) else None, rows)
        rngs = {i: result.operand for i, result in enumerate(op.results) if result.kind == "rng"}

        def example(carried: dict[int, jax.Array], row: Any) -> list[jax.Array]:
            given = dict(enumerate(operands)) | row[1]
            given |= {k: _from_array(carried[i], operands[k]) for i, k in rngs.items()}
            return choose(row[0], list(given.values()))

        def step(
            carried: dict[int, jax.Array], row: Any
        ) -> tuple[dict[int, jax.Array], dict[int, jax.Array]]:
            parts = example(carried, row)
            carried = {i: parts[i] if i in rngs else old + parts[i] for i, old in carried.items()}
            return carried, {i: part for i, part in enumerate(parts) if kinds[i] == "rows"}

        start = {i: _to_array(operands[k], node.outputs[i]) for i, k in rngs.items()}
        if "sum" in kinds:
            row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), scanned)
            parts = jax.eval_shape(example, start, row)
            start |= {
                i: jnp.zeros(p.shape, p.dtype) for i, p in enumerate(parts) if kinds[i] == "sum"
            }
        carried, stacked = jax.lax.scan(step, start, scanned, length=size)
        return _finish(op, [(carried | stacked)[i] for i in range(len(kinds))], operands)

    return over_rows


@jax_funcify.register(While)
def jax_funcify_while(op: While, node: Apply, **kwargs: object) -> Callable[..., Any]:
    function = _link(op.linked_graph(node))
    count = len(node.outputs)

    def while_loop(*inputs: Any) -> Any:
        def step(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            others = [traced.get(i, x) for i, x in enumerate(inputs) if i >= count]
            new = function(*map(_from_array, state, inputs), *others)
            for mismatch, before, after in zip(op.mismatches, state, new, strict=True):
                if before.shape != after.shape:
                    raise shape_mismatch(mismatch, after.shape, before.shape)
            return new

        def until_done(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            return jax.lax.while_loop(lambda s: s[0].any(), lambda s: step(s, traced), state)

        def for_max_steps(state: list[jax.Array], traced: dict[int, jax.Array]) -> list[jax.Array]:
            def guarded(_: int, state: list[jax.Array]) -> list[jax.Array]:
                return jax.lax.cond(state[0].any(), lambda: step(state, traced), lambda: state)

            return jax.lax.fori_loop(0, op.max_steps, guarded, state)

        run: Any = until_done
        if op.max_steps is not None:
            # NumPyro takes JAX's own gradient, which needs a loop of fixed length.
            run = jax.custom_jvp(until_done)
            run.defjvp(partial(jax.jvp, for_max_steps))
        traced = {
            i: x for i, x in enumerate(inputs) if i >= count and isinstance(x, jax.core.Tracer)
        }
        final = run(list(map(_to_array, inputs, node.outputs)), traced)
        return _unpack(list(map(_from_array, final, inputs)))

    return while_loop
