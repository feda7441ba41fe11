"""Set PyTensor's config flags for one thread only.

A variant is compiled in the middle of a call, and other threads must not see its flags.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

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


@contextmanager
def own_flags(values: Mapping[str, object]) -> Iterator[None]:
    """Set flags for this thread. Changes that PyTensor makes in the block stay in it too."""
    flag_class: Any = ConfigParam
    with _lock:
        outer = _own.get()
        token = _own.set({**(outer or {}), **values})
        # A property of the class takes precedence over each flag's own value.
        flag_class.val = property(_get, _set)
        try:
            yield
        finally:
            if outer is None:
                del flag_class.val
            _own.reset(token)
