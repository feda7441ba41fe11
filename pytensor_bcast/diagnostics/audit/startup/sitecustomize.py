"""Prepare the audit as Python starts, without importing PyTensor or switching anything on.

The program may set PyTensor's flags before it imports it, and may import `pytensor_bcast` itself.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    # The program may start the interpreter of another environment.
    if os.environ.get("PYTENSOR_BCAST_AUDIT_PREFIX") == sys.prefix:
        root = os.path.normpath(os.path.join(here, "..", "..", "..", ".."))
        if spec := PathFinder.find_spec("pytensor_bcast", [root]):
            sys.modules[spec.name] = module_from_spec(spec)  # Its `__init__` has not run.
            import_module("pytensor_bcast.diagnostics.audit.activation").start()
    # Run the `sitecustomize` that this one shadows. Python ignores the error if there is none.
    del sys.modules[__name__]
    import_module(__name__)


if __name__ == "sitecustomize":
    _start()
