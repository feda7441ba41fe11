"""Keep the import paths that older pickles name: the one table of moved classes.

A class whose old module still exists, such as `specialize.maker.Recipe`, is imported there.
"""

import sys
from importlib import import_module
from types import ModuleType

#: Each module that a pickle of an earlier format may name, and where its classes are now.
MOVED = {
    **{
        f"ops.{tool}.{module}": f"{tool}.ops.{module}"
        for tool, modules in {
            "batching": "examplewise reshape_length results while_loop",
            "static_size": (
                "as_strided gather nms nonzero repeat sliding_window unique window_reduce"
            ),
        }.items()
        for module in modules.split()
    },
    **{
        f"accelerate{module}": "compiler.retired"
        for module in ("", ".op", ".program", ".matrices", ".matrices.op")
    },
    "ops.batching": "batching.ops",
    "ops.static_size": "static_size.ops",
    "ops.watched": "diagnostics.ops",
    "inspection": "diagnostics",
    "inspection.ops": "diagnostics.ops",
}


class _MovedModule(ModuleType):
    """A module at an old path. It imports the new module when a class is looked up."""

    def __getattr__(self, name: str) -> object:
        if not name.lstrip("_")[:1].isupper():  # Tools that scan all modules must load nothing.
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        path = MOVED[self.__name__.partition(".")[2]]
        return getattr(import_module(f"{__package__}.{path}"), name)


def register() -> None:
    """Make the old paths importable."""
    for path in MOVED:
        name = f"{__package__}.{path}"
        sys.modules[name] = module = _MovedModule(name)
        module.__path__ = []
