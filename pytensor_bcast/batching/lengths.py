"""Lengths of variables as arithmetic on a graph's inputs, found without running the graph."""

from collections.abc import Container, Mapping, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Add, IntDiv, Maximum, Mod, ScalarOp
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor

from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.compat import infer_shape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
    axis_read_by,
)
from pytensor_bcast.ops.subgraph import Subgraph

_ARITHMETIC = (
    CAReduce,
    CheckAndRaise,
    Checked,
    DimShuffle,
    Elemwise,
    Join,
    MakeVector,
    LengthCheck,
    ReshapeLength,
    ScalarFromTensor,
    ScalarOp,
    Subtensor,
    TensorFromScalar,
)


def is_arithmetic(node: Apply) -> bool:
    """Whether a node only combines scalars and vectors of a fixed length."""
    return isinstance(node.op, _ARITHMETIC) and all(
        len(shape := getattr(variable.type, "shape", ())) <= 1 and None not in shape
        for variable in node.inputs
    )


def measured(variable: Variable) -> tuple[Variable, ...]:
    """Return the lengths of a variable as read from its type, or else from its value."""
    return tuple(
        Shape_i(axis)(variable) if length is None else pt.constant(length, dtype="int64")
        for axis, length in enumerate(getattr(variable.type, "shape", ()))
    )


def _entry(op: Subtensor, vector: Variable, inputs: Sequence[Variable]) -> Variable | None:
    """Return `vector[index]` without the vector's other entries, if that can be done."""
    if vector.owner is None or not isinstance(vector.owner.op, MakeVector):
        return None
    if len(op.idx_list) != 1 or not all(isinstance(index, Constant) for index in inputs):
        return None
    [index] = indices_from_subtensor([int(index.data) for index in inputs], op.idx_list)
    entries = vector.owner.inputs
    if isinstance(index, slice):
        return vector.owner.op(*entries[index])
    return entries[index] if -len(entries) <= index < len(entries) else None


def _is_window(node: Apply) -> bool:
    """Whether a node takes `x[i : i + k]`, whose length differs only where `x` ends too soon."""
    if not isinstance(node.op, Subtensor):
        return False

    def tensor(bound: Variable) -> Variable:
        converted = bound.owner is not None and isinstance(bound.owner.op, ScalarFromTensor)
        return bound.owner.inputs[0] if converted else bound

    def is_sum_with(stop: Variable, start: Variable) -> bool:
        sum_node = tensor(stop).owner
        scalar_op = getattr(sum_node and sum_node.op, "scalar_op", None)
        return isinstance(scalar_op, Add) and tensor(start) in sum_node.inputs

    return any(
        isinstance(index, slice)
        and None not in (index.start, index.stop)
        and is_sum_with(index.stop, index.start)
        for index in indices_from_subtensor(node.inputs[1:], node.op.idx_list)
    )


class Lengths:
    """Shape inference from the given inputs down.

    A length is arithmetic on three kinds of leaf: a `Shape_i` of an input, a `Shape_i` of a
    variable whose Op does not say what its shape will be, and a value.
    """

    def __init__(self, inputs: Container[Variable]) -> None:
        self.inputs = inputs
        self._lengths: dict[Variable, tuple[Variable, ...]] = {}
        self._resolved: dict[Variable, Variable] = {}

    def of(self, variable: Variable) -> tuple[Variable, ...]:
        """Return the lengths of `variable`."""
        pending = [variable]
        while pending:
            last = pending[-1]
            if last in self._lengths:
                pending.pop()
            elif last.owner is None or last in self.inputs:
                self._lengths[last] = measured(last)
            elif waiting := [v for v in last.owner.inputs if v not in self._lengths]:
                pending += waiting
            else:
                self._infer(last.owner)
        return self._lengths[variable]

    def _infer(self, node: Apply) -> None:
        outputs = [output for output in node.outputs if output not in self.inputs]
        self._lengths.update({output: measured(output) for output in outputs})
        shapes = self._ask(node)
        for output in outputs:
            if shapes is not None and shapes[output.index] is not None:
                self._lengths[output] = tuple(
                    read
                    if isinstance(read, Constant) or inferred is None
                    else self._resolve(pt.as_tensor_variable(inferred).astype("int64"))
                    for read, inferred in zip(
                        self._lengths[output], shapes[output.index], strict=False
                    )
                )

    def _ask(self, node: Apply) -> Sequence[Sequence[Variable | None] | None] | None:
        if hasattr(node.op, "expected_shapes"):
            return node.op.expected_shapes(node)
        if not hasattr(node.op, "infer_shape") or _is_window(node):
            return None
        shapes = [self.of(v) if hasattr(v.type, "ndim") else None for v in node.inputs]
        try:
            return infer_shape(node, shapes)
        except (ShapeError, NotImplementedError):
            return None

    def _resolve(self, value: Variable) -> Variable:
        """Replace the shapes that `value` reads by what has been inferred for them."""
        if value in self._resolved:
            return self._resolved[value]
        node, result = value.owner, value
        if node is None or value in self.inputs:
            return value
        if isinstance(node.op, AxisLength | Shape_i):
            result = self.of(node.inputs[0])[axis_read_by(node.op)]
        elif isinstance(node.op, Shape):
            result = MakeVector("int64")(*self.of(node.inputs[0]))
        elif is_arithmetic(node):
            inputs = [self._resolve(variable) for variable in node.inputs]
            if isinstance(node.op, Subtensor) and (
                (entry := _entry(node.op, inputs[0], inputs[1:])) is not None
            ):
                result = entry
            elif inputs != node.inputs:
                result = node.clone_with_new_inputs(inputs).outputs[value.index]
        self._resolved[value] = self._resolved[result] = result
        return result

    def causes(
        self, length: Variable, varying: Container[Variable], uniform: Container[Variable]
    ) -> set[Variable | None]:
        """Return what may make `length` differ between examples.

        That is None for a value that differs, and a variable for its own unknown shape. `varying`
        holds variables whose values differ, and `uniform` variables whose shapes do not.
        """
        found: set[Variable | None] = set()
        pending, seen = [length], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            node = value.owner
            if value not in self.inputs and node is not None and isinstance(node.op, Shape_i):
                [array] = node.inputs
                if array not in uniform and self.causes(array, varying, uniform):
                    found.add(array)
            elif value in varying:
                found.add(None)
            elif value not in uniform and node is not None:
                pending.extend(node.inputs)
        return found


