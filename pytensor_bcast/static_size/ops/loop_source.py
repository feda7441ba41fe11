"""Generate the loop over examples around the kernel of a `BatchedOp`, for C and for Numba."""

import json
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.static_size.ops.expression import Expression, render

_C_TYPES = {"complex64": "std::complex<float>", "complex128": "std::complex<double>"}


class Syntax(NamedTuple):
    """What differs between C and Numba source. The statements are templates for `str.format`."""

    declare: str
    require: str
    loop: str
    #: The two characters that enclose a tuple.
    brackets: str


_C_SYNTAX = Syntax(
    declare="npy_intp {name} = 1;",
    require="bcast::require({condition}, {message});",
    loop="for (npy_intp {index} = 0; {index} < {stop}; ++{index})",
    brackets="{}",
)


def _example(array: str, batch: tuple[Any, ...], core: tuple[Any, ...]) -> Expression:
    """Return the source for an array's current example. Batch axes of length 1 broadcast."""
    index: Any = 0
    for axis, n in enumerate(batch):
        index = index * n + (n >= 2) * Expression(f"b{axis}")
    return Expression(f"example({array}, {render(index)}, {render(prod(core))})")


def loop_lines(node: Apply, syntax: Syntax, allocate: Callable[[int, str], str]) -> list[str]:
    """Return statements that check the shapes, allocate the outputs and run the kernel.

    For each input `i`, they read `in{i}.shape`, and either the contiguous `data{i}` of an operand
    or the `in{i}.item()` of a length. `allocate(i, shape)` must return a statement that defines
    `out{i}`. The kernel and `example(array, index, size)` must be in scope.
    """
    op = node.op

    def require(condition: Any, message: str) -> str:
        return syntax.require.format(condition=render(condition), message=json.dumps(message))

    shapes = [
        tuple(Expression(f"in{i}.shape[{axis}]") for axis in range(x.type.ndim))
        for i, x in enumerate(node.inputs)
    ]
    batches, cores = op.split_shapes(shapes)
    lengths = tuple(Expression(f"in{i}.item()") for i in range(len(cores), len(shapes)))
    lines = [require(*requirement) for requirement in op.requirements(cores, lengths)]

    batch = tuple(Expression(f"n{axis}") for axis in range(len(batches[0])))
    for n, *given in zip(batch, *batches, strict=True):
        lines.append(syntax.declare.format(name=n))
        for own in given:
            if isinstance(own, Expression):  # Otherwise the operand lacks this axis.
                lines.append(f"{n} += {(n == 1) * (own - 1)};")
                lines.append(require((own == 1) + (own == n) >= 1, op.batch_mismatch))

    operands = tuple(_example(f"data{i}", batches[i], core) for i, core in enumerate(cores))
    arguments = op.kernel_arguments(operands, cores, lengths)
    for i, core in enumerate(op.core_output_shapes(cores, lengths)):
        lines.append(allocate(i, render(batch + core, syntax.brackets)))
        arguments += (_example(f"out{i}", batch, core),)
    call = Expression(f"{op.kernel}({', '.join(render(a, syntax.brackets) for a in arguments)})")
    loops = [syntax.loop.format(index=f"b{axis}", stop=n) for axis, n in enumerate(batch)]
    loops.append(f"{call};" if op.refusal is None else require(call, op.refusal))
    return lines + ["    " * depth + line for depth, line in enumerate(loops)]


def _c_type(variable: Variable) -> str:
    return _C_TYPES.get(variable.type.dtype, f"npy_{variable.type.dtype}")


def c_loop(node: Apply, inputs: list[str], outputs: list[str], fail: str) -> str:
    """Return the C code of a node, given the names of its variables."""

    def allocate(i: int, shape: str) -> str:
        c_type, type_number = _c_type(node.outputs[i]), node.outputs[i].type.dtype_specs()[2]
        return f"auto out{i} = bcast::allocate<{c_type}>({outputs[i]}, {type_number}, {shape});"

    lines = [
        f"bcast::Input<{_c_type(x)}> in{i}({name}); auto data{i} = in{i}.data;"
        for i, (x, name) in enumerate(zip(node.inputs, inputs, strict=True))
    ]
    body = "\n".join(lines + loop_lines(node, _C_SYNTAX, allocate))
    return f"""
    {{
        using bcast::example;
        using bcast::{node.op.kernel};
        bool done = false;
        try {{
            {body}
            done = true;
        }} catch (const bcast::Raised&) {{
        }} catch (const std::exception&) {{
            PyErr_NoMemory();
        }}
        if (!done) {fail}
    }}
    """
