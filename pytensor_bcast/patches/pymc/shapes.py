"""Shapes of random variables: right when parameters stretch, and known without a draw."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pymc import pytensorf
from pymc.distributions import distribution, mixture
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import applys_between, toposort
from pytensor.tensor import extra_ops
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.rewriting.shape import ShapeFeature

from pytensor_bcast.ops.lengths import AxisLength, axis_length
from pytensor_bcast.patches.base import Patches
from pytensor_bcast.patches.gradients import stretched_inputs
from pytensor_bcast.rewrites.proofs import lift_lengths
from pytensor_bcast.rewrites.static import remake


def _lifted(shapes: Sequence[Variable]) -> list[Variable]:
    """Return a copy in which shape inference can see through every length."""
    if not any(isinstance(node.op, AxisLength) for node in applys_between([], shapes)):
        return list(shapes)
    fgraph = FunctionGraph(outputs=list(shapes), clone=True, copy_inputs=False)
    lift_lengths(fgraph)
    return fgraph.outputs


def without_draws(length: Variable, blockers: Sequence[Variable] = ()) -> Variable:
    """Express a length by the sizes and parameters of the random variables behind it."""
    stand_ins = [variable.type() for variable in blockers]
    copy = _on_inputs(length, blockers, stand_ins)
    fgraph = FunctionGraph(outputs=[copy], clone=False)
    lift_lengths(fgraph)
    fgraph.attach_feature(ShapeFeature())
    infer_shape_db.default_query.rewrite(fgraph)
    return _on_inputs(fgraph.outputs[0], stand_ins, blockers)


def _on_inputs(output: Variable, old: Sequence[Variable], new: Sequence[Variable]) -> Variable:
    copies = dict(zip(old, new, strict=True))
    for node in toposort([output], blockers=old):
        twin = node.clone_with_new_inputs([copies.get(v, v) for v in node.inputs])
        copies.update(zip(node.outputs, twin.outputs, strict=True))
    return copies.get(output, output)


def _resolve_shapes(stock: Callable, shapes: Sequence[Variable]) -> tuple[Variable, ...]:
    return stock(_lifted(list(shapes)))


def _mixture_rv(stock: Callable, weights: Variable, *components: Variable, size: Any = None) -> Any:
    """Stock takes a mixture's size from its components, though they may stretch to its weights."""
    if size is None:
        core_ndim = components[0].owner.op.ndim_supp + (len(components) == 1)
        batches = [(weights, weights.ndim - 1), *((c, c.ndim - core_ndim) for c in components)]
        of_weights, *others = (v.type.shape[: max(ndim, 0)][::-1] for v, ndim in batches)
        if any(n != 1 and m is None for b in others for n, m in zip(of_weights, b, strict=False)):
            shapes = [[axis_length(v, axis) for axis in range(ndim)] for v, ndim in batches]
            size = extra_ops.broadcast_shape(*shapes, arrays_are_shapes=True)
    return stock(weights, *components, size=size)


def _partial_observed_rv(stock: Callable, rv: Variable, mask: Any) -> Any:
    """Imputation indexes the parameters with the mask, so they must be whole."""
    node = rv.owner
    if isinstance(node.op, RandomVariable):
        rv = remake(node, stretched_inputs(node))[rv.index]
    return stock(rv, mask)


def apply(patches: Patches) -> None:
    patches.function(distribution.create_partial_observed_rv, _partial_observed_rv)
    for cls in (mixture.Mixture, mixture._Hurdle):
        patches.set(cls, "rv_op", staticmethod(partial(_mixture_rv, cls.rv_op)))
    if hasattr(pytensorf, "resolve_shapes"):
        patches.function(pytensorf.resolve_shapes, _resolve_shapes)
