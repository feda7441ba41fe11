"""Add the checks that need a whole model to its log-density."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Variable

from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.containers import with_container_checks
from pytensor_bcast.pymc.early_errors import INHERITED


def _raise_inherited(model: Any, variables: Sequence[Variable]) -> None:
    errors = getattr(model, INHERITED, {})
    for variable in variables if errors else ():
        if (name := model.values_to_rvs.get(variable, variable).name) in errors:
            raise BroadcastError(errors[name])


def logp(stock: Callable, model: Any, vars: Any = None, *args: Any, **kwargs: Any) -> Any:
    result = stock(model, vars, *args, **kwargs)
    chosen = [*model.basic_RVs, *model.potentials] if vars is None else vars
    _raise_inherited(model, chosen if isinstance(chosen, list | tuple) else [chosen])
    if isinstance(result, list):
        return with_container_checks(model, result)
    return with_container_checks(model, [result])[0]


def potentiallogp(stock: Callable, model: Any) -> Variable:
    _raise_inherited(model, model.potentials)
    return with_container_checks(model, [stock(model)])[0]
