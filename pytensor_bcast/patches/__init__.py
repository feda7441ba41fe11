"""Every change that we make to PyTensor and PyMC. Each one can be reverted."""

from importlib import import_module

from pytensor_bcast.patches import (
    compilation,
    empty_batch,
    gradients,
    helpers,
    nodes,
    provenance,
    pymc,
    shapes,
    third_party,
    writes,
)
from pytensor_bcast.patches.base import Patches

_applied = Patches()


def apply() -> None:
    for module in (
        compilation,
        empty_batch,
        gradients,
        provenance,
        helpers,
        nodes,
        shapes,
        third_party,
        writes,
    ):
        module.apply(_applied)
    pymc.apply(_applied)
    named = f"{__name__}.named_densities"
    _applied.when_imported("pymc.dims", lambda: import_module(named).apply(_applied))


def revert() -> None:
    _applied.revert()
