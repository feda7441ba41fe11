"""NumPy's broadcasting for PyTensor lengths that are known only at run time."""

from importlib import import_module
from typing import Any

from pytensor_bcast import link

# Public names that load on first use, so that the import stays quick: name -> module.
_LAZY: dict[str, str] = {
    # Batching
    "vmap": "batching.vmap",
    # Static sizes
    # Inspection
}

__all__: list[str] = [
    *_LAZY,
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


link.register()
