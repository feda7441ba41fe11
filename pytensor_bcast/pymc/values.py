"""Refuse to stretch the value of a model's variable, which would count it several times."""

from collections.abc import Callable, Mapping, Sequence

from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import applys_between

from pytensor_bcast.ops.lengths import axis_length
from pytensor_bcast.pymc.stretch_checks import (
    UNNAMED,
    Checks,
    GraphLengths,
    named,
    open_axes_of,
    unstretched,
    with_checks,
)

FREE = (
    "A value is never stretched, since that would change the variable's shape. Give it the `dims` "
    "or `shape` of its parameters, or index the parameters to match."
)
_OBSERVED = (
    "Observed data is never stretched, since each entry would count {1} times. Give one "
    "observation for each entry, and check that the axes line up: a column of shape (n, 1) does "
    "not match a vector of shape (n,)."
)
_SCALED = (
    "Observed data is never stretched, since the `total_size` scaling would be wrong. Take the "
    "observations and the predictors from one call of `pm.Minibatch`."
)


def _with_value_checks(
    terms: Sequence[Variable], values: Sequence[Variable], advice: Sequence[str]
) -> list[Variable]:
    """Return log-density terms that raise if they would stretch their own values."""
    if not any(list(open_axes_of(value)) for value in values):
        return list(terms)
    lengths, results = GraphLengths([*terms, *values]), []
    for term, value, fix in zip(terms, values, advice, strict=True):
        checks: Checks = []
        nodes = set(applys_between([value], [term]))
        for axis in open_axes_of(value):
            for region, atom in lengths.meetings(lengths.of(value, axis), nodes):
                message = (
                    f"The value of {UNNAMED} has length {{0}} on axis {axis}, but its distribution "
                    f"has length {{1}} there{lengths.origin(atom)}. {fix}"
                )
                found = unstretched(message, axis_length(value, axis), lengths.scalar(atom))
                checks += [(region, check) for check in found]
        results.append(with_checks(term, checks))
    return results


def _advice(rv: Variable, value: Variable) -> str:
    if isinstance(rv.owner.op, MinibatchRandomVariable):
        return _SCALED
    return FREE if type(value) is type(value.type()) and value.owner is None else _OBSERVED


def model_terms(
    stock: Callable,
    rvs: Sequence[Variable],
    *,
    rvs_to_values: Mapping[Variable, Variable],
    **kwargs: object,
) -> list[Variable]:
    """Return a model's log-density terms, which raise, by name, if they stretch their values."""
    terms = stock(rvs, rvs_to_values=rvs_to_values, **kwargs)
    rvs = list(dict.fromkeys(rvs))
    values = [rvs_to_values[rv] for rv in rvs]
    terms = _with_value_checks(terms, values, list(map(_advice, rvs, values)))
    return [named(t, rv.name) if rv.name else t for t, rv in zip(terms, rvs, strict=True)]


def scaled_term(
    stock: Callable, op: Op, values: Sequence[Variable], *inputs: Variable, **kwargs: object
) -> Variable:
    """Return a minibatch's log-density, which may not stretch the value that sets its scaling."""
    return _with_value_checks([stock(op, values, *inputs, **kwargs)], values, [_SCALED])[0]
