"""Make a model broadcast after unpickling, and when it was built before the import.

A model's graph holds none of our Ops, so a fresh process would take stock's gradient of it. And a
model that was built without us has no marks, so it would stay strict; see `marks.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import applys_between

from pytensor_bcast import adoption, compat
from pytensor_bcast.marks import mark_of
from pytensor_bcast.pymc import data_history
from pytensor_bcast.rewrites.draws import is_draw
from pytensor_bcast.specialize import default_linker
from pytensor_bcast.state import switches

if TYPE_CHECKING:  # A pickle may import this module first, and PyMC's import needs it whole.
    from pymc import Model

_MARKER = "_bcast_marker"
#: The attribute of a model whose nodes were marked as they were built, or have been adopted.
_HAS_MARKS = "_bcast_has_marks"
#: In a pickle: whether acceleration was on in the process that made it.
_IS_ACCELERATED = "_bcast_is_accelerated"


class Marker:
    """A pickle that names this class imports the package when it is loaded."""


def mark_model(stock: Callable, model: Model, /, *args: object, **kwargs: object) -> None:
    """Initialise a model, and store `Marker` in it so that its pickles import this package."""
    vars(model).update({_MARKER: Marker, _HAS_MARKS: True})
    stock(model, *args, **kwargs)


def marked_state(stock: Callable, instance: object) -> dict[str, object]:
    """Return the state to pickle with the marker first, so that the rest loads after the import."""
    _adopt(instance, adoption.suspects_here())
    return {_MARKER: Marker, **stock(instance), _IS_ACCELERATED: switches.accelerate}


def set_state(stock: Callable, instance: object, state: dict[str, object]) -> None:
    """Unpickle a model and mark its nodes. Without `Marker`, some may be of a stock gradient."""
    state = dict(state)
    if (accelerate := state.pop(_IS_ACCELERATED, None)) is not None and switches.follows_models:
        switches.accelerate = bool(accelerate)
        default_linker.follow_switches()
    stock(instance, state)
    is_ours = _MARKER in state
    _adopt(
        instance, adoption.is_in_stock_gradient if is_ours else adoption.may_be_in_stock_gradient
    )


def _adopt(model: Model, is_suspect: Callable[[Apply], bool]) -> None:
    own = vars(model)
    if _HAS_MARKS not in own and compat.is_pymc_model(model):
        own[_HAS_MARKS] = True
        tables = ("named_vars", "rvs_to_values", "rvs_to_initial_values", "_dim_lengths")
        held = [v for name in tables for v in own.get(name, {}).values() if isinstance(v, Variable)]
        adoption.adopt(applys_between([], held), is_suspect)
        for variable in own.get("named_vars", {}).values():
            data_history.track(model, variable)


def adopting(name: str) -> property:
    """Return a property whose first read marks the nodes of a model built before the import."""

    def read(model: Model) -> Any:
        if name not in vars(model):
            raise AttributeError(name)
        if _HAS_MARKS not in vars(model):
            _adopt(model, adoption.suspects_here())
        return vars(model)[name]

    return property(read, lambda model, value: vars(model).update({name: value}))


def adopt_draws(outputs: list[Variable]) -> None:
    """Mark the variables of a model built before the import. `pm.draw` never reads the model."""
    nodes = list(applys_between([], outputs))
    if any(is_draw(node) and mark_of(node) is None for node in nodes):
        adoption.adopt(nodes, adoption.may_be_in_stock_gradient)
