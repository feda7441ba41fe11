"""NumPy's broadcasting for PyTensor lengths that are known only at run time."""

import sys
from importlib import import_module
from traceback import walk_stack
from typing import TYPE_CHECKING

# PyTensor unpickles every key of its compile cache, and the keys of our Ops name this package. That
# must not switch broadcasting on in a process that never asked for it. PyTensor passes over a key
# that fails to load, and tries it again when it next looks for a module. Only the call stack tells
# that import from a user's.
if any(
    (frame.f_globals.get("__name__"), frame.f_code.co_name)
    == ("pytensor.link.c.cmodule", "refresh")
    for frame, _ in walk_stack(sys._getframe())
):
    raise ImportError("pytensor_bcast is not imported for the sake of PyTensor's compile cache.")

from pytensor_bcast.releases import relying_on

with relying_on("pytensor"):
    from pytensor_bcast import compiler, link, moved, switch
    from pytensor_bcast.link import jax as _jax  # noqa: F401 (it lists its rewrites)
    from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape, broadcast_to, sum_to_shape
    from pytensor_bcast.ops.lengths import BroadcastError
    from pytensor_bcast.ops.warning import StretchWarning
    from pytensor_bcast.rewrites import database
    from pytensor_bcast.switch import disable, disabled, enable, enabled, is_enabled

__version__ = "0.5.0"

if TYPE_CHECKING:
    from pytensor_bcast import testing
    from pytensor_bcast.diagnostics.assume import assume_not_one, assume_same_length
    from pytensor_bcast.diagnostics.check import check
    from pytensor_bcast.diagnostics.explain import explain
    from pytensor_bcast.diagnostics.watch import watch
    from pytensor_bcast.patches.third_party import register_broadcasting
    from pytensor_bcast.static_size.boxes import nms
    from pytensor_bcast.static_size.counting import bincount, repeat, unique
    from pytensor_bcast.static_size.selection import argwhere, compress, flatnonzero, nonzero
    from pytensor_bcast.static_size.views import as_strided, sliding_window_view
    from pytensor_bcast.transforms.cond import cond
    from pytensor_bcast.transforms.derivatives import grad, hessian, jacfwd, jacrev, value_and_grad
    from pytensor_bcast.transforms.scores.of_model import scores
    from pytensor_bcast.transforms.trees import tree_map
    from pytensor_bcast.transforms.vmap import vmap
    from pytensor_bcast.transforms.while_loop import while_loop
else:
    # These names load on first use, so that the import stays quick.
    _LAZY = {
        name: module
        for module, names in {
            "transforms.cond": "cond",
            "transforms.derivatives": "grad hessian jacfwd jacrev value_and_grad",
            "transforms.scores.of_model": "scores",
            "transforms.trees": "tree_map",
            "transforms.vmap": "vmap",
            "transforms.while_loop": "while_loop",
            "diagnostics.assume": "assume_not_one assume_same_length",
            "diagnostics.check": "check",
            "diagnostics.explain": "explain",
            "diagnostics.watch": "watch",
            "patches.third_party": "register_broadcasting",
            "static_size.boxes": "nms",
            "static_size.counting": "bincount repeat unique",
            "static_size.selection": "argwhere compress flatnonzero nonzero",
            "static_size.views": "as_strided sliding_window_view",
        }.items()
        for name in names.split()
    }

    def __getattr__(name: str) -> object:
        if name == "testing":
            return import_module(f"{__name__}.testing")
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


__all__ = [
    "BroadcastError",
    "BroadcastTo",
    "StretchWarning",
    "SumToShape",
    "argwhere",
    "as_strided",
    "assume_not_one",
    "assume_same_length",
    "bincount",
    "broadcast_to",
    "check",
    "compress",
    "cond",
    "disable",
    "disabled",
    "enable",
    "enabled",
    "explain",
    "flatnonzero",
    "grad",
    "hessian",
    "is_enabled",
    "jacfwd",
    "jacrev",
    "nms",
    "nonzero",
    "register_broadcasting",
    "repeat",
    "scores",
    "sliding_window_view",
    "sum_to_shape",
    "testing",
    "tree_map",
    "unique",
    "value_and_grad",
    "vmap",
    "watch",
    "while_loop",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


switch.enable_on_import()  # This comes first, so that a failed import leaves nothing registered.
link.register(link.__name__)
database.register()
compiler.register()
moved.register()
