"""Add the checks that need a whole model to its log-density."""

from collections.abc import Callable
from typing import Any

from pymc.model import core
from pymc.util import locally_cachedmethod

from pytensor_bcast.patches.base import Patches
from pytensor_bcast.patches.pymc.containers import with_container_checks

_BASE = getattr(core, "BaseModel", core.Model)


def _logp(stock: Callable, model: Any, *args: Any, **kwargs: Any) -> Any:
    result = stock(model, *args, **kwargs)
    if isinstance(result, list):
        return with_container_checks(model, result)
    return with_container_checks(model, [result])[0]


def apply(patches: Patches) -> None:
    patches.method(_BASE, "logp", _logp)
    potentials = _BASE.potentiallogp.fget
    patches.set(_BASE, "potentiallogp", property(lambda model: _logp(potentials, model)))
    if hasattr(core, "FrozenModel"):
        patches.set(core.FrozenModel, "logp", locally_cachedmethod(_BASE.logp))
