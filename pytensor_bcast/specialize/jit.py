"""`fn.vm.jit_fn` of a guarded function, for callers such as nutpie that bypass the function.

It has stock's type and arguments, and checks in compiled code what its variant assumes.
"""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from pytensor_bcast.analysis.formulas import select
from pytensor_bcast.specialize.guard import define
from pytensor_bcast.specialize.recipe import Variant
from pytensor_bcast.specialize.router import Router

_MISFIT = (
    "These inputs do not fit the graph that jit_fn was compiled for: their lengths do not "
    "broadcast, or other operands stretch than when it was first read. Call the PyTensor function "
    "itself, or compile again with data of the new shapes."
)


#: Set by a reader of `jit_fn` that calls `raise_unless_fit` on all its inputs itself. That saves
#: compiling the check, which Numba cannot cache.
caller_checks: ContextVar[bool] = ContextVar("pytensor_bcast_caller_checks", default=False)


def checked_jit_fn(vm: Router) -> Callable:
    """Return the `jit_fn` for a function's back end."""
    builders = {"numba": _numba, "jax": _jax, None: _any}
    return builders[vm.variants[0].backend](vm)


def raise_unless_fit(vm: Router, inputs: Mapping[int, object]) -> None:
    """Raise the error that Numba's `jit_fn` would raise for these inputs, given by position."""
    guard = vm.recipe.source.guard
    values = guard.evaluate(inputs)
    if (broken := guard.broken(values)) is not None:
        guard.raise_if_certain(broken, values)
    if (ones := _jit_variant(vm).ones) is not None:
        try:
            fits = _fits(vm, ones)(inputs)
        except (KeyError, ArithmeticError):  # An input is not given, or decides nothing.
            return
        if not fits:
            raise ValueError(_MISFIT)


def _jit_variant(vm: Router) -> Variant:
    if vm.jit_variant is None:
        vm.jit_variant = _current_variant(vm)
    return vm.jit_variant


def _current_variant(vm: Router) -> Variant:
    """Return the variant for the shared variables' current values. `jit_fn` runs no other."""
    if vm.recipe.is_general:
        return vm.route(None)
    source = vm.recipe.source
    values = source.guard.evaluate(source.shared_values())
    variant = vm.route(source.guard.ones(values))
    broken = source.guard.broken(values)
    if broken is not None and None not in (values[n] for n in broken.lengths):
        # As in a call, the general graph decides: the mismatch may be in an untaken branch.
        return vm.route(None) if broken.conditional else variant
    return variant


def _fits(vm: Router, ones: int) -> Callable[[Any], bool]:
    """Return a variant's test, as a function of the inputs by position."""
    reads, [test] = vm.recipe.source.guard.source([ones], "x[{}]".format)
    return define("fits", ["def fits(x):", *reads, f"return {test}"], {})


def _numba(vm: Router) -> Callable:
    from numba.extending import register_jitable
    from pytensor.link.numba.dispatch.basic import numba_njit

    source, variant = vm.recipe.source, _jit_variant(vm)
    jit_fn = variant.vm.jit_fn
    if variant.ones is not None and not caller_checks.get():
        reads, [test] = source.guard.source([variant.ones], "x{}".format)
        arguments = ", ".join(f"x{i}" for i in range(len(source.variables)))
        lines = [
            f"def checked_jit_fn({arguments}):",
            *reads,
            f"if not ({test}):",
            "    raise ValueError(MISFIT)",
            f"return jit_fn({arguments})",
        ]
        scope: dict[str, object] = {
            "select": register_jitable(select),
            "as_int": _numba_as_int(),
            "jit_fn": jit_fn,
            "MISFIT": _MISFIT,
        }
        jit_fn = numba_njit(define("checked_jit_fn", lines, scope), final_function=True)
    return jit_fn


def _numba_as_int() -> Callable:
    from numba import njit

    return njit(lambda x: int(x.item()))


def _any(vm: Router) -> Callable:
    def select_and_run(*inputs: Any) -> Any:
        return vm.select(dict(enumerate(inputs))).vm.jit_fn(*inputs)

    return select_and_run


def _jax(vm: Router) -> Callable:
    """Select a variant while JAX traces. Shapes are concrete by then, and so are the integers."""
    import jax

    from pytensor_bcast.link.jax.linker import StaticJit, static_positions

    source = vm.recipe.source
    positions = {n.source[0] for n in source.guard.evaluate({}) if n.kind in ("item", "count")}
    positions.update(static_positions(vm.variants[0].maker.fgraph))
    if not positions:
        return jax.jit(_any(vm))
    return StaticJit(_any(vm), {i: source.variables[i] for i in sorted(positions)})
