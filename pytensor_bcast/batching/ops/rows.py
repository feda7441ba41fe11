"""The base of the Ops that run inner graphs on some of the rows of a batch."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, ClassVar, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.shape import Shape_i

from pytensor_bcast.batching.bodies import compiled
from pytensor_bcast.batching.ops.results import UNKNOWN, Expected, Result
from pytensor_bcast.batching.ops.thunk import Backend, ThunkOp, shape_mismatch
from pytensor_bcast.batching.subgraphs import narrowed
from pytensor_bcast.ops.subgraph import Subgraph

T = TypeVar("T")
#: An index into the batch axis. None stands for the one example of an Op that has no such axis.
Rows = np.ndarray | int | None


class RowsOp(ThunkOp):
    """Run inner graphs on parts of a batch: `op(selector, *operands, *expected_lengths)`.

    A graph that gets no example does not run, so it cannot raise or contribute a NaN.

    The expected lengths are those of one example of each result, as inferred for each graph, or
    `UNKNOWN`. They give an empty batch its shape, and expose branches that disagree when only
    one of them runs.

    Parameters
    ----------
    graphs : sequence of Subgraph
        They take the operands and have the same kinds of output.
    mapped : sequence of bool
        Which operands have a row for each example. The others are passed whole.
    results : sequence of Result
    """

    __props__ = ("graphs", "mapped", "results")

    #: The number of leading axes by which an inner graph's rows differ from one example.
    row_ndim: ClassVar[int]

    def __init__(
        self, graphs: Iterable[Subgraph], mapped: Iterable[bool], results: Iterable[Result]
    ) -> None:
        self.graphs = tuple(graphs)
        self.mapped = tuple(mapped)
        self.results = tuple(results)

    def __str__(self) -> str:
        return type(self).__name__

    def batch_length(self, selector: Variable) -> Variable:
        """Return the number of examples."""
        raise NotImplementedError

    def runs(self, selector: np.ndarray) -> tuple[int, Iterable[tuple[int, Rows]]]:
        """Return the number of examples, and pairs of a graph and the index of its rows."""
        raise NotImplementedError

    def example_shape(self, index: int) -> tuple[int | None, ...]:
        """Return the static shape of a result, without its rows."""
        if self.results[index].kind == "rng":
            return ()
        skip = self.row_ndim if self.results[index].kind == "rows" else 0
        shapes = [graph.outputs[index].type.shape[skip:] for graph in self.graphs]
        return tuple(n[0] if len(set(n)) == 1 else None for n in zip(*shapes, strict=True))

    def apply(
        self, selector: Variable, operands: Sequence[Variable], expected: Expected
    ) -> list[Variable]:
        """Build a node from the three groups of inputs, and return its outputs."""
        lengths = [n for result in expected for shape in result for n in shape]
        return self.make_node(selector, *operands, *lengths).outputs

    def split(self, inputs: Sequence[T]) -> tuple[T, list[T], list[list[list[T]]]]:
        """Split inputs, or their values, into the selector, operands and expected lengths."""
        selector, *rest = inputs
        lengths = iter(rest[len(self.mapped) :])
        expected = [
            [[next(lengths) for _ in self.example_shape(index)] for _ in self.graphs]
            for index in range(len(self.results))
        ]
        return selector, rest[: len(self.mapped)], expected

    def make_node(self, *inputs: Variable) -> Apply:
        selector, *rest = inputs
        operands = []
        for own, mapped, operand in zip(self.graphs[0].inputs, self.mapped, rest, strict=False):
            accepted = own.type
            if mapped:
                accepted = accepted.clone(shape=(None, *accepted.shape[self.row_ndim :]))
            operands.append(accepted.filter_variable(operand))
        lengths = [pt.as_tensor_variable(n).astype("int64") for n in rest[len(operands) :]]
        outputs = []
        for index, (result, output) in enumerate(
            zip(self.results, self.graphs[0].outputs, strict=True)
        ):
            shape = self.example_shape(index)
            if result.kind == "rows":
                size = self.batch_length(selector)
                shape = (int(size.data) if isinstance(size, Constant) else None, *shape)
            outputs.append(
                output.type() if result.kind == "rng" else output.type.clone(shape=shape)()
            )
        return Apply(self, [selector, *operands, *lengths], outputs)

    def update(self, node: Apply) -> dict[Variable, Variable]:
        return {
            node.inputs[1 + result.operand]: output
            for result, output in zip(self.results, node.outputs, strict=True)
            if result.kind == "rng"
        }

    def expected_shapes(self, node: Apply) -> list[list[Variable | None]]:
        """Return the outputs' lengths, with None where only running the Op would tell.

        `infer_shape` does not use them, since that would skip the check that the branches agree.
        """
        selector, _, expected = self.split(node.inputs)

        def agreed(lengths: Sequence[Variable]) -> Variable | None:
            if any(isinstance(n, Constant) and n.data == UNKNOWN for n in lengths):
                return None
            return lengths[0] if len(set(lengths)) == 1 else pt.maximum(*lengths)

        return [
            [
                *([self.batch_length(selector)] if result.kind == "rows" else []),
                *map(agreed, zip(*shapes, strict=True)),
            ]
            for result, shapes in zip(self.results, expected, strict=True)
        ]

    def output_shapes(self, node: Apply, input_shapes: object) -> list[list[Variable] | None]:
        shapes: list[list[Variable] | None] = []
        for result, output in zip(self.results, node.outputs, strict=True):
            if result.kind == "rng":
                shapes.append(None)
                continue
            shape = [Shape_i(axis).make_node(output).outputs[0] for axis in range(output.type.ndim)]
            if result.kind == "rows":
                shape[0] = self.batch_length(node.inputs[0])
            shapes.append(shape)
        return shapes

    @property
    def bodies(self) -> tuple[Subgraph, ...]:
        return self.graphs

    def with_bodies(self, graphs: Sequence[Subgraph]) -> "RowsOp":
        return type(self)(graphs, self.mapped, self.results)

    def linked_graphs(self, node: Apply, backend: Backend) -> list[Subgraph]:
        _, operands, _ = self.split(node.inputs)
        row_axes = [self.row_ndim if mapped else None for mapped in self.mapped]
        return [narrowed(graph, operands, row_axes) for graph in self.graphs]

    def agreed_shape(self, index: int, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        """Return the shape that concrete expected lengths give a result, or raise."""
        first, last = shapes[0], shapes[-1]
        if any(a != b and UNKNOWN not in (a, b) for a, b in zip(first, last, strict=True)):
            raise shape_mismatch(self.results[index].mismatch, first, last)
        return tuple(int(max(a, b, 0)) for a, b in zip(first, last, strict=True))

    def runner(self, node: Apply, impl: str | None) -> Callable[..., Sequence[Any]]:
        functions = compiled(node, impl)
        _, _, positions = self.split(range(len(node.inputs)))
        rngs = {i: r.operand for i, r in enumerate(self.results) if r.kind == "rng"}

        def run(*inputs: Any) -> list[Any]:
            operands = list(inputs[1 : 1 + len(self.mapped)])
            shapes = [
                self.agreed_shape(index, [[int(inputs[i]) for i in shape] for shape in result])
                for index, result in enumerate(positions)
            ]
            size, runs = self.runs(inputs[0])
            outputs: list[Any] = [None] * len(self.results)
            for graph, rows in runs:
                parts = functions[graph](
                    *(x[rows, ...] if m else x for x, m in zip(operands, self.mapped, strict=True))
                )
                for index, part in enumerate(parts):
                    if index in rngs:
                        outputs[index] = operands[rngs[index]] = part
                    else:
                        outputs[index] = self._merge(index, outputs[index], part, size, rows)
            for index, output in enumerate(node.outputs):
                if outputs[index] is not None:
                    continue
                if index in rngs:
                    outputs[index] = deepcopy(operands[rngs[index]])
                else:
                    leading = (0,) if self.results[index].kind == "rows" else ()
                    outputs[index] = np.zeros(leading + shapes[index], output.type.dtype)
            return outputs

        return run

    def _merge(
        self, index: int, output: np.ndarray | None, part: np.ndarray, size: int, rows: Rows
    ) -> np.ndarray:
        """Add one run's part to a result. Shapes are checked, since NumPy would broadcast a 1."""
        kind, mismatch = self.results[index][:2]
        if kind == "sum":
            if output is not None and output.shape != part.shape:
                raise shape_mismatch(mismatch, output.shape, part.shape)
            return part if output is None else np.asarray(output + part)
        shape = part.shape[self.row_ndim :]
        if output is None:
            output = np.empty((size, *shape), part.dtype)
        elif output.shape[1:] != shape:
            raise shape_mismatch(mismatch, output.shape[1:], shape)
        output[rows] = part
        return output
