"""Give PyTensor's flags other values in one thread only.

A variant is built in the middle of a call, where nobody expects a flag to change.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from pytensor import config
from pytensor.configparser import ConfigParam

_own: ContextVar[dict[str, object] | None] = ContextVar("pytensor_bcast_flags", default=None)
_lock = threading.RLock()


def _get(flag: ConfigParam) -> object:
    if flag.name in (own := _own.get() or {}):
        return own[flag.name]
    if "val" not in vars(flag):
        raise AttributeError("val")  # The flag then sets its default.
    return vars(flag)["val"]


def _set(flag: ConfigParam, value: object) -> None:
    if (own := _own.get()) is not None and "val" in vars(flag):
        own[flag.name] = value
    else:
        vars(flag)["val"] = value


@cache
def _by_thread(cls: type) -> type:
    return type(cls.__name__, (cls,), {"val": property(_get, _set)})


@contextmanager
def own_flags(values: Mapping[str, object]) -> Iterator[None]:
    """Set flags for this thread. What PyTensor itself changes inside stays in the thread too."""
    with _lock:
        classes: list[tuple[ConfigParam, type]] = [
            (flag, type(flag)) for flag in config._config_var_dict.values()
        ]
        token = _own.set({**(_own.get() or {}), **values})
        try:
            for flag, cls in classes:
                flag.__class__ = _by_thread(cls)
            yield
        finally:
            for flag, cls in classes:
                flag.__class__ = cls
            _own.reset(token)
