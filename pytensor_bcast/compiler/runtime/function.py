"""A graph as a Python callable. It compiles at its first call, for the inputs that it is given."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph

from pytensor_bcast.compiler.ir.statements import Program
from pytensor_bcast.compiler.lower.program import Lowering
from pytensor_bcast.compiler.lower.signature import Signature
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.runtime.executable import Executable
from pytensor_bcast.compiler.runtime.foreign import Runner
from pytensor_bcast.compiler.runtime.python_entry import python_entry
from pytensor_bcast.compiler.runtime.target import current_target


class Version(NamedTuple):
    """The code for inputs that fit one signature."""

    signature: Signature
    executable: Executable
    entry: Callable[..., list[Any]]
    #: The time taken to build it.
    seconds: float


class NativeFunction:
    """Compiles a graph for its first inputs, and again, for more general ones, when others come."""

    def __init__(self, fgraph: FunctionGraph, lowering: Lowering) -> None:
        self.fgraph, self.lowering, self.target = fgraph, lowering, current_target()
        self.versions: list[Version] = []
        #: Takes the graph's inputs, and returns a list of its outputs.
        self.run: Callable[..., list[Any]] = self._first
        self._lock = threading.RLock()

    @cached_property
    def foreign(self) -> list[Runner]:
        """The nodes that run outside the compiler."""
        if not self.versions:
            self.program(Signature.general(self.fgraph))
        return list(self.lowering.runners.values())

    def program(self, signature: Signature, *options: Any) -> Program:
        with self._lock:
            return self.lowering.program(signature, *options)

    def _first(self, *inputs: Any) -> list[Any]:
        return self._with_scalars(lambda *given: self._misfit(0, given))(*inputs)

    def _misfit(self, tried: int, given: Sequence[Any]) -> list[Any]:
        """Run inputs that the first `tried` versions have refused."""
        inputs = [self._converted(*pair) for pair in zip(self.fgraph.inputs, given, strict=True)]
        if tried and any(new is not old for new, old in zip(inputs, given, strict=True)):
            return self.versions[0].entry(*inputs)
        return self.version(tried, inputs).entry(*inputs)

    def version(self, position: int, inputs: Sequence[Any]) -> Version:
        """Return the version to try for arrays that all the earlier ones have refused."""
        with self._lock:
            if position == len(self.versions):
                self._add_version(inputs)
        return self.versions[position]

    def _converted(self, variable: Variable, value: Any) -> Any:
        """Return an input as an aligned array. Under `trust_input` it may be anything."""
        if not (is_native(variable.type) and self.fgraph.clients[variable]):
            return value
        if value is None:
            raise TypeError(f"The input {variable} has no value.")
        array = np.require(value, variable.type.dtype, ["ALIGNED", "ENSUREARRAY"])
        declared = getattr(variable.type, "shape", ())
        if array.ndim != len(declared) or any(
            static not in (None, n) for static, n in zip(declared, array.shape, strict=True)
        ):
            raise ValueError(
                f"The input {variable} has the shape {array.shape}, but its type is "
                f"{variable.type}. Pass an array of that shape."
            )
        return array

    def _add_version(self, inputs: Sequence[Any]) -> None:
        start, signature = time.perf_counter(), Signature.of(self.fgraph, inputs)
        if self.versions:
            signature = self.versions[-1].signature.widened(signature, len(self.versions))
        program, tried = self.program(signature), len(self.versions) + 1
        with self.lowering.flags():
            executable = Executable(program, self.target)
        entry = python_entry(program, executable, lambda *inputs: self._misfit(tried, inputs))
        self.versions.append(Version(signature, executable, entry, time.perf_counter() - start))
        if tried == 1:
            self.run = self._with_scalars(entry)

    def _with_scalars(self, entry: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        """Return outputs of a `ScalarType` as NumPy scalars."""
        types = [out.type for out in self.fgraph.outputs]
        is_scalar = [is_native(each) and not hasattr(each, "broadcastable") for each in types]
        if not any(is_scalar):
            return entry
        return lambda *inputs: [
            x[()] if unpack else x for x, unpack in zip(entry(*inputs), is_scalar, strict=True)
        ]
