"""What is legal in a model, but more often a mistake than meant."""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.pymc import axes, wording
from pytensor_bcast.pymc.axes import Axis
from pytensor_bcast.pymc.dim_names import Meeting, ModelAxes, Step
from pytensor_bcast.pymc.fault_kinds import Fault
from pytensor_bcast.pymc.matrices import feeding, matrix_parameters
from pytensor_bcast.pymc.model_lines import line_of
from pytensor_bcast.pymc.wording import length_of, name_of, source_of


class Suspect(NamedTuple):
    variable: Variable
    line: SourceLine | None
    problem: str
    fix: str
    #: The axes of which `allow` must name one, by its dim or by a variable.
    axes: Sequence[Axis]
    #: Equal for the places that one decision of the user's leads to.
    cause: Hashable


def find_suspects(model: ModelAxes, allowed: Collection[str], faults: Sequence[Fault]) -> list[str]:
    """Return a warning for each suspect that is not allowed, and is no part of a fault."""
    failed = {fault.node or model.model.named_vars[fault.variable].owner for fault in faults}
    finder, owners = _Finder(model), {fault.variable for fault in faults}
    found: list[Suspect] = []
    for step in model.steps:
        follows = model.names[step.owner] in owners and not wording.is_by_user(step)
        if step.outermost.node not in failed and not follows:
            found += finder.at(step)
    found += [each for each in finder.declared() if each.variable.owner not in failed]
    texts: dict[Hashable, str] = {}
    for each in found:
        names = [name for axis in each.axes for name in (axis.dim, *axis.names) if name]
        if not any(name in allowed for name in names) and not any(a.misfit for a in each.axes):
            text = f"`{model.names[each.variable]}`: {each.problem}. {each.fix}"
            text += f" If it is meant, pass `allow={names[:1]}`." if names else ""
            texts.setdefault(each.cause, text if each.line is None else f"{text}\n  {each.line}")
    return list(texts.values())


def _stem(dim: str) -> str:
    """Return a dim's name without what tells it from its copy, as in `k_bis`, `k2` and `k'`."""
    return re.sub(r"(_[^_]*|[\d']+)$", "", dim)


