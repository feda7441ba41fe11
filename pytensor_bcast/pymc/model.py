"""Add the checks that need a whole model to its log-density."""

from collections.abc import Callable, Sequence

from pymc import Model
from pytensor.graph.basic import Variable

from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.containers import with_container_checks
from pytensor_bcast.pymc.early_errors import INHERITED


def _raise_inherited(model: Model, variables: Sequence[Variable]) -> None:
    """Raise the error that a variable had before its model was frozen, if one had any."""
    errors = getattr(model, INHERITED, {})
    for variable in variables if errors else ():
        if (name := model.values_to_rvs.get(variable, variable).name) in errors:
            raise BroadcastError(errors[name])


def logp(
    stock: Callable,
    model: Model,
    vars: Variable | Sequence[Variable] | None = None,
    *args: object,
    **kwargs: object,
) -> Variable | list[Variable]:
    """Return a model's log-density, checked for data that stretches along its own dim."""
    result = stock(model, vars, *args, **kwargs)
    chosen = [*model.basic_RVs, *model.potentials] if vars is None else vars
    _raise_inherited(model, chosen if isinstance(chosen, Sequence) else [chosen])
    if isinstance(result, list):
        return with_container_checks(model, result)
    return with_container_checks(model, [result])[0]


def potentiallogp(stock: Callable, model: Model) -> Variable:
    """Return the sum of a model's potentials, with the checks of `logp`."""
    _raise_inherited(model, model.potentials)
    return with_container_checks(model, [stock(model)])[0]
