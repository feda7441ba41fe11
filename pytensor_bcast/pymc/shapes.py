"""Keep the shapes of random variables correct when parameters stretch, and free of draws."""

from collections.abc import Callable, Sequence

from pymc import Model
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transform_value import TransformedValueRV
from pytensor.gradient import _is_zero
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorLike, TensorVariable, extra_ops
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.gradient import stretched_inputs
from pytensor_bcast.ops.lengths import axis_length
from pytensor_bcast.rewrites.draws import MAX_NESTING, expose_lengths
from pytensor_bcast.rewrites.static import remake


def has_draws(variable: Variable, blockers: Sequence[Variable] = ()) -> bool:
    """Whether a variable depends on a random draw. The search stops at `blockers`."""
    nodes = toposort([variable], blockers=blockers)
    return any(isinstance(node.op, MeasurableOp) for node in nodes)


def from_values(model: Model, checks: Sequence[Variable]) -> list[Variable]:
    """Replace random variables by their values in checks. Drop those that still need a draw."""
    replaced = model.replace_rvs_by_values(checks) if checks else []
    return [check for check in replaced if not has_draws(check)]


def simplify_shapes(stock: Callable, shapes: Sequence[Variable]) -> tuple[Variable, ...]:
    """Run `resolve_shapes` until no length is read from a draw."""
    results = stock(shapes)
    for _ in range(MAX_NESTING):
        fgraph = FunctionGraph(outputs=list(results), clone=True, copy_inputs=False)
        if not expose_lengths(fgraph):
            break
        results = stock(fgraph.outputs)
    return tuple(results)


def mixture_rv(
    stock: Callable,
    weights: TensorVariable,
    *components: TensorVariable,
    size: TensorLike | None = None,
) -> TensorVariable:
    """Build a mixture whose size allows for its weights. Stock looks at the components alone."""
    if size is None:
        core_ndim = components[0].owner.op.ndim_supp + (len(components) == 1)
        batches = [(weights, weights.ndim - 1), *((c, c.ndim - core_ndim) for c in components)]
        of_weights, *others = (v.type.shape[: max(ndim, 0)][::-1] for v, ndim in batches)
        if any(n != 1 and m is None for b in others for n, m in zip(of_weights, b, strict=False)):
            shapes = [[axis_length(v, axis) for axis in range(ndim)] for v, ndim in batches]
            size = extra_ops.broadcast_shape(*shapes, arrays_are_shapes=True)
    return stock(weights, *components, size=size)


def partial_observed_rv(stock: Callable, rv: Variable, mask: TensorLike) -> tuple[object, ...]:
    """Broadcast a distribution's parameters before imputation indexes them with the mask."""
    node = rv.owner
    if isinstance(node.op, RandomVariable):
        rv = remake(node, stretched_inputs(node))[node.outputs.index(rv)]
    return stock(rv, mask)


def transformed_density(
    stock: Callable,
    op: TransformedValueRV,
    values: Sequence[Variable],
    *outputs: Variable,
    **kwargs: object,
) -> Variable | list[Variable]:
    """Skip Jacobian terms that are zero, which stock may misshape and later drops."""
    jacobians = (
        transform.log_jac_det(value.owner.inputs[1], *outputs[0].owner.inputs)
        for transform, value in zip(op.transforms, values, strict=True)
        if transform is not None
    )
    if all(_is_zero(jacobian) == "yes" for jacobian in jacobians):
        kwargs["use_jacobian"] = False
    return stock(op, values, *outputs, **kwargs)
