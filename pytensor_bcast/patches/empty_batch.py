"""Let `Blockwise` and stacked matrix products run on an empty batch."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import applys_between
from pytensor.tensor import TensorLike, as_tensor_variable, constant, get_scalar_constant_value
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.shape import Reshape

from pytensor_bcast import compat
from pytensor_bcast.graphs import inherit, op_of, rebuild


def _inferred_shapes(
    node: Apply, values: Sequence[np.ndarray], batch_ndim: int
) -> list[Sequence[int | None]]:
    """Return the core shapes of the outputs, with None where inference does not tell."""
    known = node.op.make_node(*map(constant, values))
    shapes = compat.infer_shape(known, [tuple(map(constant, value.shape)) for value in values])

    named = {
        label: n
        for labels, value in zip(node.op.inputs_sig, values, strict=True)
        for label, n in zip(labels, value.shape[batch_ndim:], strict=True)
    }

    def length(label: str, static: int | None, inferred: TensorLike) -> int | None:
        if static is not None or label in named:
            return named.get(label, static)
        # An inner graph's lengths may be computed by nodes that were rewritten to work in place.
        nodes = set(applys_between([], [inferred := as_tensor_variable(inferred)]))
        if known in nodes or any(each.op.destroy_map for each in nodes):
            return None
        return int(inferred.eval(mode=Mode("py", "None")))

    return [
        list(map(length, labels, out.type.shape[batch_ndim:], (shape or ())[batch_ndim:]))
        for labels, out, shape in zip(node.op.outputs_sig, known.outputs, shapes, strict=True)
    ]


def _empty_outputs(
    node: Apply, gufunc: Callable, values: Sequence[np.ndarray], batch: tuple[int, ...]
) -> list[np.ndarray]:
    """Return the outputs for an empty batch.

    A core length that cannot be inferred is taken from a run on zeros, or is 0 if that fails.
    """
    ndim = len(batch)
    shapes = _inferred_shapes(node, values, ndim)
    if any(None in shape for shape in shapes):
        example = [
            v[(slice(1),) * ndim] if v.size else np.zeros((1,) * ndim + v.shape[ndim:], v.dtype)
            for v in values
        ]
        with suppress(ArithmeticError, LookupError, ValueError), np.errstate(all="ignore"):
            shapes = [out.shape[ndim:] for out in gufunc(*(np.array(v) for v in example))]
    return [
        np.empty((*batch, *(length or 0 for length in shape)), out.type.dtype)
        for out, shape in zip(node.outputs, shapes, strict=True)
    ]


def create_node_gufunc(stock: Callable, op: Blockwise, node: Apply, impl: str | None) -> Callable:
    """Return the function that runs a node, extended to batches without elements."""
    gufunc = stock(op, node, impl)

    def on_any_batch(*values: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return gufunc(*values)
        except (NotImplementedError, ValueError):
            shapes = [value.shape[: op.batch_ndim(node)] for value in values]
            if not any(0 in shape for shape in shapes):
                raise
            return _empty_outputs(node, gufunc, values, np.broadcast_shapes(*shapes))

    return on_any_batch


def _without_minus_one(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
    """Write out the length of the axes that a `Reshape` merges, if another length may be 0."""
    if not isinstance(node.op, Reshape) or not isinstance(op_of(inputs[1]), MakeVector):
        return None
    x, lengths = as_tensor_variable(inputs[0]), list(inputs[1].owner.inputs)
    values = [get_scalar_constant_value(n, raise_not_constant=False) for n in lengths]
    found = [axis for axis, n in enumerate(values) if not isinstance(n, Variable) and n == -1]
    if len(found) != 1 or len(lengths) < 3:
        return None
    [start] = found
    stop = start + x.type.ndim - len(lengths) + 1
    if all(x.type.shape[:start] + x.type.shape[stop:]):
        return None
    lengths[start] = prod(x.shape[axis] for axis in range(start, stop))
    return inherit(node, [node.outputs[0].type.filter_variable(x.reshape(lengths))])


def merge_stacked_axes(
    stock: Callable, fgraph: FunctionGraph, node: Apply, *args: object, **kwargs: object
) -> list[Variable] | None:
    """Apply stock's rewrite of a matrix product, without the -1 that fails for empty arrays."""
    outputs = stock(fgraph, node, *args, **kwargs)
    if not outputs:
        return None
    return rebuild(outputs, {v: v for v in node.inputs}, _without_minus_one).of(outputs)
