"""Changes to PyMC and nutpie. They are made when those are imported, and never import them.

Parameters stretch, and values never do. `ir` and `shapes` keep PyMC's own graph work right when
parameters stretch. The other modules refuse the broadcasts that would make a density wrong.
"""

from importlib import import_module

from pytensor_bcast.imports import when_imported
from pytensor_bcast.patches.base import Patches

_MODULES = {
    "pymc": ("ir", "shapes", "copies", "weights", "values", "early", "model"),
    "pymc.sampling.jax": ("jax_samplers",),
    "nutpie": ("nutpie",),
}


def apply(patches: Patches) -> None:
    pending = dict(_MODULES)
    patches.on_revert(pending.clear)

    def patch(package: str) -> None:
        for name in pending.pop(package, ()):
            import_module(f"{__name__}.{name}").apply(patches)

    for package in _MODULES:
        when_imported(package, lambda package=package: patch(package))  # type: ignore[misc]
