"""Rules for the Ops of modules that are slow to import, and that most graphs do without."""

import sys
from importlib import import_module

#: For each module of rules here, the module that defines its Ops.
_SOURCES = {
    "sparse": "pytensor.sparse",
    "splines": "pymc.distributions.dist_math",
    "static_size": "pytensor_bcast.static_size.ops.batched",
}


def load() -> None:
    """Register the rules for those Ops that have been imported, and so may be in a graph."""
    for name, source in _SOURCES.items():
        if source in sys.modules:
            import_module(f"{__name__}.{name}")
