"""The Ops that accelerated functions of formats 2 and 3 hold, and the rules that compile them.

Nothing makes these Ops. This module loads only when such a pickle is opened; see `moved.py`.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.mode import get_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op, OutputStorageType
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast.compiler.ir.arrays import Array, Position, along
from pytensor_bcast.compiler.ir.scalars import Length, constant, equal
from pytensor_bcast.compiler.lower.blocks import UNEQUAL
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.lower.rules.checks import stretched
from pytensor_bcast.compiler.lower.rules.shapes import new_shape, with_shape
from pytensor_bcast.compiler.lower.rules.subtensors import Region, checked_indices
from pytensor_bcast.compiler.runtime.linker import NativeLinker
from pytensor_bcast.ops.lengths import BroadcastError


class Index(NamedTuple):
    """A position on one axis of a value: the counter of a step's axis, if any, plus an offset."""

    axis: int | None
    offset: int


class Element(NamedTuple):
    """The element of a value that a step reads or writes."""

    value: int
    indices: tuple[Index, ...]
    #: The axes of a sum that may have length 1 at run time.
    stretched: tuple[int, ...]


class Step(NamedTuple):
    """``target = function(*operands)``, for each position on the axes in `over`."""

    function: str
    operands: tuple[Element, ...]
    target: Element
    dtype: str
    over: tuple[int, ...]
    #: The function that combines the results for the axes that the target lacks.
    reduce: str | None
    #: The step's axis for "wrap" and "at", and the table's axes for "gather" and "scatter".
    along: tuple[int, ...]
    #: For each of the step's axes, a position in `Program.lengths`.
    lengths: tuple[int, ...]
    lane: int


class Value(NamedTuple):
    """An array, or a constant if `constant` holds a number's bytes."""

    dtype: str
    #: For each axis, a position in `Program.lengths`.
    shape: tuple[int, ...]
    #: The axes of an input that may have length 1 at run time.
    stretched: tuple[int, ...]
    constant: bytes | None


class Program(NamedTuple):
    """One loop. The inputs of its node are the arrays in `inputs`, then the lengths in `given`."""

    values: tuple[Value, ...]
    lengths: tuple[int | None, ...]
    steps: tuple[Step, ...]
    inputs: tuple[int, ...]
    given: tuple[int, ...]
    outputs: tuple[int, ...]
    choices: tuple[int, ...]


class _Retired(Op):
    def output_types(self, *inputs: Variable) -> list[TensorType]:
        raise NotImplementedError

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [kind() for kind in self.output_types(*inputs)])

    def perform(self, node: Apply, inputs: Sequence, outputs: OutputStorageType) -> None:
        """Compile the node alone, for an inner graph that runs outside the compiler."""
        results = _compiled(self, *(x.type for x in node.inputs)).run(*inputs)
        for cell, result in zip(outputs, results, strict=True):
            cell[0] = result


@lru_cache(256)
def _compiled(op: Op, *types: TensorType) -> Any:
    variables = [kind() for kind in types]
    fgraph = FunctionGraph(variables, op.make_node(*variables).outputs, clone=False)
    return NativeLinker(get_mode("NUMBA")).accept(fgraph).make_all()[0].native


class VectorLoop(_Retired):
    """Elementwise work, reductions, gathers, scatters and small products, as one `Program`."""

    __props__ = ("program", "shapes", "reused")
    program: Program
    shapes: tuple[tuple[int | None, ...], ...]

    def __str__(self) -> str:
        return "VectorLoop"

    def output_types(self, *inputs: Variable) -> list[TensorType]:
        dtypes = [self.program.values[value].dtype for value in self.program.outputs]
        return list(map(TensorType, dtypes, self.shapes))


class KnownShape(_Retired):
    """Return the input, after checking that it has a static shape."""

    __props__ = ("shape",)
    view_map = {0: [0]}  # noqa: RUF012
    shape: tuple[int | None, ...]

    def output_types(self, *inputs: Variable) -> list[TensorType]:
        return [TensorType(inputs[0].type.dtype, self.shape)]


class MatrixLoop(_Retired):
    """Compute what `blockwise` does."""

    __props__ = ("blockwise",)
    blockwise: Blockwise

    def output_types(self, *inputs: Variable) -> list[TensorType]:
        return [out.type for out in self.blockwise.make_node(*inputs).outputs]


@lowers(KnownShape)
def _known_shape(b: GraphBuilder, node: Apply, x: Array) -> Array:
    return with_shape(b, x, node.op.shape)


