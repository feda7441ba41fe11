"""Give a PyMC model's names and lines to a graph that was made from it, such as its log-density."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis.describe import Author, SourceLine
from pytensor_bcast.analysis.sites import Operand, Visit
from pytensor_bcast.diagnostics.length_sources import lineage
from pytensor_bcast.pymc.model_registry import line_of, model_of

if TYPE_CHECKING:
    from pytensor_bcast.pymc.model_axes import Meeting


class ModelNames:
    """The names, dims and lines of the model that a graph's inputs belong to, if there is one."""

    def __init__(self, inputs: Sequence[Variable], allowed: frozenset[str] = frozenset()) -> None:
        self.model, self.allowed = model_of(inputs), allowed
        #: The variables' names, by those of their values.
        self._by_value: dict[str | None, str] = {}
        self._by_data: dict[str | None, str] = {}
        if (model := self.model) is not None:
            values = model.rvs_to_values
            self._by_data = {values[rv].name: rv.name for rv in model.observed_RVs}
            # Step methods put shared variables in place of the values that they hold fixed.
            for suffix in ("", "_shared"):
                self._by_value |= {f"{values[rv].name}{suffix}": rv.name for rv in model.free_RVs}
            if any(variable.name in allowed for variable in model.deterministics):
                self.allowed |= self._only_through_allowed()

    def name(self, source: Operand) -> str:
        """Return an axis's variable's name. A value has its variable's, whatever its transform."""
        return self._by_value.get(source.name, source.name)

    def term(self, visit: Visit) -> str | None:
        """Return the variable whose density a node is in. PyMC names a term after its value."""
        return visit.term and self._by_data.get(visit.term, visit.term)

    def allows(self, operand: Operand) -> bool:
        """Whether an operand has its length from an allowed variable, or from an allowed dim."""
        declared = {} if self.model is None else self.model.named_vars_to_dims
        for source in lineage(operand) if self.allowed else ():
            if source.variable.name is not None:
                name = self.name(source)
                dim = tuple(declared.get(name, ()))[source.axis : source.axis + 1]
                if any(each in self.allowed for each in (name, *dim)):
                    return True
        return False

    def locate(self, visit: Visit, sources: Sequence[str]) -> tuple[str | None, SourceLine | None]:
        """Return the variable and the line for a node in PyMC's code, given what stretches."""
        if (model := self.model) is None:
            return visit.term, None
        name = self.term(visit)
        if name not in model.named_vars:
            name = self._first_user(sources) or name
        known = (each for each in (name, *sources) if each in model.named_vars)
        return name, next((line_of(model, model[each]) for each in known), None)

    @cached_property
    def _meetings(self) -> "list[Meeting]":
        from pytensor_bcast.pymc.model_axes import ModelAxes  # It imports PyMC.

        return [meeting for visit in ModelAxes(self.model).visits for meeting in visit.meetings]

    def _first_user(self, sources: Sequence[str]) -> str | None:
        """Return the first variable in whose distribution a source stretches, or else may."""
        found = [
            (axis not in meeting.stretched, i, meeting.site.visit.owner.name)
            for i, meeting in enumerate(self._meetings)
            for axis in meeting.operands
            if not set(sources).isdisjoint(axis.names)
            and meeting.site.visit.outermost.author is Author.DISTRIBUTION
        ]
        return min(found)[2] if found else None

    def _only_through_allowed(self) -> set[str]:
        """Return the variables that stretch only as part of allowed ones.

        A log-density has no trace of a deterministic, so its sources stand for it.
        """
        through: set[str] = set()
        otherwise: set[str] = set()
        for axis in (a for meeting in self._meetings for a in meeting.stretched if not a.declared):
            is_allowed = not self.allowed.isdisjoint([axis.dim, *axis.names])
            (through if is_allowed else otherwise).update(axis.names)
        return through - otherwise
