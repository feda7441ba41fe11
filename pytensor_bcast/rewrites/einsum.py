"""Plan an `Einsum` anew for operands that have become statically 1."""

import warnings
from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.einsum import Einsum, _parse_einsum_input, einsum

from pytensor_bcast import state


def explicit_subscripts(op: Einsum) -> tuple[list[str], str]:
    """Return the subscripts of each operand and of the result, with letters for any ellipsis."""
    dummies = [np.zeros((1,) * each.ndim) for each in op.input_types]
    given, result, _ = _parse_einsum_input((op.subscripts, *dummies))
    return given.split(","), result


def planned_for(op: Einsum, operands: Sequence[Variable]) -> Einsum:
    """Return an Op like `op` whose body squeezes the operands of length 1, and copies none."""
    pairs = zip(operands, op.input_types, strict=True)
    if not any((1, None) in zip(x.type.shape, built.shape, strict=True) for x, built in pairs):
        return op
    with state.explicit_graph(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The same einsum subscript is used for a broadcastable")
        return squeezing_first(einsum(op.subscripts, *(x.type() for x in operands)).owner.op)


def squeezing_first(op: Einsum) -> Einsum:
    """Return an Op like `op` that drops the axes which stretch before it contracts anything.

    Stock drops them step by step, and with three operands the first step loses a static 1.
    """
    inputs = [each() for each in op.input_types]
    if len(inputs) < 3:
        return op
    terms, result = explicit_subscripts(op)
    long = [
        {label for label, n in zip(term, x.type.shape, strict=True) if n != 1}
        for term, x in zip(terms, inputs, strict=True)
    ]
    stretched = [
        set(term) & set().union(*long) - own for term, own in zip(terms, long, strict=True)
    ]
    if not any(stretched):
        return op
    kept, operands = [], []
    for term, x, labels in zip(terms, inputs, stretched, strict=True):
        kept.append("".join(label for label in term if label not in labels))
        operands.append(x.squeeze([axis for axis, label in enumerate(term) if label in labels]))
    out = einsum(f"{','.join(kept)}->{result}", *operands)
    plan = out.owner.op
    return Einsum(inputs, [out], subscripts=op.subscripts, path=plan.path, optimized=plan.optimized)
