"""Find the values that a density stretches inside a model's potentials.

Scoring one value against many parameters may be meant, so it is only warned of. It raises where
the dims prove a mistake: the result would have one dim on two axes.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pymc import Model
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between, toposort

from pytensor_bcast.analysis import describe, subjects
from pytensor_bcast.ops.lengths import axis_length, literal
from pytensor_bcast.ops.warning import StretchWarning
from pytensor_bcast.pymc.dim_names import ModelAxes, Operand
from pytensor_bcast.pymc.model_lines import line_of
from pytensor_bcast.pymc.shapes import from_values
from pytensor_bcast.pymc.stretch_checks import open_axes_of, unstretched

#: The attribute in which a model keeps the names that it has warned of.
_WARNED = "_bcast_warned"
_COLUMN = "A column of shape (n, 1) does not match a vector of shape (n,): flatten it."


def mark(density: Variable, value: object, parameters: Sequence[object]) -> None:
    """Note on each node between a value and its density which inputs are the value itself.

    A tag holds no variable, so that it stays true in a copy of the model.
    """
    if not isinstance(value, Variable) or not isinstance(density, Variable):
        return
    scored, nodes = {value}, []
    blockers = [value, *(each for each in parameters if isinstance(each, Variable))]
    for node in toposort([density], blockers=blockers):
        if not scored.isdisjoint(node.inputs):
            scored.update(node.outputs)
            nodes.append(node)
            node.outputs[0].tag.value_at = tuple(i for i, v in enumerate(node.inputs) if v is value)
    subject = f"the density of `{describe.operand_name(value)}`"
    subjects.attribute(nodes, subject, describe.calling_line())


def marked_density(
    stock: Callable, rv: Variable, value: object, *args: object, **kwargs: object
) -> Variable:
    """Return what `logp`, `logcdf` or `logccdf` do, with the value marked."""
    density = stock(rv, value, *args, **kwargs)
    mark(density, value, rv.owner.inputs if rv.owner else ())
    return density


def marked_likelihood(
    stock: Callable, gp: object, y: object, *args: object, **kwargs: object
) -> Variable:
    """Return the log-likelihood of a sparse Gaussian process, with the observations marked."""
    density = stock(gp, y, *args, **kwargs)
    mark(density, y, [*args, *kwargs.values()])
    return density


class _Encounter(NamedTuple):
    """An axis of a value, as it meets an axis of a parameter."""

    value: Variable
    own: Operand
    other: Operand
    #: The dims on the value's remaining axes.
    dims: set[str | None]


def _scores_open_value(potential: Variable) -> bool:
    return any(
        list(open_axes_of(node.inputs[i]))
        for node in applys_between([], [potential])
        for i in getattr(node.outputs[0].tag, "value_at", ())
    )


def _encounters(axes: ModelAxes, potential: Variable) -> Iterator[_Encounter]:
    nodes = set(applys_between(axes.model.basic_RVs, [potential]))
    values: dict[Variable, Variable] = {}
    for step in axes.steps:
        node = step.node
        if node not in nodes or not hasattr(node.outputs[0].tag, "value_at"):
            continue
        scored = {v: values[v] for v in node.inputs if v in values}
        scored |= {node.inputs[i]: node.inputs[i] for i in node.outputs[0].tag.value_at}
        if scored:
            values |= dict.fromkeys(node.outputs, next(iter(scored.values())))
        for meeting in step.meetings if step.is_certain else ():
            for own in (o for o in meeting.operands if o.variable in scored and not meeting.strict):
                if own.variable.type.shape[own.position] is not None:
                    continue
                value, length = scored[own.variable], axes.scope.shape(own.variable)[own.position]
                unknown = (axes.scope.shape(value)[axis] for axis in open_axes_of(value))
                if any(n.atoms & length.atoms for n in unknown):
                    dims = {a.dim for i, a in enumerate(axes.of(own.variable)) if i != own.position}
                    others = (o for o in meeting.operands if o.variable is not own.variable)
                    yield from (_Encounter(value, own, other, dims) for other in others)


def _stretch(potential: Variable, each: _Encounter) -> str:
    """Return the start of a template that receives the two lengths."""
    value = describe.operand_name(each.value)
    return (
        f"In the potential `{literal(str(potential.name))}`, the value `{literal(value)}` has "
        f"length {{0}} on axis {each.own.position}, and its distribution has length {{1}}"
    )


def _warn(model: Model, potential: Variable, each: _Encounter) -> None:
    if potential.name not in (warned := vars(model).setdefault(_WARNED, set())):
        count = each.other.axis.length
        text = (
            f"{_stretch(potential, each).format(1, count)}, so each entry counts {count} times. If "
            f"that is meant, broadcast the value with `pt.broadcast_to`. {_COLUMN}"
        )
        file, number, _ = line_of(model, potential) or ("<unknown>", 0, "")
        warnings.warn_explicit(text, StretchWarning, file, number)
        warned.add(potential.name)


def potential_checks(
    model: Model, potentials: Sequence[Variable]
) -> dict[Variable, list[Variable]]:
    """Return the checks that dims call for, and warn of the other values that stretch now."""
    found: dict[Variable, list[Variable]] = {p: [] for p in potentials if _scores_open_value(p)}
    if not found:
        return found
    axes = ModelAxes(model)
    for potential, checks in found.items():
        for each in _encounters(axes, potential):
            own, other = each.own, each.other
            if (dim := other.axis.dim) is not None and dim in each.dims - {own.axis.dim}:
                message = (
                    f"{_stretch(potential, each)}. That puts the dim `{literal(dim)}` on two axes, "
                    f"so that each value is scored against every parameter. {_COLUMN}"
                )
                message = describe.located(message, line_of(model, potential))
                lengths = (axis_length(o.variable, o.position) for o in (own, other))
                checks += unstretched(message, *lengths)
            elif own.axis.length == 1 and other.axis.length not in (1, None) and not checks:
                _warn(model, potential, each)
    return {potential: from_values(model, checks) for potential, checks in found.items()}
