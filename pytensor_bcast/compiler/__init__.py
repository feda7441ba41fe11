"""The compiler behind `accelerate=True`, which turns a whole function into native code.

A graph is lowered to the IR (`lower/`, `ir/`), fused and given memory (`passes/`), emitted as LLVM
text (`llvm/`), and compiled, cached and called (`runtime/`). Nothing here loads before first use.
"""

from collections.abc import Callable
from typing import Any

from pytensor_bcast.specialize import hooks


def _new_linker(mode: Any, allow_gc: bool | None) -> Any:
    from pytensor_bcast.compiler.runtime.linker import NativeLinker

    return NativeLinker(mode, allow_gc)


def _nutpie_compiler() -> Callable:
    from pytensor_bcast.compiler.runtime import nutpie_model

    nutpie_model.check_interface()
    return nutpie_model.compile_model


def register() -> None:
    """Make the compiler available to the functions that ask for it."""
    hooks.new_linker, hooks.nutpie_compiler = _new_linker, _nutpie_compiler
