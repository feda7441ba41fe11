"""Recognise a slice whose length does not depend on where it starts, such as `x[i : i + 3]`."""

from collections import Counter
from collections.abc import Iterable
from math import prod

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant, Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable, as_tensor_variable, constant
from pytensor.tensor.basic import ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.analysis.integers import is_integer
from pytensor_bcast.graphs import op_of
from pytensor_bcast.ops.lengths import AxisLength

#: The coefficient of each product of factors, which are given by their sorted numbers.
Polynomial = Counter[tuple[int, ...]]

#: Arithmetic that is nested deeper than this counts as one factor.
MAX_DEPTH = 6


def _expand(value: Variable, factors: list[Variable], depth: int = MAX_DEPTH) -> Polynomial:
    """Expand an integer expression to a polynomial, and append its variables to `factors`."""
    op = op_of(value)
    if isinstance(value, Constant) and getattr(value.data, "size", 1) == 1:
        return Counter({(): int(np.asarray(value.data).item())})
    if isinstance(getattr(op, "core_op", op), ScalarFromTensor | TensorFromScalar) or (
        isinstance(op, DimShuffle) and all(value.type.broadcastable)
    ):
        return _expand(value.owner.inputs[0], factors, depth)
    op = op.scalar_op if isinstance(op, Elemwise) else op
    if isinstance(op, ps.Identity):
        return _expand(value.owner.inputs[0], factors, depth)
    if depth and isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Mul):
        first, *others = (_expand(v, factors, depth - 1) for v in value.owner.inputs)
        if isinstance(op, ps.Neg):
            return Counter({term: -c for term, c in first.items()})
        for other in others:
            if isinstance(op, ps.Mul):
                first = _product(first, other)
            else:
                (first.subtract if isinstance(op, ps.Sub) else first.update)(other)
        return first
    if (
        isinstance(op, ps.Cast)
        and value.type.dtype == "int64"
        and is_integer(value.owner.inputs[0])
    ):
        return _expand(value.owner.inputs[0], factors, depth)
    same = (i for i, known in enumerate(factors) if equal_computations([known], [value]))
    if (number := next(same, len(factors))) == len(factors):
        factors.append(value)
    return Counter({(number,): 1})


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    result: Polynomial = Counter()
    for left, c in a.items():
        for right, d in b.items():
            result[tuple(sorted(left + right))] += c * d
    return result


def _reads_values(variables: Iterable[Variable]) -> bool:
    """Whether any of the variables depends on more than constants and shapes."""
    variables = list(variables)
    shapes = [v for v in ancestors(variables) if isinstance(op_of(v), Shape | Shape_i | AxisLength)]
    return any(
        v.owner is None and not isinstance(v, Constant) for v in ancestors(variables, shapes)
    )


def fixed_span(start: Variable | None, stop: Variable | None) -> TensorVariable | None:
    """Return ``stop - start`` if a run-time value that both depend on cancels, and else None."""
    if not isinstance(start, Variable) or not isinstance(stop, Variable):
        return None
    factors: list[Variable] = []
    first, span = _expand(start, factors), _expand(stop, factors)
    span.subtract(first)
    terms = {term: c for term, c in span.items() if c}
    cancelled = {i for term in first for i in term} - {i for term in terms for i in term}
    if not _reads_values(factors[i] for i in cancelled):
        return None
    if not any(terms):
        return constant(terms.get((), 0), dtype="int64")
    products = (c * prod(as_tensor_variable(factors[i]) for i in term) for term, c in terms.items())
    return as_tensor_variable(sum(products)).astype("int64")
