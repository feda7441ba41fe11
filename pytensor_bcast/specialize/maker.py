"""Choose how a function is compiled: as on stock, as one explicit graph, or with a guard."""

import copyreg
from collections.abc import Mapping
from copy import copy
from typing import Any, cast

from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import applys_between, graph_inputs
from pytensor.link.vm import VM

from pytensor_bcast import compat, state
from pytensor_bcast.analysis.walk import may_broadcast
from pytensor_bcast.compat import Function, FunctionMaker
from pytensor_bcast.specialize import hooks, input_assumptions
from pytensor_bcast.specialize.modes import accelerating, uses_compiler
from pytensor_bcast.specialize.original import Original
from pytensor_bcast.specialize.recipe import (
    ExplicitMaker,
    FunctionWithWorkspace,
    Recipe,
    Variant,
)
from pytensor_bcast.specialize.source import Given, Source
from pytensor_bcast.specialize.vm import GuardedVM


def function_maker(
    inputs: Given, outputs: Given, mode: Mode | str | None = None, **options: Any
) -> FunctionMaker:
    """Return a maker in place of `FunctionMaker`: a stock one where the shapes are static."""
    if options.get("fgraph") is not None:
        # An Op is linking its inner graph, which was made explicit along with the outer one.
        inner = state.is_explicit() or options.get("accept_inplace")
        return (ExplicitMaker if inner else FunctionMaker)(inputs, outputs, mode, **options)
    source = Source.of(inputs, outputs)
    roots = set(graph_inputs(source.results, source.variables)).difference(source.variables)
    if not all(isinstance(root, Constant) for root in roots):
        return FunctionMaker(inputs, outputs, mode, **options)  # It names the missing input.
    if (prepared := _prepared(source, options)) is not source:
        source, inputs = prepared, prepared.inputs
        outputs = source.as_given(source.outputs)
    original = Original(source.variables, source.results)
    maker = _maker(source, inputs, outputs, mode, options)
    vars(maker)["original"] = original  # For `explain`.
    return maker


def _prepared(source: Source, options: Mapping[str, Any]) -> Source:
    """Add the inputs' assumptions, the checks on a model's draws, and the reports of `watch`."""
    if any(map(input_assumptions.has_assumption, source.variables)):
        source = source.with_results(
            input_assumptions.keep_on_inputs(source.variables, source.results)
        )
    for prepare in () if state.is_explicit() else hooks.preparers:
        if (results := list(prepare(source.variables, source.results))) != source.results:
            source = source.with_results(results)
    if (watcher := state.watcher.get()) is not None and not state.is_explicit():
        if (results := watcher.instrument(source.variables, source.results)) is not None:
            source = source.with_results(results)
            if watcher.action == "raise" and not options.get("accept_inplace"):
                for spec in source.inputs:  # So that the error loses nothing.
                    spec.mutable = False
    return source


def _maker(
    source: Source,
    inputs: Given,
    outputs: Given,
    mode: Mode | str | None,
    options: Mapping[str, Any],
) -> FunctionMaker:
    is_static = not may_broadcast(applys_between(source.variables, source.results))
    mode = accelerating(mode)
    if is_static and not (uses_compiler(mode) or compat.backend_of(get_mode(mode).linker) == "jax"):
        with state.explicit_graph():
            return FunctionMaker(inputs, outputs, mode, **options)
    if is_static or not source.scope.active:
        return ExplicitMaker(inputs, outputs, mode, **options)
    FunctionMaker.check_unused_inputs(source.inputs, source.outputs, options.get("on_unused_input"))
    recipe = Recipe(source, mode, options)
    if not state.switches.specialize:
        recipe.is_general = True
        return GuardedMaker(recipe) if source.is_watched else recipe.maker(None, first=True)
    if not source.guard.assumptions(0):
        with recipe.attempting(0):
            return recipe.maker(0, first=True)
        return recipe.maker(None, first=True)
    return GuardedMaker(recipe)


class GuardedMaker(ExplicitMaker):
    """The maker of a function's first variant, with the inputs that the user gave."""

    #: The signature of the guard that `ones` is a key of. A pickle may come from another release.
    signature: object = None

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._build_first()

    def _build_first(self) -> None:
        """Build the variant for the shared variables' values, falling back to the general graph."""
        guard = self.recipe.source.guard
        current = guard.ones(guard.evaluate(self.recipe.source.shared_values()))
        for ones in [None] if self.recipe.is_general else dict.fromkeys([current, 0, None]):
            with self.recipe.attempting(ones):
                return self._build(ones)

    def _build(self, ones: int | None) -> None:
        source = self.recipe.source
        self.__dict__.update(vars(self.recipe.maker(ones, first=True)))
        self.ones, self.signature = ones, source.guard.signature
        compat.set_maker_inputs(self, source.inputs)
        setattr(self, compat.FUNCTION_CLASS, GuardedFunction)

    def __getstate__(self) -> dict[str, Any]:
        # The recipe goes first, to avoid deep recursion; see `Source.__getstate__`.
        return {"recipe": self.recipe, **vars(self)}

    def create(self, *args: Any, **kwargs: Any) -> Function:
        if self.signature != self.recipe.source.guard.signature:
            with self.recipe.building():
                self._build_first()
        function = None
        with self.recipe.attempting(self.ones):
            function = super().create(*args, **kwargs)
        if function is None:
            self._build(None)
            function = super().create(*args, **kwargs)
        for container, spec in zip(function.input_storage, self.inputs, strict=True):
            container.type = spec.variable.type
        first = Variant(self.ones, self, function.vm, None)
        vm = GuardedVM(self.recipe, first, function.input_storage, function.output_storage)
        function.vm = cast(VM, vm)
        return function


class GuardedFunction(FunctionWithWorkspace):
    """A compiled function whose `vm` picks a variant at each call."""

    maker: GuardedMaker

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[Variable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: object = None,
    ) -> Function:
        """Copy the function; see `Function.copy`. Intermediate storage is never shared."""
        old = self.maker.recipe
        swap = swap or {}
        for key, value in swap.items():
            if key not in old.source.variables:
                raise ValueError(f"SharedVariable: {key.name} not found")
            if not (isinstance(key, SharedVariable) and isinstance(value, SharedVariable)):
                raise TypeError(
                    f"swap maps shared variables to shared variables, not {key}: {value}."
                )
            if not value.type.in_same_class(key.type):
                raise TypeError(f"Cannot swap {key} of type {key.type} for a {value.type}.")
        recipe = copy(old)
        recipe.source = old.source.edited(swap, delete_updates)
        if name is None and self.name:
            name = f"{self.name} copy"
        recipe.options = {**old.options, "name": name, "profile": compat.as_profile(profile, name)}
        with recipe.building():
            function = GuardedMaker(recipe).create([spec.value for spec in recipe.source.inputs])
        for spec, mine, theirs in zip(
            old.source.inputs, self.input_storage, function.input_storage, strict=True
        ):
            if not spec.mutable and not spec.implicit and spec.value is not None:
                theirs.data = mine.data
        function.trust_input = self.trust_input
        return function

    def free(self) -> None:
        super().free()
        for variant in cast(GuardedVM, self.vm).variants:
            if variant.function is not None:
                variant.function.free()


copyreg.pickle(GuardedFunction, compat.pickle_function)
