"""The JAX dispatch of `BatchedOp`: check the inputs, then `jax.vmap` over the examples."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.link.jax.errors import checked, is_traced
from pytensor_bcast.static_size.ops.batched import BatchedOp, Shape


@singledispatch
def compute_example(op: BatchedOp, *inputs: Any) -> Sequence[jax.Array]:
    """Compute the outputs for one example. Register an Op whose `compute` works only on NumPy."""
    return op.compute(*inputs)


def _map_examples(function: Callable, operands: Sequence[jax.Array], batches: list[Shape]) -> Any:
    """Map over the batch axes. An operand stays shared on each axis where its length is 1."""
    if not batches[0]:
        return function(*operands)
    mapped = [batch[0] != 1 for batch in batches]
    rest = [batch[1:] for batch in batches]
    if not any(mapped):
        return [out[None] for out in _map_examples(function, operands, rest)]
    return jax.vmap(
        lambda *examples: _map_examples(function, examples, rest),
        in_axes=tuple(0 if is_mapped else None for is_mapped in mapped),
    )(*operands)


def _checked_values(op: BatchedOp, cores: list[Shape], lengths: Shape, *values: Any) -> jax.Array:
    """Run `op.check_values`, at run time if a value is traced. Return the first value."""
    check = partial(op.check_values, cores, lengths)
    if any(map(is_traced, values)):
        is_valid = op.accepts(cores, lengths, *map(jnp.asarray, values))
        return checked(values[0], is_valid, check, *values)
    check(*map(np.asarray, values))
    return values[0]


@jax_funcify.register(BatchedOp)
def _funcify(op: BatchedOp, node: Apply, **kwargs: object) -> Callable:
    def cast(x: Any, like: Any, shape: Shape) -> jax.Array:
        return jnp.asarray(x, jax.dtypes.canonicalize_dtype(like.type.dtype)).reshape(shape)

    def apply(*inputs: jax.Array) -> Any:
        batches, cores = op.split_shapes([jnp.shape(x) for x in inputs])
        operands, lengths = list(inputs[: len(cores)]), inputs[len(cores) :]
        if any(map(is_traced, lengths)):
            raise NotImplementedError(
                f"JAX needs the `shape` of {op} while tracing. Build it from constants "
                "and from the lengths of inputs, with +, -, * and //."
            )
        lengths = tuple(map(int, lengths))
        op.check(cores, lengths)
        full = op.batch_shape(batches)
        if op.refusal is not None:
            first = op.first_checked
            operands[first] = _checked_values(op, cores, lengths, *operands[first:])
        for i, (batch, core) in enumerate(zip(batches, cores, strict=True)):
            # A scalar constant arrives as a Python number, which has lost its dtype.
            operands[i] = cast(operands[i], node.inputs[i], (*(n for n in batch if n != 1), *core))
        results = _map_examples(lambda *xs: compute_example(op, *xs, *lengths), operands, batches)
        shapes = [full + core for core in op.core_output_shapes(cores, lengths)]
        outputs = tuple(map(cast, results, node.outputs, shapes))
        return outputs if len(outputs) > 1 else outputs[0]

    return apply
