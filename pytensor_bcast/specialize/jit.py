"""`fn.vm.jit_fn` of a guarded function, for callers such as nutpie that bypass the function.

It has stock's type and arguments, and checks in compiled code what its variant assumes.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pytensor_bcast.dims.symbols import slice_length

if TYPE_CHECKING:
    from pytensor_bcast.specialize.vm import GuardedVM

_MISFIT = (
    "These inputs do not fit the graph that jit_fn was compiled for: their lengths do not "
    "broadcast, or other operands stretch than when it was first read. Call the PyTensor function "
    "itself, or compile again with data of the new shapes."
)


def checked_jit_fn(vm: "GuardedVM") -> Callable:
    linker = type(vm.variants[0].maker.linker).__name__
    return (
        _numba(vm) if linker == "NumbaLinker" else _jax(vm) if linker == "JAXLinker" else _any(vm)
    )


def _numba(vm: "GuardedVM") -> Callable:
    from numba.extending import register_jitable
    from pytensor.link.numba.dispatch.basic import numba_njit

    source = vm.recipe.source
    # Compiled code cannot build variants. It gets the one for the shared variables' values now.
    ones = source.guard.ones(source.guard.evaluate(source.shared_values()))
    variant = vm.route(ones)
    if variant.ones is None:
        return variant.vm.jit_fn
    reads, [test] = source.guard.source([ones], "x{}".format)
    arguments = ", ".join(f"x{i}" for i in range(len(source.variables)))
    lines = [
        f"def checked_jit_fn({arguments}):",
        *reads,
        f"if not ({test}):",
        "    raise ValueError(MISFIT)",
        f"return jit_fn({arguments})",
    ]
    scope: dict[str, Any] = {
        "math": math,
        "slice_length": register_jitable(slice_length),
        "as_int": _numba_as_int(),
        "jit_fn": variant.vm.jit_fn,
        "MISFIT": _MISFIT,
    }
    exec("\n    ".join(lines), scope)
    return numba_njit(scope["checked_jit_fn"], final_function=True)


def _numba_as_int() -> Callable:
    from numba import njit

    return njit(lambda x: int(x.item()))


def _any(vm: "GuardedVM") -> Callable:
    def select_and_run(*inputs: Any) -> Any:
        return vm.select(dict(enumerate(inputs))).vm.jit_fn(*inputs)

    return select_and_run


def _jax(vm: "GuardedVM") -> Callable:
    import jax

    if not hasattr(vm.variants[0].vm.jit_fn, "lower"):  # Stock's is no `jax.jit` either.
        return _any(vm)
    # Shapes are concrete while JAX traces, and it traces again when they change. An integer input
    # is not, and leads to the general graph.
    return jax.jit(_any(vm))
