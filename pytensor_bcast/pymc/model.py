"""Add the checks that need a whole model to its log-density."""

from collections.abc import Callable, Sequence

from pymc import Model
from pytensor.graph.basic import Variable

from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.containers import with_container_checks
from pytensor_bcast.pymc.early_errors import INHERITED
from pytensor_bcast.pymc.naming import naming_faults
from pytensor_bcast.pymc.potentials import potential_checks
from pytensor_bcast.pymc.supports import support_checks


def _raise_inherited(model: Model, variables: Sequence[Variable]) -> None:
    """Raise the error that a variable had before its model was frozen, if one had any."""
    errors = getattr(model, INHERITED, {})
    for variable in variables if errors else ():
        if (name := model.values_to_rvs.get(variable, variable).name) in errors:
            raise BroadcastError(errors[name])


def _with_model_checks(
    model: Model, factors: Sequence[Variable], terms: Sequence[Variable]
) -> list[Variable]:
    """Return the terms of some variables, or the one sum of them, with their checks."""
    _raise_inherited(model, factors)
    factors = [model.values_to_rvs.get(factor, factor) for factor in factors]
    found = potential_checks(model, [factor for factor in factors if factor in model.potentials])
    found |= {rv: support_checks(model, rv) for rv in set(model.free_RVs).intersection(factors)}
    checks = [found.get(factor, []) for factor in factors]
    if len(terms) == 1:
        checks = [[check for each in checks for check in each]]
    return with_container_checks(model, list(map(checked, terms, checks)))


def logp(
    stock: Callable,
    model: Model,
    vars: Variable | Sequence[Variable] | None = None,
    *args: object,
    **kwargs: object,
) -> Variable | list[Variable]:
    """Return a model's log-density, with the checks that need the model's dims."""
    with naming_faults(model):
        result = stock(model, vars, *args, **kwargs)
    chosen = [*model.basic_RVs, *model.potentials] if vars is None else vars
    factors = chosen if isinstance(chosen, Sequence) else [chosen]
    if isinstance(result, list):
        return _with_model_checks(model, factors, result)
    return _with_model_checks(model, factors, [result])[0]


def potentiallogp(stock: Callable, model: Model) -> Variable:
    """Return the sum of a model's potentials, with the checks of `logp`."""
    return _with_model_checks(model, model.potentials, [stock(model)])[0]
