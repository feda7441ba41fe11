"""Find the model that a variable belongs to, outside the model's `with` block too."""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary, ref

from pymc import Model
from pytensor.graph.basic import Variable

from pytensor_bcast.pymc import data_history

_owners: WeakKeyDictionary[Variable, ref[Model]] = WeakKeyDictionary()


def record_owner(
    stock: Callable, model: Model, var: Variable, *args: object, **kwargs: object
) -> None:
    """Register a variable with a model, and note that. Neither keeps the other alive here."""
    stock(model, var, *args, **kwargs)
    _owners[var] = ref(model.root)
    data_history.track(model, var)


def owner_of(variables: Iterable[Variable]) -> Model | None:
    """Return the model of the first variable that has one, or else the model of the context."""
    models = (_owners[variable]() for variable in variables if variable in _owners)
    return next((m for m in models if m is not None), Model.get_context(error_if_none=False))
