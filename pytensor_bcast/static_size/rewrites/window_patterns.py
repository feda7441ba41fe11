"""Recognise sliding windows, and the gradients of reductions over them, in a canonical graph."""

from collections.abc import Sequence
from typing import NamedTuple

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.graphs import call
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.static_size.ops.sliding_window import SlidingWindows

#: How many nodes deep a pattern may be. Without a bound, shared subgraphs cost exponential time.
_DEPTH = 8


class Window(NamedTuple):
    """A window layout: its `length` elements lie along `axis`, and `slide` indexes the windows."""

    axis: int
    slide: int
    length: int


def find_windows(
    x: Variable, axis: int, depth: int = _DEPTH
) -> tuple[TensorVariable, Window] | None:
    """If `x` holds windows along `axis`, return their base array and their layout.

    The base keeps `axis`, with length 1. Ops that commute with taking windows are applied to the
    base, so `-windows(y).T` is recognised as windows of `-y[:, None].T`.
    """
    if x.owner is None or len(x.owner.outputs) > 1 or depth == 0:
        return None
    op, inputs = x.owner.op, x.owner.inputs
    if isinstance(op, SlidingWindows):
        slide = inputs[0].type.ndim + op.axis
        if axis == x.type.ndim - 1 and op.window > 0:
            return pt.shape_padright(inputs[0]), Window(axis, slide, op.window)
        if axis not in (slide, x.type.ndim - 1) and (
            found := find_windows(inputs[0], axis, depth - 1)
        ):
            return op(found[0]), found[1]
    elif isinstance(op, DimShuffle):
        order, source = list(op.new_order), op.new_order[axis]
        found = None if source == "x" else find_windows(inputs[0], source, depth - 1)
        if found and found[1].slide in order:
            return call(op, found[0]), Window(axis, order.index(found[1].slide), found[1].length)
    elif isinstance(op, Checked | Resize):
        found = find_windows(inputs[0], axis, depth - 1)
        if found and not {axis, found[1].slide} & set(getattr(op, "axes", ())):
            return call(op, found[0], *inputs[1:]), found[1]
    elif isinstance(op, Elemwise):
        return _in_elemwise(x, axis, depth)
    return None


def _in_elemwise(x: Variable, axis: int, depth: int) -> tuple[TensorVariable, Window] | None:
    bases, windows = {}, set()
    for operand in dict.fromkeys(x.owner.inputs):
        if not operand.type.broadcastable[axis]:
            if not (found := find_windows(operand, axis, depth - 1)):
                return None
            bases[operand] = found[0]
            windows.add(found[1])
    if len(windows) != 1:
        return None
    [window] = windows
    # Windows must not be stretched, and any other operand must be the same for every window.
    for operand in x.owner.inputs:
        expected = x.type.broadcastable[window.slide] if operand in bases else True
        if operand.type.broadcastable[window.slide] != expected:
            return None
    return x.owner.op(*(bases.get(v, v) for v in x.owner.inputs)), window


class Term(NamedTuple):
    """The product `weight * windows(scale) * eq(peaks, windows(base))`; None is a factor of 1.

    `weight` and `peaks` are the same for all elements of a window.
    """

    weight: TensorVariable | None = None
    scale: TensorVariable | None = None
    peaks: TensorVariable | None = None
    base: TensorVariable | None = None


def _times(a: TensorVariable | None, b: TensorVariable | None) -> TensorVariable | None:
    return b if a is None else a if b is None else a * b


