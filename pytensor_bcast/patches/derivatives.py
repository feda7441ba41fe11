"""Derivative patches for `OpFromGraph`, sparse addition, Scan and forward mode."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor import TensorVariable, as_tensor_variable
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast import compat
from pytensor_bcast.gradient import (
    Pullback,
    Variables,
    opaque_pullback,
    unbroadcast,
    unknown_axes,
)
from pytensor_bcast.graphs import is_third_party


def with_own_cache(stock: Callable, op: OpFromGraph, *args: Variables) -> Variables:
    """Build a derivative with separate caches, so that stock's and ours are never mixed up.

    A derivative that stock cached lacks the conditional sums, and ours contain our Ops.
    """
    pullbacks: dict[Any, Any] = op._lop_op_cache
    pushforward = op._rop_op_cache
    # They live inside stock's, so that whatever resets that one resets them.
    op._lop_op_cache, op._rop_op_cache = pullbacks.get(__package__, ({}, None))
    try:
        return stock(op, *args)
    finally:
        pullbacks[__package__] = op._lop_op_cache, op._rop_op_cache
        op._lop_op_cache, op._rop_op_cache = pullbacks, pushforward


def op_from_graph_pullback(stock: Pullback, op: OpFromGraph, *args: Variables) -> Variables:
    """Return an `OpFromGraph`'s gradients. Those of its inner graph are summed already."""
    rule = partial(opaque_pullback, stock) if compat.has_pullback_override(op) else stock
    return with_own_cache(rule, op, *args)


def has_foreign_pullback(cls: type) -> bool:
    """Whether a subclass of OpFromGraph from another library has a gradient of its own."""
    return is_third_party(cls) and any(name in vars(cls) for name in ("pullback", "L_op", "grad"))


def sparse_sum_pullback(stock: Pullback, op: Op, inputs: Variables, *args: Variables) -> Variables:
    """Sum the gradient of the dense operand that is added to a sparse matrix."""
    sparse, dense = stock(op, inputs, *args)
    return [sparse, unbroadcast(dense, inputs[1], unknown_axes(inputs[1]))]


def scan_pullback(stock: Pullback, op: Scan, *args: Variables) -> Variables:
    """Differentiate a backward Scan, whose steps overwrite entries that they read.

    Stock 2.38 wrongly passes the gradient of such an entry on to its old value as well. To cancel
    that term, we hand it a step that subtracts the old value. This is safe because stock uses only
    the step's derivative.
    """
    if not op.info.n_mit_mot:
        return stock(op, *args)
    inputs, outputs = compat.inner_variables(op)
    reads, writes = iter(op.inner_mitmot(inputs)), count()
    for in_taps, out_taps in zip(
        op.info.mit_mot_in_slices, op.info.mit_mot_out_slices, strict=True
    ):
        old = dict(zip(in_taps, reads, strict=False))
        for tap, index in zip(out_taps, writes, strict=False):
            if tap in old:
                outputs[index] = outputs[index] - old[tap]
    options = {
        name: getattr(op, name) for name in ("mode", "truncate_gradient", "name", "allow_gc")
    }
    return stock(Scan(inputs, outputs, op.info, **options), *args)


def pushforward_through_pullback(
    stock: Callable,
    outputs: Sequence[TensorVariable],
    inputs: Variables,
    tangents: Variables,
    disconnected_outputs: str = "raise",
    return_disconnected: str = "zero",
) -> Variables:
    """Take a forward derivative as the pullback of a pullback.

    Stock loses a tangent if one input's gradient is another's, or is computed from it. That is so
    for `g` and `SumToShape(g)`, the gradients of a sum.
    """
    pullback = compat.pullback
    seeds = [out.zeros_like(dtype=config.floatX) for out in outputs]
    terms = pullback(_independent(outputs), list(inputs), seeds, None, disconnected_outputs, "zero")
    return pullback(_independent(terms), seeds, tangents, None, "ignore", return_disconnected)


def _independent(variables: Variables) -> Variables:
    """Copy each tensor that is listed twice, or from which another is computed."""
    used = set(ancestors(x for v in variables if v.owner is not None for x in v.owner.inputs))
    used.update(v for v, times in Counter(variables).items() if times > 1)
    return [
        as_tensor_variable(v).copy() if v in used and isinstance(v.type, DenseTensorType) else v
        for v in variables
    ]
