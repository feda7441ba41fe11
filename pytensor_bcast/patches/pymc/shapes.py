"""Shapes of random variables: right when parameters stretch, and known without a draw."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pymc.exceptions import NotConstantValueError
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors, applys_between
from pytensor.tensor import extra_ops
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Shape

from pytensor_bcast import compat
from pytensor_bcast.ops.lengths import AxisLength, axis_length
from pytensor_bcast.patches.gradients import stretched_inputs
from pytensor_bcast.rewrites.static import remake

#: Shape inference through an inner graph brings out its lengths, which may read further draws.
#: This bounds how deeply distributions may be nested for all of those to be resolved.
MAX_NESTING = 8


def has_draws(variable: Variable, blockers: Sequence[Variable] = ()) -> bool:
    return any(
        v.owner is not None and isinstance(v.owner.op, MeasurableOp) and v not in blockers
        for v in ancestors([variable], blockers)
    )


def _reads_of_draws(nodes: Iterable[Apply], blockers: Sequence[Variable] = ()) -> list[Apply]:
    return [n for n in nodes if isinstance(n.op, AxisLength) and has_draws(n.inputs[0], blockers)]


def expose_lengths(fgraph: FunctionGraph, blockers: Sequence[Variable] = ()) -> bool:
    """``AxisLength(draw)`` becomes ``draw.shape[axis]``, which needs no draw. Say if any did."""
    reads = _reads_of_draws(fgraph.toposort(), blockers)
    for node in reads:
        length = Shape()(node.inputs[0])[node.op.axis]
        fgraph.replace(node.outputs[0], length, reason="bcast_expose_lengths")
    return bool(reads)


def without_draws(length: Variable, blockers: Sequence[Variable] = ()) -> Variable:
    """Express a length by the sizes and parameters of the random variables behind it."""
    stand_ins = [variable.type() for variable in blockers]
    copy = compat.clone_graph(blockers, [length], stand_ins)
    fgraph = FunctionGraph(outputs=copy, clone=False, features=[ShapeFeature()])
    for round_ in range(MAX_NESTING):
        if expose_lengths(fgraph) or not round_:
            infer_shape_db.default_query.rewrite(fgraph)
    return compat.clone_graph(stand_ins, fgraph.outputs, blockers)[0]


def simplify_shapes(stock: Callable, shapes: Any) -> tuple[Any, ...]:
    """Run `constant_fold` or `resolve_shapes` until no length is read from a draw."""
    results = list(stock(shapes))
    for _ in range(MAX_NESTING):
        unfolded = {i: x for i, x in enumerate(results) if isinstance(x, Variable)}
        if not _reads_of_draws(applys_between([], unfolded.values())):
            break
        fgraph = FunctionGraph(outputs=list(unfolded.values()), clone=True, copy_inputs=False)
        expose_lengths(fgraph)
        for i, result in zip(unfolded, stock(fgraph.outputs), strict=True):
            results[i] = result
    return tuple(results)


def constant_fold(stock: Callable, xs: Any, raise_not_constant: bool = True) -> tuple[Any, ...]:
    results = simplify_shapes(partial(stock, raise_not_constant=False), xs)
    if raise_not_constant and any(isinstance(x, Variable) for x in results):
        raise NotConstantValueError
    return results


def mixture_rv(stock: Callable, weights: Variable, *components: Variable, size: Any = None) -> Any:
    """Stock takes a mixture's size from its components, though they may stretch to its weights."""
    if size is None:
        core_ndim = components[0].owner.op.ndim_supp + (len(components) == 1)
        batches = [(weights, weights.ndim - 1), *((c, c.ndim - core_ndim) for c in components)]
        of_weights, *others = (v.type.shape[: max(ndim, 0)][::-1] for v, ndim in batches)
        if any(n != 1 and m is None for b in others for n, m in zip(of_weights, b, strict=False)):
            shapes = [[axis_length(v, axis) for axis in range(ndim)] for v, ndim in batches]
            size = extra_ops.broadcast_shape(*shapes, arrays_are_shapes=True)
    return stock(weights, *components, size=size)


def partial_observed_rv(stock: Callable, rv: Variable, mask: Any) -> Any:
    """Imputation indexes the parameters with the mask, so they must be whole."""
    node = rv.owner
    if isinstance(node.op, RandomVariable):
        rv = remake(node, stretched_inputs(node))[rv.index]
    return stock(rv, mask)
