"""Every change that we make to PyTensor and PyMC. Each one can be reverted."""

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
        pymc,
    ):
        module.apply(_applied)


def revert() -> None:
    _applied.revert()
