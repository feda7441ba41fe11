"""Hand a graph or a function from one step of `pm.sample` to the next, which would build it again.

With acceleration, building graphs is most of the wait for the first draw.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pymc import Model

from pytensor_bcast.state import switches

#: What is on offer, by its name and its model. The model cannot change while it is being sampled.
_offers: ContextVar[dict[tuple[str, Model], Any] | None] = ContextVar("offers", default=None)
_is_assigning: ContextVar[bool] = ContextVar("is_assigning", default=False)


@contextmanager
def offers() -> Iterator[None]:
    """Keep offers until the block ends. An inner block shares those of the outer one."""
    token = _offers.set((_offers.get() or {}) if switches.accelerate else None)
    try:
        yield
    finally:
        _offers.reset(token)


def offer(name: str, model: Model, value: object) -> None:
    if (found := _offers.get()) is not None:
        found[name, model] = value


def take(name: str, model: Model) -> Any:
    """Return what is on offer, or None. Only one caller gets it, and may rewrite it in place."""
    return (_offers.get() or {}).pop((name, model), None)


def assign_step_methods(stock: Callable, *args: object, **kwargs: object) -> object:
    """Choose step methods. That only differentiates the log-density, so it can be used again."""
    token = _is_assigning.set(True)
    try:
        return stock(*args, **kwargs)
    finally:
        _is_assigning.reset(token)


def whole_logp(model: Model, build: Callable[[], Any]) -> Any:
    """Return ``model.logp()``, building it unless `assign_step_methods` has just done so."""
    if (logp := take("logp", model)) is None:
        logp = build()
    if _is_assigning.get():
        offer("logp", model, logp)
    return logp
