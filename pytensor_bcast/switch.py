"""Turn the extension on and off, by applying and reverting the tables of patches."""

import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from numbers import Integral
from typing import Any

from pytensor_bcast import state
from pytensor_bcast.adoption import grad_clock
from pytensor_bcast.patches import apply_table, table, third_party
from pytensor_bcast.patches.base import Changes, Table
from pytensor_bcast.pymc import table as pymc_table
from pytensor_bcast.releases import UnsupportedRelease, relying_on
from pytensor_bcast.specialize import default_linker
from pytensor_bcast.state import switches

TABLE: Table = {**table.TABLE, **pymc_table.TABLE}

ACCELERATE_VARIABLE = "PYTENSOR_BCAST_ACCELERATE"
_VALUES = {"": None, "1": True, "true": True, "0": False, "false": False}

_changes = Changes()


def enable(
    specialize: bool | None = None, accelerate: bool | None = None, threads: int | None = None
) -> None:
    """Give NumPy's broadcasting to whatever is built from now on. The import calls this.

    An option that is not given keeps its value.

    Parameters
    ----------
    specialize : bool, optional
        Whether a function compiles a tuned graph for each pattern of stretched operands that it
        meets. Otherwise it compiles one general graph, which is slower and never pauses a call.
        It starts as True.
    accelerate : bool, optional
        Whether functions in Numba's mode, which is then the default, go to this package's compiler.
        They compile and run several times sooner. Their results differ from stock's in the last
        bits, so seeded chains differ too. It starts as False, unless the environment variable
        ``PYTENSOR_BCAST_ACCELERATE`` is 1.
    threads : int, optional
        How many threads, up to 16, one call of an accelerated function may use for large arrays.
        It also holds for functions that are compiled already, and changes no bit of a result.
        It starts as 1.

    Raises
    ------
    ImportError
        If PyTensor, PyMC or nutpie lacks something that must be patched. Nothing is patched then.

    Examples
    --------
    >>> enable()
    >>> is_enabled()
    True
    """
    _check(threads, specialize=specialize, accelerate=accelerate)
    if not switches.enabled:
        switches.enabled = True
        try:
            with relying_on("pytensor"):
                grad_clock.on_enable()
            _changes.on_revert(grad_clock.on_disable)
            apply_table(TABLE, _changes, on_failure=switch_off)
            third_party.cover_registered(_changes)
        except BaseException:
            disable()
            raise
    if specialize is not None:
        switches.specialize = specialize
    if accelerate is not None:
        switches.accelerate, switches.follows_models = accelerate, False
    if threads is not None:
        state.threads.value = threads
    default_linker.follow_switches()


def enable_on_import() -> None:
    """Call `enable`, with acceleration if the environment asks for it."""
    text = os.environ.get(ACCELERATE_VARIABLE, "")
    if text.lower() not in _VALUES:
        raise ValueError(f"{ACCELERATE_VARIABLE} must be 1 or 0, not {text!r}.")
    enable(accelerate=_VALUES[text.lower()])


def _check(threads: object, **options: object) -> None:
    if isinstance(threads, bool) or not isinstance(threads, Integral | None):
        raise TypeError(f"threads must be an integer, not {threads!r}.")
    if threads is not None and int(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}.")
    for name, value in options.items():
        if not isinstance(value, bool | None):
            raise TypeError(f"{name} must be True or False, not {value!r}.")


def switch_off(error: ImportError) -> None:
    """Disable with a warning, since a package that was imported just now cannot be patched."""
    disable()
    warnings.warn(f"Run-time broadcasting is now off. {error}", RuntimeWarning, stacklevel=2)


def disable() -> None:
    """Restore stock behaviour for whatever is built from now on.

    Functions that are compiled already keep broadcasting.

    Examples
    --------
    >>> disable()
    >>> is_enabled()
    False
    >>> enable()
    """
    _changes.revert()
    switches.enabled = False
    default_linker.follow_switches()


def is_enabled() -> bool:
    """Whether what is built now will broadcast at run time.

    Examples
    --------
    >>> is_enabled()
    True
    """
    return switches.enabled


def enabled(
    specialize: bool | None = None, accelerate: bool | None = None, threads: int | None = None
) -> AbstractContextManager[None]:
    """Call `enable` for a block, and restore the previous state when it ends.

    The switch is global: the block holds for all threads.

    Examples
    --------
    >>> with disabled():
    ...     with enabled(specialize=False):
    ...         print(is_enabled())
    ...     print(is_enabled())
    True
    False
    """
    _check(threads, specialize=specialize, accelerate=accelerate)
    return _switched(True, specialize, accelerate, threads)


def disabled() -> AbstractContextManager[None]:
    """Call `disable` for a block, and restore the previous state when it ends.

    The switch is global: the block holds for all threads.

    Examples
    --------
    >>> with disabled():
    ...     print(is_enabled())
    False
    >>> is_enabled()
    True
    """
    return _switched(False)


@contextmanager
def _switched(on: bool, *options: Any) -> Iterator[None]:
    was_on, threads = switches.enabled, state.threads.value
    before = switches.specialize, switches.accelerate, switches.follows_models
    if on:
        enable(*options)
    else:
        disable()
    try:
        yield
    finally:
        switches.specialize, switches.accelerate, switches.follows_models = before
        state.threads.value = threads
        if not was_on:
            disable()
        else:
            _resume()


def _resume() -> None:
    """Enable again. A package that was imported meanwhile may turn out not to be supported."""
    try:
        enable()
    except UnsupportedRelease as error:
        switch_off(error)
