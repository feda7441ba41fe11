"""Turn the extension on and off, by applying and reverting the tables of patches."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pytensor_bcast.patches import apply_table, provenance, table, third_party
from pytensor_bcast.patches.base import Changes, Table
from pytensor_bcast.pymc import table as pymc_table
from pytensor_bcast.releases import UnsupportedRelease, relying_on
from pytensor_bcast.state import switches

TABLE: Table = {**table.TABLE, **pymc_table.TABLE}

_changes = Changes()


def enable(specialize: bool = True) -> None:
    """Give NumPy's broadcasting to whatever is built from now on. The import calls this.

    Parameters
    ----------
    specialize : bool
        Whether a function compiles a tuned graph for each pattern of stretched operands that it
        meets. Otherwise it compiles one general graph, which is slower and never pauses a call.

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
    _check(specialize)
    if not switches.enabled:
        switches.enabled = True
        try:
            with relying_on("pytensor"):
                provenance.mark_untraceable_nodes(_changes)
            apply_table(TABLE, _changes, on_failure=switch_off)
            third_party.cover_registered(_changes)
        except BaseException:
            disable()
            raise
    switches.specialize = specialize


def _check(specialize: bool) -> None:
    if not isinstance(specialize, bool):
        raise TypeError(f"specialize must be True or False, not {specialize!r}.")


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


def enabled(specialize: bool = True) -> AbstractContextManager[None]:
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
    _check(specialize)
    return _switched(True, specialize)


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
    return _switched(False, True)


@contextmanager
def _switched(on: bool, specialize: bool) -> Iterator[None]:
    was_on, was_specializing = switches.enabled, switches.specialize
    if on:
        enable(specialize)
    else:
        disable()
    try:
        yield
    finally:
        switches.specialize = was_specializing
        if not was_on:
            disable()
        else:
            _resume(was_specializing)


def _resume(specialize: bool) -> None:
    """Enable again. A package that was imported meanwhile may turn out not to be supported."""
    try:
        enable(specialize)
    except UnsupportedRelease as error:
        switch_off(error)
