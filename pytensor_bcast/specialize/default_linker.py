"""While acceleration is on, make Numba the default where that is C, as it is on PyTensor 3."""

from pytensor import config

from pytensor_bcast.releases import is_between
from pytensor_bcast.state import switches


def follow_switches() -> None:
    """Set PyTensor's `linker` flag, or restore it, unless the user has chosen a linker."""
    wanted = switches.enabled and switches.accelerate and is_between("pytensor", None, "3")
    if wanted and config.linker == "auto":
        config.linker, switches.has_set_linker = "numba", True
    elif switches.has_set_linker and not wanted:
        switches.has_set_linker = False
        if config.linker == "numba":
            config.linker = "auto"
