"""Native implementations of our Ops, each loaded together with its back end.

They stay registered after `disable()`: a graph that holds our Ops must still compile.
"""

import pkgutil
from functools import partial
from importlib import import_module

from pytensor_bcast.imports import when_imported

_BACKENDS = ("numba", "jax", "pytorch", "mlx")


def _load(name: str) -> None:
    """Import a module, or a package with all that it holds."""
    for module in pkgutil.iter_modules(getattr(import_module(name), "__path__", ())):
        _load(f"{name}.{module.name}")


def register(package: str) -> None:
    """Arrange for a package's `numba`, `jax`, ... modules to load with PyTensor's back ends."""
    for module in pkgutil.iter_modules(import_module(package).__path__):
        if module.name in _BACKENDS:
            load = partial(_load, f"{package}.{module.name}")
            when_imported(f"pytensor.link.{module.name}.dispatch", load)
