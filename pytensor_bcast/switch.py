"""Turn the extension on and off."""

from pytensor_bcast import patches
from pytensor_bcast.state import switches


def enable(specialize: bool = True) -> None:
    """Give NumPy's broadcasting to whatever is built from now on. The import calls this.

    Parameters
    ----------
    specialize : bool
        Whether a function compiles a tuned graph for each pattern of stretched operands that it
        meets. Otherwise it compiles one general graph, which is slower and never pauses a call.

    Examples
    --------
    >>> enable()
    >>> is_enabled()
    True
    """
    if not isinstance(specialize, bool):
        raise TypeError(f"specialize must be True or False, not {specialize!r}.")
    switches.specialize = specialize
    if not switches.enabled:
        switches.enabled = True
        patches.apply()


def disable() -> None:
    """Restore stock behaviour for whatever is built from now on.

    Functions that are compiled already keep broadcasting.
    """
    patches.revert()
    switches.enabled = False


def is_enabled() -> bool:
    """Whether what is built now will broadcast at run time."""
    return switches.enabled
