"""Find the variant that serves some inputs, and build it when it is first needed."""

from collections.abc import Mapping, Sequence

from pytensor.link.basic import Container

from pytensor_bcast.specialize import hooks
from pytensor_bcast.specialize.recipe import Recipe, Variant, logger

#: Past this many specialised variants, a function runs its general graph for new patterns.
MAX_VARIANTS = 8


class Router:
    """The variants of one function, by the key that its guard computes."""

    __slots__ = (
        "_cleared",
        "_input_storage",
        "_routes",
        "jit_variant",
        "recipe",
        "variants",
    )

    def __init__(self, recipe: Recipe, first: Variant, inputs: Sequence[Container]) -> None:
        self.variants = [first]
        self.recipe = recipe
        #: The one variant that Numba's `jit_fn` runs, once that has been read.
        self.jit_variant: Variant | None = None
        self._input_storage = inputs
        #: The variant that serves each key. One that cannot be built maps to the general graph.
        self._routes: dict[int | None, Variant] = {first.ones: first}
        #: The value of `hooks.data_clock` when the monitors last accepted the data.
        self._cleared: list[int | None] = [None]

    def select(self, inputs: Mapping[int, object], all_outputs: bool = True) -> Variant:
        """Return the variant for inputs given by position, building it if need be."""
        guard = self.recipe.source.guard
        values = guard.evaluate(inputs)
        if (broken := guard.broken(values)) is not None:
            if all_outputs:
                guard.raise_if_certain(broken, values)
            return self.route(None)
        ones = guard.ones(values)
        if ones and self.recipe.source.is_watched and self._cleared[0] != hooks.data_clock[0]:
            now, given = hooks.data_clock[0], dict(inputs)
            if all(monitor(self.recipe.source, given) for monitor in hooks.monitors):
                self._cleared[0] = now
        if self.recipe.is_general or not guard.admits(values, ones):
            return self.route(None)
        return self.route(ones if ones in self._routes or not self._is_full() else None)

    def _is_full(self) -> bool:
        return self.recipe.is_general or len(self._routes.keys() - {None}) >= MAX_VARIANTS

    def route(self, ones: int | None) -> Variant:
        """Return the variant for a key, building it if needed. A failed build changes nothing."""
        if ones not in self._routes:
            logger.info(
                "Compiling %s of function %s.",
                self.recipe.source.describe(ones),
                self.recipe.options.get("name") or "<unnamed>",
            )
            variant = self.recipe.variant(ones, self._input_storage) or self.route(None)
            self._add(ones, variant)
        return self._routes[ones]

    def _add(self, ones: int | None, variant: Variant) -> None:
        if variant not in self.variants:
            self.variants.append(variant)
        self._routes[ones] = variant
