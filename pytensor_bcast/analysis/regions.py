"""Group a graph's nodes by the output, or the branch of `ifelse`, that needs them."""

from collections.abc import Sequence
from typing import NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.exceptions import NotScalarConstantError
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor, get_constant_idx

from pytensor_bcast.compat import IfElse
from pytensor_bcast.ops.checked import carries_checks
from pytensor_bcast.ops.lengths import AxisLength, axis_read_by


class CheckRegion(NamedTuple):
    """One output or branch value. The checks of the nodes that it needs are attached to it."""

    #: The `IfElse` that takes the value, or None for an output of the graph.
    branch_of: Apply | None
    #: The value's position among that node's inputs, or among the outputs.
    position: int


def find_regions(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> dict[Apply, CheckRegion]:
    """Assign each node that must be evaluated to one region, an unconditional one if possible."""
    tensors = [i for i, out in enumerate(outputs) if carries_checks(out)]
    queue = [(outputs[i], CheckRegion(None, i)) for i in tensors]
    # Only a tensor can carry checks, so the other outputs borrow the first one.
    spare = CheckRegion(None, tensors[0] if tensors else -1)
    queue += [(out, spare) for out in outputs if not carries_checks(out)]
    regions: dict[Apply, CheckRegion] = {}
    blockers = set(inputs)
    for root, region in queue:
        stack = [root]
        while stack:
            variable = stack.pop()
            node = variable.owner
            if node is None or node in regions or variable in blockers:
                continue
            regions[node] = region
            if isinstance(node.op, IfElse):
                stack.append(node.inputs[0])
                queue += [(v, CheckRegion(node, i)) for i, v in enumerate(node.inputs) if i]
            elif (needed := _fixed_shape_read(node)) is not None:
                stack += needed
            else:
                stack += node.inputs
    return regions


def computed_variables(outputs: Sequence[Variable], order: Sequence[Apply]) -> set[Variable]:
    """Return the variables that are needed for more than their shapes, given nodes in order."""
    computed = set(outputs)
    for node in reversed(order):
        reads_shape = isinstance(node.op, AxisLength | Shape | Shape_i)
        if not reads_shape and not computed.isdisjoint(node.outputs):
            computed.update(node.inputs)
    return computed


def _fixed_shape_read(node: Apply) -> list[Variable] | None:
    """If a node reads lengths that a type or a `size` fixes, return all that it needs.

    Such a read does not trigger the checks on its variable, so it can still fold to a constant.
    """
    op, needed = node.op, []
    if isinstance(op, Shape | Shape_i | AxisLength):
        x = node.inputs[0]
        axes: slice | int = slice(None) if isinstance(op, Shape) else axis_read_by(op)
    elif isinstance(op, Subtensor) and (source := node.inputs[0].owner) is not None:
        if not isinstance(source.op, Shape) or len(op.idx_list) != 1:
            return None
        x = source.inputs[0]
        try:
            [axes] = get_constant_idx(op.idx_list, node.inputs)
        except NotScalarConstantError:
            return None
    else:
        return None
    fixed = [n is not None for n in getattr(x.type, "shape", [None])]
    if x.owner is not None and isinstance(x.owner.op, RandomVariable):
        size = x.owner.inputs[1]
        if isinstance(size.type, TensorType):
            batch_ndim = len(fixed) - x.owner.op.ndim_supp
            fixed[:batch_ndim], needed = [True] * batch_ndim, [size]
    if not isinstance(axes, slice):
        axes = slice(int(axes), int(axes) + 1 or None)
    return needed if all(fixed[axes]) else None
