"""How a mode asks for the compiler, and which rewrites the compiler does without."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from pytensor.compile.mode import Mode, get_mode

from pytensor_bcast import state
from pytensor_bcast.compat import backend_of

_ACCELERATE = "bcast_accelerate"
#: The compiler fuses loops, reuses memory and factors, and works out shapes itself.
_NEEDLESS = (
    *("fusion", "inplace", "fuse_indexed_into_elemwise"),
    "reuse_decomposition_multiple_solves",
    *("introduce_explicit_core_shape_blockwise", "introduce_explicit_core_shape_rv"),
)


def accelerating(mode: Mode | str | None) -> Mode | str | None:
    """Return a mode that asks for the compiler, if the switch is on and the mode is Numba's.

    The request travels with the mode: to later variants, to copies and into pickles.
    """
    if state.switches.accelerate and _is_compiled(mode):
        return with_query(get_mode(mode), lambda query: query.including(_ACCELERATE))
    return mode


def _is_compiled(mode: Mode | str | None) -> bool:
    """Whether a mode is Numba's, unless the user has asked to run its code in Python."""
    if (numba := sys.modules.get("numba")) is None:  # Importing it takes longer than a compile.
        is_off = os.environ.get("NUMBA_DISABLE_JIT", "0") != "0"
    else:
        is_off = numba.config.DISABLE_JIT
    return backend_of(get_mode(mode).linker) == "numba" and not is_off


def uses_compiler(mode: Mode | str | None) -> bool:
    query = getattr(get_mode(mode), "_optimizer", None)
    return _ACCELERATE in getattr(query, "include", ()) and _is_compiled(mode)


def for_compiler(mode: Mode | str | None) -> Mode:
    """Return the mode in which a graph is rewritten for the compiler."""
    return with_query(get_mode(mode), lambda query: query.excluding(*_NEEDLESS))


def acceleration(mode: Mode | str | None) -> AbstractContextManager[None]:
    """Apply a mode's acceleration to inner graphs too, which may have modes of their own."""
    is_inherited = state.is_explicit() and state.is_accelerated()
    return state.accelerated(is_inherited or uses_compiler(mode))


def with_query(mode: Mode, edit: Callable[[Any], Any]) -> Mode:
    """Copy a mode with an edited query. `Mode.excluding` would lose a subclass's options."""
    if not hasattr(mode._optimizer, "excluding"):
        return mode
    new = object.__new__(type(mode))
    vars(new).update(vars(mode))
    new.provided_optimizer = new._optimizer = edit(mode._optimizer)
    return new
