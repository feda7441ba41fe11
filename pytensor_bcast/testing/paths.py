"""The four paths on which a graph is compiled: unrewritten, general, specialised and twin."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
from pytensor import config
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.link.vm import VMLinker
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.compat import Function
from pytensor_bcast.specialize.vm import MAX_VARIANTS
from pytensor_bcast.state import switches
from pytensor_bcast.switch import disable, enable
from pytensor_bcast.testing.patterns import Axis

#: Builds the inputs and the outputs of a graph.
Graph = Callable[[], tuple[list[Variable], list[Variable]]]

UNREWRITTEN, GENERAL, SPECIALISED, TWIN = "unrewritten", "general", "specialised", "twin"


def is_float(variable: Variable) -> bool:
    return variable.type.dtype.startswith("float")


@contextmanager
def broadcasting(specialize: bool) -> Iterator[None]:
    """Enable broadcasting, and restore the previous settings on exit."""
    was_enabled, was_specialized = switches.enabled, switches.specialize
    enable(specialize)
    try:
        yield
    finally:
        enable(was_specialized)
        if not was_enabled:
            disable()


class CompilePath:
    """A graph and its gradient on one path. Each is compiled when it is first called."""

    def __init__(
        self, name: str, inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Mode
    ) -> None:
        self.name, self.inputs, self.outputs = name, list(inputs), list(outputs)
        self.flags: dict[str, Any] = {"mode": mode, "on_opt_error": "raise"}
        if name == UNREWRITTEN:
            # Draws differ between back ends, so a random graph keeps the mode's linker.
            if any(isinstance(v.type, RandomType) for v in graph_inputs(outputs)):
                self.flags["mode"] = Mode(mode.linker, "None")
            else:
                linker = VMLinker(use_cloop=False, c_thunks=False)
                self.flags |= {"mode": Mode(linker, "None"), "cxx": ""}
        self._functions: dict[Graph, Function] = {}
        self._differentiable: list[int] = []

    def with_declared_ones(self, ones: frozenset[Axis]) -> "CompilePath | None":
        """Return the twin with those axes statically 1, or None if an Op rejects the new types."""
        inputs = []
        for position, x in enumerate(self.inputs):
            lengths = enumerate(x.type.shape, -x.type.ndim)
            shape = tuple(1 if (position, axis) in ones else n for axis, n in lengths)
            inputs.append(x.type.clone(shape=shape)(x.name))
        replacements = dict(zip(self.inputs, inputs, strict=True))
        try:
            outputs = clone_replace(self.outputs, replacements, rebuild_strict=False)
        except (TypeError, ValueError, IndexError, AssertionError):
            return None
        return CompilePath(TWIN, inputs, outputs, self.flags["mode"])

    def values(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._call(self._value_graph, arrays)

    def gradients(
        self, arrays: Sequence[np.ndarray], weights: Sequence[np.ndarray]
    ) -> dict[int, np.ndarray]:
        """Return, by input position, the gradients of the weighted sum of the float outputs."""
        results = self._call(self._gradient_graph, [*arrays, *weights])
        return dict(zip(self._differentiable, results, strict=True))

    def _value_graph(self) -> tuple[list[Variable], list[Variable]]:
        return self.inputs, self.outputs

    def _gradient_graph(self) -> tuple[list[Variable], list[Variable]]:
        floats = list(filter(is_float, self.outputs))
        weights = [out.type() for out in floats]
        # Copy the outputs, since one may be computed from another, or repeat it.
        known: dict[Variable, Variable] = {
            as_tensor_variable(out).copy(): w for out, w in zip(floats, weights, strict=True)
        }
        wrt = {i: x for i, x in enumerate(self.inputs) if is_float(x)}
        terms = pytensor.grad(
            None,
            list(wrt.values()),
            known_grads=known,
            disconnected_inputs="ignore",
            null_gradients="return",
        )
        assert isinstance(terms, Sequence)
        defined = {
            i: term
            for i, term in zip(wrt, terms, strict=True)
            if not isinstance(term.type, NullType)
        }
        self._differentiable = list(defined)
        return [*self.inputs, *weights], list(defined.values())

    def _call(self, graph: Graph, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        with config.change_flags(**self.flags), np.errstate(all="ignore"):
            function = self._functions.get(graph)
            # At its limit of variants, a function would run the general graph for a new pattern.
            if function is None or len(getattr(function.vm, "variants", ())) >= MAX_VARIANTS:
                with broadcasting(specialize=self.name in (SPECIALISED, TWIN)):
                    inputs, outputs = graph()
                    function = pytensor.function(inputs, outputs, on_unused_input="ignore")
                self._functions[graph] = function
            return [np.array(result) for result in function(*map(np.array, arrays))]
