"""Function makers: the plain one for an explicit graph, and the one that keeps its source."""

import copyreg
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import Any

from pytensor import config
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import applys_between, graph_inputs

from pytensor_bcast import compat, state
from pytensor_bcast.analysis.walk import may_broadcast
from pytensor_bcast.compat import Function, FunctionMaker
from pytensor_bcast.specialize import marked_inputs
from pytensor_bcast.specialize.flags import own_flags
from pytensor_bcast.specialize.original import Original
from pytensor_bcast.specialize.source import Source, Specs
from pytensor_bcast.specialize.vm import GuardedVM, Variant, logger

# A variant is built under the values that these flags had when its function was.
_FLAGS = (
    *("floatX", "cast_policy", "numba__fastmath", "numba__cache"),
    *("on_opt_error", "profile", "profile_memory"),
)


def function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> FunctionMaker:
    """Stands in for `FunctionMaker`, and returns a stock one where the shapes are static."""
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
    maker.original = original
    return maker


def _prepared(source: Source, options: Mapping[str, Any]) -> Source:
    """Add the assumptions that the inputs carry, and the reports that `watch` asks for."""
    if any(map(marked_inputs.is_marked, source.variables)):
        source = source.with_results(marked_inputs.keep_on_inputs(source.variables, source.results))
    if (watcher := state.watcher.get()) is not None and not state.is_explicit():
        if (results := watcher.instrument(source.variables, source.results)) is not None:
            source = source.with_results(results)
            if watcher.action == "raise" and not options.get("accept_inplace"):
                for spec in source.inputs:  # So that the error loses nothing.
                    spec.mutable = False
    return source


def _maker(
    source: Source, inputs: Any, outputs: Any, mode: Any, options: Mapping[str, Any]
) -> FunctionMaker:
    if not may_broadcast(applys_between(source.variables, source.results)):
        with state.explicit_graph():
            return FunctionMaker(inputs, outputs, mode, **options)
    if not source.scope.active:
        return ExplicitMaker(inputs, outputs, mode, **options)
    FunctionMaker.check_unused_inputs(source.inputs, source.outputs, options.get("on_unused_input"))
    recipe = Recipe(source, mode, options)
    if not state.switches.specialize:
        return recipe.maker(None, first=True)
    if not source.guard.assumptions(0):
        with recipe.attempting(0):
            return recipe.maker(0, first=True)
        return recipe.maker(None, first=True)
    return GuardedMaker(recipe)


