"""Find the work in a graph that depends on its data alone, and is worth doing only once."""

from collections.abc import Sequence

from pytensor import scalar as ps
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, Eye, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.graphs import is_third_party, op_of, package_of

#: These take about as long as reading their result from memory would.
_CHEAP_SCALARS = (
    *(ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Abs, ps.Sqr, ps.Cast, ps.Identity, ps.Second, ps.Switch),
    *(ps.LogicalComparison, ps.FixedLogicalComparison, ps.UnaryBitOp, ps.BinaryBitOp),
)
_CHEAP = (Alloc, AllocEmpty, ARange, Eye, MakeVector, Shape, Shape_i, DeepCopyOp, ViewOp)


def costly_invariants(
    order: Sequence[Apply], varying: Sequence[Variable], outputs: Sequence[Variable]
) -> list[Variable]:
    """Return the last variables that do not depend on `varying`, if they took costly work.

    Shapes are left to the compiler, which can only reason about those that it sees computed.
    """
    varies = set(varying)
    is_costly: set[Variable] = set()
    found: dict[Variable, None] = {}
    for node in order:
        if not varies.isdisjoint(node.inputs) or not _can_move(node):
            varies.update(node.outputs)
            found.update(dict.fromkeys(x for x in node.inputs if x in is_costly))
        elif _is_costly(node) or not is_costly.isdisjoint(node.inputs):
            is_costly.update(node.outputs)
    found.update(dict.fromkeys(x for x in outputs if x in is_costly))
    stored = dict.fromkeys(map(_untransposed, found))
    return [x for x in stored if isinstance(x.type, TensorType) and is_native(x.type)]


def _untransposed(x: Variable) -> Variable:
    """Return what a variable is a transpose of. One loop can then read both in one pass."""
    while isinstance(op_of(x), DimShuffle):
        x = x.owner.inputs[0]
    return x


def _can_move(node: Apply) -> bool:
    """Whether a node's result may be stored. Another library's Op may have a state of its own."""
    op = getattr(node.op, "core_op", getattr(node.op, "scalar_op", node.op))
    return not (is_third_party(type(op)) or isinstance(op, Shape | Shape_i))


def _is_costly(node: Apply) -> bool:
    op = node.op
    if all(getattr(x.type, "ndim", 0) == 0 for x in node.inputs):
        return False
    if all(getattr(x.type, "dtype", "int").startswith(("int", "uint")) for x in node.outputs):
        return False
    if isinstance(op, Elemwise):
        return not isinstance(op.scalar_op, _CHEAP_SCALARS)
    is_ours = package_of(type(op)) == "pytensor_bcast"
    return not (op.view_map or is_ours or isinstance(op, (*_CHEAP, CheckAndRaise)))
