"""Refuse to stretch a parameter that holds one weight per component or category.

One weight stretched over three would give a density that does not integrate to 1.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from pytensor_bcast.analysis import describe
from pytensor_bcast.graphs import op_of, substitute
from pytensor_bcast.ops.broadcast import SumToShape
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import as_length, axis_length, literal
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import UNNAMED, unstretched
from pytensor_bcast.rewrites.draws import without_draws


def _one_each(weights: Variable, count: Variable, noun: str, parts: str) -> list[Variable]:
    """Return a check that one weight does not stand for `count`, unless the type rules it out."""
    if not weights.type.ndim or weights.type.shape[-1] is not None:
        return []
    axis = weights.type.ndim - 1
    message = (
        f"The {noun}s `{literal(describe.operand_name(weights))}` of {UNNAMED} have length {{0}} "
        f"on axis {axis}, but there are {{1}} {parts}. They are never stretched, since the density "
        f"would not integrate to 1. Give one {noun} for each of the {parts}."
    )
    return unstretched(message, axis_length(weights, axis), count)


def _mixture_checks(weights: Variable, *components: Variable, ndim_supp: int) -> list[Variable]:
    count = as_length(len(components))
    if len(components) == 1:
        count = axis_length(components[0], -ndim_supp - 1)
    return _one_each(weights, count, "mixture weight", "components")


def mixture_density(
    stock: Callable, op: SymbolicRandomVariable, value: object, *inputs: Variable, **kwargs: object
) -> Variable:
    """Return a mixture's log-density or log-CDF, checked for one weight per component."""
    checks = _mixture_checks(*inputs[1:], ndim_supp=op.ndim_supp)
    checks = without_draws(checks)
    density = stock(op, value, *inputs, **kwargs)
    return checked(density, (check for check in checks if not has_draws(check)))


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


def categories_density(
    position: int,
    noun: str,
    stock: Callable,
    op: Op,
    values: Sequence[Variable],
    *inputs: Variable,
    **kwargs: object,
) -> Variable:
    """Return a log-density, checked for one entry per category in the input at `position`."""
    density = stock(op, values, *inputs, **kwargs)
    if not values[0].type.ndim:
        return density
    count = axis_length(values[0], -1)
    return checked(density, _one_each(inputs[position], count, noun, "categories"))
