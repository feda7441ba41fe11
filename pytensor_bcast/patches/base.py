"""Reversible changes to other packages."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from pytensor_bcast import imports

_ABSENT = object()


class Patches:
    """A record of changes, which `revert` undoes in reverse order."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []

    def on_revert(self, undo: Callable[[], object]) -> None:
        self._undo.append(undo)

    def revert(self) -> None:
        while self._undo:
            self._undo.pop()()

    def when_imported(self, module: str, apply: Callable[[], object]) -> None:
        """Make changes as soon as `module` is loaded, unless they have been reverted by then."""
        pending = [apply]
        self.on_revert(pending.clear)
        imports.when_imported(module, lambda: pending and pending.pop()())

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Set an attribute of a class, module or instance."""
        old = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self.on_revert(
            lambda: delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
        )

    def method(self, cls: type, name: str, wrapper: Callable) -> None:
        """Route a method through `wrapper(stock, self, ...)`."""
        own = vars(cls).get(name)

        @wraps(getattr(cls, name))
        def patched(instance: Any, *args: Any, **kwargs: Any) -> Any:
            # An inherited method is looked up late, since the base class may be patched too.
            stock = own or getattr(super(cls, type(instance)), name)
            return wrapper(stock, instance, *args, **kwargs)

        self.set(cls, name, patched)

    def each_subclass(self, base: Any, change: Callable[[type], object]) -> None:
        """Call `change` once on every present and future subclass of `base`."""
        own_hook = vars(base).get("__init_subclass__")

        def init_subclass(cls: Any, /, **kwargs: Any) -> None:
            hook = own_hook.__get__(None, cls) if own_hook else super(base, cls).__init_subclass__
            hook(**kwargs)
            change(cls)

        found = list(base.__subclasses__())
        for cls in found:
            found += cls.__subclasses__()
        for cls in dict.fromkeys(found):
            change(cls)
        self.set(base, "__init_subclass__", classmethod(init_subclass))

    def function(self, stock: Callable, wrapper: Callable) -> None:
        """Route a function through `wrapper(stock, ...)`, in every module that has imported it."""

        @wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        _rebind(stock.__name__, stock, patched)
        self.on_revert(lambda: _rebind(stock.__name__, patched, stock))

    def dispatch(self, generic: Any, cls: type, wrapper: Callable) -> None:
        """Route what a `singledispatch` function does for `cls` through `wrapper(stock, ...)`."""
        stock = generic.dispatch(cls)
        generic.register(cls, partial(wrapper, stock))
        self.on_revert(lambda: generic.register(cls, stock))


def _rebind(name: str, old: Callable, new: Callable) -> None:
    for module in list(sys.modules.values()):
        if type(module) is type(sys) and vars(module).get(name) is old:
            vars(module)[name] = new
