"""Turn the nodes that share a loop into a program."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Constant, Variable

from pytensor_bcast.accelerate.grouping import is_aligned
from pytensor_bcast.accelerate.lengths import Length
from pytensor_bcast.accelerate.nest import Nest
from pytensor_bcast.accelerate.program import Element, Program, Step, Value

#: Along a last axis of this length, lanes are better than along a longer one before it.
LONG_ENOUGH = 16


def lane_choices(nests: Sequence[Nest]) -> tuple[int, ...]:
    """Return the axes that the lanes may take, if all nodes run over the same several axes."""
    by_node = {nest.node: nest for nest in nests}
    if len(nests[0].lengths) < 2 or not all(
        is_aligned(nest, step, operand, by_node[operand.value.owner])
        if operand.value.owner in by_node
        else nest.is_plain
        for nest in nests
        for step, operand in nest.operands()
    ):
        return ()
    sizes = [length.likely for length in nests[0].lengths]
    choices = []
    for axis, size in reversed(list(enumerate(sizes))):
        if size is None or size >= LONG_ENOUGH:
            choices.append(axis)
            if size is not None:
                break
    return tuple(choices[:3]) or (max(range(len(sizes)), key=lambda axis: sizes[axis] or 0),)


class Assembly:
    """The program for some nodes, and the variables that are its inputs."""

    def __init__(self, nests: Sequence[Nest], outputs: Sequence[Variable]) -> None:
        self._known, self._choices = nests[0].known, lane_choices(nests)
        self._lengths: dict[Length | int, int] = {}
        self._positions: dict[object, int] = {}
        self._values: list[Value] = []
        self._arrays: dict[int, Variable] = {}
        steps = tuple(self._step(nest, step) for nest in nests for step in nest.steps)
        given = {
            (scalar, self._length(length)): None
            for nest in nests
            for scalar, length in nest.stated
            if not isinstance(scalar, Constant)
        }
        self.inputs = [*self._arrays.values(), *(scalar for scalar, _ in given)]
        self.program = Program(
            tuple(self._values),
            tuple(key if isinstance(key, int) else None for key in self._lengths),
            steps,
            tuple(self._arrays),
            tuple(length for _, length in given),
            tuple(self._positions[variable] for variable in outputs),
            self._choices,
        )

    def _length(self, length: Length) -> int:
        key = length.root if length.static is None else int(length.static)
        return self._lengths.setdefault(key, len(self._lengths))

    def _add(self, key: object, dtype: str, shape: Sequence[Length], **fields: Any) -> int:
        if key not in self._positions:
            self._positions[key] = len(self._values)
            self._values.append(Value(dtype, tuple(map(self._length, shape)), **fields))
        return self._positions[key]

    def _step(self, nest: Nest, step: Step) -> Step:
        operands = tuple(self._operand(nest, step, operand) for operand in step.operands)
        variable = step.target.value
        # A result that grows from pass to pass is kept in the accumulator's type until the end.
        grows = step.reduce and (self._choices or nest.lane_of_result() is None)
        dtype = step.dtype if grows else variable.type.dtype
        target = self._add(variable, dtype, self._known.of(variable))
        return step._replace(
            operands=operands,
            target=step.target._replace(value=target),
            lengths=tuple(map(self._length, nest.lengths)),
            lane=0 if self._choices else nest.lane or 0,
        )

    def _operand(self, nest: Nest, step: Step, operand: Element) -> Element:
        variable = operand.value
        if variable in self._positions:
            return Element(self._positions[variable], operand.indices)
        is_table = operand is step.table()
        if isinstance(variable, Constant) and variable.data.size == 1 and not is_table:
            key = variable.type.dtype, variable.data.tobytes()
            return Element(self._add(key, key[0], (), constant=key[1]), ())
        shape = [
            nest.length(index) if axis in operand.stretched else length
            for axis, (index, length) in enumerate(
                zip(operand.indices, self._known.of(variable), strict=True)
            )
        ]
        # An array that is read in two ways, as in `x + x.T`, is two inputs.
        way = operand.indices if self._choices else operand.axis_of(nest.lane)
        use = variable, "table" if is_table else way, operand.stretched, *map(self._length, shape)
        position = self._add(use, variable.type.dtype, shape, stretched=operand.stretched)
        self._arrays[position] = variable
        return Element(position, operand.indices)
