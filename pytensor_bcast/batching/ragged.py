"""Decide whether a ragged result is refused while the graph is built, and build the error.

Lengths that depend on an example's values often agree all the same: those of a window, of a fold
of equal size, of all entries but one. So they are compared at run time. Only a length that is
counted straight from data, as in ``v[v > 0]``, is refused while the graph is built. Data means
a mapped argument that is real, or an array of integers: not an integer scalar or a mask.
"""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import NamedTuple

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor.basic import Alloc, ARange, Nonzero, ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.math import Argmax
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES
from pytensor_bcast.graphs import op_of
from pytensor_bcast.indexing import Indexing
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.static_size.table import static_size_alternative

#: The part of a message that receives two shapes at run time.
FOUND = ": it is {} for one and {} for another"


class Raggedness(NamedTuple):
    """Why the shape of a variable may differ between examples."""

    op: Op
    #: False if the shape may well be the same for all.
    certain: bool

    def explain(self, found: str = "") -> str:
        """Return the message for a result that cannot be stacked."""
        name = type(getattr(self.op, "core_op", self.op)).__name__
        advice = static_size_alternative(self.op) or "Pad it to a fixed shape, or reduce it."
        return (
            literal(f"vmap: a result is ragged: the shape that {name} gives depends on the example")
            + found
            + literal(f". {advice}")
        )


class RaggedError(ValueError):
    """A result's shape depends on the values in each example."""

    def __init__(self, cause: Raggedness) -> None:
        super().__init__(cause.explain().format())
        self.cause = cause


def _length_inputs(node: Apply) -> list[Variable]:
    """Return the inputs whose values directly set a node's length. A strided slice has none."""
    if isinstance(node.op, Nonzero | Unique):
        return node.inputs
    if isinstance(node.op, Repeat | Alloc):
        return node.inputs[1:]
    if isinstance(node.op, ARange):
        step = node.inputs[2]
        return node.inputs if isinstance(step, Constant) and step.data == 1 else []
    if isinstance(node.op, INDEX_READS):
        with suppress(NotImplementedError):  # The shape is then compared at run time.
            if all(index.step is None for index in Indexing.of(node).slices.values()):
                return node.inputs[1:]
    return []


def counts_data(node: Apply, varying: Container[Variable], mapped: Container[Variable]) -> bool:
    """Whether a node's length is computed from one data argument, along a single path."""
    found = [variable for variable in _length_inputs(node) if variable in varying]
    steps: tuple[type[Op], ...] = (Elemwise,)
    if not any(variable.type.ndim for variable in found):
        steps += (ScalarFromTensor, CAReduce, Argmax, Subtensor)
    while len(found) == 1 and found[0] not in mapped and isinstance(op_of(found[0]), steps):
        found = [variable for variable in found[0].owner.inputs if variable in varying]
    if len(found) != 1 or found[0] not in mapped:
        return False
    dtype = found[0].type.dtype
    return dtype.startswith("float") or ("int" in dtype and found[0].type.ndim > 0)


def stays_ragged(node: Apply, ragged: Mapping[Variable, Raggedness]) -> bool:
    """Whether a node's outputs are certainly ragged because its inputs are."""
    if isinstance(node.op, INDEX_WRITES):
        return node.inputs[0] in ragged and ragged[node.inputs[0]].certain
    return isinstance(node.op, Elemwise | DimShuffle | CAReduce) and all(
        ragged[variable].certain if variable in ragged else all(variable.type.broadcastable)
        for variable in node.inputs
    )
