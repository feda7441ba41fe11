"""Run the core's length analysis on one example's graph, and find the shapes that may be ragged."""

from collections.abc import Container, Iterable, Sequence
from typing import Literal

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable, equal_computations
from pytensor.graph.traversal import toposort
from pytensor.scalar import Switch
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast.analysis.scope import Analysis
from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import analyse, visit_new
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.batching.ops.rows import RowsOp
from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.lengths import shared_length


def shape_of(variable: Variable) -> tuple[TensorVariable, ...]:
    """Return the lengths of a variable: constants where its type gives them, else `Shape_i`."""
    return tuple(
        shared_length(variable, axis) if length is None else pt.constant(length, dtype="int64")
        for axis, length in enumerate(getattr(variable.type, "shape", ()))
    )


def windows(node: Apply) -> dict[int, slice]:
    """Return the slices of the form ``i : i + k`` in a basic index, by the axis that they take.

    Such a window has the same length for every `i`, unless it runs over an end of the array.
    """
    slices = Indexing.of(node).slices if isinstance(node.op, Subtensor | IncSubtensor) else {}
    return {axis: s for axis, s in slices.items() if fixed_span(s.start, s.stop) is not None}


def if_empty(size: Variable, length: Variable) -> Variable:
    """Return an expected length that is `length` if the batch is empty, and else `UNKNOWN`."""
    return pt.switch(pt.eq(size, 0), length, pt.constant(UNKNOWN, dtype="int64"))


def length_if_empty(expected: Variable | None) -> Variable | None:
    """Return the `length` that `if_empty` made `expected` from, or None if it did not make it."""
    if expected is None or not isinstance(scalar_op_of(expected.owner), Switch):
        return None
    test, length, _ = expected.owner.inputs
    is_match = test.owner and equal_computations(
        [expected], [if_empty(test.owner.inputs[0], length)]
    )
    return length if is_match else None


class ExampleLengths:
    """The symbolic lengths of one example's graph, analysed on demand from `inputs` onwards.

    Every input has the same shape for all examples. The values of those in `mapped` are unknown.
    """

    def __init__(
        self,
        inputs: Iterable[Variable],
        mapped: Container[Variable],
        analysis: Analysis | None = None,
    ) -> None:
        # With no outputs, no node is certain to run, so no check unifies two lengths.
        analysis = analysis or Analysis(trust_products=False, reads_marks=False)
        self.scope = analyse(list(inputs), [], analysis)
        self.scope.values = {v: items for v, items in self.scope.values.items() if v not in mapped}

    def unvisited(self, variable: Variable) -> list[Apply]:
        """Return, in order, the nodes that must still be analysed to know `variable`."""
        if variable in self.scope.numbers:
            return []
        return list(toposort([variable], blockers=self.scope.numbers))

    def shape(self, variable: Variable) -> Sequence[Length]:
        """Return the lengths of a variable."""
        for node in self.unvisited(variable):
            self.visit(node)
        return self.scope.shape(variable)

    def scalar(self, variable: Variable) -> Length:
        """Return the value of an integer scalar."""
        self.shape(variable)
        return self.scope.scalar(variable)

    def visit(self, node: Apply) -> None:
        """Analyse a node whose inputs have been analysed."""
        scope, out = self.scope, node.outputs[0]
        if isinstance(node.op, RowsOp):
            for output, shape in zip(node.outputs, node.op.expected_shapes(node), strict=True):
                scope.numbers[output] = object()
                scope.set_shape(output, list(map(self.expected_length, shape)))
            return
        visit_new(scope, out)
        if isinstance(node.op, Subtensor) and (found := windows(node)):
            lengths = [
                self.window_length(found[axis], scope.shape(node.inputs[0])[axis])
                if axis in found
                else length
                for axis, length in zip(Indexing.of(node).slices, scope.shape(out), strict=True)
            ]
            scope.set_shape(out, lengths)

    def expected_length(self, length: Variable | None) -> Length | None:
        """Return a length that a `RowsOp` expects, unless it holds only for an empty batch."""
        if length is None or length_if_empty(length) is not None:
            return None
        return self.scalar(length)

    def window_length(self, window: slice, available: Length) -> Length | None:
        """Return the length of a window on an axis of length `available`, or None if unknown.

        It is left unknown, since a window may run over the end in a branch that is not taken.
        """
        return None


class ShapeComparison:
    """Find the shapes that may differ between examples, by analysing a graph for two of them.

    The two share one table of symbols, so a length that both have is one object.

    Parameters
    ----------
    inputs : iterable of Variable
    varying : container of Variable
        The variables whose values differ between the examples.
    uniform : container of Variable
        Variables whose shapes are known not to differ. Both containers may grow between calls.
    ragged : iterable of Variable
        The inputs whose shapes differ. Those of the other inputs do not.
    """

    def __init__(
        self,
        inputs: Iterable[Variable],
        varying: Container[Variable],
        uniform: Container[Variable] = (),
        ragged: Iterable[Variable] = (),
    ) -> None:
        self.varying, self.uniform = varying, uniform
        self.first = ExampleLengths(inputs, varying)
        self.second = ExampleLengths(self.first.scope.inputs, varying, self.first.scope.analysis)
        for variable in self.first.scope.inputs:
            self._relate(variable)
        for variable in ragged:
            self.second.scope.shapes.pop(variable)

    def _relate(self, variable: Variable) -> None:
        """Give the second example the first one's value or shape, if the examples share it."""
        first, second = self.first.scope, self.second.scope
        second.numbers[variable] = object() if variable in self.varying else first.number(variable)
        if variable in self.uniform:
            second.shapes[variable] = first.shape(variable)

    def verdict(self, variable: Variable) -> Literal["same", "unknown", "differs"]:
        """Say whether the examples agree on a variable's shape.

        It "differs" if it depends on something that they do not share. It is "unknown" if the
        variable's Op does not say what its shape depends on.
        """
        for node in self.first.unvisited(variable):
            self.first.visit(node)
            self.second.visit(node)
            for output in node.outputs:
                self._relate(output)
        first, second = self.first.scope, self.second.scope
        # These are the symbols that the analysis gives the variable if it can infer nothing.
        blank = variable.type()
        first.numbers[blank] = first.number(variable)
        verdict: Literal["same", "unknown"] = "same"
        for a, b, unknown in zip(
            first.shape(variable), second.shape(variable), first.shape(blank), strict=True
        ):
            if a is unknown and a.kind == "opaque":
                verdict = "unknown"
            elif a is not b:
                return "differs"
        return verdict
