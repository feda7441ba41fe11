"""The callable that a guarded function runs: it tests the inputs' shapes and runs a variant."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

from pytensor.link.basic import Container
from pytensor.link.utils import raise_with_op

from pytensor_bcast.specialize import hooks
from pytensor_bcast.specialize.guard import define
from pytensor_bcast.specialize.recipe import Recipe, Variant
from pytensor_bcast.specialize.router import MAX_VARIANTS as MAX_VARIANTS
from pytensor_bcast.specialize.router import Router


def _is_from_compiler(variant: Variant, error: Exception) -> bool:
    """Whether an error is a compile error of Numba or JAX, raised before any node has run."""
    if variant.backend == "numba":
        from numba.core.errors import NumbaError

        return isinstance(error, NumbaError | NotImplementedError)
    return variant.backend == "jax" and isinstance(error, TypeError | NotImplementedError)


class GuardedVM(Router):
    """Replaces a function's `vm`. Other attributes are forwarded to the first variant's."""

    # As a slot, `__call__` can be each instance's own generated function.
    __slots__ = (
        "__call__",
        "__weakref__",
        "_cells",
        "_jit_fn",
        "_output_cells",
        "_runners",
        "allow_gc",
    )

    def __init__(
        self,
        recipe: Recipe,
        first: Variant,
        inputs: Sequence[Container],
        outputs: Sequence[Container],
    ) -> None:
        super().__init__(recipe, first, inputs)
        self.allow_gc = getattr(first.vm, "allow_gc", False)
        self._cells = [container.storage for container in inputs]
        self._output_cells = [container.storage for container in outputs]
        self._jit_fn: Callable | None = None
        self._runners = {first: self._runner(first)}
        self._install()

    def __getattr__(self, name: str) -> Any:
        # Hide `position_of_error`: `_recover` annotates errors with the variant that ran, so the
        # function must not.
        if name == "position_of_error" or name in _OWN_ATTRIBUTES:
            raise AttributeError(name)
        attribute = getattr(self.variants[0].vm, name)
        if name == "update_profile":
            return self._update_profile
        if name == "jit_fn":
            from pytensor_bcast.specialize.jit import caller_checks, checked_jit_fn

            if caller_checks.get():
                return checked_jit_fn(self)
            if self._jit_fn is None:
                self._jit_fn = checked_jit_fn(self)
            return self._jit_fn
        return attribute

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OWN_ATTRIBUTES:
            object.__setattr__(self, name, value)
        if name == "allow_gc" or name not in _OWN_ATTRIBUTES:
            for variant in self.variants:
                if name != "allow_gc" or getattr(variant.vm, name, False) != value:
                    setattr(variant.vm, name, value)

    def __copy__(self) -> "GuardedVM":
        """Return a VM that shares this one's storage and variants, as a copy of stock's does."""
        new = object.__new__(type(self))
        for name in _OWN_ATTRIBUTES - {"__weakref__"}:
            object.__setattr__(new, name, getattr(self, name))
        new._install()
        return new

    def _update_profile(self, profile: object) -> None:
        """Add every variant's times to a profile, and merge the shapes that they recorded."""
        merged: dict[str, dict] = {f"variable_{n}": {} for n in ("shape", "strides", "offset")}
        for name, values in merged.items():
            values.update(getattr(profile, name, {}))
        for variant in self.variants:
            if not any(getattr(variant.vm, "call_counts", [1])):
                continue  # A memory profile fails on nodes that have never run.
            variant.vm.update_profile(profile)
            for name, values in merged.items():
                values.update(getattr(profile, name))
            if hasattr(variant.vm, "node_executed_order"):  # A memory profile reads it from here.
                variant.maker.fgraph.profile = copy(profile)
        vars(profile).update(merged)

    def _add(self, ones: int | None, variant: Variant) -> None:
        if variant not in self._runners:
            self._runners[variant] = self._runner(variant)
        super()._add(ones, variant)
        self._install()

    def _miss(self, **options: object) -> object:
        variant = self.select({i: cell[0] for i, cell in enumerate(self._cells)}, not options)
        try:
            if not options:
                return self._runners[variant]()
            outputs = variant.vm(**options)
        except Exception as error:  # `_recover` raises it again, unless it can run another graph.
            return self._recover(self._runners[variant], error)
        if outputs is None and variant.function is not None:
            return [container.storage[0] for container in variant.function.output_storage]
        return outputs

    def _recover(self, runner: Callable, error: Exception) -> object:
        """Run the general graph if a variant failed to compile, and raise `error` otherwise."""
        variant = next((v for v, each in self._runners.items() if each is runner), None)
        if variant is None:
            raise error
        if variant.ones is not None and _is_from_compiler(variant, error):
            with suppress(Exception):  # If it fails too, the variant's error is nearer to stock's.
                outputs = self._runners[general := self.route(None)]()
                self._add(variant.ones, general)
                return outputs
        if variant.ones is not None and type(error) is ValueError and variant.backend == "jax":
            # A moving slice keeps its full length on JAX, so a clipped one misfits while tracing.
            # The general graph gets as far as the error that says so.
            return self._runners[self.route(None)]()
        vm = variant.vm
        if hasattr(vm, "position_of_error"):  # Name the node, as a stock function does.
            thunk = vm.thunks[vm.position_of_error] if hasattr(vm, "thunks") else None
            node, storage_map = vm.nodes[vm.position_of_error], getattr(vm, "storage_map", None)
            raise_with_op(variant.maker.fgraph, node, thunk, storage_map=storage_map)
        raise error

    def _runner(self, variant: Variant) -> Callable:
        """Return a callable that runs a variant, and leaves its outputs where the first does."""
        scope: dict[str, object] = {f"i{i}": cell for i, cell in enumerate(self._cells)}
        scope |= {f"o{i}": cell for i, cell in enumerate(self._output_cells)}
        # Do not store into a cell that the first variant reads, or whose array it may reuse.
        first = self.variants[0].maker
        lent = {i for i, spec in enumerate(first.outputs) if spec.borrow}
        stores = "".join(
            "_[0], " if i in lent or out.owner is None else f"o{i}[0], "
            for i, out in enumerate(first.fgraph.outputs)
        )
        scope["_"] = [None]
        if stores and variant.backend is not None:
            # Quicker than the linker's own thunk, by about as much as the guard costs.
            # An input that only the guard reads, such as the length of a dim, is not converted.
            fgraph = variant.maker.fgraph
            arguments = ", ".join(
                f"i{i}[0]" if fgraph.clients[v] else "None" for i, v in enumerate(fgraph.inputs)
            )
            if (native := getattr(variant.vm, "native", None)) is not None:
                lines = ["def run():", f"{stores}= outputs = native.run({arguments})"]
                return define("run", [*lines, "return outputs"], {**scope, "native": native})
            lines = ["def run():", f"{stores}= outputs = jit_fn({arguments})", "return [*outputs]"]
            return define("run", lines, {**scope, "jit_fn": variant.vm.jit_fn})
        if variant.function is None or not stores:
            return variant.vm
        own = [container.storage for container in variant.function.output_storage]
        scope |= {f"v{i}": cell for i, cell in enumerate(own)}
        loads = "".join(f"v{i}[0], " for i in range(len(own)))
        computed = [i for i, out in enumerate(variant.maker.fgraph.outputs) if out.owner]
        clear = "".join(f"v{i}[0] = " for i in computed)
        lines = ["def run():", f"{stores}= outputs = vm() or [{loads}]"]
        lines += [f"{clear}None"] if self.allow_gc else []
        return define("run", [*lines, "return outputs"], {**scope, "vm": variant.vm})

    def _install(self) -> None:
        """Generate the function that tests for each variant in turn."""
        routes = list(self._routes.items())
        if self.recipe.is_general:  # The monitors need not see a call in which nothing stretches.
            routes = [(0, self.variants[0])]
        keys = [ones for ones, _ in routes if ones is not None]
        variants = [variant for ones, variant in routes if ones is not None]
        reads, tests = self.recipe.source.guard.source(keys, "i{}[0]".format)
        scope: dict[str, object] = {f"i{i}": cell for i, cell in enumerate(self._cells)}
        scope |= {f"run{i}": self._runners[variant] for i, variant in enumerate(variants)}
        scope |= {"miss": self._miss, "recover": self._recover}
        general = self._routes.get(None)
        scope["other"] = self._runners[general] if general and self._is_full() else self._miss
        scope |= {"cleared": self._cleared, "clock": hooks.data_clock}
        is_clear = "cleared[0] == clock[0]" if self.recipe.source.is_watched else "True"
        tests = [
            f"{test} and {is_clear}" if ones else test
            for ones, test in zip(keys, tests, strict=True)
        ]
        choice = "".join(f"run{i} if {test} else " for i, test in enumerate(tests))
        lines = [
            "def dispatch(output_subset=None):",
            "if output_subset is not None:",
            "    return miss(output_subset=output_subset)",
            "try:",
            *(f"    {line}" for line in reads),
            f"    run = {choice}other if {is_clear} else miss",
            "except Exception:",  # Inputs may be anything under `trust_input`. `miss` reports them.
            "    run = miss",
            "try:",
            "    return run()",
            "except Exception as error:",
            "    return recover(run, error)",
        ]
        self.__call__ = define("dispatch", lines, scope)


_OWN_ATTRIBUTES = {*Router.__slots__, *GuardedVM.__slots__}
