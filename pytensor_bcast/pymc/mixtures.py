"""Refuse to stretch one mixture weight over several components, in a density and in a draw."""

from collections.abc import Callable, Sequence
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from pytensor_bcast.graphs import op_of, substitute
from pytensor_bcast.ops.broadcast import SumToShape
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import as_length, axis_length
from pytensor_bcast.pymc.parameter_checks import weight_checks
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.rewrites.draws import without_draws


def _mixture_checks(weights: Variable, *components: Variable, ndim_supp: int) -> list[Variable]:
    count = as_length(len(components))
    if len(components) == 1:
        count = axis_length(components[0], -ndim_supp - 1)
    return weight_checks(weights, count, "mixture weight", "components")


def density(
    stock: Callable, op: SymbolicRandomVariable, value: object, *inputs: Variable, **kwargs: object
) -> Variable:
    """Return a mixture's log-density or log-CDF, checked for one weight per component."""
    checks = without_draws(_mixture_checks(*inputs[1:], ndim_supp=op.ndim_supp))
    return checked(stock(op, value, *inputs, **kwargs), (c for c in checks if not has_draws(c)))


def _with_pooled_weights(
    outputs: list[Variable], inputs: Sequence[Variable], ndim_supp: int
) -> list[Variable]:
    """Add up a mixture's weights if one component stretches to them all, as in its density."""
    _, weights, components = inputs
    if components.type.shape[-ndim_supp - 1] not in (1, None):
        return outputs
    count = axis_length(components, -ndim_supp - 1)
    pooled = SumToShape([weights.type.ndim - 1])(weights, count)
    return substitute(outputs, {v: v for v in inputs} | {weights: pooled})


def mixture_op(stock: Callable, op: Op, *args: object, **kwargs: Any) -> None:
    """Build a mixture's Op with a check in its draw, which would broadcast the weights."""
    if {"inputs", "outputs"} <= kwargs.keys():
        (_, weights, *components), (rng, draw) = kwargs["inputs"], kwargs["outputs"]
        ndim_supp = getattr(op_of(components[0]), "ndim_supp", None)
        if ndim_supp is not None:
            checks = _mixture_checks(weights, *components, ndim_supp=ndim_supp)
            if len(components) == 1 and weights.type.ndim and weights.type.shape[-1] != 1:
                rng, draw = _with_pooled_weights([rng, draw], kwargs["inputs"], ndim_supp)
            kwargs["outputs"] = [rng, checked(draw, checks)]
    stock(op, *args, **kwargs)
