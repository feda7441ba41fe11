"""The linker of accelerated functions."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.link.basic import Container
from pytensor.link.numba.linker import NumbaLinker
from pytensor.link.utils import map_storage

from pytensor_bcast.compiler.lower.program import Lowering
from pytensor_bcast.compiler.runtime.foreign import Runner
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.specialize.guard import define


class NativeThunk:
    """A function's `vm`. It reads the input cells, and returns the outputs."""

    # As a slot, `__call__` can be each instance's own generated function.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    lazy = False

    def __init__(self, native: NativeFunction, inputs: Sequence[list], outputs: Sequence[list]):
        self.native, self.inputs, self.outputs = native, inputs, outputs
        scope: dict[str, object] = {f"i{i}": cell for i, cell in enumerate(inputs)}
        scope |= {f"o{i}": cell for i, cell in enumerate(outputs)}
        # The cell of an output that is an input or a constant is not ours to overwrite.
        computed = [out.owner is not None for out in native.fgraph.outputs]
        stores = "".join(f"o{i}[0], " if own else "_, " for i, own in enumerate(computed))
        arguments = ", ".join(f"i{i}[0]" for i in range(len(inputs)))
        lines = ["def call():", f"[{stores}] = outputs = native.run({arguments})", "return outputs"]
        self.__call__ = define("call", lines, {**scope, "native": native})

    @cached_property
    def jit_fn(self) -> Callable:
        """The graph as a Numba function, for callers that are compiled themselves."""
        from pytensor_bcast.compiler.runtime.numba_entry import numba_entry

        return numba_entry(self.native)


class NativeLinker(NumbaLinker):
    """Compiles a graph that was rewritten in `mode`, in place of that mode's own linker."""

    def __init__(
        self, mode: Mode | None = None, allow_gc: bool | None = None, schedule: Any = None
    ):
        super().__init__(allow_gc=allow_gc, schedule=schedule)
        self.mode = mode
        #: The inputs that may be overwritten.
        self.mutable: Sequence[Variable] = ()

    def make_all(
        self, input_storage: Any = None, output_storage: Any = None, storage_map: Any = None
    ) -> Any:
        fgraph = self.fgraph
        assert fgraph is not None and self.mode is not None
        order = self.schedule(fgraph)
        inputs, outputs, storage_map = map_storage(
            fgraph, order, input_storage, output_storage, storage_map
        )
        native = NativeFunction(fgraph, Lowering(fgraph, order, self.mode, Runner, self.mutable))
        thunk = NativeThunk(native, inputs, outputs)
        vars(thunk).update(allow_gc=self.allow_gc, storage_map=storage_map)
        return (
            thunk,
            list(map(Container, fgraph.inputs, inputs)),
            [Container(*pair, readonly=True) for pair in zip(fgraph.outputs, outputs, strict=True)],
            [thunk],
            [out.owner for out in fgraph.outputs if out.owner is not None][:1],
        )
