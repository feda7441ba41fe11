"""What branches and loops share on the Python and C back ends."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import ComputeMapType, OutputStorageType, StorageMapType
from pytensor.tensor.random.op import RNGConsumerOp

from pytensor_bcast.compat import PortableOp


def shape_mismatch(template: str, *shapes: Sequence[int]) -> ValueError:
    """Return the error for two shapes that had to be equal."""
    return ValueError(template.format(*(tuple(map(int, shape)) for shape in shapes)))


class ThunkOp(PortableOp, RNGConsumerOp):
    """An Op that runs on the Python and C back ends by calling its compiled inner graphs."""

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
