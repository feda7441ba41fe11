"""`Axis`, and the rules that say from which input axes each Op's output axes come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import NamedTuple

from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import lscalar
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import infers_lengths, output_lengths
from pytensor_bcast.indexing import Indexing, is_mask, is_whole
from pytensor_bcast.ops.checked import Checked

#: Ops whose output is their first input.
PASSING: tuple[type[Op], ...] = (ViewOp, SpecifyShape, CheckAndRaise, Checked)


class Misfit(NamedTuple):
    """An axis of a model's variable that is not as long as the dim that it is declared on."""

    name: str
    axis: int
    length: int
    dim: str
    dim_length: int
    is_data: bool


@dataclass(frozen=True)
class Axis:
    """What is known about one axis, for the data that the model holds."""

    length: int | None = None
    dim: str | None = None
    #: The model's variables that it has its length from, earliest first.
    names: tuple[str, ...] = ()
    #: Whether the length is the same for all data.
    declared: bool = False
    #: The misfit that it has its length from. Any later mismatch is blamed on that misfit.
    misfit: Misfit | None = None
    #: Whether it follows from a mismatch, so that nothing can be said about it.
    spoiled: bool = False

    def __str__(self) -> str:
        return f"length {self.length}" + (f" on the dim `{self.dim}`" if self.dim else "")

    @property
    def origin(self) -> str:
        """Words to append that name the variable which it has its length from, if any."""
        return f" (from `{self.names[0]}`)" if self.names else ""


SPOILED = Axis(spoiled=True)
UNIT = Axis(1, declared=True)

Axes = tuple[Axis, ...]
#: The axes of an output. None stands for one that is new.
Sources = Sequence[Axis | None]


def merged(axes: Sequence[Axis]) -> Axis:
    """Return the axis that broadcasting makes of several."""
    longer = [axis for axis in axes if axis.length != 1]
    lengths = {axis.length for axis in longer} - {None}
    if len(lengths) > 1 or (not lengths and any(axis.spoiled for axis in axes)):
        return SPOILED
    kept = [a for a in longer if a.length in lengths] or longer
    kept = kept or [axis for axis in axes if axis.dim or not axis.declared] or [UNIT]
    dims = {axis.dim for axis in kept} - {None}
    return replace(
        kept[0],
        dim=dims.pop() if len(dims) == 1 else None,
        names=tuple(dict.fromkeys(name for axis in kept for name in axis.names)),
        declared=all(axis.declared for axis in kept),
        misfit=next((axis.misfit for axis in kept if axis.misfit), None),
    )


def core_labels(node: Apply) -> list[Sequence[str]]:
    """Return, for each input of a generalised ufunc, the labels of its trailing axes."""
    if isinstance(node.op, Blockwise):
        return list(node.op.inputs_sig)
    if isinstance(node.op, Dot):
        return ["mk"[-node.inputs[0].type.ndim :], "kn"[: node.inputs[1].type.ndim]]
    return []


def joined(node: Apply) -> tuple[int | None, range]:
    """Return the axis of a `Join`, if it is constant, and the positions of its operands."""
    axis, operands = compat.axis_and_operands(node)
    positions = range(len(node.inputs) - len(operands), len(node.inputs))
    return axis, positions


@singledispatch
def sources(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> Sequence[Sources]:
    """Return the axes of a node's outputs, given those of its inputs and what they broadcast to.

    By default, an output axis is the input axis whose length the Op's `infer_shape` returns for it.
    """
    if not infers_lengths(op):
        return []
    lengths = [[lscalar() for _ in axes] for axes in inputs]
    by_length = {
        n: axis
        for own, axes in zip(lengths, inputs, strict=True)
        for n, axis in zip(own, axes, strict=True)
    }
    shapes = [
        tuple(own) if hasattr(v.type, "shape") else None
        for v, own in zip(node.inputs, lengths, strict=True)
    ]
    return [[by_length.get(n) for n in shape or ()] for shape in output_lengths(op, node, shapes)]


def _like_first_input(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [inputs[0]]


_op_class: type[Op]
for _op_class in (*PASSING, *compat.INDEX_WRITES):
    sources.register(_op_class, _like_first_input)


@sources.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [[UNIT if i == "x" else inputs[0][int(i)] for i in op.new_order]]


@sources.register(CAReduce)
def _reduction(op: CAReduce, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    return [[a for i, a in enumerate(inputs[0]) if op.axis is not None and i not in op.axis]]


@sources.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    labelled: dict[str, Axis] = {}
    for labels, axes in zip(op.inputs_sig, inputs, strict=True):
        for label, axis in zip(labels[::-1], axes[::-1], strict=False):
            labelled[label] = merged([labelled.get(label, axis), axis])
    return [[*met, *map(labelled.get, labels)] for labels in op.outputs_sig]


@sources.register(Join)
def _join(op: Join, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    along, positions = joined(node)
    columns = enumerate(zip(*(inputs[i] for i in positions), strict=True))
    return [[None if along in (None, i) else merged(axes) for i, axes in columns]]


@sources.register(compat.IfElse)
def _ifelse(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    n = len(node.outputs)
    return [
        [a if (a.length, a.dim) == (b.length, b.dim) else None for a, b in zip(*both, strict=True)]
        for both in zip(inputs[1 : n + 1], inputs[n + 1 :], strict=True)
    ]


def _read(op: Op, node: Apply, inputs: Sequence[Axes], met: Axes) -> list[Sources]:
    """Put the axes of the index arrays in place of those that they index, as NumPy does."""
    indexing = Indexing.of(node)
    arrays = [key for key in indexing.keys if getattr(key, "ndim", 0)]
    is_known = arrays and not any(map(is_mask, arrays))
    new = iter(met or inputs[node.inputs.index(arrays[0])] if is_known else ())
    kept = {i: inputs[0][i] for i, key in indexing.slices.items() if is_whole(key)}
    return [[next(new, None) if i is None else kept.get(i) for i in indexing.result_axes]]


for _op_class in compat.INDEX_READS:
    sources.register(_op_class, _read)
