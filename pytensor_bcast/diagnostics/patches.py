"""The patches that are applied only while a `watch` block is open, in any thread."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pytensor_bcast import state
from pytensor_bcast.patches import apply_table
from pytensor_bcast.patches.base import Changes, Function, Table
from pytensor_bcast.switch import switch_off

_changes = Changes()
_lock = threading.RLock()
_open_blocks = 0


def _sample(stock: Callable, *args: Any, **kwargs: Any) -> Any:
    if (watcher := state.watcher.get()) is None:
        return stock(*args, **kwargs)
    with watcher.sampling(sys.modules["pymc"].modelcontext(kwargs.get("model"))):
        return stock(*args, **kwargs)


TABLE: Table = {
    "pymc": lambda: [
        Function(
            "pymc.sampling.mcmc.sample",
            _sample,
            "A model's stretches are reported before a sampler hides them.",
        ),
    ],
}


@contextmanager
def applied() -> Iterator[None]:
    """Keep the patches applied for as long as any such block is open."""
    global _open_blocks
    try:
        with _lock:
            _open_blocks += 1
            if _open_blocks == 1:
                apply_table(TABLE, _changes, switch_off)
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _changes.revert()
