"""Before batching, rewrite the patterns whose example-dependent lengths cancel out.

`roll(v, k)` joins two slices of varying length, and `tril(m, k)` counts from `-k` to `n - k`. As
gathers and sums they need no loop over the examples, and run on JAX.
"""

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable, equal_computations
from pytensor.graph.traversal import toposort
from pytensor.scalar import Second
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import ARange, Join, MakeVector, Split
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast.analysis.integers import is_integer
from pytensor_bcast.analysis.slices import fixed_span
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.traversal import Predicate
from pytensor_bcast.compat import axis_and_operands
from pytensor_bcast.graphs import Replacements, cloned, inherit, op_of, rebuild, scalar_op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.rewrites.draws import is_draw


class _Piece(NamedTuple):
    """`source[start:stop]` on some axis. None stands for either end."""

    source: Variable
    start: Variable | None = None
    stop: Variable | None = None

    def bounds(self, axis: int, new: Replacements) -> tuple[TensorVariable, TensorVariable]:
        """Return where the piece starts, and its length."""
        n = shape_of(new[self.source])[axis]

        def position(bound: Variable) -> TensorVariable:
            index = pt.as_tensor(new[bound]).astype("int64")
            return pt.clip(pt.where(index < 0, index + n, index), 0, n)

        start = pt.constant(0, dtype="int64") if self.start is None else position(self.start)
        return start, (n if self.stop is None else position(self.stop)) - start


def _piece(variable: Variable, axis: int) -> _Piece:
    """Describe a variable as a slice of another on `axis`, or else as the whole of itself."""
    if isinstance(op_of(variable), Subtensor) and (index := Indexing.of(variable.owner).sole_index):
        if isinstance(key := index.key, slice) and key.step is None and axis in index.axes:
            is_zero = isinstance(key.start, Constant) and key.start.data == 0
            return _Piece(variable.owner.inputs[0], None if is_zero else key.start, key.stop)
    return _Piece(variable)


def _pieces(parts: Sequence[Variable], axis: int, varying: Container[Variable]) -> list[_Piece]:
    """Describe `parts` if exactly two, `x[:k]` and `x[k:]`, have varying bounds. Else return []."""
    pieces = [_piece(part, axis) for part in parts]
    cut = [piece for piece in pieces if piece.start in varying or piece.stop in varying]
    if len(cut) != 2:
        return []
    head, tail = sorted(cut, key=lambda piece: piece.start is not None)
    if head.start is not None or tail.stop is not None or head.stop is None or tail.start is None:
        return []
    if not equal_computations([head.source, head.stop], [tail.source, tail.start]):
        return []
    return [p if p in cut else _Piece(part) for p, part in zip(pieces, parts, strict=True)]


def _join(node: Apply, new: Replacements, varying: Container[Variable]) -> Variable | None:
    """Rewrite a `Join` of such pieces as one gather from their sources."""
    axis, parts = axis_and_operands(node)
    if axis is None or not (pieces := _pieces(parts, axis, varying)):
        return None
    cut = next(piece.source for piece in pieces if piece.start is not None)
    whole = [new[p.source] for p in pieces if p.start is None and p.stop is None]
    table = pt.concatenate([new[cut], *whole], axis) if whole else pt.as_tensor(new[cut])
    positions = pt.arange(shape_of(table)[axis])
    taken: Any = positions
    done, stored = pt.constant(0, dtype="int64"), shape_of(new[cut])[axis]
    for piece in pieces:
        start, length = piece.bounds(axis, new)
        if piece.start is None and piece.stop is None:
            start, stored = stored, stored + length
        taken = pt.where(positions >= done, positions + (start - done), taken)
        done += length
    return table.take(taken, axis)


def _measured(length: Variable) -> Variable | None:
    """Return `x`, given `x.shape[axis]`."""
    if isinstance(op_of(length), Subtensor) and isinstance(op_of(length.owner.inputs[0]), Shape):
        return length.owner.inputs[0].owner.inputs[0]
    return None


def _join_gradient(node: Apply, new: Replacements, varying: Container[Variable]) -> Variable | None:
    """Rewrite that `Join`'s gradient, `zeros_like(x)[a:b].inc(split(g)[i])`, as a gather."""
    zeros, part = node.inputs[:2]
    if not isinstance(op_of(part), Split) or not isinstance(scalar_op_of(zeros.owner), Second):
        return None
    axis, (cotangent, sizes) = axis_and_operands(part.owner)
    if axis is None or node.op.set_instead_of_inc or not isinstance(op_of(sizes), MakeVector):
        return None
    parts = [x for size in sizes.owner.inputs if (x := _measured(size)) is not None]
    if len(parts) != len(sizes.owner.inputs) or not (pieces := _pieces(parts, axis, varying)):
        return None
    index = part.owner.outputs.index(part)
    piece, read = pieces[index], parts[index].owner
    if piece.source is not zeros.owner.inputs[0] or piece.source is parts[index]:
        return None
    if Indexing.of(read).keys != Indexing.of(node).keys:
        return None
    start, length = piece.bounds(axis, new)
    offsets = pt.arange(shape_of(new[piece.source])[axis]) - start
    inside = (offsets >= 0) & (offsets < length)
    before = sum(earlier.bounds(axis, new)[1] for earlier in pieces[:index])
    taken = pt.take(new[cotangent], pt.where(inside, offsets + before, 0), axis)
    inside = pt.shape_padright(inside, zeros.type.ndim - axis - 1)
    return new[zeros] + pt.where(inside, taken, 0)


def _range(node: Apply, new: Replacements, varying: Container[Variable]) -> Variable | None:
    """Write `arange(k, k + n)` as `k + arange(n)`."""
    start, stop, step = new.of(node.inputs)
    if node.inputs[0] not in varying or not all(map(is_integer, node.inputs)):
        return None
    span = fixed_span(start, stop)
    return None if span is None else start + pt.arange(0, span, step, dtype="int64")


_REWRITES: dict[type, Callable[..., Variable | None]] = {
    Join: _join,
    IncSubtensor: _join_gradient,
    ARange: _range,
}


def with_fixed_lengths(
    outputs: Sequence[Variable],
    inputs: Collection[Variable],
    mapped: Collection[Variable],
    is_own: Predicate,
) -> tuple[Sequence[Variable], Predicate]:
    """Rewrite the graph between `inputs` and `outputs`, and extend `is_own` to the new graph."""
    nodes = list(toposort(outputs, blockers=inputs))
    if not any(type(node.op) in _REWRITES for node in nodes):
        return outputs, is_own
    varying = set(mapped)
    for node in nodes:
        draws = is_draw(node) and is_own(node.outputs[0])
        if draws or varying.intersection(node.inputs):
            varying.update(
                () if isinstance(node.op, Shape | Shape_i | AxisLength) else node.outputs
            )
    new, originals = Replacements(), Replacements()

    def visit(node: Apply, arguments: list[Variable]) -> Sequence[Variable] | None:
        new.update(zip(node.inputs, arguments, strict=True))
        rewrite, old = _REWRITES.get(type(node.op)), node.outputs[0]
        if rewrite is not None and (result := rewrite(node, new, varying)) is not None:
            return inherit(node, [old.type.filter_variable(pt.cast(result, old.type.dtype))])
        if arguments == node.inputs:
            return None
        results = cloned(node, arguments).outputs
        originals.update(zip(results, node.outputs, strict=True))
        return results

    rewritten = rebuild(outputs, {variable: variable for variable in inputs}, visit).of(outputs)
    return rewritten, lambda variable: is_own(originals[variable])
