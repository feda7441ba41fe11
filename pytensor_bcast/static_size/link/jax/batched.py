"""The map over examples around the JAX form of a `BatchedOp`."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.link.jax.errors import is_traced
from pytensor_bcast.static_size.ops.batched import BatchedOp, Shape

Outputs: TypeAlias = jax.Array | tuple[jax.Array, ...]


def _map_examples(function: Callable, operands: list[jax.Array], batches: list[Shape]) -> Outputs:
    """Map over the batch axes. An operand stays shared on each axis where its length is 1."""
    if not batches[0]:
        return function(*operands)
    mapped = [batch[0] != 1 for batch in batches]
    rest = [batch[1:] for batch in batches]
    if not any(mapped):
        return jax.tree.map(lambda out: out[None], _map_examples(function, operands, rest))
    return jax.vmap(
        lambda *examples: _map_examples(function, list(examples), rest),
        in_axes=tuple(0 if is_mapped else None for is_mapped in mapped),
    )(*operands)


def example_of(op_class: type[BatchedOp], guard: Callable | None = None) -> Callable:
    """Register the decorated `function(op, *operands, *lengths)` as one example of `op_class`.

    `guard(op, operands, shapes, lengths)` may check the values of the whole batch first. It
    returns the operands to use.
    """

    def register(function: Callable) -> Callable:
        @jax_funcify.register(op_class)
        def funcify(op: BatchedOp, node: Apply, **kwargs: object) -> Callable:
            def apply(*inputs: jax.Array) -> Outputs:
                batches, cores = op.split_shapes([jnp.shape(x) for x in inputs])
                operands, lengths = list(inputs[: len(cores)]), inputs[len(cores) :]
                if any(map(is_traced, lengths)):
                    raise NotImplementedError(
                        f"JAX needs the `shape` of {op} while tracing. Build it from constants "
                        "and from the lengths of inputs, with +, -, * and //."
                    )
                lengths = tuple(map(int, lengths))
                op.check(cores, lengths)
                op.batch_shape(batches)
                if guard is not None:
                    operands = guard(op, operands, cores, lengths)
                for i, (batch, core) in enumerate(zip(batches, cores, strict=True)):
                    # A scalar constant arrives as a Python number, which has lost its dtype.
                    dtype = jax.dtypes.canonicalize_dtype(node.inputs[i].type.dtype)
                    x = jnp.asarray(operands[i], dtype)
                    operands[i] = x.reshape(tuple(n for n in batch if n != 1) + core)
                return _map_examples(lambda *xs: function(op, *xs, *lengths), operands, batches)

            return apply

        return function

    return register
