"""Changes to PyMC and nutpie. They are made when those are imported, and never import them.

Parameters stretch, and values never do. `ir` and `shapes` keep PyMC's own graph work right when
parameters stretch. The other modules refuse the broadcasts that would make a density wrong.
"""

from functools import partial
from importlib import import_module

from pytensor_bcast.patches.base import Patches

_MODULES = {
    "pymc": ("ir", "shapes", "copies", "weights", "values", "early", "model"),
    "pymc.dims": ("named",),
    "pymc.sampling.jax": ("jax_samplers",),
    "nutpie": ("nutpie",),
}


def apply(patches: Patches) -> None:
    def patch(package: str) -> None:
        for name in _MODULES[package]:
            import_module(f"{__name__}.{name}").apply(patches)

    for package in _MODULES:
        patches.when_imported(package, partial(patch, package))
