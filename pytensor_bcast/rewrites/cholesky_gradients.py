"""Replace the general pullback of a Cholesky factorisation where its cotangent has structure.

For the factor ``L`` and its cotangent ``G``, stock builds ``s = inv(L).T @ P @ inv(L)``, where
``P`` is the lower triangle of ``L.T @ G`` with its diagonal halved. That is a product and two
solves of full matrices. Only the symmetric part of ``s`` is read, and the terms of a normal density
give it in closed form:

=======================================  ====================  ===========================
Lower triangle of ``G``                  From                  ``s + s.T``
=======================================  ====================  ===========================
``diag(c / diag(L))``                    the log-determinant   ``c * inv(L @ L.T)``
``c * a @ z.T``, ``a = solve(L.T, z)``   a triangular solve    ``c * a @ a.T``
``X @ L``, for a symmetric ``X``         `cho_solve`           ``X``
=======================================  ====================  ===========================
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i

from pytensor_bcast.compat.linalg import Cholesky, CholeskySolve, SolveTriangular
from pytensor_bcast.graphs import op_of
from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.rewrites.matrix_terms import Factor, Labels, Term, terms, viewed


def simplify_cholesky_gradients(fgraph: FunctionGraph) -> None:
    for node in fgraph.toposort():
        if node not in fgraph.apply_nodes or (found := _pullback(node)) is None:
            continue
        (lower, cotangent), s = found, node.outputs[0]
        views = list(_views(fgraph, s, ("i", "j")))
        parts = _closed_forms(lower, cotangent) if _is_read_symmetrically(fgraph, views) else None
        if parts:
            copy_stack_trace(s, half := reduce(add, parts).astype(s.type.dtype))
            same = (x for x, labels in views if labels in (("i", "j"), ("j", "i")))
            pairs = [(x, x.type.filter_variable(half)) for x in same]
            fgraph.replace_all(pairs[::-1], reason="bcast_cholesky_gradients")


class _Lower:
    """The lower factor that a `Cholesky` node gives, or the transpose of its upper one."""

    def __init__(self, output: Any) -> None:
        self.output, self.is_lower = output, output.owner.op.lower
        self.matrix = output if self.is_lower else output.T

    def at(self, row: str, column: str) -> Factor:
        return Factor(self.output, (row, column) if self.is_lower else (column, row))

    def solved(self, x: Factor, row: str) -> Factor | None:
        """Return ``y`` if ``x = solve(L.T, y)``, with its rows along the label `row`."""
        op = op_of(x.variable)
        if not isinstance(op, SolveTriangular) or op.lower or op.unit_diagonal or x.is_inverted:
            return None
        matrix, y = x.variable.owner.inputs
        is_ours = x.labels[0] == row and viewed(matrix, "ij") == self.at("j", "i")
        return viewed(y, x.labels) if is_ours else None

    def solve(self, y: Any) -> Any:
        return SolveTriangular(lower=False, b_ndim=2)(self.matrix.T, y)

    def inverse(self) -> Any:
        identity = pt.eye(Shape_i(0)(self.output), dtype=self.output.dtype)
        return CholeskySolve(lower=self.is_lower, b_ndim=2)(self.output, identity)


def _pullback(node: Apply) -> tuple[_Lower, list[Term]] | None:
    """Return the factor and the terms of its cotangent, if a node computes ``s``."""
    if not isinstance(node.op, SolveTriangular) or node.op.b_ndim != 2:
        return None
    factor, s = viewed(node.inputs[0], "ij").variable, node.outputs[0]
    dtype = s.type.dtype
    if not isinstance(op_of(factor), Cholesky) or dtype != factor.dtype or dtype[0] != "f":
        return None
    lower = _Lower(factor)
    inner = lower.solved(Factor(s, ("i", "j")), "i")
    if (triangle := inner and lower.solved(inner, "j")) is None:
        return None
    parts = terms(triangle.variable, triangle.labels)
    whole = next((term.factors for term in parts if term.weights[0]), ())
    if len(whole) != 1 or whole[0].is_inverted or not isinstance(op_of(whole[0].variable), Dot):
        return None
    on_diagonal = (whole[0].renamed(j="i"),), (whole[0].renamed(i="j"),)
    if not all(t.factors == whole or (_is_diagonal(t) and t.factors in on_diagonal) for t in parts):
        return None
    if np.sum([term.weights for term in parts], axis=0).tolist() != [1, 0.5, 0]:
        return None
    (x, y), labels = whole[0].variable.owner.inputs, whole[0].labels
    if set(labels) != {"i", "j"}:
        return None
    sides = {labels[0]: viewed(x, (labels[0], "k")), labels[1]: viewed(y, ("k", labels[1]))}
    cotangent = sides["j"].renamed(k="i")
    if sides["i"] != lower.at("k", "i"):
        return None
    return lower, terms(cotangent.variable, cotangent.labels, sums=True)


def _is_diagonal(term: Term) -> bool:
    return term.weights[0] == term.weights[2] == 0


def _views(fgraph: FunctionGraph, x: Any, labels: Labels) -> Iterator[tuple[Any, Labels]]:
    yield x, labels
    for node, _ in fgraph.clients[x]:
        if isinstance(node.op, DimShuffle):
            moved = (None if axis == "x" else labels[int(axis)] for axis in node.op.new_order)
            yield from _views(fgraph, node.outputs[0], tuple(moved))


def _is_read_symmetrically(fgraph: FunctionGraph, views: Sequence[tuple[Any, Labels]]) -> bool:
    """Whether all readers of a matrix would give the same for its symmetric part."""
    labels_of = dict(views)
    for x, labels in views:
        for node, _ in fgraph.clients[x]:
            op = node.op
            if isinstance(op, ExtractDiag):
                is_fit = op.offset == 0 and {labels[op.axis1], labels[op.axis2]} == {"i", "j"}
            elif isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Add):
                added = [Factor(None, labels_of[y]) for y in node.inputs if y in labels_of]
                is_fit = Counter(added) == Counter(y.renamed(i="j", j="i") for y in added)
            else:
                is_fit = isinstance(op, DimShuffle | Shape | Shape_i | AxisLength)
            if not is_fit:
                return False
    return True


def _closed_forms(lower: _Lower, cotangent: Sequence[Term]) -> list[Any] | None:
    """Return terms whose sum is the symmetric part of ``s``, or None if one has no closed form."""
    dtype, last = lower.output.dtype, lower.at("k", "j")
    parts: list[Any] = []
    scales: list[Any] = []
    symmetric: list[Term] = []
    for term in cotangent:
        below, weight, _ = term.weights
        constants = [x for x in term.factors if x not in term.over("i", "j")]
        varying = [x.renamed(j="i") for x in term.over("i", "j")]
        if term.is_summed != bool(term.over("k")):
            return None
        if below == 0 and not term.is_summed:
            if varying != [lower.at("i", "i")._replace(is_inverted=True)]:
                return None
            scales.append(_product(weight / 2, constants, dtype, "i", "j"))
        elif below != weight:
            return None
        elif term.over("j") == [last]:
            factors = [x.renamed(k="j") for x in term.factors if x != last]
            symmetric.append(Term((weight,) * 3, tuple(factors)))
        elif (
            part := _from_solve(lower, term, _product(weight / 2, constants, dtype, "i", "k"))
        ) is None:
            return None
        else:
            parts.append(part)
    if not _is_symmetric(symmetric):
        return None
    parts += [_product(x.weights[0] / 2, x.factors, dtype, "i", "j") for x in symmetric]
    return [*parts, reduce(add, scales) * lower.inverse()] if scales else parts


def _product(number: float, factors: Sequence[Factor], dtype: str, *labels: str) -> Any:
    start = pt.constant(np.full((1,) * len(labels), number, dtype))
    return reduce(mul, (x.along(*labels) for x in factors), start)


def _is_symmetric(parts: Sequence[Term]) -> bool:
    """Whether a sum is its own transpose, and each of its terms fills the matrix."""

    def counted(**names: str) -> Counter:
        each = (Counter(x.renamed(**names) for x in term.factors) for term in parts)
        return Counter(
            zip((term.weights for term in parts), (frozenset(x.items()) for x in each), strict=True)
        )

    factors = [x for term in parts for x in term.factors]
    is_plain = all(x.labels.count(label) < 2 for x in factors for label in "ij")
    return is_plain and all(t.over("i") for t in parts) and counted() == counted(i="j", j="i")


def _from_solve(lower: _Lower, term: Term, scale: Any) -> Any:
    """Return the closed form of ``scale * u @ z.T``, if ``L.T @ u`` scales the columns of z."""
    if len(term.over("i")) != 1 or len(term.over("j")) != 1:
        return None
    [u], [z] = term.over("i"), term.over("j")
    if u == z or z.is_inverted or "i" in z.labels or z.labels.count("j") > 1:
        return None
    if term.is_summed != ("k" in u.labels) or term.is_summed != ("k" in z.labels):
        return None
    if (multiples := _multiples(lower, u, z.renamed(j="i"))) is None:
        return None
    left, (rows, columns) = u.along("i", "k"), z.along("j", "k").type.shape
    if (columns or 0) > (rows or np.inf):  # With many columns, their product is the larger cost.
        return None
    if (ratio := sum(x.weights[0] for x in multiples)) and not any(x.factors for x in multiples):
        right, scale = left, scale / np.asarray(ratio, scale.dtype)
    else:
        right = lower.solve(z.along("j", "k"))
    return (scale * left) * right.T if columns == 1 else Dot()(scale * left, right.T)


def _multiples(lower: _Lower, u: Factor, z: Factor) -> list[Term] | None:
    """Return the terms of ``c`` if ``u = solve(L.T, c * z)``, where `c` is the same in all rows."""
    if isinstance(op_of(u.variable), CholeskySolve) and not u.is_inverted:
        # Stock merges two triangular solves when nothing lies between them.
        op = op_of(z.variable)
        is_forward = isinstance(op, SolveTriangular) and op.lower and not op.unit_diagonal
        if not (is_forward and u.variable.owner.op.lower and u.labels == z.labels):
            return None
        is_same = u.variable.owner.inputs == z.variable.owner.inputs and u.labels[0] == "i"
        is_ours = viewed(u.variable.owner.inputs[0], "ij") == lower.at("i", "j")
        return [Term()] if is_same and is_ours else None
    if (y := lower.solved(u, "i")) is None:
        return None
    parts = terms(y.variable, y.labels)
    if any(term.over("i") != [z] for term in parts):
        return None
    return [term._replace(factors=tuple(x for x in term.factors if x != z)) for term in parts]
