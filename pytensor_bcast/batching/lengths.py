"""Lengths of variables as arithmetic on a graph's inputs, found without running the graph."""

from collections.abc import Collection, Iterable, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarOp
from pytensor.tensor.basic import Join, MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor, indices_from_subtensor

from pytensor_bcast.compat import infer_shape
from pytensor_bcast.ops.mapped_length import MappedLength
from pytensor_bcast.ops.reshape_length import ReshapeLength

_ARITHMETIC = (
    CAReduce,
    CheckAndRaise,
    DimShuffle,
    Elemwise,
    Join,
    MakeVector,
    MappedLength,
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


class Lengths:
    """Shape inference from the given inputs down.

    A length is arithmetic on three kinds of leaf: a `Shape_i` of an input, a `Shape_i` of a
    variable whose Op does not say what its shape will be, and a value.
    """

    def __init__(self, inputs: Iterable[Variable]) -> None:
        self.inputs = set(inputs)
        self._lengths = {variable: measured(variable) for variable in self.inputs}
        self._resolved: dict[Variable, Variable] = {}

    def of(self, variable: Variable) -> tuple[Variable, ...]:
        """Return the lengths of `variable`."""
        if variable not in self._lengths:
            if variable.owner is None:
                self._lengths[variable] = measured(variable)
            for node in list(toposort([variable], blockers=self._lengths)):
                self._infer(node)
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
        if not hasattr(node.op, "infer_shape"):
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
        if isinstance(node.op, Shape_i):
            result = self.of(node.inputs[0])[node.op.i]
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

    def causes(self, length: Variable, varying: Collection[Variable]) -> set[Variable | None]:
        """Return what may make `length` differ between examples.

        That is None for the value of one of `varying`, and a variable for its own unknown shape.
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
                if array not in self.inputs and self.causes(array, varying):
                    found.add(array)
            elif value in varying:
                found.add(None)
            elif value not in self.inputs and node is not None:
                pending.extend(node.inputs)
        return found
