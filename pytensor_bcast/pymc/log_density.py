"""The replacements for PyMC's log-density functions. Each adds the checks that apply to it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pymc import Model
from pymc.distributions.mixture import MixtureRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op

from pytensor_bcast import state
from pytensor_bcast.analysis.origins import Origin, label_graph
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc import mixtures, parameter_checks, potentials, reuse, stretched_draws
from pytensor_bcast.pymc.container_checks import with_container_checks
from pytensor_bcast.pymc.early_errors import INHERITED
from pytensor_bcast.pymc.error_context import listing_faults
from pytensor_bcast.pymc.model_registry import recorded_line
from pytensor_bcast.pymc.value_checks import SCALED, with_value_checks


def op_density(
    stock: Callable, op: Op, values: Sequence[Variable], *inputs: Variable, **kwargs: object
) -> Variable | Sequence[Variable]:
    """Return one distribution's log-density, which raises if a matrix or weights stretch.

    That of a minibatch also raises if the value, which sets its scaling, stretches.
    """
    if isinstance(op, MixtureRV):
        return mixtures.density(stock, op, values, *inputs, **kwargs)
    density = stock(op, values, *inputs, **kwargs)
    if isinstance(op, MinibatchRandomVariable):
        return with_value_checks([density], values, [SCALED])[0]
    return checked(density, parameter_checks.density_checks(op, values, inputs))


def density(
    stock: Callable, rv: Variable, value: object, *args: object, **kwargs: object
) -> Variable:
    """Return `logp`, `logcdf` or `logccdf`, checked for draws that stretch. Tags the value."""
    result = stretched_draws.checked_density(stock, rv, value, *args, **kwargs)
    potentials.tag_value(result, value, rv.owner.inputs if rv.owner else ())
    return result


def conditional_logp(
    stock: Callable, rv_values: Mapping[Variable, Variable], *args: object, **kwargs: object
) -> dict[Variable, Variable]:
    """Return log-density terms that raise if a draw stretches, or a named dim has two lengths."""
    terms = stock(rv_values, *args, **kwargs)
    if state.switches.accelerate:  # For `explain`.
        for rv, value in rv_values.items():
            if rv.name is not None and value in terms:
                label_graph([terms[value]], Origin(rv.name, recorded_line(rv)))
    transforms = getattr(kwargs.get("extra_rewrites"), "values_to_transforms", {})
    stretched_draws.add_checks(terms, rv_values, transforms)
    if "pymc.dims" in sys.modules:
        from pytensor_bcast.pymc import named_dims  # Importing xtensor may warn.

        named_dims.add_checks(terms, rv_values)
    return terms


def _with_model_checks(
    model: Model, factors: Sequence[Variable], terms: Sequence[Variable]
) -> list[Variable]:
    """Add the checks that need the model's dims to some variables' terms, or to their one sum."""
    factors = [model.values_to_rvs.get(factor, factor) for factor in factors]
    inherited = getattr(model, INHERITED, {})
    for factor in factors:
        if factor.name in inherited:  # The error that it had before the model was frozen.
            raise BroadcastError(inherited[factor.name])
    found = potentials.potential_checks(model, [v for v in factors if v in model.potentials])
    for rv in set(model.free_RVs).intersection(factors):
        found[rv] = parameter_checks.dim_checks(model, rv)
    checks = [found.get(factor, []) for factor in factors]
    if len(terms) == 1:
        checks = [[check for each in checks for check in each]]
    return with_container_checks(model, list(map(checked, terms, checks)))


def model_logp(
    stock: Callable,
    model: Model,
    vars: Variable | Sequence[Variable] | None = None,
    *args: object,
    **kwargs: object,
) -> Variable | list[Variable]:
    """Return a model's log-density, with the checks that need the model's dims."""
    if vars is None and not args and not kwargs:
        return reuse.whole_logp(model, lambda: _checked_logp(stock, model, None))
    return _checked_logp(stock, model, vars, *args, **kwargs)


def _checked_logp(
    stock: Callable, model: Model, vars: Any, *args: object, **kwargs: object
) -> Variable | list[Variable]:
    with listing_faults(model):
        result = stock(model, vars, *args, **kwargs)
    chosen = [*model.basic_RVs, *model.potentials] if vars is None else vars
    factors = chosen if isinstance(chosen, Sequence) else [chosen]
    if isinstance(result, list):
        return _with_model_checks(model, factors, result)
    return _with_model_checks(model, factors, [result])[0]


def potentiallogp(stock: Callable, model: Model) -> Variable:
    """Return the sum of a model's potentials, with the checks of `model_logp`."""
    return _with_model_checks(model, model.potentials, [stock(model)])[0]
