"""Shape inference that tells which lengths differ between examples, and what a branch would give.

The lengths are graphs, since they become inputs of our Ops. Those of `analysis` are symbols, which
cannot be turned back into graphs.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.traversal import ancestors, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import IntDiv, Maximum, Mod, Switch
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.exceptions import NotScalarConstantError, ShapeError
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast.analysis.integers import ARITHMETIC_OPS
from pytensor_bcast.analysis.registry import infers_lengths, output_lengths
from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.batching.ops.reshape_length import ReshapeLength
from pytensor_bcast.batching.ops.results import UNKNOWN
from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES, Shapes, indices_of
from pytensor_bcast.graphs import op_of, rebuild, scalar_op_of
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    LengthCheck,
    axis_read_by,
    shared_length,
)
from pytensor_bcast.ops.subgraph import Subgraph


def is_arithmetic(node: Apply) -> bool:
    """Whether a node only combines scalars and vectors of a fixed length."""
    return isinstance(node.op, (*ARITHMETIC_OPS, LengthCheck, ReshapeLength)) and all(
        len(shape := getattr(variable.type, "shape", ())) <= 1 and None not in shape
        for variable in node.inputs
    )


def shape_of(variable: Variable) -> tuple[TensorVariable, ...]:
    """Return the lengths of a variable as read from its type, or else from its value."""
    return tuple(
        shared_length(variable, axis) if length is None else pt.constant(length, dtype="int64")
        for axis, length in enumerate(getattr(variable.type, "shape", ()))
    )


def _pick_entries(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Rewrite `MakeVector(a, b)[0]` as `a`, so that it no longer depends on `b`; a write too."""
    sets = isinstance(node.op, IncSubtensor) and node.op.set_instead_of_inc
    if not (sets or isinstance(node.op, Subtensor)):
        return None
    if not isinstance(op := op_of(inputs[0]), MakeVector) or len(node.op.idx_list) != 1:
        return None
    given = [pt.as_tensor_variable(index) for index in inputs[1 + sets :]]
    try:
        values: list[Any] = [int(pt.get_scalar_constant_value(index)) for index in given]
    except NotScalarConstantError:
        return None
    [index] = indices_of(node.op, values)
    entries = list(inputs[0].owner.inputs)
    if isinstance(index, slice):
        return None if sets else op.make_node(*entries[index]).outputs
    if not -len(entries) <= index < len(entries):
        return None
    if not sets:
        return [entries[index]]
    entries[index] = pt.cast(inputs[1], op.dtype)
    return op.make_node(*entries).outputs


def _windows(node: Apply) -> dict[int, slice]:
    """Return each `x[i : i + k]`, by its axis in the result. Its length varies only at the ends."""
    if not isinstance(node.op, Subtensor | IncSubtensor):
        return {}
    indices = indices_of(node.op, node.inputs[1 + isinstance(node.op, IncSubtensor) :])
    slices = enumerate(index for index in indices if isinstance(index, slice))
    return {axis: s for axis, s in slices if fixed_span(s.start, s.stop) is not None}


def window_bounds(node: Apply) -> list[Variable]:
    """Return the bounds of each `x[i : i + k]` that a node indexes with."""
    return [bound for window in _windows(node).values() for bound in (window.start, window.stop)]


def if_empty(size: Variable, length: Variable) -> Variable:
    """Return an expected length that is `UNKNOWN` unless the batch is empty."""
    return pt.switch(pt.eq(size, 0), length, pt.constant(UNKNOWN, dtype="int64"))


def length_if_empty(expected: Variable | None) -> Variable | None:
    """Return the length that `if_empty` was given, if that is what made `expected`."""
    if expected is None or not isinstance(scalar_op_of(expected.owner), Switch):
        return None
    test, length, _ = expected.owner.inputs
    is_match = test.owner and equal_computations(
        [expected], [if_empty(test.owner.inputs[0], length)]
    )
    return length if is_match else None


def _inferred(node: Apply, shapes: Shapes) -> Shapes | None:
    try:
        return output_lengths(node.op, node, shapes) if infers_lengths(node.op) else None
    except (ShapeError, NotImplementedError):
        return None


def _reads_own_shape(node: Apply, shapes: Shapes) -> bool:
    """Whether the lengths inferred for a node's outputs are read from those outputs."""
    lengths = [n for shape in shapes for n in shape or () if isinstance(n, Variable)]
    return any(n.owner and n.owner.inputs[:1] == [out] for n in lengths for out in node.outputs)


def _with_core_shapes(node: Apply, given: Shapes, inferred: Shapes) -> Shapes:
    """Complete the lengths of a `Blockwise` that depend on values, from its first block.

    The mode of a convolution is such a value, and the gradient repeats it for each block.
    """
    ndim = node.op.batch_ndim(node)
    core = node.op.core_op.make_node(*(x[(0,) * ndim] for x in map(pt.as_tensor, node.inputs)))
    found = _inferred(core, [(shape or ())[ndim:] for shape in given])
    if found is None or _reads_own_shape(core, found):
        return inferred
    pairs = zip(inferred, found, strict=True)
    return [[*(whole or ())[:ndim], *(own or ())] for whole, own in pairs]


