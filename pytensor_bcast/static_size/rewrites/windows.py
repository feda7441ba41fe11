"""Turn reductions over sliding windows, and their gradients, into Ops that build no windows."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, copy_stack_trace, node_rewriter, out2in
from pytensor.tensor import TensorVariable
from pytensor.tensor.math import Max, Sum

from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.static_size.ops.batched import BatchedOp, symbolic_shape
from pytensor_bcast.static_size.ops.sliding_window import AddWindows, SlidingWindows
from pytensor_bcast.static_size.ops.window_reduce import MatchedWindowSum, WindowMax, WindowSum
from pytensor_bcast.static_size.rewrites.window_patterns import (
    Term,
    TermFinder,
    Window,
    find_windows,
)


def _along(op: BatchedOp, axes: Sequence[int], *operands: TensorVariable) -> TensorVariable:
    """Apply an Op that works on the last axes to `axes`."""
    last = tuple(range(-len(axes), 0))
    return pt.moveaxis(op(*(pt.moveaxis(x, axes, last) for x in operands)), last, axes)


def _replacing(node: Apply, result: TensorVariable) -> list[Variable]:
    [old] = node.outputs
    result = result.astype(old.type.dtype)
    copy_stack_trace(old, result)
    return [result]


@node_rewriter([Sum, Max])
def reduce_without_windows(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """`sum(SlidingWindows(x), -1)` -> `WindowSum(x)`, and likewise for `max`.

    Canonicalisation has written `mean` with `Sum`, and `min` with `Max`. Reduced axes that are not
    window axes get an ordinary reduction afterwards.
    """
    x, is_sum = pt.as_tensor_variable(node.inputs[0]), isinstance(node.op, Sum)
    dtype = node.op.acc_dtype if is_sum else x.type.dtype
    if dtype == "bool" if is_sum else dtype.startswith("complex"):
        return None
    axes = range(x.type.ndim) if node.op.axis is None else node.op.axis
    windows: list[Window] = []
    for axis in sorted(axes, reverse=True):
        if all(axis != window.slide for window in windows) and (found := find_windows(x, axis)):
            x = found[0]
            windows.append(found[1])
    if not windows:
        return None

    x = x.astype(dtype).squeeze([window.axis for window in windows])
    kept = [
        axis for axis in range(node.inputs[0].type.ndim) if all(axis != w.axis for w in windows)
    ]
    for window in windows:
        op = WindowSum(window.length, spread=False) if is_sum else WindowMax(window.length)
        x = _along(op, [kept.index(window.slide)], x)
    if others := [kept.index(axis) for axis in axes if axis in kept]:
        x = x.sum(others) if is_sum else node.op.clone(axis=others)(x)
    return _replacing(node, x)


def _spread(term: Term, windows: Sequence[Window], cotangent: TensorVariable) -> TensorVariable:
    """Return the overlap-add of one term of a cotangent."""
    axes, slides, lengths = zip(*windows, strict=True)
    shape = [cotangent.type.shape[i] or cotangent.shape[i] for i in range(min(axes))]
    weight = pt.ones((), cotangent.type.dtype) if term.weight is None else term.weight.squeeze(axes)
    total = pt.as_tensor_variable(pt.alloc(weight, *shape))
    if term.base is None or term.peaks is None:
        for slide, length in zip(slides, lengths, strict=True):
            total = _along(WindowSum(length, spread=True), [slide], total)
    else:
        base = term.base.squeeze(axes)
        peaks = pt.as_tensor_variable(pt.alloc(term.peaks.squeeze(axes), *shape))
        total = _along(MatchedWindowSum(lengths, spread=True), slides, total, base, peaks)
    return total if term.scale is None else total * term.scale.squeeze(axes)


@node_rewriter([AddWindows])
def spread_without_windows(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """`AddWindows(alloc(g[..., None], ...))` -> `WindowSum{spread}(g)`: the gradient of a sum.

    `AddWindows(eq(peaks[..., None], SlidingWindows(x)) * g[..., None])`, the gradient of a
    maximum, becomes `MatchedWindowSum(g, x, peaks)`. Windows on several axes are taken together.
    """
    cotangent, ndim = pt.as_tensor_variable(node.outputs[0]), node.outputs[0].type.ndim
    windows: list[Window] = []
    while cotangent.owner and isinstance(op := cotangent.owner.op, AddWindows):
        slide = cotangent.type.ndim + op.axis
        if op.window == 0 or slide >= ndim or any(slide == window.slide for window in windows):
            break
        windows.append(Window(cotangent.type.ndim, slide, op.window))
        cotangent = cotangent.owner.inputs[0]
    if not windows or not (terms := TermFinder(cotangent, windows).terms(cotangent)):
        return None
    first, *rest = (_spread(term, windows, cotangent) for term in terms)
    return _replacing(node, sum(rest, first))


@node_rewriter([AxisLength])
def measure_without_windows(fgraph: FunctionGraph, node: Apply) -> list[Variable] | None:
    """Compute a length of `SlidingWindows(x)` from `x`. On JAX, shape inference does not."""
    source = node.inputs[0].owner
    if source is None or not isinstance(source.op, SlidingWindows):
        return None
    [shape] = source.op.output_shapes(source, [symbolic_shape(source.inputs[0])])
    return [shape[node.op.axis]]


class WindowRewriter(GraphRewriter):
    """Runs the rewrites above. A graph without windows costs only one pass over its Ops."""

    def __init__(self) -> None:
        self.walker = out2in(
            reduce_without_windows, spread_without_windows, measure_without_windows
        )

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        self.walker.add_requirements(fgraph)

    def apply(self, fgraph: FunctionGraph) -> None:
        if any(isinstance(node.op, SlidingWindows | AddWindows) for node in fgraph.apply_nodes):
            self.walker.apply(fgraph)


# After stabilisation, which must match `log(sum(exp(windows)))` first. Before specialisation, which
# replaces the remaining uses of the windows' shapes by inferred ones, and obscures the patterns.
optdb.register("windowed_reductions", WindowRewriter(), "fast_run", position=1.7)
