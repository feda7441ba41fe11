"""Shape inference that allows for stretching.

`infer_static_shape` runs while the user builds a graph, long before our first pass. After that
pass stock's rules are right again, and they keep the compiled graph the same as stock's.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import as_tensor_variable, extra_ops

from pytensor_bcast import state
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths
from pytensor_bcast.patches.base import Patches


def _broadcast_shape_iter(
    stock: Callable,
    arrays: Iterable[Any],
    arrays_are_shapes: bool = False,
    allow_runtime_broadcast: bool = False,
) -> tuple[Variable, ...]:
    arrays = list(arrays)
    if state.is_explicit():
        return stock(arrays, arrays_are_shapes, allow_runtime_broadcast)
    if arrays_are_shapes:
        shapes = [tuple(shape) for shape in arrays]
    else:
        tensors = dict.fromkeys(map(as_tensor_variable, arrays))
        shapes = [tuple(axis_length(x, axis) for axis in range(x.ndim)) for x in tensors]
    result = []
    for back in range(max(map(len, shapes)), 0, -1):
        lengths = [shape[-back] for shape in shapes if len(shape) >= back]
        if any(isinstance(n, Variable) and not isinstance(n, Constant) for n in lengths):
            # Stock takes lengths that were computed as floats.
            whole = (
                n.astype("int64") if "float" in str(getattr(n, "dtype", "")) else n for n in lengths
            )
            result.append(broadcast_lengths(*whole))
        else:
            result += stock([(n,) for n in lengths], arrays_are_shapes=True)
    return tuple(result)


def apply(patches: Patches) -> None:
    patches.function(extra_ops.broadcast_shape_iter, _broadcast_shape_iter)