@lowers(MatrixLoop)
def _matrix_loop(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    variables = [x.type() for x in node.inputs]
    return b.graph(variables, node.op.blockwise.make_node(*variables).outputs, inputs)


@lowers(VectorLoop)
def _vector_loop(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    program: Program = node.op.program
    arrays = dict(zip(program.inputs, inputs, strict=False))
    lengths = _checked_lengths(b, program, arrays, inputs[len(program.inputs) :])
    for position, value in enumerate(program.values):
        shape = [lengths[n] for n in value.shape]
        if position in arrays:
            arrays[position] = stretched(b.resolved(arrays[position]), shape)
        elif value.constant is None:
            arrays[position] = b.empty_for_loops(value.dtype, shape)
        else:
            arrays[position] = b.filled(np.frombuffer(value.constant, value.dtype)[0], ())
    for step in program.steps:
        _step(b, step, arrays, [lengths[n] for n in step.lengths])
    return [arrays[position] for position in program.outputs]


def _checked_lengths(
    b: GraphBuilder, program: Program, arrays: dict[int, Array], given: Sequence[Array]
) -> list[Length]:
    lengths: list[Any] = list(program.lengths)
    exact = list(zip(program.given, new_shape(b, list(map(b.integer, given))), strict=True))
    loose: list[Any] = []
    for position, x in arrays.items():
        value = program.values[position]
        for axis, pair in enumerate(zip(value.shape, x.shape, strict=True)):
            (loose if axis in value.stretched else exact).append(pair)
    for position, n in exact:
        lengths[position] = n if lengths[position] is None else b.same(lengths[position], n)
    for step in program.steps:
        for axis in step.target.stretched:
            counter: Any = step.target.indices[axis].axis
            own = program.values[step.target.value].shape[axis]
            loose.append((step.lengths[counter], lengths[own]))
    for position, n in loose:
        fits = equal(n, lengths[position]) | equal(n, 1)
        b.check(fits, b.failure(BroadcastError, UNEQUAL), lengths[position], n)
    return list(map(b.length, lengths))


def _step(b: GraphBuilder, step: Step, arrays: dict[int, Array], lengths: list[Length]) -> None:
    shape = [lengths[axis] for axis in step.over]

    def indices(element: Element) -> list[Position]:
        return [
            Position(offset) if axis is None else along(step.over.index(axis), offset)
            for axis, offset in element.indices
        ]

    def view(element: Element) -> Array:
        return arrays[element.value].view(shape, indices(element))

    operands, out = list(map(view, step.operands)), arrays[step.target.value]
    if step.function in ("gather", "scatter"):
        table = b.in_memory(arrays[step.operands[0].value])
        region = Region(shape, indices(step.operands[0]))
        for axis, index in zip(step.along, operands[-len(step.along) :], strict=True):
            region.looked_up[axis] = checked_indices(b, index, table.shape[axis], axis)
        if step.function == "scatter":
            b.write(out, table)
            offsets = region.offsets(b, out)
            b.scatter(region.view(out), offsets, b.cast(operands[1], out.dtype), "add")
            return
        result = b.gather(region.view(table), region.offsets(b, table))
    elif step.function == "wrap":
        result = checked_indices(b, operands[0], lengths[step.along[0]], 0)
    elif step.function == "at":
        [axis] = step.along
        counter = b.iota(lengths[axis]).view(shape, [along(step.over.index(axis))])
        is_at = b.map("==", [operands[0], counter], "bool")
        result = b.map("switch", [is_at, *operands[1:]], step.dtype)
    else:
        result = _mapped(b, step.function, operands, step.dtype)
    if step.target.stretched:
        b.write(out, b.filled(0, out.shape, out.dtype))
        whole = [1 if axis is None else lengths[axis] for axis, _ in step.target.indices]
        target = stretched(out, whole).view(shape, indices(step.target))
        b.write(target, b.cast(result, out.dtype), "add")
        return
    target = view(step.target)
    if step.reduce:
        kept = {axis for axis, _ in step.target.indices}
        axes = [i for i, axis in enumerate(step.over) if axis not in kept]
        result = b.reduce(step.reduce, [result], axes, step.dtype)
    b.write(target._replace(shape=result.shape), b.cast(result, out.dtype))


def _mapped(b: GraphBuilder, function: str, operands: list[Array], dtype: str) -> Array:
    if function in ("identity", "second"):
        return b.cast(operands[-1], dtype)
    if function == "reciprocal":
        return b.map("div", [constant(1, dtype), *operands], dtype)
    if function in ("add", "mul", "and", "or", "xor", "max", "min"):
        return reduce(lambda *pair: b.map(function, pair, dtype), operands)
    return b.map(function, operands, dtype)
