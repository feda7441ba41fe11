"""Turn the extension on and off, by applying and reverting the tables of patches."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pytensor_bcast.adoption import grad_clock
from pytensor_bcast.patches import apply_table, table, third_party
from pytensor_bcast.patches.base import Changes, Table
from pytensor_bcast.pymc import table as pymc_table
from pytensor_bcast.releases import UnsupportedRelease, relying_on
from pytensor_bcast.state import switches

TABLE: Table = {**table.TABLE, **pymc_table.TABLE}

_changes = Changes()


def enable(specialize: bool = True, accelerate: bool = False) -> None:
    """Give NumPy's broadcasting to whatever is built from now on. The import calls this.

    Parameters
    ----------
    specialize : bool
        Whether a function compiles a tuned graph for each pattern of stretched operands that it
        meets. Otherwise it compiles one general graph, which is slower and never pauses a call.
    accelerate : bool
        Whether Numba functions get vector loops. They are several times quicker, and their results
        differ from stock's in the last bits, so seeded chains differ too.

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
    _check(specialize=specialize, accelerate=accelerate)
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
    switches.specialize, switches.accelerate = specialize, accelerate


def _check(**options: object) -> None:
    for name, value in options.items():
        if not isinstance(value, bool):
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


def is_enabled() -> bool:
    """Whether what is built now will broadcast at run time.

    Examples
    --------
    >>> is_enabled()
    True
    """
    return switches.enabled


def enabled(specialize: bool = True, accelerate: bool = False) -> AbstractContextManager[None]:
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
    _check(specialize=specialize, accelerate=accelerate)
    return _switched(True, specialize, accelerate)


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
def _switched(on: bool, *options: bool) -> Iterator[None]:
    was_on, before = switches.enabled, (switches.specialize, switches.accelerate)
    if on:
        enable(*options)
    else:
        disable()
    try:
        yield
    finally:
        switches.specialize, switches.accelerate = before
        if not was_on:
            disable()
        else:
            _resume(*before)


def _resume(*options: bool) -> None:
    """Enable again. A package that was imported meanwhile may turn out not to be supported."""
    try:
        enable(*options)
    except UnsupportedRelease as error:
        switch_off(error)
