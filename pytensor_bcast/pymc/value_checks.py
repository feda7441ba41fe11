"""Refuse to stretch the value of a model's variable, which would count it several times."""

from collections.abc import Callable, Mapping, Sequence

from pymc.util import get_untransformed_name, is_transformed_name
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import applys_between

from pytensor_bcast.analysis import describe, subjects
from pytensor_bcast.analysis.describe import Author
from pytensor_bcast.ops.lengths import axis_length
from pytensor_bcast.pymc.model_registry import recorded_line
from pytensor_bcast.pymc.stretch_checks import (
    UNNAMED,
    Checks,
    GraphLengths,
    named,
    open_axes_of,
    unstretched,
    with_checks,
)

_FREE = (
    "A value is never stretched, since that would change the variable's shape. Give it the `dims` "
    "or `shape` of its parameters, or index the parameters to match."
)
_OBSERVED = (
    "Observed data is never stretched, since each entry would count {1} times. Give one "
    "observation for each entry, and check that the axes line up: a column of shape (n, 1) does "
    "not match a vector of shape (n,)."
)
SCALED = (
    "Observed data is never stretched, since the `total_size` scaling would be wrong. Take the "
    "observations and the predictors from one call of `pm.Minibatch`."
)


def with_value_checks(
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
        return SCALED
    return _FREE if type(value) is type(value.type()) and value.owner is None else _OBSERVED


def untransformed_value(stock: Callable, op: Op, tran_value: Variable, value: Variable) -> Apply:
    """Build a `TransformedValue` node, and give the back-transformed value its variable's name."""
    if tran_value.name is None and value.name is not None and is_transformed_name(value.name):
        tran_value.name, tran_value.tag.is_untransformed = get_untransformed_name(value.name), True
    return stock(op, tran_value, value)


def _is_pymcs(node: Apply) -> bool:
    """Whether a distribution or a rewrite made a node of a log-density, and not the user."""
    out, outside = node.outputs[0], (Author.USER, Author.LIBRARY, Author.PYMC, Author.GRADIENT)
    return not hasattr(out.tag, "is_untransformed") and describe.author_of(out) not in outside


def model_terms(
    stock: Callable,
    rvs: Sequence[Variable],
    *,
    rvs_to_values: Mapping[Variable, Variable],
    **kwargs: object,
) -> list[Variable]:
    """Return a model's log-density terms. One that stretches its value raises, and names it."""
    terms = stock(rvs, rvs_to_values=rvs_to_values, **kwargs)
    rvs = list(dict.fromkeys(rvs))
    values = [rvs_to_values[rv] for rv in rvs]
    terms = with_value_checks(terms, values, list(map(_advice, rvs, values)))
    results, seen = [], set(applys_between([], values))
    for term, rv in zip(terms, rvs, strict=True):
        if rv.name:
            line = recorded_line(rv) or describe.source_line(rv)
            term = named(term, rv.name, line)
            nodes = set(applys_between([], [term])) - seen
            seen |= nodes
            subjects.attribute(filter(_is_pymcs, nodes), f"the log-density of `{rv.name}`", line)
        results.append(term)
    return results
