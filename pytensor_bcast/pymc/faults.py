"""Find the shape faults that a model is certain to have with the data that it holds."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.dim_names import ModelAxes
from pytensor_bcast.pymc.fault_finder import all_faults, own_nodes
from pytensor_bcast.pymc.fault_kinds import Fault, Kind

if TYPE_CHECKING:
    from pymc import Model


def find_faults(
    model: "Model", kinds: Collection[Kind] | None = None, variables: Collection[str] | None = None
) -> list[Fault]:
    """Return a model's faults, or none if its graph cannot be analysed.

    Parameters
    ----------
    kinds : collection of Kind, optional
    variables : collection of str, optional
        Keep the faults in these variables' own expressions, which end at other random variables.
    """
    try:
        faults = all_faults(ModelAxes(model))
    except Exception:  # Whatever runs the model next will say what is wrong with it.
        return []
    if variables is not None:
        chosen = [model.named_vars[name] for name in variables if name in model.named_vars]
        nodes = own_nodes(model, chosen)
        faults = [f for f in faults if f.node in nodes or (not f.node and f.variable in variables)]
    return distinct(f for f in faults if kinds is None or f.kind in kinds)


def raise_faults(
    model: "Model", kinds: Collection[Kind] | None = None, variables: Collection[str] | None = None
) -> None:
    """Raise one `BroadcastError` for all that `find_faults` finds."""
    if faults := find_faults(model, kinds, variables):
        raise BroadcastError(listing(faults))


def listing(faults: Sequence[object]) -> str:
    """Return the text of an error for one or more faults."""
    if len(faults) == 1:
        return str(faults[0])
    items = (f"{i}. {fault}" for i, fault in enumerate(faults, 1))
    return "\n\n".join([f"The model has {len(faults)} shape faults.", *items])


def distinct(faults: Iterable[Fault]) -> list[Fault]:
    """Keep the first fault of each cause."""
    first: dict[Hashable, Fault] = {}
    for fault in faults:
        first.setdefault(fault.cause, fault)
    return list(first.values())
