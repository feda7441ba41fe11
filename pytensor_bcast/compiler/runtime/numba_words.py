"""Numba intrinsics for code that exchanges addresses, as 64-bit words, with native code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph.basic import Variable


@intrinsic
def as_pointer(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), emit


@intrinsic
def call_at(typing: Any, address: Any, words: Any) -> Any:
    """Call the function at an address with a tuple of words, and return the word that it gives."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(word := ir.IntType(64), [word] * len(words))
        function = builder.inttoptr(args[0], kind.as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, args[1]))

    return types.int64(types.int64, types.UniTuple(types.int64, len(words))), emit


def uncached_word(value: int) -> Any:
    """Return a function that gives an address. Numba refuses to cache any code that calls it."""

    @intrinsic
    def word(typing: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = context.add_dynamic_addr(builder, value, info="native code")
            return builder.ptrtoint(pointer, ir.IntType(64))

        return types.int64(), emit

    return word


def dtype_source(x: Variable) -> str:
    return f"np.{x.type.dtype.replace('bool', 'bool_')}"


#: The names that generated source uses.
SCOPE = {"np": np, "carray": carray, "as_pointer": as_pointer, "call_at": call_at}
