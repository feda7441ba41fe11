"""Find the shape faults that a model is certain to have with its data, and raise them."""

from collections.abc import Collection, Iterable, Sequence

from pymc import Model
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.analysis.findings import Finding, Kind, distinct
from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.fault_finder import FaultFinder
from pytensor_bcast.pymc.model_axes import ModelAxes

#: The faults that may make a log-density fail, and those that may make a draw fail.
IN_DENSITIES = frozenset(Kind) - {Kind.DIMS, Kind.DATA}
IN_DRAWS = IN_DENSITIES - {Kind.OBSERVED, Kind.COPIES, Kind.DENSITY}


class Faults:
    """A model's certain faults, at every node where they show. False if there are none."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.all: list[Finding] = []
        try:
            self.axes = ModelAxes(model)
            self.all = [each for each in FaultFinder(self.axes).run() if each.is_certain]
        except Exception:
            # This runs before samplers and inside error handlers, on graphs of any Ops. A failure
            # here must neither stop a run that works on stock nor hide the error being handled.
            pass

    def __bool__(self) -> bool:
        return bool(self.all)

    def select(
        self,
        kinds: Collection[Kind] = frozenset(Kind),
        outputs: Collection[Variable] | None = None,
        given: Collection[Variable] | None = None,
    ) -> list[Finding]:
        """Return one fault for each cause.

        Parameters
        ----------
        kinds : collection of Kind, optional
        outputs : collection of Variable, optional
            Keep the faults that computing these from `given` runs into. The faults of an observed
            variable's data are left out, since no draw reads it.
        given : collection of Variable, optional
            By default the other random variables. The faults that are then kept are those in the
            outputs' own expressions, in their dims and in their observed data.
        """
        found = [fault for fault in self.all if fault.kind in kinds]
        if outputs is not None:
            stops = set(self.model.basic_RVs).difference(outputs) if given is None else given
            computed = set(ancestors(outputs, stops)).difference(stops)
            nodes = {variable.owner for variable in computed}
            whole = set(outputs) if given is None else computed.difference(self.model.observed_RVs)
            named = self.model.named_vars
            found = [
                f for f in found if (f.node in nodes if f.node else named[f.variable] in whole)
            ]
        return distinct(found)


def listing(faults: Sequence[Finding]) -> str:
    """Return the text of an error for one or more faults."""
    if len(faults) == 1:
        return str(faults[0])
    items = (f"{i}. {fault}" for i, fault in enumerate(faults, 1))
    return "\n\n".join([f"The model has {len(faults)} shape faults.", *items])


def raise_faults(faults: Iterable[Finding]) -> None:
    """Raise one `BroadcastError` that lists the faults, if there are any."""
    if found := distinct(faults):
        raise BroadcastError(listing(found))