def _may_raise(node: Apply) -> bool:
    if isinstance(node.op, Subtensor):
        return not all(isinstance(index, Constant) for index in node.inputs[1:])
    if isinstance(getattr(node.op, "scalar_op", node.op), IntDiv | Mod):
        divisor = node.inputs[1]
        source = getattr(divisor.owner and divisor.owner.op, "scalar_op", None)
        return not (
            isinstance(source, Maximum) or (isinstance(divisor, Constant) and divisor.data.all())
        )
    return False


def _fold(op: LengthCheck, lengths: Sequence[Variable]) -> tuple[Variable, list[Variable]]:
    """Return the result of a check on lengths, and the conditions for it to pass."""
    out, *others = lengths
    if isinstance(op, BroadcastLengths):
        for n in others:
            out = pt.switch(pt.eq(out, 1), n, out)
    if isinstance(op, BroadcastLengths | FitLengths):
        return out, [pt.eq(n, out) | pt.eq(n, 1) for n in lengths]
    return out, [(pt.eq if isinstance(op, EqualLengths) else pt.neq)(n, out) for n in others]


def _without_checks(
    length: Variable,
    shapes: Mapping[Variable, Sequence[Variable]],
    values: Mapping[Variable, Variable],
) -> Variable:
    """Rebuild a length on outer variables. It is `UNKNOWN` where it would fail or run the graph."""
    unknown = pt.constant(UNKNOWN, dtype="int64")
    new, conditions = dict(values), []
    reads = [
        v
        for v in ancestors([length], blockers=shapes)
        if v.owner and isinstance(v.owner.op, Shape_i)
    ]
    new |= {
        v: shapes[v.owner.inputs[0]][v.owner.op.i] for v in reads if v.owner.inputs[0] in shapes
    }
    for node in toposort([length], blockers=list(new)):
        inputs = [new.get(v, v if isinstance(v, Constant) else None) for v in node.inputs]
        if None in inputs or not is_arithmetic(node) or _may_raise(node):
            return unknown
        if isinstance(node.op, CheckAndRaise):
            outputs = inputs[:1]
            conditions += inputs[1:]
        elif isinstance(node.op, Checked):
            outputs = inputs[:1]
        elif isinstance(node.op, LengthCheck):
            out, passes = _fold(node.op, inputs)
            outputs = [out]
            conditions += passes
        else:
            outputs = node.clone_with_new_inputs(inputs).outputs
        new.update(zip(node.outputs, outputs, strict=True))
    result = length if isinstance(length, Constant) else new.get(length, unknown)
    for condition in conditions:
        result = pt.switch(condition, result, unknown)
    return result


def expected_shapes(
    graph: Subgraph, operands: Sequence[Variable], mapped: Sequence[bool]
) -> list[list[Variable]]:
    """Return the lengths of the outputs of a graph on one example, in a form that never raises."""
    inner = list(zip(graph.inputs, operands, mapped, strict=True))
    shapes = {own: measured(operand)[has_rows:] for own, operand, has_rows in inner}
    values = {own: operand for own, operand, has_rows in inner if not has_rows}
    lengths = Lengths(set(graph.inputs))
    return [[_without_checks(n, shapes, values) for n in lengths.of(v)] for v in graph.outputs]
