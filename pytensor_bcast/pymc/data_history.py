"""Record how the lengths of a model's data have changed, to tell a forgotten row from a meant one.

Two containers are *peers* on two axes if they were built equally long there, or were equally long
before both shrank to 1. A length of 1 is *forgotten* if a peer has grown from 1 since it was last
set. One that is set in the same `pm.set_data` as its peer, or after it, is meant, and stretches.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypedDict

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable

from pytensor_bcast.specialize import hooks


class LengthHistory(TypedDict):
    """A container's lengths over time, by axis. It is plain data, so stock can unpickle it."""

    built: tuple[int, ...]
    now: tuple[int, ...]
    #: The length before the axis last shrank to 1, or None if it never has.
    before_one: tuple[int | None, ...]
    #: When the axis last grew from 1, and when the container was last set.
    grown_at: tuple[int, ...]
    set_at: int
    #: The name and the length of each axis's dim, if it has one.
    dims: tuple[tuple[str, Variable] | None, ...]
    #: Whether this is the length of a dim, whose value stands for the length of its one axis.
    is_dim: bool


#: The time of the `pm.set_data` that is under way.
_call_time: ContextVar[int | None] = ContextVar("set_data", default=None)


def _tick() -> int:
    """Return a time later than all before. It is the wall clock's, so pickled times compare."""
    hooks.data_clock[0] = max(hooks.data_clock[0] + 1, time.time_ns())
    return hooks.data_clock[0]


def history_of(variable: Variable | None) -> LengthHistory | None:
    """Return the history of a container or of a dim's length. A frozen one has it in its tag."""
    holder = getattr(variable, "container", getattr(variable, "tag", None))
    return getattr(holder, hooks.HISTORY, None)


def _lengths(variable: SharedVariable, is_dim: bool) -> tuple[int, ...]:
    value = variable.container.storage[0]
    return (int(value),) if is_dim else np.shape(value)


def _track(variable: SharedVariable, is_dim: bool) -> LengthHistory:
    """Start a variable's history. A copy of a container continues the original's."""
    if (history := history_of(variable)) is None:
        now = _lengths(variable, is_dim)
        history = LengthHistory(
            built=now,
            now=now,
            before_one=(None,) * len(now),
            grown_at=(0,) * len(now),
            set_at=_tick(),
            dims=(None,) * len(now),
            is_dim=is_dim,
        )
        history = getattr(variable.tag, hooks.HISTORY, history).copy()
        for holder in (variable.container, variable.tag):
            setattr(holder, hooks.HISTORY, history)
    return history


def track(model: Any, variable: Variable) -> None:
    """Start the histories of a model's variable, if it is a container, and of the model's dims."""
    for length in model.dim_lengths.values():
        if isinstance(length, SharedVariable) and not length.type.ndim:
            _track(length, is_dim=True)
    if isinstance(variable, SharedVariable) and hasattr(variable.type, "shape"):
        history = _track(variable, is_dim=False)
        names: list[Any] = [
            *model.named_vars_to_dims.get(variable.name, ()),
            *[None] * variable.type.ndim,
        ]
        history["dims"] = tuple(
            (name, model.dim_lengths[name]) if name in model.dim_lengths else None
            for name in names[: variable.type.ndim]
        )


def set_value(stock: Callable, variable: SharedVariable, *args: object, **kwargs: object) -> None:
    """Set a shared variable, and note the change if it belongs to a model."""
    stock(variable, *args, **kwargs)
    if (history := history_of(variable)) is not None:
        tick, new = _tick(), _lengths(variable, history["is_dim"])
        at = _call_time.get() or tick
        axes = list(
            zip(history["now"], new, history["before_one"], history["grown_at"], strict=True)
        )
        history["before_one"] = tuple(old if old != 1 == n else kept for old, n, kept, _ in axes)
        history["grown_at"] = tuple(at if old == 1 != n else kept for old, n, _, kept in axes)
        history["now"], history["set_at"] = new, at


def set_data(stock: Callable, *args: object, **kwargs: object) -> None:
    """Run `pm.set_data`, and give all the containers that it sets the same time."""
    token = _call_time.set(_tick())
    try:
        stock(*args, **kwargs)
    finally:
        _call_time.reset(token)


def is_forgotten(short: LengthHistory, axis: int, peer: LengthHistory, peer_axis: int) -> bool:
    """Whether a container was left at length 1 when another grew."""
    before = short["before_one"][axis]
    are_peers = short["built"][axis] == peer["built"][peer_axis] or (
        before is not None and before == peer["before_one"][peer_axis]
    )
    is_left = short["now"][axis] == 1 and peer["grown_at"][peer_axis] > short["set_at"]
    return are_peers and is_left and not short["is_dim"]
