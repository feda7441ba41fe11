"""Compile one variant of a function, or its general graph."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from pytensor import config
from pytensor.compile.mode import Mode, get_mode
from pytensor.link.basic import Container

from pytensor_bcast import compat, state
from pytensor_bcast.compat import Function, FunctionMaker, backend_of
from pytensor_bcast.marks import set_marks
from pytensor_bcast.specialize.flags import own_flags
from pytensor_bcast.specialize.short_axes import ShortAxes, candidates
from pytensor_bcast.specialize.source import Source, Specs

logger = logging.getLogger("pytensor_bcast")

# A variant is built under the values that these flags had when its function was.
_FLAGS = (
    *("floatX", "cast_policy", "numba__fastmath", "numba__cache"),
    *("on_opt_error", "profile", "profile_memory"),
)
_ACCELERATE = "bcast_accelerate"


def accelerating(mode: Mode | str | None) -> Mode | str | None:
    """Return a mode that asks for vector loops, if the switch is on and the mode is Numba's.

    The request travels with the mode: to later variants, to copies and into pickles.
    """
    if state.switches.accelerate and backend_of(get_mode(mode).linker) == "numba":
        from numba import config as numba_config

        if not numba_config.DISABLE_JIT:  # The loops have no form in Python.
            return _with_query(get_mode(mode), lambda query: query.including(_ACCELERATE))
    return mode


def _acceleration(mode: Mode | str | None) -> AbstractContextManager[None]:
    """Apply a mode's acceleration to inner graphs too, which may have modes of their own."""
    is_inherited = state.is_explicit() and state.is_accelerated()
    return state.accelerated(is_inherited or asks_for_loops(mode))


def asks_for_loops(mode: Mode | str | None) -> bool:
    return _ACCELERATE in getattr(getattr(get_mode(mode), "_optimizer", None), "include", ())


def awaits_lengths(source: Source, mode: Mode | str | None) -> bool:
    """Whether a function is accelerated and has axes that its first call could fix as short."""
    return asks_for_loops(mode) and bool(candidates(source.variables))


class ExplicitMaker(FunctionMaker):
    """Compiles a graph that is explicit already, inner graphs included."""

    def __init__(
        self, inputs: Any, outputs: Any, mode: Mode | str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        start = time.perf_counter()
        with _acceleration(mode), state.explicit_graph():
            super().__init__(inputs, outputs, mode, *args, **kwargs)
        #: The time taken to rewrite and link. Numba and JAX compile later, on the first run.
        self.seconds = time.perf_counter() - start

    def create(self, *args: Any, **kwargs: Any) -> Function:
        start = time.perf_counter()
        if backend_of(self.linker) == "jax":
            from pytensor_bcast.link.jax.linker import keep_lengths_concrete

            keep_lengths_concrete(self.linker)
        # An Op may compile a function as it is linked. That belongs to this one, watched or not.
        with _acceleration(self.mode), state.explicit_graph(), state.watched_by(None):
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
    #: The lengths that it takes for constants.
    short: ShortAxes = ()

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
        self.flags = {name: getattr(config, name) for name in _FLAGS}
        if not config.cxx:
            self.flags["cxx"] = ""

    def building(self) -> AbstractContextManager[None]:
        """Give this thread the flags that the function was compiled under."""
        # Restore `cxx` only if it was empty, which turns C off. A compiler's path may not exist on
        # the machine that unpickles the function.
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

    def specs(self, ones: int | None, first: bool, short: ShortAxes = ()) -> Specs:
        """Return a variant's graph, or the general one for None."""
        with state.explicit_graph(False), compat.without_test_values():
            source = self.source
            specs = source.general(first) if ones is None else source.variant(ones, first, short)
        if source.checks_in_graph(ones):
            for spec in specs[0]:  # Nothing is updated in place, so that an error loses nothing.
                spec.mutable = False
        return specs

    def maker(self, ones: int | None, first: bool, short: ShortAxes = ()) -> ExplicitMaker:
        inputs, outputs = self.specs(ones, first, short)
        mode, excluded = get_mode(self.mode), []
        if self.source.checks_in_branch(ones):
            # An in-place Op waits for all readers of its input, even in an untaken branch.
            excluded.append("inplace")
        if ones != 0 and not self.source.guard.vouches_for_reshapes(ones):
            excluded.append("local_useless_reshape")
        if ones and backend_of(mode.linker) == "jax":
            excluded += compat.BROKEN_ON_JAX
        if excluded:
            mode = _with_query(mode, lambda query: query.excluding(*excluded))
        maker = ExplicitMaker(inputs, self.source.as_given(outputs), mode, **self.options)
        # Users recompile `maker.fgraph`, which has no conditional sums left: make it strict.
        if ones is not None:
            set_marks(maker.fgraph.apply_nodes, False)
        return maker

    def variant(
        self, ones: int | None, input_storage: Sequence[Container], short: ShortAxes = ()
    ) -> Variant | None:
        """Build a later variant on the function's own input storage, or return None."""
        with self.attempting(ones), self.building(), warnings.catch_warnings():
            # The user has had these already, when the function was compiled.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            maker = self.maker(ones, False, short)
            function = maker.create(list(input_storage))
            return Variant(ones, maker, function.vm, function, short)
        return None


def _with_query(mode: Mode, edit: Callable[[Any], Any]) -> Mode:
    """Copy a mode with an edited query. `Mode.excluding` would lose a subclass's options."""
    if not hasattr(mode._optimizer, "excluding"):
        return mode
    new = object.__new__(type(mode))
    vars(new).update(vars(mode))
    new.provided_optimizer = new._optimizer = edit(mode._optimizer)
    return new
