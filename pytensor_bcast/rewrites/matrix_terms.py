"""Read a square matrix's graph as a sum of products in index notation.

Each axis has a label: "i" for the row, "j" for the column, "k" for an index that is summed over,
and None for an axis of static length 1. Transposes and broadcasts then vanish, so one matrix reads
the same however stock has rewritten it.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.basic import Alloc, AllocDiag, ARange, ExtractDiag
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.graphs import op_of
from pytensor_bcast.indexing import Indexing

Labels = tuple[str | None, ...]
#: A number for each part of a matrix: below the diagonal, on it, and above it.
Weights = tuple[float, ...]

#: A larger sum or a deeper graph is left as one factor.
_MOST_TERMS, _DEEPEST = 8, 10


class Factor(NamedTuple):
    variable: Any
    labels: Labels
    is_inverted: bool = False

    def renamed(self, **names: str) -> "Factor":
        return self._replace(labels=tuple(names.get(x or "", x) for x in self.labels))

    def along(self, *labels: str) -> Any:
        """Return the factor as a variable with one axis for each label."""
        x = self.variable.dimshuffle(
            [self.labels.index(n) if n in self.labels else "x" for n in labels]
        )
        return 1 / x if self.is_inverted else x


class Term(NamedTuple):
    weights: Weights = (1, 1, 1)
    factors: tuple[Factor, ...] = ()
    is_summed: bool = False

    def times(self, other: "Term") -> "Term":
        weights = tuple(x * y for x, y in zip(self.weights, other.weights, strict=True))
        return Term(weights, self.factors + other.factors, self.is_summed or other.is_summed)

    def over(self, *labels: str) -> list[Factor]:
        """Return the factors that depend on any of some indices."""
        return [x for x in self.factors if not set(labels).isdisjoint(x.labels)]


_MINUS, _DIAGONAL = Term((-1, -1, -1)), Term((0, 1, 0))


def viewed(x: Any, labels: Sequence[str | None]) -> Factor:
    """Return what a variable is a view of."""
    labels = [None if n == 1 else label for n, label in zip(x.type.shape, labels, strict=True)]
    op = op_of(x)
    if isinstance(op, DimShuffle):
        source = dict(zip(op.new_order, labels, strict=True))
        return viewed(x.owner.inputs[0], list(map(source.get, range(x.owner.inputs[0].ndim))))
    return (
        viewed(x.owner.inputs[0], labels)
        if isinstance(op, SpecifyShape)
        else Factor(x, tuple(labels))
    )


def terms(x: Any, labels: Sequence[str | None], sums: bool = False, depth: int = 0) -> list[Term]:
    """Expand a variable. If `sums`, one level of matrix products and sums is expanded too.

    A matrix that is written into the corner of another is read as if it filled it, so the caller
    must know that its factors have the whole length. One that has no such factors is not expanded.
    """
    whole = viewed(x, labels)
    if (weights := _weights(whole)) is not None:
        return [Term(weights)] if any(weights) else []
    is_wanted = whole.variable.owner and whole.variable.dtype[0] == "f" and depth < _DEEPEST
    is_wanted = is_wanted and not {"i", "j"}.isdisjoint(whole.labels)
    found = _expanded(whole, sums, depth + 1) if is_wanted else None
    if found is None or len(found) > _MOST_TERMS:
        return [Term(factors=(whole,))]
    return [term for term in found if any(term.weights)]


def _expanded(whole: Factor, sums: bool, depth: int) -> list[Term] | None:
    node, labels = whole.variable.owner, whole.labels
    op, first = node.op, node.inputs[0]
    is_matrix = sorted(filter(None, labels)) == ["i", "j"]

    def part(x: Variable, own: Sequence[str | None] = labels, sums: bool = sums) -> list[Term]:
        return terms(x, own[len(own) - x.type.ndim :], sums, depth)

    if isinstance(op, Elemwise):
        return _arithmetic(op.scalar_op, [*map(part, node.inputs)])
    if isinstance(op, Alloc):
        return part(first)
    if isinstance(op, ExtractDiag) and op.offset == 0:
        rest = iter(labels)
        own = [labels[-1] if a in (op.axis1, op.axis2) else next(rest) for a in range(first.ndim)]
        return [Term(factors=(viewed(first, own),))]
    if isinstance(op, AllocDiag) and is_matrix and op.offset == 0 and first.ndim == 1:
        return [*map(_DIAGONAL.times, part(first, ["i"]))]
    if isinstance(op, compat.INDEX_WRITES) and is_matrix and None not in labels[-2:]:
        indexing, before = Indexing.of(node), part(first)
        if (indexing.sets and before) or (keys := _keys(indexing)) is None:
            return None
        if all(isinstance(key, slice) and _is_from_start(key) for key in keys):
            written = part(indexing.value)
            return before + written if all(map(_has_both_lengths, written)) else None
        is_whole = len(keys) == first.ndim and all(key == slice(None) for key in keys[:-2])
        if is_whole and all(map(_counts, keys[-2:])) and indexing.value.ndim < first.ndim:
            written = [*map(_DIAGONAL.times, part(indexing.value, [*labels[:-2], "i"]))]
            return before + written if all(map(_has_both_lengths, written)) else None
        return None
    if sums and isinstance(op, Dot) and all(x.ndim == 2 for x in node.inputs):
        sides = [
            part(first, [labels[0], "k"], False),
            part(node.inputs[1], ["k", labels[1]], False),
        ]
        return _product([[Term(is_summed=first.type.shape[1] != 1)], *sides])
    if sums and isinstance(op, Sum) and op.axis is not None and len(op.axis) == 1:
        own = [*labels[: op.axis[0]], "k", *labels[op.axis[0] :]]
        return _product(
            [[Term(is_summed=first.type.shape[op.axis[0]] != 1)], part(first, own, False)]
        )
    return None


def _has_both_lengths(term: Term) -> bool:
    if term.weights[0] == term.weights[2] == 0:
        return bool(term.over("i", "j"))
    return bool(term.over("i") and term.over("j"))


def _arithmetic(op: Any, parts: list[list[Term]]) -> list[Term] | None:
    if isinstance(op, ps.Add):
        return [term for part in parts for term in part]
    if isinstance(op, ps.Sub):
        return [*parts[0], *map(_MINUS.times, parts[1])]
    if isinstance(op, ps.Mul | ps.Neg):
        return _product([*parts, [_MINUS if isinstance(op, ps.Neg) else Term()]])
    if isinstance(op, ps.TrueDiv | ps.Reciprocal) and len(parts[-1]) == 1:
        weights, factors, is_summed = parts[-1][0]
        if all(weights) and not is_summed:
            inverted = (x._replace(is_inverted=not x.is_inverted) for x in factors)
            return _product([*parts[:-1], [Term(tuple(1 / w for w in weights), tuple(inverted))]])
    return None


def _product(parts: Sequence[list[Term]]) -> list[Term] | None:
    """Multiply out, unless that is large, or two sums would share their index."""
    if np.prod(list(map(len, parts))) > _MOST_TERMS:
        return None
    if sum(any(term.is_summed for term in part) for part in parts) > 1:
        return None
    return reduce(lambda xs, ys: [x.times(y) for x in xs for y in ys], parts)


def _keys(indexing: Indexing) -> tuple[Any, ...] | None:
    try:
        return indexing.keys
    except NotImplementedError:
        return None


def _number(x: Any) -> Any:
    """Return the value of a constant scalar, and None for any other variable."""
    return x.data.item() if isinstance(x, Constant) and np.ndim(x.data) == 0 else None


def _is_from_start(key: slice) -> bool:
    return key.step is None and (key.start is None or _number(key.start) == 0)


def _start(x: Any) -> int | None:
    """Return the first of some consecutive integers, if that is what a variable holds."""
    if isinstance(x, Constant) and x.type.dtype[0] in "iu" and x.data.size:
        return int(x.data.flat[0]) if (np.diff(x.data.ravel().astype("int64")) == 1).all() else None
    is_range = isinstance(x, Variable) and isinstance(op_of(x), ARange) and x.type.dtype[0] == "i"
    return _number(x.owner.inputs[0]) if is_range and _number(x.owner.inputs[2]) == 1 else None


def _counts(key: Any) -> bool:
    return _start(key) == 0 and key.ndim == 1 and key.type.shape != (1,)


def _weights(x: Factor) -> Weights | None:
    """Return the weights of a finite constant or a mask, if each part holds one number."""
    variable, axes = x.variable, [label for label in x.labels if label]
    if isinstance(variable, Constant):
        data = np.asarray(variable.data).squeeze()
        if data.dtype.kind == "c" or not data.size:
            return None
        parts = [data] * 3
        if sorted(axes) == ["i", "j"]:
            data = data if axes[0] == "i" else data.T
            below, above = (
                np.tril(np.ones_like(data, bool), -1),
                np.triu(np.ones_like(data, bool), 1),
            )
            parts = [data[below], data.diagonal(), data[above]]
        is_flat = all(np.isfinite(p.flat[0]) and (p == p.flat[0]).all() for p in parts)
        return tuple(float(p.flat[0]) for p in parts) if is_flat else None
    if not isinstance(op := op_of(variable), Elemwise) or sorted(axes) != ["i", "j"]:
        return None
    operands = [viewed(each, x.labels) for each in variable.owner.inputs]
    if isinstance(op.scalar_op, ps.Cast) and operands[0].variable.dtype == "bool":
        return _weights(operands[0])
    if isinstance(op.scalar_op, ps.GE):
        starts = {tuple(filter(None, each.labels)): _start(each.variable) for each in operands}
        if starts.keys() == {("i",), ("j",)} and None not in starts.values():
            (first, left), (_, right) = starts.items()
            if (lag := right - left) in (0, 1):  # type: ignore[operator]
                return (1, 1 - lag, 0)[:: 1 if first == ("i",) else -1]
    return None
