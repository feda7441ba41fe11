"""Import `pytensor_bcast` as soon as the program has imported PyTensor, and no sooner.

The program may set PyTensor's flags first, and most processes never use it. This file runs as
Python starts: from `pytensor_bcast.pth`, or as `sitecustomize` under the command `run`.
"""

import os
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec

_HERE = os.path.dirname(os.path.abspath(__file__))


def _import_package() -> None:
    if find_spec("pytensor_bcast"):  # The program may start another environment's interpreter.
        import_module("pytensor_bcast")


def _after_pytensor() -> None:
    if "pymc" not in sys.modules:  # If it is, PyMC is half imported, and cannot be patched yet.
        _import_package()


if os.environ.get("PYTENSOR_BCAST_ACCELERATE", "").lower() not in ("", "0", "false"):
    # By its path, since importing a module of the package would import PyTensor.
    _when_imported = runpy.run_path(os.path.join(_HERE, "..", "..", "imports.py"))["when_imported"]
    _when_imported("pytensor", _after_pytensor)
    _when_imported("pymc", _import_package)

if __name__ == "sitecustomize":
    # Run the `sitecustomize` that this one shadows. Python ignores the error if there is none.
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    del sys.modules[__name__]
    import_module(__name__)
