"""Raise an error that holds run-time lengths from cached Numba code."""

from collections.abc import Callable, Sequence
from string import Formatter

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic


def raiser(template: str) -> Callable[[tuple[int, ...]], None]:
    """Return a jitable `fail(lengths)` that raises `ValueError(template.format(*lengths))`.

    Numba's own `raise` with run-time arguments needs the raising function's environment, which
    is missing once PyTensor's cache has linked that function into another.
    """
    pieces, position = [], 0
    for text, name, _, _ in Formatter().parse(template):
        index = None if name is None else int(name or position)
        position += name is not None
        pieces.append((text, index))

    @intrinsic
    def fail(typing_context: object, lengths: types.BaseTuple) -> tuple[Signature, Callable]:
        def codegen(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            args: Sequence[ir.Value],
        ) -> ir.Value:
            values = cgutils.unpack_tuple(builder, args[0])
            spec, arguments = "", []
            for text, index in pieces:
                spec += "%s"
                arguments.append(context.insert_const_string(builder.module, text))
                if index is not None:
                    spec += "%lld"
                    arguments.append(
                        context.cast(builder, values[index], lengths[index], types.int64)
                    )
            with builder.if_then(cgutils.true_bit):
                api = context.get_python_api(builder)
                state = api.gil_ensure()
                api.err_format("PyExc_ValueError", spec, *arguments)
                api.gil_release(state)
                context.call_conv.return_exc(builder)
            return context.get_dummy_value()

        return types.none(lengths), codegen

    return fail
