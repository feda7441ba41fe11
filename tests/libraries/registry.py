"""The example models and workflows, by name. Nothing here imports the package under test."""

from importlib import import_module
from importlib.util import find_spec

#: Functions without arguments that build a valid `pm.Model` in which no unknown length stretches.
MODELS = {}
#: Functions without arguments that use a library, and return its seeded results by name.
WORKFLOWS = {}

#: The library that each module in `examples` needs.
_NEEDS = {
    "regressions": "pymc",
    "transforms": "pymc",
    "processes": "pymc",
    "densities": "pymc",
    "interventions": "pymc",
    "extras": "pymc_extras",
    "marketing": "pymc_marketing",
    "formulas": "bambi",
}


def model(build):
    MODELS[build.__name__] = build
    return build


def workflow(run):
    WORKFLOWS[run.__name__] = run
    return run


def load():
    """Import the installed libraries, and register their examples. Return `MODELS`."""
    for module, library in _NEEDS.items():
        if find_spec(library):
            import_module(f"tests.libraries.examples.{module}")
    return MODELS
