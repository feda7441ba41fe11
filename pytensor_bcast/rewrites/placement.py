"""Decide where in a chain of elementwise operations each open broadcast goes.

A broadcast between two links hides their pattern from PyTensor: `log(B(exp(x)) + B(exp(y)))` is
not stabilised, and overflows. So a broadcast moves to the leaves of its chain, giving
`log(exp(B(x)) + exp(B(y)))`. Costly links move back out after stabilisation; see `hoisting.py`.
"""

from math import inf

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.dims.analysis import Scope
from pytensor_bcast.dims.constraints import Constraint
from pytensor_bcast.dims.facts import Facts, Verdict
from pytensor_bcast.dims.symbols import Length
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength

#: A value as a client needs it: by axis, the constraint whose result is the length wanted.
#: It is empty when the client needs the value at its own lengths.
Demand = dict[int, Constraint]
DemandKey = tuple[tuple[int, Length], ...]

#: How many links of a chain may be computed twice when its clients need different lengths.
#: Stock's deepest stabilised patterns fit, and the graph grows by a bounded factor.
MAX_DUPLICATED_DEPTH = 4


def key_of(demand: Demand) -> DemandKey:
    return tuple((axis, constraint.result) for axis, constraint in sorted(demand.items()))


def is_link(node: Apply) -> bool:
    """Whether the node can be computed at larger lengths by broadcasting its inputs."""
    links = Elemwise | DimShuffle | BroadcastTo | Checked
    return isinstance(node.op, links) and len(node.outputs) == 1 and not node.op.destroy_map


def operand_demands(
    scope: Scope, facts: Facts, node: Apply, demand: Demand
) -> list[tuple[Variable, Demand]]:
    """Return what a link, or any Elemwise, needs of its tensor operands to meet `demand`."""
    if isinstance(node.op, DimShuffle):
        return [(node.inputs[0], {node.op.new_order[axis]: c for axis, c in demand.items()})]
    own = {c.axis: c for c in scope.constraints.get(node, ())}
    if not isinstance(node.op, Elemwise) and not demand:
        return [(node.inputs[0], {})]
    wanted = own | demand
    found = []
    for operand in node.inputs if isinstance(node.op, Elemwise) else node.inputs[:1]:
        shape = scope.shape(operand) if wanted else ()
        needs = {
            axis: constraint
            for axis, constraint in wanted.items()
            if facts.verdict(scope, shape[axis], constraint.result) is Verdict.OPEN
        }
        found.append((operand, needs))
    return found


def _valued_inputs(node: Apply) -> list[Variable]:
    """Leave out the inputs that give only a length: the analysis supplies that."""
    if isinstance(node.op, Resize):
        return [node.inputs[0], *(target for target in node.inputs[1:] if not target.ndim)]
    return [] if isinstance(node.op, AxisLength) else node.inputs


def plan(scope: Scope, facts: Facts) -> dict[Apply, set[DemandKey]]:
    """Return, for each link, the demands at which to compute it. The rest get a `BroadcastTo`."""
    pending: dict[Apply, dict[DemandKey, tuple[Demand, float]]] = {}

    def ask(variable: Variable, demand: Demand, depth: float) -> None:
        if variable.owner is not None:
            asked = pending.setdefault(variable.owner, {})
            key = key_of(demand)
            asked[key] = demand, max(depth, asked[key][1] if key in asked else 0)

    for out in scope.outputs:
        ask(out, {}, inf)
    planned = {}
    for node in reversed(scope.order):
        asked = pending.pop(node, {})
        if is_link(node):
            builds: dict[DemandKey, tuple[Demand, float]] = {}
            for key, (demand, depth) in asked.items():
                depth = min(depth, MAX_DUPLICATED_DEPTH) if len(asked) > 1 else depth
                builds |= {key: (demand, depth - 1)} if key and depth > 0 else {(): ({}, inf)}
            planned[node] = set(builds)
            for demand, depth in builds.values():
                for operand, needs in operand_demands(scope, facts, node, demand):
                    ask(operand, needs, depth)
            if not isinstance(node.op, Elemwise):
                for length in _valued_inputs(node)[1:]:
                    ask(length, {}, inf)
        elif isinstance(node.op, Elemwise):
            for operand, needs in operand_demands(scope, facts, node, {}):
                ask(operand, needs, inf)
        else:
            for operand in _valued_inputs(node):
                ask(operand, {}, inf)
        for constraint in scope.constraints.get(node, ()):
            if constraint.alignment is not None and constraint.alignment.target is not None:
                ask(constraint.alignment.target, {}, inf)
    return planned
