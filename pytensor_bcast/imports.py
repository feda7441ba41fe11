"""Run a callback when a module is imported, without importing it ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _ImportHook(MetaPathFinder):
    """Runs callbacks right after the body of a watched module has run."""

    def __init__(self) -> None:
        self.pending: dict[str, list[Callable[[], object]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not self.pending.get(name):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, path, target):
                if spec.loader is not None:
                    spec.loader = _NotifyingLoader(spec.loader, self.pending)  # type: ignore[assignment]
                return spec
        return None


class _NotifyingLoader:
    """Wraps a module's loader, and runs the callbacks once the module has been executed."""

    def __init__(self, loader: Loader, pending: dict[str, list[Callable[[], object]]]) -> None:
        self._loader = loader
        self._pending = pending

    def __getattr__(self, name: str) -> object:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        waiting = self._pending.get(module.__name__)
        while waiting:  # One callback may cancel another.
            waiting.pop(0)()


_hook = _ImportHook()


def when_imported(module: str, callback: Callable[[], object]) -> Callable[[], None]:
    """Call `callback` once: now if `module` is loaded, else as soon as it has been.

    Returns a function that cancels the call, if it is still to come.
    """
    if sys.modules.get(module) is not None:
        callback()
        return lambda: None
    waiting = _hook.pending.setdefault(module, [])
    waiting.append(callback)
    if _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)
    return lambda: waiting.remove(callback) if callback in waiting else None