class _Finder:
    def __init__(self, model: ModelAxes) -> None:
        self.axes, self.model = model, model.model

    @cached_property
    def _matrices(self) -> set[Variable]:
        """The variables that end up in linear algebra or in a covariance, or under two dims."""
        found = [v for v in self.model.deterministics if len(set(self.axes.dims_of(v))) > 1]
        found = [v for v in found if self._is_square(v)]
        for node in (step.node for step in self.axes.steps):
            cores = [*enumerate(axes.core_labels(node)), *matrix_parameters(node)]
            found += [node.inputs[i] for i, labels in cores if len(labels) == 2]
        return feeding(self.axes, found)

    def _is_square(self, variable: Variable) -> bool:
        """Whether a deterministic is given a value that has one dim twice."""
        dims = [axis.dim for v, _, axis, _ in self.axes.declarations if v is variable and axis.dim]
        return len(set(dims)) < len(dims)

    def _are_alike(self, first: str, second: str) -> bool:
        """Whether two dims are one, under the two names that a square matrix needs.

        Equal labels show that, unless they only count. Then the names or the use must show it.
        """
        labels, others = (self.model.coords.get(dim) for dim in (first, second))
        if labels is not None and others is not None:
            if list(labels) != list(others):
                return False
            if list(labels) not in (list(range(n, len(labels) + n)) for n in (0, 1)):
                return True
        if first == _stem(second) or second == _stem(first):
            return True
        return any({first, second} <= set(self.axes.dims_of(v)) for v in self._matrices)

    def _differ(self, first: Axis, second: Axis) -> bool:
        if first.dim is None or second.dim is None or first.dim == second.dim:
            return False
        return first.length == second.length and not self._are_alike(first.dim, second.dim)

    def at(self, step: Step) -> Iterator[Suspect]:
        doubled = list(self._doubled(step))
        yield from doubled
        for meeting in step.meetings:
            yield from self._two_dims(step, meeting)
            for short in meeting.stretched:
                # Libraries stretch slices of their own making, such as `x[..., :1]`, on purpose.
                if not short.declared and (short.names or short.dim or wording.is_by_user(step)):
                    if not any(short in each.axes for each in doubled):
                        yield self._stretch(step, meeting, short)

    def _suspect(
        self, step: Step, problem: str, fix: str, named: Sequence[Axis], cause: Hashable
    ) -> Suspect:
        problem = f"in {wording.operation(step)}, {problem}"
        return Suspect(step.owner, wording.line_at(self.axes, step), problem, fix, named, cause)

    def _stretch(self, step: Step, meeting: Meeting, short: Axis) -> Suspect:
        problem = (
            f"on axis {meeting.position}, {name_of(step, meeting, short)} has {length_of(short)}, "
            f"and stretches to {length_of(meeting.result)}"
        )
        fix = "Give it its full length, or index it."
        return self._suspect(step, problem, fix, [short], short.names[:1] or step.node)

    def _two_dims(self, step: Step, meeting: Meeting) -> Iterator[Suspect]:
        for pair in combinations(meeting.axes, 2):
            if self._differ(*pair) and not any(a.declared and a.length == 1 for a in pair):
                first, second = (f"the dim `{a.dim}` of {name_of(step, meeting, a)}" for a in pair)
                problem = (
                    f"on axis {meeting.position}, {first} meets {second}. Both have length "
                    f"{pair[0].length}, so their entries are paired by position"
                )
                fix = "Index one to match the other, or give each its own axis with `[:, None]`."
                cause: Hashable = frozenset((a.dim, a.names[:1]) for a in pair)
                if meeting.target is not None:  # A variable's `dims` show at its declaration too.
                    cause = frozenset([step.owner, *(a.dim for a in pair)])
                    own = Axis(names=(self.axes.names[step.owner],))
                    yield self._suspect(step, problem, fix, [*pair[::-1], own], cause)
                else:
                    yield self._suspect(step, problem, fix, pair, cause)

    def _doubled(self, step: Step) -> Iterator[Suspect]:
        if (dim := step.doubled_dim) is None or step.node.outputs[-1] in self._matrices:
            return
        is_meant = not wording.is_by_user(step) and not wording.is_in_density(step)
        if is_meant and (step.parent or not isinstance(step.node.op, RandomVariable)):
            return  # A kernel, say.
        meetings = [each for each in step.meetings if each.result.dim == dim]
        shorts = [short for each in meetings for short in each.stretched if not short.declared]
        shape = tuple(axis.length for axis in step.outputs[-1])
        names = " and ".join(dict.fromkeys(name_of(step, m, m.result) for m in meetings))
        problem = (
            f"broadcasting {names} puts the dim `{dim}` on two axes, which gives the shape {shape}"
        )
        fix = "A column of shape (n, 1) does not match a vector of shape (n,): flatten it."
        named = [*(each.result for each in meetings), *shorts]
        yield self._suspect(step, problem, fix, named, (step.owner, dim))

    def declared(self) -> Iterator[Suspect]:
        """Yield the suspects between a variable and its dims, or its observed data."""
        for variable, position, axis, dim in self.axes.declarations:
            if self._differ(axis, dim) and not self._is_square(variable):
                problem = (
                    f"on axis {position}, it is declared on the dim `{dim.dim}`, but has "
                    f"{length_of(axis)}{source_of(axis)}"
                )
                fix = "Declare the dim that it has, or transpose or index it to match."
                named = [axis, self.axes.of(variable)[position]]
                cause = frozenset([variable, axis.dim, dim.dim])
                yield Suspect(variable, line_of(self.model, variable), problem, fix, named, cause)
        for rv in self.model.observed_RVs:
            for position, (own, data) in enumerate(self.axes.with_data(rv)):
                lengths = {own.length, data.length} - {None}
                stretches = len(lengths) == 2 and 1 in lengths
                is_meant = own.declared and own.length == 1
                if self._differ(own, data) or (stretches and not is_meant):
                    problem = (
                        f"on axis {position}, its observed data{source_of(data)} has "
                        f"{length_of(data)}, but its distribution has {length_of(own)}"
                    )
                    fix = "Give one observation for each entry, on the same dims."
                    line = line_of(self.model, rv)
                    yield Suspect(rv, line, problem, fix, [own, data], (rv, position))
