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
from pytensor_bcast.pymc.axes import Axis
from pytensor_bcast.pymc.fixes import COLUMN
from pytensor_bcast.pymc.model_axes import ModelAxes
from pytensor_bcast.pymc.model_registry import line_of
from pytensor_bcast.pymc.shapes import from_values
from pytensor_bcast.pymc.stretch_checks import open_axes_of, unstretched

#: The attribute in which a model keeps the names that it has warned of.
_WARNED = "_bcast_warned"


def tag_value(density: Variable, value: object, parameters: Sequence[object]) -> None:
    """Tag each node between a value and its density with the inputs that are the value itself.

    The tag holds positions and no variable, so that it stays true in a copy of the model.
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


def tagged_likelihood(
    stock: Callable, gp: object, y: object, *args: object, **kwargs: object
) -> Variable:
    """Return the log-likelihood of a sparse Gaussian process, with the observations tagged."""
    density = stock(gp, y, *args, **kwargs)
    tag_value(density, y, [*args, *kwargs.values()])
    return density


class _InputAxis(NamedTuple):
    variable: Variable
    position: int
    axis: Axis


def _scores_open_value(potential: Variable) -> bool:
    return any(
        list(open_axes_of(node.inputs[i]))
        for node in applys_between([], [potential])
        for i in getattr(node.outputs[0].tag, "value_at", ())
    )


def _encounters(
    axes: ModelAxes, potential: Variable
) -> Iterator[tuple[Variable, _InputAxis, _InputAxis]]:
    """Yield each value in a potential, with one of its axes and the parameter's that it meets."""
    nodes = set(applys_between(axes.model.basic_RVs, [potential]))
    values: dict[Variable, Variable] = {}
    for visit in axes.visits:
        node = visit.node
        if node not in nodes or not hasattr(node.outputs[0].tag, "value_at"):
            continue
        scored = {v: values[v] for v in node.inputs if v in values}
        scored |= {node.inputs[i]: node.inputs[i] for i in node.outputs[0].tag.value_at}
        if scored:
            values |= dict.fromkeys(node.outputs, next(iter(scored.values())))
        for meeting in visit.meetings if not visit.in_branch else ():
            pairs = zip(meeting.site.alignment.operands, meeting.operands, strict=False)
            operands = [_InputAxis(node.inputs[i], j, axis) for (i, j), axis in pairs]
            for own in (o for o in operands if o.variable in scored and not meeting.site.is_strict):
                if own.variable.type.shape[own.position] is not None:
                    continue
                value, length = scored[own.variable], axes.scope.shape(own.variable)[own.position]
                unknown = (axes.scope.shape(value)[axis] for axis in open_axes_of(value))
                if any(n.atoms & length.atoms for n in unknown):
                    yield from ((value, own, o) for o in operands if o.variable is not own.variable)


def potential_checks(
    model: Model, potentials: Sequence[Variable]
) -> dict[Variable, list[Variable]]:
    """Return checks against one dim on two axes, and warn once of other values that stretch."""
    found: dict[Variable, list[Variable]] = {p: [] for p in potentials if _scores_open_value(p)}
    if not found:
        return found
    axes, warned = ModelAxes(model), vars(model).setdefault(_WARNED, set())
    for potential, checks in found.items():
        line = line_of(model, potential)
        for value, own, other in _encounters(axes, potential):
            start = (
                f"In the potential `{literal(str(potential.name))}`, the value "
                f"`{literal(describe.operand_name(value))}` has length {{0}} on axis "
                f"{own.position}, and its distribution has length {{1}}"
            )
            dim, n = other.axis.dim, other.axis.length
            if dim not in (None, own.axis.dim) and dim in (a.dim for a in axes.of(own.variable)):
                message = (
                    f"{start}. That puts the dim `{literal(str(dim))}` on two axes, so that each "
                    f"value is scored against every parameter. {COLUMN}"
                )
                lengths = (axis_length(o.variable, o.position) for o in (own, other))
                checks += unstretched(describe.located(message, line), *lengths)
            elif own.axis.length == 1 and n not in (1, None) and not checks:
                if potential.name not in warned:
                    text = (
                        f"{start.format(1, n)}, so each entry counts {n} times. If that is meant, "
                        f"broadcast the value with `pt.broadcast_to`. {COLUMN}"
                    )
                    file, number, _ = line or ("<unknown>", 0, "")
                    warnings.warn_explicit(text, StretchWarning, file, number)
                    warned.add(potential.name)
    return {potential: from_values(model, checks) for potential, checks in found.items()}
