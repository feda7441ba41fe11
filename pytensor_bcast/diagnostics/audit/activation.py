"""Keep the package switched off in an audited program, unless the program imports it.

Our modules are loaded under a package whose `__init__` has not run. It is left out of
`sys.modules`, so that an import of it comes here, and runs `__init__` as it would otherwise.
"""

import atexit
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from traceback import walk_stack
from types import ModuleType

from pytensor_bcast import imports
from pytensor_bcast.diagnostics.audit import journal

_NAME = "pytensor_bcast"
_package = sys.modules[_NAME]


class _Importer(SourceFileLoader):
    """Finds and loads the package itself."""

    is_awake = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return spec_from_file_location(name, self.path, loader=self) if name == _NAME else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _package

    def exec_module(self, module: ModuleType) -> None:
        # Our own modules import the package too. Only the call stack shows who the importer is.
        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe(1)))
        importer = next((name for name in callers if "importlib" not in name), "")
        if not importer.startswith(f"{_NAME}."):
            wake()


_importer = _Importer(_NAME, str(_package.__file__))


def wake() -> None:
    """Run the package's `__init__`, which enables it, unless that has been done."""
    if not _importer.is_awake:
        sys.modules[_NAME], _importer.is_awake = _package, True
        try:
            import_module("pytensor")  # Its hooks must not find our modules half loaded.
            SourceFileLoader.exec_module(_importer, _package)
        except BaseException:
            _importer.is_awake = False
            raise


def hide() -> None:
    """Take the package out of `sys.modules`, where any import by our own modules puts it."""
    if not _importer.is_awake:
        sys.modules.pop(_NAME, None)


def start() -> None:
    """Arrange for the hooks to be installed when the program imports their packages."""
    journal.write("started")
    atexit.register(_finish)  # First, so that it runs after all of the program's.
    sys.meta_path.insert(0, _importer)
    for package in ("pytensor", "pymc", "nutpie"):
        imports.when_imported(package, partial(_install, package))
    hide()


def _finish() -> None:
    if (session := sys.modules.get(f"{__package__}.session")) is not None:
        session.finish()


def _install(package: str) -> None:
    if "pytensor" not in sys.modules:  # nutpie also serves Stan.
        return
    import_module(f"{__package__}.hooks").install(package)
    for module in list(imports._hook.pending):  # Some of our modules load together with others.
        imports.when_imported(module, hide)
    hide()
