"""Compute the shapes of a branch's or a loop's results without running it, and without raising.

A `RowsOp` takes these expected lengths as inputs. Each is a symbolic length of the inner graph,
lowered to a graph over the node's operands.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import IntDiv, Mod
from pytensor.tensor.basic import ARange
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast import compat
from pytensor_bcast.analysis import integers
from pytensor_bcast.analysis.formulas import OPERATIONS, OVERFLOW
from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.analysis.symbols import Length, lower
from pytensor_bcast.batching.lengths import ExampleLengths, if_empty, length_if_empty, shape_of
from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.graphs import call, scalar_op_of
from pytensor_bcast.ops.lengths import (
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
    as_length,
)
from pytensor_bcast.ops.subgraph import Subgraph


def _is_unknown(length: Variable) -> bool:
    return isinstance(length, Constant) and length.data == UNKNOWN


class _OuterLengths(ExampleLengths):
    """One example's lengths, as graphs over the values of `given`.

    `given` maps each input to its outer form, which has a batch axis if the input is in `mapped`.
    """

    def __init__(self, given: Mapping[Variable, Variable], mapped: Container[Variable]) -> None:
        super().__init__(given, mapped)
        self.given, self.mapped = given, mapped
        #: The scalar that holds each value for which the analysis has no formula.
        self.holders: dict[Length, Variable] = {}
        #: What must hold for the length that is being lowered to be valid.
        self.conditions: list[Variable] = []
        # The analysis follows only integer inputs, but a flag may set a length too.
        for position, v in enumerate(given):
            is_flag = integers.item_count(v) == 1 and (v.type.dtype, v.type.ndim) == ("bool", 0)
            if is_flag and v not in mapped and not isinstance(v, Constant):
                self.scope.values[v] = (self.scope.symbols.item(position, None),)

    def visit(self, node: Apply) -> None:
        super().visit(node)
        scope, out = self.scope, node.outputs[0]
        if isinstance(node.op, ARange) and not all(map(integers.is_integer, node.inputs)):
            [lengths] = compat.infer_shape(node, [()] * 3)
            scope.set_shape(out, [self.scalar(pt.as_tensor(n)) for n in lengths or ()])
        if integers.is_integer(out) and out.type.ndim == 0:
            if isinstance(node.op, LengthCheck | CheckAndRaise):
                scope.values.pop(out, None)  # A formula would leave the check out.
            if out not in scope.values:
                self.holders[scope.scalar(out)] = out

    def outer(self, length: Length) -> Variable:
        """Lower a length. It is `UNKNOWN` if it needs the graph to run, or if a check fails."""
        unknown = pt.constant(UNKNOWN, dtype="int64")
        self.conditions = []
        if (result := lower([length], self._emit)[length]) is None:
            return unknown
        for condition in self.conditions:
            result = pt.switch(condition, result, unknown)
        return result

    def _emit(self, length: Length, args: list[Any]) -> Variable | None:
        if None in args:
            return None
        if length.kind == "constant" and abs(length.source) <= OVERFLOW:
            return pt.constant(length.source, dtype="int64")
        if length.kind in ("axis", "item"):
            position, index = length.source
            x = self.given[own := self.scope.inputs[position]]
            if length.kind == "axis":
                return shape_of(x)[index + (own in self.mapped)]
            return pt.as_tensor(x)[() if index is None else index].astype("int64")
        if length.kind == "join":
            return self._fold(BroadcastLengths, args)
        if length.kind == "formula":
            if length.source in ("floordiv", "mod") and length.args[1].kind != "constant":
                self.conditions.append(pt.neq(args[1], 0))
                args[1] = pt.switch(self.conditions[-1], args[1], 1)
            elif length.source in ("floordiv", "mod") and length.args[1].source == 0:
                return None
            return call(OPERATIONS[length.source].op, *args).astype("int64")
        value = self._value(self.holders[length]) if length in self.holders else None
        return None if value is None else pt.cast(value, "int64")

    def _value(self, variable: Variable) -> Variable | None:
        """Rebuild a scalar such as ``ceil(n / 2)`` on the operands, unless that could raise."""
        node = variable.owner
        if getattr(variable.type, "ndim", None) != 0:
            return None
        if variable in self.scope.values:
            [item] = self.scope.values[variable]
            value = lower([item], self._emit)[item]
            return None if value is None else pt.cast(value, variable.type.dtype)
        if variable in self.given:
            return None if variable in self.mapped else self.given[variable]
        if node is None:
            return variable if isinstance(variable, Constant) else None
        is_safe = isinstance(node.op, Elemwise | ReshapeLength | LengthCheck | CheckAndRaise)
        if not is_safe or isinstance(scalar_op_of(node), IntDiv | Mod):
            return None
        args: list[Any] = list(map(self._value, node.inputs))
        if None in args:
            return None
        if isinstance(node.op, LengthCheck):
            return self._fold(type(node.op), args)
        if isinstance(node.op, CheckAndRaise):
            self.conditions += args[1:]
            return args[0]
        return node.op.make_node(*args).outputs[variable.index or 0]

    def _fold(self, check: type[LengthCheck], lengths: Sequence[Variable]) -> Variable:
        """Return the result of a check on lengths, and note the conditions for it to pass."""
        out, *others = lengths
        for n in others if check.stretches else ():
            out = pt.switch(pt.eq(out, 1), n, out)
        if check in (BroadcastLengths, FitLengths):
            self.conditions += [pt.eq(n, out) | pt.eq(n, 1) for n in lengths]
        elif check is EqualLengths:
            self.conditions += [pt.eq(n, out) for n in others]
        return out


def expected_shapes(
    graph: Subgraph, operands: Sequence[Variable], mapped: Sequence[bool]
) -> list[list[Variable]]:
    """Return the lengths of a graph's outputs for one example, computed from its operands."""
    rows = {own for own, has_rows in zip(graph.inputs, mapped, strict=True) if has_rows}
    lengths = _OuterLengths(dict(zip(graph.inputs, operands, strict=True)), rows)
    return [[lengths.outer(n) for n in lengths.shape(output)] for output in graph.outputs]


