"""Changes that hold only while a `watch` block is open, in any thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytensor.graph.basic import Variable

from pytensor_bcast import state
from pytensor_bcast.imports import when_imported
from pytensor_bcast.patches.base import Patches

_patches = Patches()
_lock = threading.RLock()
_open_blocks = 0


def _eval(stock: Callable, variable: Variable, *args: Any, **kwargs: Any) -> Any:
    """`eval` caches its function. One from outside the block must not serve inside, nor back."""
    if (watcher := state.watcher.get()) is None:
        return stock(variable, *args, **kwargs)
    outside = vars(variable).get("_fn_cache", {})
    variable._fn_cache = watcher.evaluated.setdefault(variable, {})
    try:
        return stock(variable, *args, **kwargs)
    finally:
        variable._fn_cache = outside


def _sample(stock: Callable, *args: Any, **kwargs: Any) -> Any:
    if (watcher := state.watcher.get()) is None:
        return stock(*args, **kwargs)
    with watcher.sampling(sys.modules["pymc"].modelcontext(kwargs.get("model"))):
        return stock(*args, **kwargs)


def _patch_pymc() -> None:
    with _lock:
        if _open_blocks and "pymc" in sys.modules:
            _patches.function(sys.modules["pymc"].sample, _sample)


@contextmanager
def applied() -> Iterator[None]:
    global _open_blocks
    with _lock:
        _open_blocks += 1
        if _open_blocks == 1:
            _patches.method(Variable, "eval", _eval)
            _patch_pymc()
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _patches.revert()


# For a block that imports PyMC itself.
when_imported("pymc", _patch_pymc)
