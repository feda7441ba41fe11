"""A loop that runs while any example is active, and the steps that its gradient replays."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import io_connection_pattern
from pytensor.graph.replace import _vectorize_node
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.batching.ops.thunk import ThunkOp, shape_mismatch
from pytensor_bcast.batching.subgraphs import (
    compiled,
    is_differentiable,
    is_value,
    narrowed,
    pull_back,
    push_forward,
)
from pytensor_bcast.compat import PortableOp, is_disconnected
from pytensor_bcast.graphs import substitute
from pytensor_bcast.ops.subgraph import Subgraph


class TripCount(PortableOp, TypeCastingOp):
    """Mark an integer as a number of steps that may be raised, up to `max_steps`, at no harm.

    A batch therefore takes the largest count of its examples, and JAX, which needs a constant,
    takes `max_steps`.
    """

    __props__ = ("max_steps",)

    def __init__(self, max_steps: int | None) -> None:
        self.max_steps = max_steps

    def make_node(self, *counts: Variable) -> Apply:
        return Apply(self, counts, [pt.lscalar()])

    def covering(self, counts: Variable) -> Variable:
        """Return a number of steps that is enough for all of `counts`, and for Scan: at least 1."""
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


class While(ThunkOp):
    """`op(*state, *others)` repeats `state = graph(*state, *others)` while any of `state[0]` holds.

    `state[0]` says which examples are active, and `state[1]` how many steps each has taken. The
    graph leaves the other examples as they are, so further steps change nothing.

    Parameters
    ----------
    graph : Subgraph
    mismatches : sequence of str
        For each item of the state, a template that receives its shapes after and before a step.
    max_steps : int or None
        A bound on the steps, if one is known. The graph enforces it.
    """

    __props__ = ("graph", "mismatches", "max_steps")

    def __init__(self, graph: Subgraph, mismatches: Iterable[str], max_steps: int | None) -> None:
        self.graph = graph
        self.mismatches = tuple(mismatches)
        self.max_steps = max_steps

    def __str__(self) -> str:
        return "While"

    def make_node(self, *inputs: Variable) -> Apply:
        pairs = zip(self.graph.inputs, inputs, strict=True)
        accepted = [own.type.filter_variable(variable) for own, variable in pairs]
        return Apply(self, accepted, [state.type() for state in accepted[: len(self.mismatches)]])

    def update(self, node: Apply) -> dict[Variable, Variable]:
        pairs = zip(node.inputs, node.outputs, strict=False)
        return {old: new for old, new in pairs if isinstance(old.type, RandomType)}

    def output_shapes(
        self, node: Apply, input_shapes: Sequence[Sequence[Variable] | None]
    ) -> Sequence[Sequence[Variable] | None]:
        return input_shapes[: len(node.outputs)]

    def linked_graph(self, node: Apply) -> Subgraph:
        """Return the inner graph as it is to be compiled for `node`."""
        state = [variable.type() for variable in node.outputs]
        arguments = [*state, *node.inputs[len(state) :]]
        return narrowed(self.graph, arguments, [None] * len(arguments))

    def runner(self, node: Apply, impl: str | None) -> Callable[..., Sequence[Any]]:
        step = compiled(self.linked_graph(node), impl)
        count = len(node.outputs)
        arrays = [i for i, v in enumerate(node.outputs) if not isinstance(v.type, RandomType)]

        def run(*inputs: Any) -> Sequence[Any]:
            state, others = list(inputs[:count]), inputs[count:]
            if not state[0].any():
                return deepcopy(state)
            while state[0].any():
                state = list(step(*state, *others))
                for i in arrays:
                    if state[i].shape != inputs[i].shape:
                        raise shape_mismatch(self.mismatches[i], state[i].shape, inputs[i].shape)
            return state

        return run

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
        """Return the final state as a Scan computes it, and what its stand-in inputs stand for."""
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
        return replace, [t if isinstance(t.type, RandomType) else t[-1] for t in traces]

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
