"""Patches for scalar Ops that stock computes wrongly on some integers and booleans."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op


def invert(stock: Callable, op: Op, node: Apply, inputs: Sequence[object], outputs: object) -> None:
    """Apply `~` to a NumPy scalar. Fused loops pass a Python bool, for which `~True` is -2."""
    stock(op, node, [np.dtype(node.inputs[0].type.dtype).type(inputs[0])], outputs)


def exact_extremum(
    comparison: str, stock: Callable, op: Op, node: Apply, name: str, *args: Any
) -> str:
    """Return the C code of `maximum` or `minimum`, without a round trip through `double`.

    Stock's conditional has a NaN in one branch, so C converts the other to `double` too.
    """
    kind = node.outputs[0].type
    if kind.dtype not in ("int64", "uint64"):
        return stock(op, node, name, *args)
    inputs, [out], _ = args
    x, y = (f"(npy_{kind.dtype})({each})" for each in inputs)
    return f"{out} = {y} {comparison} {x} ? {y} : {x};"


def own_cache_version(stock: Callable, op: Op) -> tuple[object, ...]:
    """Keep the C modules of a patched Op apart from those that stock has cached."""
    return (*stock(op), 1)
