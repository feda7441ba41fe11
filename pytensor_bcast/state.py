"""The global switches, and the context variables that describe the current compilation."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import c_int64
from dataclasses import dataclass
from typing import Any


@dataclass
class _Switches:
    enabled: bool = False
    specialize: bool = True
    accelerate: bool = False
    #: Whether unpickling a model sets `accelerate`. It does until the process sets that itself.
    follows_models: bool = True
    #: Whether acceleration has changed PyTensor's `linker` flag, and must change it back.
    has_set_linker: bool = False


switches = _Switches()
#: The threads that one call of an accelerated function may use. Native code reads it.
threads = c_int64(1)

#: The `Watcher` of the innermost `watch` block, or None.
watcher: ContextVar[Any] = ContextVar("pytensor_bcast_watcher", default=None)

#: While a user's function is traced: for each variable that is cloned, the one it first came from.
originals: ContextVar[dict[Any, Any] | None] = ContextVar("pytensor_bcast_originals", default=None)

_explicit: ContextVar[bool] = ContextVar("pytensor_bcast_explicit", default=False)
_accelerated: ContextVar[bool] = ContextVar("pytensor_bcast_accelerated", default=False)


@contextmanager
def watched_by(value: Any) -> Iterator[None]:
    token = watcher.set(value)
    try:
        yield
    finally:
        watcher.reset(token)


def is_explicit() -> bool:
    """Whether the graph being compiled, with its inner graphs, has no implicit broadcast left."""
    return _explicit.get()


@contextmanager
def explicit_graph(value: bool = True) -> Iterator[None]:
    """Mark the code inside as working on an explicit graph, for which stock's rules are right."""
    token = _explicit.set(value)
    try:
        yield
    finally:
        _explicit.reset(token)


def is_accelerated() -> bool:
    """Whether the function being compiled, with its inner graphs, goes to the compiler."""
    return _accelerated.get()


@contextmanager
def accelerated(value: bool) -> Iterator[None]:
    token = _accelerated.set(value)
    try:
        yield
    finally:
        _accelerated.reset(token)
