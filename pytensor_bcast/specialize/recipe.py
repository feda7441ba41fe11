"""Compile one variant of a function, or its general graph."""

import copyreg
import logging
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from pytensor.compile.mode import Mode, get_mode
from pytensor.link.basic import Container

from pytensor_bcast import compat, state
from pytensor_bcast.compat import Function, FunctionMaker, backend_of
from pytensor_bcast.marks import set_marks
from pytensor_bcast.specialize import hooks
from pytensor_bcast.specialize.flags import current_flags, own_flags
from pytensor_bcast.specialize.modes import acceleration, for_compiler, uses_compiler, with_query
from pytensor_bcast.specialize.source import Source, Specs

logger = logging.getLogger("pytensor_bcast")


class FunctionWithWorkspace(Function):
    """A function whose temporaries may lie in the compiler's workspaces, which outlast a call."""

    def free(self) -> None:
        super().free()
        if (native := getattr(self.vm, "native", None)) is not None:
            for version in native.versions:
                version.executable.free_workspaces()


copyreg.pickle(FunctionWithWorkspace, compat.pickle_function)


class ExplicitMaker(FunctionMaker):
    """Compiles a graph that is explicit already, inner graphs included."""

    def __init__(
        self, inputs: Any, outputs: Any, mode: Mode | str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        start = time.perf_counter()
        with acceleration(mode), state.explicit_graph():
            rewriting = for_compiler(mode) if uses_compiler(mode) else mode
            super().__init__(inputs, outputs, rewriting, *args, **kwargs)
        self.mode = mode
        if uses_compiler(mode) and getattr(self, compat.FUNCTION_CLASS) is Function:
            setattr(self, compat.FUNCTION_CLASS, FunctionWithWorkspace)
        #: The time taken to rewrite and link. Numba and JAX compile later, on the first run.
        self.seconds = time.perf_counter() - start

    def create(self, *args: Any, **kwargs: Any) -> Function:
        start = time.perf_counter()
        if backend_of(self.linker) == "jax":
            from pytensor_bcast.link.jax.linker import keep_lengths_concrete

            keep_lengths_concrete(self.linker)
        if uses_compiler(self.mode):
            self.linker = hooks.new_linker(for_compiler(self.mode), self.linker.allow_gc)
            self.linker.fgraph = self.fgraph
            pairs = zip(self.fgraph.inputs, self.inputs, strict=True)
            self.linker.mutable = [variable for variable, spec in pairs if spec.mutable]
        # An Op may compile a function as it is linked. That belongs to this one, watched or not.
        with acceleration(self.mode), state.explicit_graph(), state.watched_by(None):
            function = super().create(*args, **kwargs)
        self.seconds += time.perf_counter() - start
        return function


@dataclass(eq=False)
class Variant:
    """One compiled form of a function."""

    #: The atoms that it takes to be 1, or None for the general graph.
    ones: int | None
    maker: ExplicitMaker
    #: A `VM`, or the function that a JIT linker makes in its place.
    vm: Any
    #: The function that owns `vm`, or None for the first variant, which the guarded one owns.
    function: Function | None

    @property
    def backend(self) -> str | None:
        return backend_of(self.maker.linker)


class Recipe:
    """The source graph, mode, options and flags from which any variant is compiled."""

    #: Whether the function runs the general graph alone, and has a guard only for its monitors.
    is_general = False

    def __init__(self, source: Source, mode: Mode | str | None, options: Mapping[str, Any]) -> None:
        self.source, self.mode = source, get_mode(mode)
        # A variant may have no use for an input that the source needs for its shape.
        self.options = {**options, "on_unused_input": "ignore"}
        self.flags = current_flags()

    def building(self) -> AbstractContextManager[None]:
        """Give this thread the flags that the function was compiled under."""
        # A pickle of format 1 holds the path of a C compiler, which may not exist here.
        return own_flags({k: value for k, value in self.flags.items() if k != "cxx" or not value})

    @contextmanager
    def attempting(self, ones: int | None) -> Iterator[None]:
        """Log and suppress a failure to build a variant. The general graph takes its place.

        With static 1s declared, any Op or rewrite may raise, and with any type of exception. If the
        user's input is at fault, the general graph raises the error, provided that it reaches that
        Op.
        """
        try:
            yield
        except Exception as error:
            # A lack of memory may pass, so do not give the variant up.
            if ones is None or isinstance(error, MemoryError):
                raise
            logger.info("Could not build %s.", self.source.describe(ones), exc_info=True)

    def specs(self, ones: int | None, first: bool) -> Specs:
        """Return a variant's graph, or the general one for None."""
        with state.explicit_graph(False), compat.without_test_values():
            source = self.source
            specs = source.general(first) if ones is None else source.variant(ones, first)
        if source.checks_in_graph(ones):
            for spec in specs[0]:  # Nothing is updated in place, so that an error loses nothing.
                spec.mutable = False
        return specs

    def maker(self, ones: int | None, first: bool) -> ExplicitMaker:
        inputs, outputs = self.specs(ones, first)
        mode, excluded = get_mode(self.mode), []
        if self.source.checks_in_branch(ones):
            # An in-place Op waits for all readers of its input, even in an untaken branch.
            excluded.append("inplace")
        if ones != 0 and not self.source.guard.vouches_for_reshapes(ones):
            excluded.append("local_useless_reshape")
        if ones and backend_of(mode.linker) == "jax":
            excluded += compat.BROKEN_ON_JAX
        if excluded:
            mode = with_query(mode, lambda query: query.excluding(*excluded))
        maker = ExplicitMaker(inputs, self.source.as_given(outputs), mode, **self.options)
        # Users recompile `maker.fgraph`, which has no conditional sums left: make it strict.
        if ones is not None:
            set_marks(maker.fgraph.apply_nodes, False)
        return maker

    def variant(self, ones: int | None, input_storage: Sequence[Container]) -> Variant | None:
        """Build a later variant on the function's own input storage, or return None."""
        with self.attempting(ones), self.building(), warnings.catch_warnings():
            # The user has had these already, when the function was compiled.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            maker = self.maker(ones, False)
            function = maker.create(list(input_storage))
            return Variant(ones, maker, function.vm, function)
        return None