class ExplicitMaker(FunctionMaker):
    """Compiles a graph that is explicit already, inner graphs included."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        start = time.perf_counter()
        with state.explicit_graph():
            super().__init__(*args, **kwargs)
        #: The time taken to rewrite and link. Numba and JAX compile later, on the first run.
        self.seconds = time.perf_counter() - start

    def create(self, *args: Any, **kwargs: Any) -> Function:
        start = time.perf_counter()
        # An Op may compile a function as it is linked. That belongs to this one, watched or not.
        with state.explicit_graph(), state.watched_by(None):
            function = super().create(*args, **kwargs)
        self.seconds += time.perf_counter() - start
        return function


class Recipe:
    """All that it takes to compile any variant of one function."""

    def __init__(self, source: Source, mode: Any, options: Mapping[str, Any]) -> None:
        self.source, self.mode = source, get_mode(mode)
        # A variant may have no use for an input that the source needs for its shape.
        self.options = {**options, "on_unused_input": "ignore"}
        self.flags = {name: getattr(config, name) for name in _FLAGS}
        if not config.cxx:
            self.flags["cxx"] = ""

    def building(self) -> AbstractContextManager[None]:
        """Give this thread the flags that the function was compiled under."""
        # That C was off is the user's choice. Where the compiler is, is a fact about a machine.
        return own_flags({k: value for k, value in self.flags.items() if k != "cxx" or not value})

    @contextmanager
    def attempting(self, ones: int | None) -> Iterator[None]:
        """Swallow a failure to build a variant, since the general graph can take its place.

        With those lengths declared, an Op may refuse its inputs, or a rewrite may fail. If the
        fault is the user's, the general graph says so, and only if it reaches that Op.
        """
        try:
            yield
        except Exception as error:
            if ones is None or isinstance(error, MemoryError):  # That says nothing of the variant.
                raise
            logger.info("Could not build %s.", self.source.describe(ones), exc_info=True)

    def specs(self, ones: int | None, first: bool) -> Specs:
        """Return a variant's graph, or the general one for None."""
        with state.explicit_graph(False), compat.without_test_values():
            if ones is not None:
                return self.source.variant(ones, first)
            protect = bool(self.source.guard.constraints)
            return self.source.general(protect and not self.options.get("accept_inplace"), first)

    def maker(self, ones: int | None, first: bool) -> ExplicitMaker:
        inputs, outputs = self.specs(ones, first)
        mode, excluded = get_mode(self.mode), []
        if self.source.checks_in_branch(ones):
            # An in-place Op waits for all readers of its input, even in an untaken branch.
            excluded.append("inplace")
        if ones != 0 and not self.source.guard.vouches_for_reshapes(ones):
            excluded.append("local_useless_reshape")
        if ones and type(mode.linker).__name__ == "JAXLinker":
            excluded += compat.BROKEN_ON_JAX
        mode = _excluding(mode, excluded)
        return ExplicitMaker(inputs, self.source.as_given(outputs), mode, **self.options)

    def variant(self, ones: int | None, input_storage: Any) -> Variant | None:
        """Build a later variant on the function's own input storage, or return None."""
        with self.attempting(ones), self.building(), warnings.catch_warnings():
            # The user has had these already, when the function was compiled.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            function = self.maker(ones, first=False).create(list(input_storage))
            return Variant(ones, function.maker, function.vm, function)
        return None


def _excluding(mode: Mode, tags: list[str]) -> Mode:
    """Like `Mode.excluding`, which builds a subclass anew and so loses its options."""
    if not tags or not hasattr(mode._optimizer, "excluding"):
        return mode
    new = object.__new__(type(mode))
    vars(new).update(vars(mode))
    new.provided_optimizer = new._optimizer = mode._optimizer.excluding(*tags)
    return new


class GuardedMaker(ExplicitMaker):
    """The maker of a function's first variant, with the inputs that the user gave."""

    #: The signature of the guard that `ones` is a key of. A pickle may come from another release.
    signature: object = None

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._build_first()

    def _build_first(self) -> None:
        """Build the variant for the shared variables' values, or else the next best graph."""
        guard = self.recipe.source.guard
        current = guard.ones(guard.evaluate(self.recipe.source.shared_values()))
        for ones in dict.fromkeys([current, 0, None]):
            with self.recipe.attempting(ones):
                return self._build(ones)

    def _build(self, ones: int | None) -> None:
        source = self.recipe.source
        self.__dict__.update(vars(self.recipe.maker(ones, first=True)))
        self.ones, self.signature = ones, source.guard.signature
        self.inputs = self.expanded_inputs = source.inputs
        if hasattr(self, "indices"):
            self.indices = [[spec, None, [spec]] for spec in source.inputs]
        setattr(self, compat.FUNCTION_CLASS, GuardedFunction)

    def __getstate__(self) -> dict[str, Any]:
        return {"recipe": self.recipe, **vars(self)}  # The source goes first; see its own state.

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
        function.vm = GuardedVM(self.recipe, first, function.input_storage, function.output_storage)
        return function


class GuardedFunction(Function):
    """A compiled function whose `vm` picks a variant at each call."""

    def copy(
        self,
        share_memory: bool = False,
        swap: dict | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: Any = None,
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
        for variant in self.vm.variants:
            if variant.function is not None:
                variant.function.free()


copyreg.pickle(GuardedFunction, compat.pickle_function)
