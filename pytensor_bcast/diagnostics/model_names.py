"""What a model calls the variables of a graph that was made from it, such as its log-density."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.diagnostics.advice import Origin, Origins, lineage
from pytensor_bcast.diagnostics.findings import stretches_now
from pytensor_bcast.diagnostics.models import ModelGraph
from pytensor_bcast.diagnostics.places import Operand, Place
from pytensor_bcast.pymc.model_lines import line_of, models_with

if TYPE_CHECKING:
    from pymc import Model


class ModelNames:
    """The names, dims and lines of the model that a graph's inputs belong to, if there is one."""

    def __init__(
        self, inputs: Sequence[Variable], allowed: frozenset[str], model: "Model | None" = None
    ) -> None:
        self.model = next(models_with(inputs), None) if model is None else model
        self.allowed = allowed
        self._by_value: dict[str, str] = {}
        if self.model is not None:
            values = self.model.rvs_to_values
            # Step methods put shared variables in place of the values that they hold fixed.
            self._by_value = {
                f"{values[rv].name}{suffix}": rv.name
                for rv in self.model.free_RVs
                for suffix in ("", "_shared")
            }
            if any(variable.name in allowed for variable in self.model.deterministics):
                self.allowed |= _only_through(self.model, allowed)

    def name(self, origin: Origin) -> str:
        """Return an origin's name. A value has that of its variable, whatever its transform."""
        return self._by_value.get(origin.name, origin.name)

    def term(self, place: Place) -> str | None:
        """Return the variable whose density a place is in. PyMC names a term after its value."""
        if self.model is None or place.term is None:
            return place.term
        values = self.model.rvs_to_values
        names = (rv.name for rv in self.model.observed_RVs if values[rv].name == place.term)
        return next(names, place.term)

    def allows(self, place: Place, operand: Operand) -> bool:
        """Whether an operand has its length from an allowed variable, or from an allowed dim."""
        declared = {} if self.model is None else self.model.named_vars_to_dims
        for origin in lineage(place.scope, operand) if self.allowed else ():
            if origin.variable.name is not None:
                name = self.name(origin)
                dim = tuple(declared.get(name, ()))[origin.axis : origin.axis + 1]
                if any(each in self.allowed for each in (name, *dim)):
                    return True
        return False

    def locate(self, place: Place, sources: Sequence[str]) -> tuple[str | None, SourceLine | None]:
        """Return the variable and the line for a place in PyMC's code, given what stretches."""
        if self.model is None:
            return place.term, None
        name = self.term(place)
        if name not in self.model.named_vars:
            name = next((self._users[each] for each in sources if each in self._users), name)
        known = (each for each in (name, *sources) if each in self.model.named_vars)
        return name, next((line_of(self.model, self.model[each]) for each in known), None)

    @cached_property
    def _users(self) -> dict[str, str]:
        """For each variable, the first one in whose distribution it stretches, or else may."""
        assert self.model is not None
        graph, origins = ModelGraph(self.model, {}), Origins()
        found = [
            (not stretches_now(place, operand, graph.known), i, origin.name, str(each.rv.name))
            for i, each in enumerate(graph.distributions)
            for finding in each.findings(graph.known, origins)
            if (place := finding.place) is not None
            for operand in place.operands
            for origin in origins.of(place.scope, operand)
        ]
        return {source: user for *_, source, user in sorted(found, reverse=True)}


def _only_through(model: "Model", allowed: frozenset[str]) -> set[str]:
    """Return the variables that stretch only as part of allowed ones.

    A log-density has no trace of a deterministic, so its sources stand for it.
    """
    from pytensor_bcast.pymc.dim_names import ModelAxes  # It imports PyMC.

    meetings = (meeting for step in ModelAxes(model).steps for meeting in step.meetings)
    through: set[str] = set()
    otherwise: set[str] = set()
    for axis in (axis for meeting in meetings for axis in meeting.stretched if not axis.declared):
        (otherwise if allowed.isdisjoint([axis.dim, *axis.names]) else through).update(axis.names)
    return through - otherwise
