"""Find the paths from draws to a variable, along which PyMC derives its log-density."""

from collections.abc import Collection, Iterable, Sequence

from pymc.logprob.abstract import MeasurableOp, ValuedRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Second
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.graphs import holds, scalar_op_of
from pytensor_bcast.ops.lengths import AxisLength


def value_inputs(node: Apply) -> Sequence[Variable]:
    """Return the inputs whose values, and not only shapes, pass through a node."""
    if isinstance(node.op, Shape | Shape_i | AxisLength | ValuedRV | RandomVariable):
        return ()
    if isinstance(scalar_op_of(node), Second):
        return node.inputs[1:]
    return [v for v in node.inputs if not isinstance(v.type, RandomType)]


def random_paths(
    roots: Sequence[Variable], valued: Collection[Variable] = (), drawn: Iterable[Variable] = ()
) -> dict[Apply, list[Variable]]:
    """Return the nodes between draws and `roots`, last first, each with its random inputs.

    A variable in `valued` has a density of its own, so it is a parameter to those after it.
    The inputs in `drawn` count as draws.
    """
    order, random = list(toposort(roots)), set(drawn)
    found: dict[Apply, list[Variable]] = {}
    for node in order:
        inputs = [v for v in value_inputs(node) if v in random and v not in valued]
        is_scan = isinstance(node.op, Scan)
        if inputs or isinstance(node.op, MeasurableOp) or (is_scan and holds([node], MeasurableOp)):
            found[node] = inputs
            random.update(node.outputs)
    needed, paths = {root.owner for root in roots}, {}
    for node in reversed(order):
        if node in needed and node in found:
            paths[node] = found[node]
            needed.update(v.owner for v in found[node])
    return paths
