"""Native implementations of our Ops, each loaded together with its back end.

They stay registered after `disable()`: a graph that holds our Ops must still compile.
"""

import pkgutil
from functools import partial
from importlib import import_module

from pytensor_bcast.imports import when_imported


def _load(name: str) -> None:
    package = import_module(f"{__name__}.{name}")
    for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
        _load(f"{name}.{module.name}")


def register() -> None:
    """Arrange for every module of a back end's package to load when PyTensor loads it."""
    for backend in ("numba", "jax", "pytorch", "mlx"):
        when_imported(f"pytensor.link.{backend}.dispatch", partial(_load, backend))
