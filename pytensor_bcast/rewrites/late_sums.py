"""Move back the sums in the gradient of a graph that was rewritten first, as PyMC's are.

There a broadcast went to the leaves of its chain before `grad` ran. So the gradient of a small
operand is summed late, after work at full size which the twin does on the sum.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pytensor.graph.basic import Apply, Variable
from pytensor.scalar import Add, Mul, Neg, Switch, TrueDiv
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.dims.facts import Verdict
from pytensor_bcast.dims.provenance import is_in_gradient
from pytensor_bcast.ops.broadcast import SumToShape
from pytensor_bcast.rewrites.static import collapse

if TYPE_CHECKING:
    from pytensor_bcast.rewrites.builder import Builder

#: Through how many nodes a sum is moved. Terms may be shared, so this bounds the work.
MAX_DEPTH = 6

_LINEAR = (Add, Mul, Neg, TrueDiv)


def _was_implicit(variable: Variable) -> bool:
    return getattr(variable.tag, "was_implicit", False)


def _scalar_op(builder: "Builder", x: Variable) -> object:
    is_own = x.owner is not None and x not in builder.scope.inputs
    return x.owner.op.scalar_op if is_own and isinstance(x.owner.op, Elemwise) else None


def is_late(builder: "Builder", total: Apply) -> bool:
    """Whether a sum in a gradient undoes such a broadcast, or has one as a stretched factor."""
    x, [out] = total.inputs[0], total.outputs
    if builder.plan is not None or not x.type.dtype == out.type.dtype == "float64":
        return False
    factors = x.owner.inputs if isinstance(_scalar_op(builder, x), Mul) else ()
    has_factor = any(_was_implicit(v) and v in builder.thin for v in factors)
    return _was_implicit(out) or (has_factor and is_in_gradient(total))


def _is_near_switch(builder: "Builder", x: Variable) -> bool:
    """Stock keeps NaN out of `switch(c, g, 0) / x`, but not if a sum stands between them."""
    level = {x}
    for _ in range(MAX_DEPTH):
        ops = {v: _scalar_op(builder, v) for v in level}
        if any(isinstance(op, Switch) for op in ops.values()):
            return True
        linear = [
            v.owner
            for v, op in ops.items()
            if isinstance(op, _LINEAR) or isinstance(v.owner and v.owner.op, SumToShape)
        ]
        level = {v for node in linear for v in node.inputs}
    return False


def summed_early(builder: "Builder", x: Variable, axes: Sequence[int]) -> Variable:
    """Build `x` summed to length 1 on `axes`: ``S(a * c + b)`` as ``S(a) * c + S(b)``."""
    moved = _moved(builder, x, axes, MAX_DEPTH)
    return collapse(builder.whole(x), axes) if moved is None else moved


def _moved(builder: "Builder", x: Variable, axes: Sequence[int], depth: int) -> Variable | None:
    """Return None if the sum would end up inside a pattern that stock stabilises."""
    scope, op = builder.scope, _scalar_op(builder, x)

    def has_lengths(v: Variable, skip: Sequence[int] = ()) -> bool:
        pairs = enumerate(zip(scope.shape(v), scope.shape(x), strict=True))
        verdicts = (builder.facts.verdict(scope, *pair) for i, pair in pairs if i not in skip)
        return all(verdict is Verdict.KEEPS for verdict in verdicts)

    def is_factor(v: Variable) -> bool:
        ones = [i for i, n in enumerate(builder.new.get(v, v).type.shape) if n == 1]
        return set(axes) <= set(ones) and has_lengths(v, ones)

    if isinstance(op, _LINEAR):
        inputs = x.owner.inputs
        summed = [i for i, v in enumerate(inputs) if isinstance(op, Add) or not is_factor(v)]
        is_linear = (
            isinstance(op, Add) or summed == [0] or (isinstance(op, Mul) and len(summed) == 1)
        )
        if is_linear and all(inputs[i].dtype == x.dtype and has_lengths(inputs[i]) for i in summed):
            if not depth:
                return None
            operands = [
                _moved(builder, v, axes, depth - 1) if i in summed else builder.new.get(v, v)
                for i, v in enumerate(inputs)
            ]
            return None if any(v is None for v in operands) else x.owner.op(*operands)
    return None if _is_near_switch(builder, x) else collapse(builder.whole(x), axes)
