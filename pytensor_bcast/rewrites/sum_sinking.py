"""Move a `SumToShape` past the products that follow it, where stability needs that.

Stock turns `switch(c, g, 0) / x` into `switch(c, g / x, 0)`, and cancels `g / p * p`. Both keep
NaN out of gradients, and neither sees through a sum. So ``S(u) * v`` becomes ``S(u * v)``.
"""

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Mul, Neg, Switch, TrueDiv
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.scope import Scope
from pytensor_bcast.graphs import rebuild, scalar_op_of
from pytensor_bcast.marks import copy_mark
from pytensor_bcast.ops.broadcast import SumToShape
from pytensor_bcast.rewrites.static import remake

#: The most products that a sum is moved past, counted from a switch or a quotient. After that, the
#: gradient of a small operand is computed at its own size again.
MAX_DEPTH = 6


def _axes(scope: Scope, facts: Facts, node: Apply, verdict: Verdict) -> set[int]:
    """Return the axes of a `SumToShape` whose target length has the given verdict."""
    constraints = scope.constraints.get(node, ()) if isinstance(node.op, SumToShape) else ()
    return {c.axis for c in constraints if facts.verdict(scope, *c.lengths[::-1]) is verdict}


def _stretched_condition(scope: Scope, facts: Facts, node: Apply) -> set[int]:
    """Return the axes on which the condition of a switch is 1, though its type does not say so."""
    if not isinstance(scalar_op_of(node), Switch):
        return set()
    lengths = zip(node.inputs[0].type.shape, scope.shape(node.inputs[0]), strict=True)
    return {axis for axis, (static, n) in enumerate(lengths) if static is None and facts.is_one(n)}


def sink_sums(scope: Scope, facts: Facts) -> list[Variable] | None:
    """Return outputs with the sums moved, or None if none moves. They broadcast implicitly.

    A sum that is decided at run time always moves. One that is certain stays where it is cheapest,
    unless it lies between a small operand and the switch that tests that operand.
    """
    tested = {n.outputs[0]: _stretched_condition(scope, facts, n) for n in scope.order}
    if not any(tested.values()) and not any(
        _axes(scope, facts, n, Verdict.OPEN) for n in scope.order
    ):
        return None
    # `reach` is how many more products each value may be moved through. `sums` has, for each moved
    # sum, its operand and its target lengths.
    reach: dict[Variable, int] = {}
    sums: dict[Variable, tuple[Variable, dict[int, Variable]]] = {}
    moved = False

    def visit(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        nonlocal moved
        op, out = isinstance(node.op, Elemwise) and node.op.scalar_op, node.outputs[0]
        linear = node.inputs if isinstance(op, Mul | Neg) else node.inputs[:1]
        if isinstance(op, Switch | TrueDiv):
            reach[out] = MAX_DEPTH
        elif isinstance(op, Mul | Neg) or isinstance(node.op, SumToShape):
            reach[out] = max(reach.get(v, 0) for v in linear) - isinstance(op, Mul)
            tested[out] = set().union(*(tested.get(v, ()) for v in linear))

        if isinstance(node.op, SumToShape) and reach[out] > 0:
            term, lengths = sums.get(node.inputs[0], (inputs[0], {}))
            hides_switch = tested[out] & _axes(scope, facts, node, Verdict.STRETCHES)
            if lengths or hides_switch or _axes(scope, facts, node, Verdict.OPEN):
                sums[out] = term, lengths | dict(zip(node.op.axes, inputs[1:], strict=True))
        elif isinstance(op, Mul | Neg | TrueDiv):
            for position, operand in enumerate(linear):
                if operand in sums and reach[operand] > 0:
                    if scope.shape(operand) == scope.shape(out):
                        term, lengths = sums[operand]
                        inputs[position] = term
                        sums[out] = node.op.make_node(*inputs).outputs[0], lengths
                        copy_mark(node, inputs, [sums[out][0]])
                        moved = True
                        break
        if out not in sums:
            return remake(node, inputs)
        term, lengths = sums[out]
        axes = sorted(lengths)
        total = SumToShape(axes).make_node(term, *(lengths[axis] for axis in axes))
        copy_mark(node, total.inputs, total.outputs)
        return total.outputs

    new = rebuild(scope.outputs, {v: v for v in scope.inputs}, visit)
    return new.of(scope.outputs) if moved else None
