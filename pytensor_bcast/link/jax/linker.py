"""Jit a JAX function with the inputs that decide a length as static arguments."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.link.jax import linker
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast.analysis.describe import operand_name
from pytensor_bcast.analysis.integers import is_integer
from pytensor_bcast.link.jax.errors import checked, is_traced, tied
from pytensor_bcast.link.jax.trace_time import as_concrete
from pytensor_bcast.ops.trace_time import TraceTime

#: The size of each function's LRU cache of traces, keyed by its static inputs' values.
MAX_TRACES = 32


def static_positions(fgraph: FunctionGraph) -> list[int]:
    """Return the inputs that are to stay concrete, or raise if a length depends on the data."""
    positions = {variable: i for i, variable in enumerate(fgraph.inputs)}
    updated = set((fgraph.update_mapping or {}).values())
    found = set()
    for node in fgraph.toposort():
        for leaf in node.op.leaves(node) if isinstance(node.op, TraceTime) else ():
            if leaf.owner is not None or isinstance(leaf, Constant):
                continue
            # A shared array that is never updated counts as static, as it would in a frozen model.
            is_fixed = isinstance(leaf, SharedVariable) and positions[leaf] not in updated
            is_length = is_integer(leaf) and not (node.op.reads_data and leaf.type.ndim)
            if is_length or (is_fixed and isinstance(leaf.type, DenseTensorType)):
                found.add(positions[leaf])
            elif node.op.message is not None:
                name = f"`{operand_name(leaf)}`" if hasattr(leaf.type, "dtype") else "a draw"
                raise NotImplementedError(node.op.message.format(name))
    return sorted(found)


class StaticJit:
    """Like `jax.jit` with static arguments, which may be arrays, and with a bounded cache.

    A caller that traces this function may pass a tracer for a shared variable. The variable's
    present value then stands in for it, and the compiled code raises if the two differ.
    """

    def __init__(self, function: Callable, static: Mapping[int, Variable]) -> None:
        self.function, self.static = function, static
        self._jitted: OrderedDict[Hashable, jax.stages.Wrapped] = OrderedDict()
        self._lock = threading.Lock()  # nutpie calls it from each chain's thread.
        self._fun = self  # nutpie traces this attribute of a `jax.jit`.

    def __call__(self, *args: ArrayLike | None) -> Sequence[jax.Array]:
        traced = {i: args[i] for i in self.static if is_traced(args[i])}
        if not traced:
            jitted, others = self._select(args)
            return jitted(*others)
        assumed = {i: self._present_value(i) for i in traced}
        outputs = self(*(assumed.get(i, arg) for i, arg in enumerate(args)))
        for i, value in assumed.items():
            outputs = _confirmed(outputs, self.static[i], jnp.asarray(traced[i]), value)
        return outputs

    def lower(self, *args: ArrayLike | None) -> jax.stages.Lowered:
        jitted, others = self._select(args)
        return jitted.lower(*others)

    def _select(self, args: Sequence[ArrayLike | None]) -> tuple[jax.stages.Wrapped, list]:
        """Return the jitted function for the static arguments, and its own arguments."""
        others, values = list(args), {}
        for i in self.static:
            values[i], others[i] = np.asarray(args[i]), None
        key = tuple((value.shape, value.dtype, value.tobytes()) for value in values.values())
        with self._lock:
            if key not in self._jitted:
                self._jitted[key] = self._jit({i: value.copy() for i, value in values.items()})
                if len(self._jitted) > MAX_TRACES:
                    self._jitted.popitem(last=False)
            self._jitted.move_to_end(key)
            return self._jitted[key], others

    def _jit(self, values: Mapping[int, np.ndarray]) -> jax.stages.Wrapped:
        function = self.function

        def with_values(*args: ArrayLike | None) -> Sequence[jax.Array]:
            given = {i: as_concrete(v) if v.ndim else v[()] for i, v in values.items()}
            return function(*(given.get(i, arg) for i, arg in enumerate(args)))

        return jax.jit(with_values)

    def _present_value(self, position: int) -> np.ndarray:
        if not isinstance(variable := self.static[position], SharedVariable):
            raise NotImplementedError(
                f"`{operand_name(variable)}` decides a length, so JAX cannot trace it. Pass it as "
                "a static argument, or close over its value."
            )
        return np.array(variable.get_value(borrow=True))


def _confirmed(
    outputs: Sequence[jax.Array], variable: Variable, given: jax.Array, assumed: np.ndarray
) -> Sequence[jax.Array]:
    """Return `outputs` with a run-time check that `given` equals `assumed`."""

    def confirm(is_same: ArrayLike) -> None:
        if not is_same:
            raise ValueError(
                f"`{operand_name(variable)}` decides a length, and differs from the value that it "
                "had when JAX traced this function. Set the shared variable, and trace it again."
            )

    is_same = jnp.array_equal(given, assumed, equal_nan=assumed.dtype.kind == "f")
    confirmation = checked(True, is_same, confirm, is_same)
    return tuple(tied(x, confirmation) if hasattr(x, "dtype") else x for x in outputs)


def _static_jit(fgraph: FunctionGraph, function: Callable) -> StaticJit:
    return StaticJit(function, {i: fgraph.inputs[i] for i in static_positions(fgraph)})


def keep_lengths_concrete(jax_linker: Any) -> None:
    """Make a linker, of any subclass of stock's, jit its graph with static inputs if it has any."""
    if static_positions(jax_linker.fgraph):
        jax_linker.jit_compile = partial(_static_jit, jax_linker.fgraph)


class JAXLinker(linker.JAXLinker):
    """The linker that the pickled functions of format 2 name."""
