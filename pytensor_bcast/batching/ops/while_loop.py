"""The `While` Op, which loops while any example is active. Its derivatives replay it as a Scan."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import compress
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import io_connection_pattern
from pytensor.graph.replace import _vectorize_node

from pytensor_bcast.batching.bodies import compiled
from pytensor_bcast.batching.ops.examplewise import Cond, RowCond
from pytensor_bcast.batching.ops.thunk import Backend, ThunkOp, shape_mismatch
from pytensor_bcast.batching.subgraphs import (
    is_differentiable,
    is_value,
    narrowed,
    pull_back,
    push_forward,
)
from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.compat import PortableOp, is_disconnected
from pytensor_bcast.graphs import rebuild, substitute
from pytensor_bcast.ops.subgraph import Subgraph


class TripCount(PortableOp, TypeCastingOp):
    """Mark an integer as a number of steps that may safely be increased, up to `max_steps`.

    A batch therefore takes the largest count of its examples, and JAX, which needs a constant,
    takes `max_steps`.
    """

    __props__ = ("max_steps",)

    def __init__(self, max_steps: int | None) -> None:
        self.max_steps = max_steps

    def make_node(self, *counts: Variable) -> Apply:
        return Apply(self, counts, [pt.lscalar()])

    def covering(self, counts: Variable) -> Variable:
        """Return the largest of `counts`, and at least 1, since Scan needs a step."""
        largest = pt.concatenate([pt.flatten(counts), pt.ones(1, "int64")]).max()
        return self.make_node(largest).outputs[0]

    def output_shapes(self, node: Apply, input_shapes: object) -> list[tuple[()]]:
        return [()]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        return [disconnected_type()]

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        return [disconnected_type()]


@_vectorize_node.register(TripCount)
def _vectorize_trip_count(op: TripCount, node: Apply, counts: Variable) -> list[Variable]:
    return [op.covering(counts)]


def assuming(pred: Variable, outputs: Sequence[Variable]) -> list[Variable]:
    """Replace each `cond` on `pred` by its true branch."""

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, Cond | RowCond) and inputs[0] is pred:
            return node.op.graphs[0](*node.op.split(inputs)[1])
        return None

    return rebuild(outputs, visit=visit).of(outputs)


class While(ThunkOp):
    """`op(*state, *others)` repeats `state = graph(*state, *others)` while any of `state[0]` holds.

    `state[0]` says which examples are active, and the largest entry of `state[1]` how many steps
    have been taken. The graph leaves the other examples as they are, so further steps change
    nothing.

    Parameters
    ----------
    graph : Subgraph
    mismatches : sequence of str
        For each item of the state, a template that receives its shapes after and before a step.
    max_steps : int or None
        A bound on the steps, if one is known. The graph enforces it.
    mapped : sequence of bool
        If `state[0]` is a vector, which inputs have a row for each of its examples. The graph must
        then accept any number of rows, since those that have stopped are taken out.
    """

    __props__ = ("graph", "mismatches", "max_steps")

    mapped: tuple[bool, ...] = ()

    def __init__(
        self,
        graph: Subgraph,
        mismatches: Iterable[str],
        max_steps: int | None,
        mapped: Iterable[bool] = (),
    ) -> None:
        self.graph = graph
        self.mismatches = tuple(mismatches)
        self.max_steps = max_steps
        self.mapped = tuple(mapped)

    def __str__(self) -> str:
        return "While"

    def make_node(self, *inputs: Variable) -> Apply:
        pairs = zip(self.graph.inputs, inputs, strict=True)
        accepted = [own.type.filter_variable(variable) for own, variable in pairs]
        return Apply(self, accepted, [state.type() for state in accepted[: len(self.mismatches)]])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        pairs = zip(node.inputs, node.outputs, strict=False)
        return {old: new for old, new in pairs if is_rng(old)}

    def output_shapes(
        self, node: Apply, input_shapes: Sequence[Sequence[Variable] | None]
    ) -> Sequence[Sequence[Variable] | None]:
        return input_shapes[: len(node.outputs)]

    @property
    def bodies(self) -> tuple[Subgraph, ...]:
        return (self.graph,)

    def with_bodies(self, graphs: Sequence[Subgraph]) -> "While":
        return While(graphs[0], self.mismatches, self.max_steps, self.mapped)

    def linked_graphs(self, node: Apply, backend: Backend) -> list[Subgraph]:
        graph, active = self.graph, self.graph.inputs[0]
        if active.type.ndim == 0 or (self.mapped and backend != "JAX"):
            # Every example that gets a step is active.
            graph = Subgraph(graph.inputs, assuming(active, graph.outputs))
        state = [variable.type() for variable in node.outputs]
        arguments = [*state, *node.inputs[len(state) :]]
        row_axes = [1 if flag else None for flag in self.mapped] or [None] * len(arguments)
        return [narrowed(graph, arguments, row_axes)]

    def runner(self, node: Apply, impl: str | None) -> Callable[..., Sequence[Any]]:
        [function] = compiled(node, impl)
        count, mapped = len(node.outputs), self.mapped or [False] * len(node.inputs)
        arrays = [i for i, v in enumerate(node.outputs) if not is_rng(v)]

        def step(values: list[Any]) -> None:
            new = function(*values)
            for i in arrays:
                if new[i].shape != values[i].shape:
                    shapes = (x.shape[mapped[i] :] for x in (new[i], values[i]))
                    raise shape_mismatch(self.mismatches[i], *shapes)
            values[:count] = new

        def run(*inputs: Any) -> Sequence[Any]:
            values = [*deepcopy(inputs[:count]), *inputs[count:]]
            while values[0].any():
                step(values)
            return values[:count]

        def run_on_active_rows(*inputs: Any) -> Sequence[Any]:
            final = [deepcopy(x) for x in inputs[:count]]
            values, rows = [*final, *inputs[count:]], np.arange(len(inputs[0]))
            while len(rows):
                if (active := values[0]).all():
                    step(values)
                    continue
                for result, x in compress(zip(final, values, strict=False), mapped):
                    result[rows[~active]] = x[~active]
                values = [x[active] if flag else x for x, flag in zip(values, mapped, strict=True)]
                rows = rows[active]
            return [final[i] if mapped[i] else values[i] for i in range(count)]

        return run_on_active_rows if self.mapped else run

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        count = len(node.outputs)
        step = io_connection_pattern(self.graph.inputs, self.graph.outputs)
        reached = [{j for j in range(count) if row[j] or i == j} for i, row in enumerate(step)]
        for middle in range(count):
            for targets in reached:
                if middle in targets:
                    targets |= reached[middle]
        return [
            [j in targets and hasattr(variable.type, "dtype") for j in range(count)]
            for variable, targets in zip(node.inputs, reached, strict=True)
        ]

    def _replay(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> tuple[dict[Variable, Variable], list[Variable]]:
        """Rebuild the loop as a Scan on placeholders. Returns their values, and the final state."""
        own = [variable.type() for variable in inputs]
        steps, count = pt.lscalar(), len(outputs)

        def step(*arguments: Variable) -> list[Variable]:
            pairs = zip(arguments, self.graph(*arguments), strict=False)
            return [old.type.filter_variable(new) for old, new in pairs]

        traces = pytensor.scan(
            step,
            outputs_info=own[:count],
            non_sequences=own[count:],
            n_steps=steps,
            return_updates=False,
        )
        replace = dict(zip(own, inputs, strict=True))
        replace[steps] = TripCount(self.max_steps).covering(outputs[1])
        return replace, [t if is_rng(t) else t[-1] for t in traces]

    def pullback(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        cotangents: Sequence[Variable],
    ) -> list[Variable]:
        replace, finals = self._replay(inputs, outputs)
        terms = pull_back(finals, list(replace)[:-1], cotangents)
        gradients = []
        for variable, term, row in zip(
            inputs,
            substitute(terms, replace),
            self.connection_pattern(outputs[0].owner),
            strict=True,
        ):
            if not any(c and not is_disconnected(g) for c, g in zip(row, cotangents, strict=True)):
                term = disconnected_type()
            elif is_disconnected(term):
                dtype = None if is_differentiable(variable) else pytensor.config.floatX
                term = pt.zeros_like(variable, dtype=dtype)
            gradients.append(term)
        return gradients

    def pushforward(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], tangents: Sequence[Variable]
    ) -> list[Variable]:
        replace, finals = self._replay(inputs, outputs)
        live = {
            own: tangent
            for own, tangent in zip(replace, tangents, strict=False)
            if is_value(tangent) and is_differentiable(own)
        }
        return [
            substitute(push_forward([final], list(live), list(live.values())), replace)[0]
            if live and is_differentiable(final)
            else disconnected_type()
            for final in finals
        ]
