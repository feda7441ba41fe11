"""Decide where in a chain of elementwise operations each open broadcast goes.

A broadcast between two nodes hides their pattern from PyTensor: `log(B(exp(x)) + B(exp(y)))` is
not stabilised, and overflows. So a broadcast moves to the leaves of its chain, giving
`log(exp(B(x)) + exp(B(y)))`. Costly nodes move back out after stabilisation; see `hoisting.py`.
"""

from collections import Counter
from math import inf

from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Add, Exp, Log, Mul, Neg, Reciprocal, Sub, TrueDiv
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength

#: The lengths at which a client needs a value: by axis, the constraint whose result is wanted. It
#: is empty if the client needs the value at its own lengths.
Demand = dict[int, Constraint]
DemandKey = tuple[tuple[int, Length], ...]

#: How many nodes of a chain may be computed twice when its clients need different lengths.
#: Stock's deepest stabilised patterns fit, and the graph grows by a bounded factor.
MAX_DUPLICATED_DEPTH = 4


def key_of(demand: Demand) -> DemandKey:
    return tuple((axis, constraint.result) for axis, constraint in sorted(demand.items()))


def is_pointwise(node: Apply) -> bool:
    """Whether the node can be computed at larger lengths by broadcasting its inputs."""
    nodes = Elemwise | DimShuffle | BroadcastTo | Checked
    return isinstance(node.op, nodes) and len(node.outputs) == 1 and not node.op.destroy_map


def _source(variable: Variable) -> Apply | None:
    """Return the node that computes a variable, looking through `DimShuffle`."""
    node = variable.owner
    while node is not None and isinstance(node.op, DimShuffle):
        node = node.inputs[0].owner
    return node


def _ends_reduction(node: Apply) -> bool:
    """Whether a node ends a pattern with a reduction in it that stock stabilises.

    Those are ``exp(x) / sum(exp(x))``, and the logarithm of that or of a node that is not
    pointwise, such as a sum or a softmax. A broadcast stays after them.
    """
    last = _source(node.inputs[-1])
    if last is None or not isinstance(node.op, Elemwise):
        return False
    if isinstance(node.op.scalar_op, Log):
        return not is_pointwise(last) or (
            isinstance(scalar_op_of(last), TrueDiv) and _ends_reduction(last)
        )
    is_quotient = isinstance(node.op.scalar_op, TrueDiv) and isinstance(last.op, Sum)
    return is_quotient and isinstance(scalar_op_of(_source(node.inputs[0])), Exp)


def _absorbs(client: Apply, node: Apply | None) -> bool:
    """Whether stock would merge a node into its client if it had no other.

    A copy of a shared node would be merged so, and the result would round differently.
    """
    ops = scalar_op_of(client), scalar_op_of(node)
    families = (Mul | TrueDiv | Reciprocal, Add | Sub | Neg)
    is_flattened = any(all(isinstance(op, family) for op in ops) for family in families)
    return is_flattened or isinstance(client.op, DimShuffle)


def operand_demands(
    scope: Scope, facts: Facts, node: Apply, demand: Demand
) -> list[tuple[Variable, Demand]]:
    """Return the demand on each tensor operand of a pointwise node that must meet `demand`."""
    if isinstance(node.op, DimShuffle):
        return [(node.inputs[0], {int(node.op.new_order[axis]): c for axis, c in demand.items()})]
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
    """Return the inputs whose values a node needs, without those read only for a length."""
    if isinstance(node.op, Resize):
        return [node.inputs[0], *(target for target in node.inputs[1:] if not target.type.ndim)]
    return [] if isinstance(node.op, AxisLength) else node.inputs


def plan(scope: Scope, facts: Facts) -> dict[Apply, set[DemandKey]]:
    """Return the demands at which to compute each pointwise node. Others get a `BroadcastTo`."""
    pending: dict[Apply, dict[DemandKey, tuple[Demand, float]]] = {}

    def ask(variable: Variable, demand: Demand, depth: float) -> None:
        if variable.owner is not None:
            asked = pending.setdefault(variable.owner, {})
            key = key_of(demand)
            asked[key] = demand, max(depth, asked[key][1] if key in asked else 0)

    for out in scope.outputs:
        ask(out, {}, inf)
    planned = {}
    merged = {scope.number(node.outputs[0]): node for node in scope.order}.values()
    uses = Counter(map(scope.number, [*scope.outputs, *(v for n in merged for v in n.inputs)]))
    copies = Counter(scope.number(node.outputs[0]) for node in scope.order)
    # For each copy of a shared node, whether each of its clients would absorb it if it were alone.
    absorbing: dict[tuple[Apply | None, DemandKey], list[bool]] = {}
    for node in reversed(scope.order):
        asked = pending.pop(node, {})
        if is_pointwise(node):
            builds: dict[DemandKey, tuple[Demand, float]] = {}
            for key, (demand, depth) in asked.items():
                depth = min(depth, MAX_DUPLICATED_DEPTH) if len(asked) > 1 else depth
                clients = absorbing.get((node, key), [])
                is_alone = len(clients) == 1 or copies[scope.number(node.outputs[0])] > 1
                is_barrier = _ends_reduction(node) or (is_alone and any(clients))
                is_moved = key and depth > 0 and not is_barrier
                builds |= {key: (demand, depth - 1)} if is_moved else {(): ({}, inf)}
            planned[node] = set(builds)
            for demand, depth in builds.values():
                for operand, needs in operand_demands(scope, facts, node, demand):
                    if uses[scope.number(operand)] > 1:
                        clients = absorbing.setdefault((operand.owner, key_of(needs)), [])
                        clients.append(_absorbs(node, operand.owner))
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