class ShapeInference:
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
                self._lengths[last] = shape_of(last)
            elif waiting := [v for v in last.owner.inputs if v not in self._lengths]:
                pending += waiting
            else:
                self._infer(last.owner)
        return self._lengths[variable]

    def _infer(self, node: Apply) -> None:
        self._lengths |= {out: shape_of(out) for out in node.outputs if out not in self.inputs}
        for output, shape in zip(node.outputs, self._ask(node) or (), strict=False):
            if shape is not None and output not in self.inputs:
                self._lengths[output] = tuple(
                    read
                    if isinstance(read, Constant) or inferred is None
                    else self._resolve(pt.as_tensor_variable(inferred).astype("int64"))
                    for read, inferred in zip(self._lengths[output], shape, strict=False)
                )

    def _ask(self, node: Apply) -> Sequence[Sequence[Variable | None] | None] | None:
        """Return what the Op says of its outputs' lengths, with None for what it does not."""
        if hasattr(node.op, "expected_shapes"):
            expected = node.op.expected_shapes(node)
            return [[self._expected(n) for n in shape] for shape in expected]
        shapes = [self.of(v) if hasattr(v.type, "ndim") else None for v in node.inputs]
        if (inferred := _inferred(node, shapes)) is None:
            return None
        if isinstance(node.op, Subtensor):
            windows, [lengths] = _windows(node), inferred
            return [
                [self._window(node, a) if a in windows else n for a, n in enumerate(lengths or ())]
            ]
        if isinstance(node.op, Blockwise) and _reads_own_shape(node, inferred):
            return _with_core_shapes(node, shapes, inferred)
        return inferred

    def _expected(self, length: Variable | None) -> Variable | None:
        """Return a length that one of our Ops expects, unless it holds only for an empty batch."""
        return length if length_if_empty(length) is None else None

    def _window(self, node: Apply, axis: int) -> Variable | None:
        """Return a window's length. It is left unknown, lest JAX need the start while tracing."""
        return None

    def _resolve(self, value: Variable) -> Variable:
        """Replace the shapes that `value` reads by what has been inferred for them."""

        def is_stop(v: Variable) -> bool:
            return (
                v in self._resolved or v in self.inputs or not (v.owner and is_arithmetic(v.owner))
            )

        reached = walk([value], lambda v: None if is_stop(v) else v.owner.inputs)
        new = rebuild([value], {v: self._read(v) for v in reached if is_stop(v)}, _pick_entries)
        self._resolved |= {result: result for result in new.values()} | new
        return new[value]

    def _read(self, value: Variable) -> Variable:
        """Return the inferred form of a value that reads a shape, and any other as it is."""
        if value in self._resolved or value in self.inputs:
            return self._resolved.get(value, value)
        if isinstance(op := op_of(value), AxisLength | Shape_i):
            return self.of(value.owner.inputs[0])[axis_read_by(op)]
        if isinstance(op, Shape):
            return MakeVector("int64").make_node(*self.of(value.owner.inputs[0])).outputs[0]
        return value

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
            if value not in self.inputs and isinstance(op_of(value), Shape_i):
                [array] = node.inputs
                if array not in uniform and self.causes(array, varying, uniform):
                    found.add(array)
            elif value in varying:
                found.add(None)
            elif value not in uniform and node is not None:
                pending.extend(node.inputs)
        return found


def _may_raise(node: Apply) -> bool:
    """Whether a node may fail at run time, other than by a check that `_fold` can rewrite."""
    if isinstance(node.op, (SpecifyShape, *INDEX_WRITES)):
        return True
    if isinstance(node.op, INDEX_READS):
        return not all(isinstance(index, Constant) for index in node.inputs[1:])
    if isinstance(scalar_op_of(node) or node.op, IntDiv | Mod):
        divisor = node.inputs[1]
        source = scalar_op_of(divisor.owner)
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


def without_checks(
    length: Variable,
    shapes: Mapping[Variable, Sequence[Variable]],
    values: Mapping[Variable, Variable],
) -> Variable:
    """Rebuild a length on outer variables. It is `UNKNOWN` where it would fail or run the graph."""
    unknown = pt.constant(UNKNOWN, dtype="int64")
    known = dict(values) | {
        v: shapes[v.owner.inputs[0]][op.i]
        for v in ancestors([length], blockers=shapes)
        if isinstance(op := op_of(v), Shape_i) and v.owner.inputs[0] in shapes
    }
    for v in ancestors([length], blockers=known):
        if v not in known and not isinstance(v, Constant):
            if v.owner is None or not is_arithmetic(v.owner) or _may_raise(v.owner):
                return unknown
    conditions: list[Variable] = []

    def drop_check(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if isinstance(node.op, LengthCheck):
            out, passes = _fold(node.op, inputs)
            conditions.extend(passes)
            return [out]
        if isinstance(node.op, CheckAndRaise):
            conditions.extend(inputs[1:])
        return inputs[:1] if isinstance(node.op, CheckAndRaise | Checked) else None

    result = rebuild([length], known, drop_check)[length]
    for condition in conditions:
        result = pt.switch(condition, result, unknown)
    return result


def expected_shapes(
    graph: Subgraph, operands: Sequence[Variable], mapped: Sequence[bool]
) -> list[list[Variable]]:
    """Return the lengths of the outputs of a graph on one example, in a form that never raises."""
    inner = list(zip(graph.inputs, operands, mapped, strict=True))
    shapes = {own: shape_of(operand)[has_rows:] for own, operand, has_rows in inner}
    values = {own: operand for own, operand, has_rows in inner if not has_rows}
    lengths = ShapeInference(set(graph.inputs))
    return [[without_checks(n, shapes, values) for n in lengths.of(v)] for v in graph.outputs]
