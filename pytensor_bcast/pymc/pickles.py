"""Have a pickled model import this package, as a pickled function does.

A model's graph holds none of our Ops. A fresh process would otherwise take stock's gradient of it.
"""

from collections.abc import Callable

_ATTRIBUTE = "_bcast_marker"


class Marker:
    """A pickle that names this class imports the package when it is loaded."""


def mark_model(stock: Callable, model: object, /, *args: object, **kwargs: object) -> None:
    """Build a model that holds the marker."""
    stock(model, *args, **kwargs)
    setattr(model, _ATTRIBUTE, Marker)


def marked_state(stock: Callable, instance: object) -> dict[str, object]:
    """Return the state to pickle with the marker first, so that the rest loads after the import."""
    return {_ATTRIBUTE: Marker, **stock(instance)}
