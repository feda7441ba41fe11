"""A graph as a sampler runs it: at many points, with data that stay the same."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort

from pytensor_bcast.compiler.lower.program import Lowering
from pytensor_bcast.compiler.passes.invariants import costly_invariants
from pytensor_bcast.compiler.runtime.foreign import Runner
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.compiler.runtime.sampler_entry import Binding
from pytensor_bcast.graphs import Replacements, cloned


class SamplerFunction:
    """Compiles a function of a point and data, which returns ``[density, gradient]`` or a draw.

    Costly work that depends on the data alone is done once for each data set.
    """

    def __init__(self, native: NativeFunction) -> None:
        self._source = native.lowering
        self._inputs, self._outputs = native.fgraph.inputs, native.fgraph.outputs[::-1]
        self._is_density = len(self._outputs) == 2
        # A draw is expanded too rarely to repay a second function.
        self._invariants = (
            costly_invariants(self._source.order, self._inputs[:1], self._outputs)
            if self._is_density
            else []
        )

    def bound(self, data: Sequence[np.ndarray], dim: int, count: int) -> Binding:
        """Return the function for some data, compiling it unless it has met their like."""
        if not self._invariants:
            return Binding(self._whole, data, dim, count)
        try:
            invariants = self._of_data.run(*data)
        except (ArithmeticError, AssertionError, IndexError, ValueError):
            # The sampler may never take the branch that fails, and reports the error if it does.
            return Binding(self._whole, data, dim, count)
        return Binding(self._rest, [*data, *invariants], dim, count)

    @cached_property
    def _whole(self) -> NativeFunction:
        return self._sampled(self._inputs)

    @cached_property
    def _rest(self) -> NativeFunction:
        return self._sampled([*self._inputs, *self._invariants])

    @cached_property
    def _of_data(self) -> NativeFunction:
        return self._part(self._inputs[1:], self._invariants, Runner)

    def _sampled(self, inputs: Sequence[Variable]) -> NativeFunction:
        with self._source.flags():
            outputs = [pt.cast(x, "float64") for x in self._outputs]
        return self._part(inputs, outputs, partial(Runner, is_hot=self._is_density))

    def _part(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], new_runner: Callable
    ) -> NativeFunction:
        """Return a function for the part of the graph between some of its variables."""
        needed = dict.fromkeys(toposort(outputs, inputs))
        nodes = [node for node in dict.fromkeys([*self._source.order, *needed]) if node in needed]
        new, order = Replacements({x: x.type(x.name) for x in inputs}), []
        with self._source.flags():
            for node in nodes:
                order.append(cloned(node, new.of(node.inputs)))
                for old, copy in zip(node.outputs, order[-1].outputs, strict=True):
                    new.setdefault(old, copy)
            fgraph = FunctionGraph(new.of(inputs), new.of(outputs), clone=False)
            return NativeFunction(fgraph, Lowering(fgraph, order, self._source.mode, new_runner))
