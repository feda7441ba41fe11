"""Raise an error that holds run-time lengths from cached Numba code.

The error is one of Numba's own, so a compiled caller can catch it. Numba's `raise` with run-time
arguments cannot be used: it needs the raising function's environment, which is missing once
PyTensor's cache has linked that function into another.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from pytensor_bcast.ops.lengths import BroadcastError


class _RaisesWhenBuilt(Exception):
    """An exception class whose constructor calls a function that raises the real error.

    Numba constructs it when the error reaches Python.
    """

    def __new__(cls, fail: Callable[..., NoReturn], *args: object) -> NoReturn:
        fail(*args)


def _raise_formatted(error: type[Exception], template: str, *lengths: int) -> NoReturn:
    raise error(template.format(*lengths))


def _boxing_function(context: BaseContext, module: ir.Module, count: int) -> ir.Function:
    """Return a function that makes a Python tuple of `count` integers in memory."""
    name = f"pytensor_bcast_box_{count}"
    if name not in module.globals:
        signature = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t])
        function = ir.Function(module, signature, name)
        function.linkage = "linkonce_odr"
        builder = ir.IRBuilder(function.append_basic_block())
        api = context.get_python_api(builder)
        array = builder.bitcast(function.args[0], ir.ArrayType(ir.IntType(64), count).as_pointer())
        values = cgutils.unpack_tuple(builder, builder.load(array), count)
        numbers = [api.long_from_longlong(value) for value in values]
        result = api.tuple_pack(numbers)
        for number in numbers:
            api.decref(number)
        builder.ret(result)
    return module.globals[name]


def emit_failure(
    context: BaseContext,
    builder: ir.IRBuilder,
    fail: Callable[..., NoReturn],
    constants: Sequence[object],
    numbers: Sequence[ir.Value],
) -> None:
    """Emit code that raises. Python gets the error from ``fail(*constants, *numbers)``.

    The numbers are 64-bit integers. Numba pickles `fail` and the constants into the code.
    """
    arguments = (fail, *constants, *[context.get_dummy_value()] * len(numbers))
    pickled = context.get_python_api(builder).serialize_object((_RaisesWhenBuilt, arguments, None))
    # One block holds Numba's record of the error and the numbers. Numba frees it.
    layout = ir.LiteralStructType([callconv.excinfo_t, ir.ArrayType(ir.IntType(64), len(numbers))])
    allocate = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t]), "NRT_Allocate"
    )
    block = builder.call(allocate, [cgutils.intp_t(context.get_abi_sizeof(layout))])
    block = builder.bitcast(block, layout.as_pointer())
    record, payload = (cgutils.gep_inbounds(builder, block, 0, i) for i in range(2))
    builder.store(cgutils.pack_array(builder, numbers, ir.IntType(64)), payload)
    box = _boxing_function(context, builder.module, len(numbers))
    fields = {
        callconv.HASH_BUF_IDX: builder.bitcast(payload, cgutils.voidptr_t),
        callconv.UNWRAP_FUNC_IDX: builder.bitcast(box, cgutils.voidptr_t),
        callconv.ALLOC_FLAG_IDX: cgutils.int32_t(1),
    }
    builder.store(builder.load(pickled), record)
    for index, value in fields.items():
        builder.store(value, cgutils.gep_inbounds(builder, record, 0, index))
    builder.store(record, context.call_conv._get_excinfo_argument(builder.function))
    builder.ret(callconv.RETCODE_USEREXC)


def emit_raise(
    context: BaseContext,
    builder: ir.IRBuilder,
    template: str,
    lengths: Sequence[ir.Value],
    error: type[Exception] = BroadcastError,
) -> None:
    """Emit `raise error(template.format(*lengths))`, for 64-bit lengths."""
    emit_failure(context, builder, _raise_formatted, (error, template), lengths)


def raiser(
    template: str, error: type[Exception] = BroadcastError
) -> Callable[[tuple[int, ...]], None]:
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
