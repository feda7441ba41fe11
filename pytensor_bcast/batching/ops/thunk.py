"""The base of the branch and loop Ops, and how they run on the Python and C back ends."""

from collections.abc import Callable, Sequence
from string import Formatter
from typing import Any, ClassVar, Literal

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import ComputeMapType, OutputStorageType, StorageMapType
from pytensor.tensor.random.op import RNGConsumerOp

from pytensor_bcast.compat import PortableOp
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.ops.subgraph import Subgraph

#: "VM" stands for Python and C.
Backend = Literal["VM", "NUMBA", "JAX"]


def shape_mismatch(template: str, *shapes: Sequence[int]) -> ValueError:
    """Return the error for two shapes that had to be equal."""
    return ValueError(template.format(*(tuple(map(int, shape)) for shape in shapes)))


def for_lengths(mismatch: str, ndim: int) -> str:
    """Turn a template that receives two shapes into one that receives their lengths."""
    shape = "({},)" if ndim == 1 else f"({', '.join(['{}'] * ndim)})"
    pieces = Formatter().parse(mismatch)
    return "".join(literal(text) + ("" if field is None else shape) for text, field, _, _ in pieces)


class ThunkOp(PortableOp, RNGConsumerOp):
    """An Op that runs on the Python and C back ends by calling its compiled inner graphs."""

    #: Whether the Op copies what its graphs return, so that they may return a view of an input.
    copies_results: ClassVar[bool] = False
    #: The unbatched Op that `vmap` made this one from, if any. A nested `vmap` batches that again.
    example: "ThunkOp | None" = None

    @property
    def bodies(self) -> tuple[Subgraph, ...]:
        """The inner graphs."""
        raise NotImplementedError

    def with_bodies(self, graphs: Sequence[Subgraph]) -> "ThunkOp":
        """Return an Op like this one with other inner graphs."""
        raise NotImplementedError

    def linked_graphs(self, node: Apply, backend: Backend) -> list[Subgraph]:
        """Return the inner graphs as a back end is to run them for `node`, before any rewrite."""
        raise NotImplementedError

    def runner(self, node: Apply, impl: str | None) -> Callable[..., Sequence[Any]]:
        """Return a function from the values of the node's inputs to those of its outputs."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Sequence[object], outputs: OutputStorageType) -> None:
        for storage, value in zip(outputs, self.runner(node, "py")(*inputs), strict=True):
            storage[0] = value

    def make_thunk(
        self,
        node: Apply,
        storage_map: StorageMapType,
        compute_map: ComputeMapType | None,
        no_recycling: list[Variable],
        impl: str | None = None,
    ) -> Any:
        run = self.runner(node, impl)
        inputs = [storage_map[variable] for variable in node.inputs]
        outputs = [storage_map[variable] for variable in node.outputs]
        done = [compute_map[variable] for variable in node.outputs] if compute_map else []

        def thunk() -> None:
            for storage, value in zip(outputs, run(*(cell[0] for cell in inputs)), strict=True):
                storage[0] = value
            for flag in done:
                flag[0] = True

        vars(thunk).update(inputs=inputs, outputs=outputs, lazy=False)
        return thunk

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False
