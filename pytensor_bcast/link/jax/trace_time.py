"""JAX dispatch for `TraceTime`, `WithConstants` and `SlicePositions`."""

from collections.abc import Callable, Mapping
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from pytensor.graph.basic import Apply, Constant
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis.inner import scan_with
from pytensor_bcast.graphs import cloned
from pytensor_bcast.link.jax.errors import checked, concrete, is_traced
from pytensor_bcast.link.jax.static_inputs import core_node
from pytensor_bcast.ops.trace_time import SlicePositions, TraceTime, WithConstants
from pytensor_bcast.state import explicit_graph

#: The concrete values of some of a node's inputs, by position.
Values = Mapping[int, np.ndarray]


def as_concrete(value: ArrayLike) -> ArrayLike:
    """Return a value as PyTensor's JAX code gets a constant: a number, or an untraced array."""
    if not np.ndim(value):
        return np.asarray(value).item()
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value)


@jax_funcify.register(TraceTime)
def jax_funcify_trace_time(op: TraceTime, node: Apply, **kwargs: object) -> Callable:
    function, leaves = cache(op.function), op.leaves(node)

    def trace_time(*values: ArrayLike) -> ArrayLike:
        for leaf, value in zip(leaves, values, strict=False):
            if any(map(is_traced, jax.tree.leaves(value))):
                if op.message is None:
                    return values[-1]
                name = f"`{leaf.name}`" if leaf.name else "an array or a loop's variable"
                raise NotImplementedError(op.message.format(name))
        [result] = function()(*(np.asarray(value)[()] for value in values[: len(leaves)]))
        return as_concrete(result)

    return trace_time


@jax_funcify.register(WithConstants)
def jax_funcify_with_constants(op: WithConstants, node: Apply, **kwargs: object) -> Callable:
    # Build a new node, since this one may belong to a frozen graph.
    operands = [v if isinstance(v, Constant) else v.type() for v in node.inputs]
    own = Apply(op.op, operands, [out.type() for out in node.outputs])

    def with_constants(*inputs: ArrayLike) -> object:
        known = {
            i: np.asarray(inputs[i], own.inputs[i].type.dtype)
            for i in op.positions
            if inputs[i] is not None and not any(map(is_traced, jax.tree.leaves(inputs[i])))
        }
        with explicit_graph():
            return _specialised(own, known)(*inputs)

    return with_constants


def _specialised(node: Apply, known: Values) -> Callable:
    """Return the JAX code of a node, with the `known` inputs as constants."""
    op = node.op
    if (core := core_node(node)) is not None:
        return _vectorised(node, core, known)
    if isinstance(op, compat.LAZY_IF_ELSE):  # Stock's passes all inputs on as tracers.
        first, second = (jax_funcify(branch) for branch in compat.branches_of(op))
        return lambda c, *args: jax.lax.cond(c, lambda: first(*args), lambda: second(*args))
    inputs = [_constant(v.type, known[i]) if i in known else v for i, v in enumerate(node.inputs)]
    node = cloned(node, inputs)
    if isinstance(op, Scan):
        inner, outputs = compat.inner_variables(op)
        first = len(inner) - op.info.n_non_seqs
        fixed = zip(inner[first:], inputs[len(inputs) - op.info.n_non_seqs :], strict=True)
        new = [*inner[:first], *(c if isinstance(c, Constant) else v for v, c in fixed)]
        node.op = scan_with(op, inner, compat.clone_graph(inner, outputs, new))
    with jax.ensure_compile_time_eval():
        return jax_funcify(node.op, node=node)


def _constant(kind: TensorType, value: np.ndarray) -> Constant:
    return kind.make_constant(value[()] if not isinstance(kind, TensorType) else value)


def _vectorised(node: Apply, core: Apply, known: Values) -> Callable:
    """Return the code of a `Blockwise`, in which the known inputs bypass the vectorisation."""
    op = compat.blockwise_of(node.op)
    assert op is not None
    shared = {}
    for i, value in known.items():
        ndim = len(op.inputs_sig[i])
        rows = value.reshape(
            (int(np.prod(value.shape[: value.ndim - ndim])), *value.shape[value.ndim - ndim :])
        )
        if not len(rows) or (rows != rows[0]).any():
            raise NotImplementedError(f"JAX needs one shape for the whole batch of {op.core_op}.")
        shared[i] = np.asarray(rows[0])
    function = _specialised(core, shared)
    traced = [i for i in range(len(node.inputs)) if i not in shared]
    sides = [op.inputs_sig[i] for i in traced], op.outputs_sig
    signature = "->".join(",".join(f"({','.join(dims)})" for dims in side) for side in sides)

    def on_example(*operands: ArrayLike) -> object:
        given = {i: as_concrete(v) for i, v in shared.items()} | dict(
            zip(traced, operands, strict=True)
        )
        results = function(*(given[i] for i in range(len(given))))
        return tuple(results) if isinstance(results, list) else results

    def on_batch(*inputs: ArrayLike) -> object:
        pairs = zip(map(np.shape, inputs), op.inputs_sig, strict=True)
        batches = (shape[: len(shape) - len(dims)] for shape, dims in pairs)
        batch = np.broadcast_shapes(
            (1,) * (node.outputs[0].type.ndim - len(op.outputs_sig[0])), *batches
        )
        run = jnp.vectorize(on_example, signature=signature) if traced else on_example
        results = map(jnp.asarray, jax.tree.leaves(run(*(inputs[i] for i in traced))))
        outputs = [
            jnp.broadcast_to(out, (*batch, *out.shape[out.ndim - len(dims) :]))
            for out, dims in zip(results, op.outputs_sig, strict=True)
        ]
        return outputs if len(outputs) > 1 else outputs[0]

    return on_batch


@jax_funcify.register(SlicePositions)
def jax_funcify_slice_positions(op: SlicePositions, **kwargs: object) -> Callable:
    def slice_positions(n: int, start: jax.Array, span: int) -> jax.Array:
        [span] = concrete(op, (span,))
        if not is_traced(n) and n == 0:  # JAX refuses to trace a read from an empty axis.
            op.check(n, np.zeros(1), span)
        first, last = (jnp.clip(jnp.where(i < 0, i + n, i), 0, n) for i in (start, start + span))
        is_whole = jnp.all(-(-jnp.maximum(last - first, 0) // op.step) == op.count(span))
        first = checked(first, is_whole, op.check, n, start, span)
        return first[..., None] + jnp.arange(0, span, op.step)

    return slice_positions
