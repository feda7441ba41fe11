"""Write the loop that checks lengths, allocates the results, and calls a kernel on each block."""

from collections.abc import Iterable

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from pytensor_bcast.accelerate.matrices.link.numba import kernels, views
from pytensor_bcast.accelerate.matrices.op import MatrixLoop, kernel_for
from pytensor_bcast.link.numba.source import Compiled, indent, jit

#: About so many elements of the operands go to a kernel at once, and stay in the nearest cache.
_BLOCK = 1500
_UNEQUAL_BATCH = "The batch lengths of the operands differ."
_UNALIGNED = "matmul: the first operand must have as many columns as the second has rows."
_UNFIT = "Each matrix must be square, and have as many rows as its right-hand side."


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


@register_funcify_and_cache_key(MatrixLoop)
def numba_funcify_matrix_loop(op: MatrixLoop, node: Apply, **kwargs: object) -> Compiled:
    kernel = kernel_for(op.blockwise.core_op)
    assert kernel is not None
    batch = range(op.blockwise.batch_ndim(node))
    inputs = [f"x{i}" for i in range(len(node.inputs))]
    outputs = [f"y{i}" for i in range(len(node.outputs))]
    lengths: dict[int | str, str] = {}  # For each batch axis, and each letter of the kernel.
    body, arguments = [], []
    unfit = f"ValueError({_UNALIGNED!r})" if kernel.name == "product" else f"Unfit({_UNFIT!r})"

    def block(name: str, variable: Variable, letters: str) -> str:
        """Return some examples of an array. A vector becomes a column."""
        index = ["0" if variable.type.broadcastable[axis] else f"i{axis}" for axis in batch[:-1]]
        index += [":"] * (variable.type.ndim - len(index))
        index += ["None"] * (len(batch) + len(letters) - len(index))
        index = index if batch else ["None", *index]
        return f"block({name}[{', '.join(index)}], start, count)"

    for name, variable, letters in zip(inputs, node.inputs, kernel.inputs, strict=True):
        rank, is_shared = variable.type.ndim - len(batch), variable.type.broadcastable
        for axis, key in enumerate([*batch, *letters[:rank]]):
            if axis in batch and is_shared[axis]:
                continue
            length = f"{name}.shape[{axis}]"
            if lengths.setdefault(key, length) != length:
                error = f"ValueError({_UNEQUAL_BATCH!r})" if axis in batch else unfit
                body.append(f"if {length} != {lengths[key]}: raise {error}")
        arguments.append(block(name, variable, letters))

    for name, variable, letters in zip(outputs, node.outputs, kernel.outputs, strict=True):
        rank = variable.type.ndim - len(batch)
        shape = _tuple(lengths.get(key, "1") for key in [*batch, *letters[:rank]])
        body.append(f"{name} = np.empty({shape}, np.{variable.type.dtype})")
        arguments.append(block(name, variable, letters))

    n, size = lengths["n"], lengths.get(len(batch) - 1, "1")
    fitting = f"{_BLOCK} // ({n} * ({n} + {lengths.get('k', '0')}) + 1)"
    body.append(f"step = {fitting if kernel.is_blocked else size} + 1")
    if kernel.has_workspace:
        body.append(f"work = np.empty((step, {n}, {n}), np.{node.inputs[0].type.dtype})")
        body.append(f"pivots = np.empty((step, {n}), np.int32)")
        arguments += ["transposed(block(work, 0, count))", "block(pivots, 0, count)"]
    arguments += [f"np.{bool(flag)}_" for flag in kernel.flags]

    loop = [f"count = min(step, {size} - start)", f"kernel({', '.join(arguments)})"]
    loop = [f"for start in range(0, {size}, step):", *indent(loop)]
    for axis in reversed(batch[:-1]):
        loop = [f"for i{axis} in range({lengths.get(axis, '1')}):", *indent(loop)]
    scope = {"block": views.block, "transposed": views.transposed}
    scope |= {"kernel": getattr(kernels, kernel.name), "Unfit": np.linalg.LinAlgError}
    return jit(kernel.name, inputs, [*body, *loop, f"return {', '.join(outputs)}"], scope)
