"""NumPy's broadcasting for PyTensor lengths that are known only at run time."""

import sys
from importlib import import_module
from traceback import walk_stack
from typing import Any

# PyTensor unpickles every key of its compile cache, and the keys of our Ops name this package. That
# must not switch broadcasting on in a process that never asked for it. PyTensor passes over a key
# that fails to load, and tries it again when it next looks for a module.
if any(
    (frame.f_globals.get("__name__"), frame.f_code.co_name)
    == ("pytensor.link.c.cmodule", "refresh")
    for frame, _ in walk_stack(sys._getframe())
):
    raise ImportError("pytensor_bcast is not imported for the sake of PyTensor's compile cache.")

from pytensor_bcast.releases import relying_on

with relying_on("pytensor"):
    from pytensor_bcast import link
    from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape, broadcast_to, sum_to_shape
    from pytensor_bcast.ops.lengths import BroadcastError
    from pytensor_bcast.rewrites import database
    from pytensor_bcast.switch import disable, disabled, enable, enabled, is_enabled

# Public names that load on first use, so that the import stays quick: name -> module.
_LAZY: dict[str, str] = {
    "register_broadcasting": "patches.third_party",
    # Batching
    "vmap": "batching.vmap",
    "cond": "batching.cond",
    "while_loop": "batching.while_loop",
    "grad": "batching.named_grad",
    "value_and_grad": "batching.named_grad",
    # Static sizes
    "argwhere": "static_size.selection",
    "as_strided": "static_size.views",
    "bincount": "static_size.counting",
    "compress": "static_size.selection",
    "flatnonzero": "static_size.selection",
    "nms": "static_size.boxes",
    "nonzero": "static_size.selection",
    "repeat": "static_size.counting",
    "sliding_window_view": "static_size.views",
    "unique": "static_size.counting",
    # Inspection
    "assume_not_one": "assume",
    "assume_same_length": "assume",
    "explain": "inspection.explain",
    "watch": "watching",
    "StretchWarning": "ops.watched",
}

__all__: list[str] = [
    "BroadcastError",
    "BroadcastTo",
    "SumToShape",
    "broadcast_to",
    "disable",
    "disabled",
    "enable",
    "enabled",
    "is_enabled",
    "sum_to_shape",
    "testing",
    *_LAZY,
]


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module(f"{__name__}.testing")
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


enable()  # First, so that an import that fails leaves nothing behind.
link.register()
database.register()
