"""Raise an error that holds run-time lengths from cached Numba code."""

from collections.abc import Callable, Sequence
from string import Formatter

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic


def emit_raise(
    context: BaseContext,
    builder: ir.IRBuilder,
    template: str,
    lengths: Sequence[ir.Value],
    error: type[Exception] = ValueError,
) -> None:
    """End a block with `raise error(template.format(*lengths))`, for 64-bit lengths.

    Numba's own `raise` with run-time arguments needs the raising function's environment, which
    is missing once PyTensor's cache has linked that function into another.
    """
    spec, arguments, position = "", [], 0
    for text, name, _, _ in Formatter().parse(template):
        spec += "%s"
        arguments.append(context.insert_const_string(builder.module, text))
        if name is not None:
            spec += "%lld"
            arguments.append(lengths[int(name or position)])
            position += 1
    api = context.get_python_api(builder)
    state = api.gil_ensure()
    api.err_format(f"PyExc_{error.__name__}", spec, *arguments)
    api.gil_release(state)
    context.call_conv.return_exc(builder)


def raiser(template: str, error: type[Exception] = ValueError) -> Callable[[tuple[int, ...]], None]:
    """Return a jitable `fail(lengths)` that raises `error(template.format(*lengths))`."""

    @intrinsic
    def fail(typing_context: object, lengths: types.BaseTuple) -> tuple[Signature, Callable]:
        def codegen(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            args: Sequence[ir.Value],
        ) -> ir.Value:
            given = zip(cgutils.unpack_tuple(builder, args[0]), lengths, strict=True)
            values = [context.cast(builder, value, kind, types.int64) for value, kind in given]
            with builder.if_then(cgutils.true_bit):
                emit_raise(context, builder, template, values, error)
            return context.get_dummy_value()

        return types.none(lengths), codegen

    return fail