class TermFinder:
    """Decomposes the cotangent of sliding windows into a sum of `Term`s."""

    def __init__(self, cotangent: Variable, windows: Sequence[Window]) -> None:
        self.type = cotangent.type
        self.windows = windows

    def is_uniform(self, x: Variable) -> bool:
        """Whether `x` is the same for all elements of a window."""
        return all(x.type.broadcastable[window.axis] for window in self.windows)

    def base_of(self, x: TensorVariable) -> TensorVariable | None:
        """Return the base of `x`, if `x` holds windows with the same layout as the cotangent."""
        if any(
            x.type.broadcastable[w.slide] > self.type.broadcastable[w.slide] for w in self.windows
        ):
            return None
        for window in self.windows:
            found = find_windows(x, window.axis)
            if found is None or found[1] != window:
                return None
            x = found[0]
        return x

    def terms(self, x: TensorVariable, depth: int = _DEPTH) -> list[Term] | None:
        """Return terms whose sum broadcasts to `x`, or None if there are none."""
        dtype = self.type.dtype
        if self.is_uniform(x):
            return [Term(weight=pt.cast(x, dtype))]
        if (base := self.base_of(x)) is not None:
            return [Term(scale=base.astype(dtype))]
        if x.owner is None or depth == 0:
            return None
        op, inputs = x.owner.op, x.owner.inputs
        if isinstance(op, Elemwise):
            return self._elemwise_terms(x, depth - 1)
        if not isinstance(op, Alloc | BroadcastTo | Checked):
            return None
        terms = self.terms(pt.atleast_Nd(inputs[0], n=x.type.ndim), depth - 1)
        if terms and isinstance(op, Checked):
            first = terms[0]
            return [first._replace(weight=call(op, self._weight(first), *inputs[1:])), *terms[1:]]
        if terms and isinstance(op, BroadcastTo):
            return self._stretch(terms, dict(zip(op.axes, inputs[1:], strict=True)))
        return terms

    def _stretch(self, terms: list[Term], lengths: dict[int, Variable]) -> list[Term] | None:
        """Apply a `BroadcastTo` to each factor, since an explicit graph broadcasts no other way."""
        if any(window.slide in lengths for window in self.windows) and any(
            term.scale is not None or term.base is not None for term in terms
        ):
            return None
        for window in self.windows:
            lengths.pop(window.axis, None)
        if not lengths:
            return terms
        op = BroadcastTo(lengths)
        return [
            Term(*(None if x is None else call(op, x, *lengths.values()) for x in term))
            for term in terms
        ]

    def _weight(self, term: Term) -> TensorVariable:
        if term.weight is not None:
            return term.weight
        return pt.ones((1,) * self.type.ndim, dtype=self.type.dtype)

    def _elemwise_terms(self, x: TensorVariable, depth: int) -> list[Term] | None:
        op, inputs = x.owner.op.scalar_op, x.owner.inputs
        if isinstance(op, ps.EQ):
            for peaks, windows in (inputs, inputs[::-1]):
                if self.is_uniform(peaks) and (base := self.base_of(windows)) is not None:
                    return [Term(peaks=peaks, base=base)]
            return None
        # Boolean and integer arithmetic saturates or wraps, so it cannot be split into terms.
        if x.type.numpy_dtype.kind not in "fc":
            return None
        if isinstance(op, ps.Second | ps.Cast):
            return self.terms(inputs[-1], depth)
        if not isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Mul | ps.TrueDiv):
            return None
        parts = []
        for operand in inputs:
            if (part := self.terms(operand, depth)) is None:
                return None
            parts.append(part)
        if isinstance(op, ps.Sub | ps.Neg):
            parts[-1] = [term._replace(weight=-self._weight(term)) for term in parts[-1]]
        if isinstance(op, ps.Add | ps.Sub | ps.Neg):
            return [term for part in parts for term in part]
        # Expanding `(a - b) * c` into `a * c - b * c` could lose precision.
        if any(len(part) > 1 for part in parts):
            return None
        factors = [part[0] for part in parts]
        if isinstance(op, ps.Mul):
            return self._product(factors)
        top, bottom = factors
        if bottom.scale is not None or bottom.base is not None:
            return None
        return [top._replace(weight=self._weight(top) / bottom.weight)]

    def _product(self, factors: Sequence[Term]) -> list[Term] | None:
        matches = [factor for factor in factors if factor.base is not None]
        if len(matches) > 1:
            return None
        weight = scale = None
        for factor in factors:
            weight, scale = _times(weight, factor.weight), _times(scale, factor.scale)
        return [(matches[0] if matches else Term())._replace(weight=weight, scale=scale)]