class _TypicalLengths(_OuterLengths):
    """The lengths of a typical example: one whose integers are 0 and whose windows fit.

    They are right wherever an example's values cancel out, as in ``v[k : k + 3]`` or ``v[k:][:2]``.
    """

    def __init__(self, given: Mapping[Variable, Variable], mapped: Container[Variable]) -> None:
        super().__init__(given, mapped)
        self._assume_zero(list(given))

    def visit(self, node: Apply) -> None:
        super().visit(node)
        if not isinstance(node.op, ReshapeLength | LengthCheck | CheckAndRaise | Elemwise):
            self._assume_zero(node.outputs)

    def _assume_zero(self, variables: Sequence[Variable]) -> None:
        """Take as 0 the integers that differ between the examples and have no formula."""
        for v in variables:
            if v in self.mapped and v not in self.scope.values and (n := integers.item_count(v)):
                self.scope.values[v] = (self.scope.symbols.constant(0),) * n

    def expected_length(self, length: Variable | None) -> Length | None:
        typical = length_if_empty(length)
        return super().expected_length(length if typical is None else typical)

    def window_length(self, window: slice, available: Length) -> Length | None:
        symbols, span = self.scope.symbols, fixed_span(window.start, window.stop)
        step = self.scalar(as_length(1) if window.step is None else window.step)
        if span is None or step.kind != "constant":
            return None
        covered = self.scalar(span if step.source > 0 else -span)
        covered = integers.combine(symbols, "min", covered, available)
        zero, stride = symbols.constant(0), symbols.constant(abs(step.source))
        return integers.range_length(symbols, zero, covered, stride)


def with_typical_lengths(
    expected: Sequence[Sequence[Variable]],
    outputs: Sequence[Variable],
    given: Mapping[Variable, Variable],
    varying: Container[Variable],
    size: Variable,
) -> list[list[Variable]]:
    """Fill in the unknown lengths of `expected`, the shapes of `outputs`, for an empty batch.

    With no example to run, those of a typical example are used. `given` has the batched form of
    each input of the graph, `varying` the variables whose values differ between the examples, and
    `size` the length of the batch.
    """
    lengths = _TypicalLengths(given, varying)

    def typical(output: Variable, axis: int) -> Variable:
        found = lengths.outer(lengths.shape(output)[axis])
        return found if _is_unknown(found) else if_empty(size, found)

    return [
        [typical(output, a) if _is_unknown(n) else n for a, n in enumerate(shape)]
        for shape, output in zip(expected, outputs, strict=False)
    ]
