"""Let `Blockwise` run on an empty batch on the Python and C back ends, as it does on the others."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors
from pytensor.tensor import as_tensor_variable, constant
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast import compat
from pytensor_bcast.patches.base import Patches


def _empty_outputs(node: Apply, values: Sequence[np.ndarray], batch: tuple[int, ...]) -> list[Any]:
    """Infer the shapes that the core Op would give. A length that only values decide is 0."""
    known = node.op.make_node(*map(constant, values))
    shapes = compat.infer_shape(known, [tuple(map(constant, value.shape)) for value in values])

    def length(static: int | None, inferred: Any) -> int:
        inferred = as_tensor_variable(inferred)
        if static is not None or not set(known.outputs).isdisjoint(ancestors([inferred])):
            return static or 0
        return int(inferred.eval(mode=Mode("py", None)))

    return [
        np.empty(
            (*batch, *map(length, out.type.shape[len(batch) :], shape[len(batch) :])), out.dtype
        )
        for out, shape in zip(known.outputs, shapes, strict=True)
    ]


def _create_node_gufunc(stock: Callable, op: Blockwise, node: Apply, impl: Any) -> Callable:
    gufunc = stock(op, node, impl)

    def on_any_batch(*values: np.ndarray) -> Any:
        try:
            return gufunc(*values)
        except (NotImplementedError, ValueError):
            shapes = [value.shape[: op.batch_ndim(node)] for value in values]
            if not any(0 in shape for shape in shapes):
                raise
            return _empty_outputs(node, values, np.broadcast_shapes(*shapes))

    return on_any_batch


def apply(patches: Patches) -> None:
    patches.method(Blockwise, "_create_node_gufunc", _create_node_gufunc)
