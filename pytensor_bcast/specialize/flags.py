"""Set PyTensor's config flags for one thread only.

A variant is compiled in the middle of a call, and other threads must not see its flags.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from pytensor import config
from pytensor.configparser import ConfigParam

_KEPT = (
    *("floatX", "cast_policy", "numba__fastmath", "numba__cache"),
    *("on_opt_error", "profile", "profile_memory"),
)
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


def current_flags() -> dict[str, object]:
    """Return the flags that code which is compiled later must be compiled under."""
    # Keep `cxx` only if it is empty, which turns C off. A compiler's path may not exist on the
    # machine that unpickles a function.
    return {name: getattr(config, name) for name in _KEPT} | ({} if config.cxx else {"cxx": ""})
