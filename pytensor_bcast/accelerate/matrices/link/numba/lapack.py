"""SciPy's LAPACK and BLAS, as symbols that compiled code calls.

PyTensor's wrappers take seconds to compile, which a graph of small matrices would pay for nothing.
A symbol is looked up when cached code is loaded, so the cache holds no address.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

#: The letters that routines take as options.
L, N, R, T, U = np.frombuffer(b"LNRTU", "uint8")

_POINTER = ir.IntType(8).as_pointer()


def _routine(library: str, name: str) -> Callable[..., int]:
    """Return a function for compiled code that takes a routine's arguments as a tuple.

    An array stands for its address, and the first tells the precision. A letter is given as a
    `uint8`. The function returns LAPACK's `info`.
    """
    symbols = {}
    for dtype, prefix in ((types.float32, "s"), (types.float64, "d")):
        symbols[dtype] = f"pytensor_bcast_{prefix}{name}"
        address = get_cython_function_address(f"scipy.linalg.cython_{library}", prefix + name)
        binding.add_symbol(symbols[dtype], address)

    @intrinsic
    def call(typing_context: Any, arguments: Any) -> tuple[Any, Callable]:
        dtype = next(kind.dtype for kind in arguments if isinstance(kind, types.Array))
        passed_as = {types.Integer: types.int32, types.Float: dtype}

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def address_of(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                kind = types.unliteral(kind)
                target = types.uint8 if kind == types.uint8 else passed_as[type(kind)]
                return cgutils.alloca_once_value(
                    builder, context.cast(builder, value, kind, target)
                )

            info = cgutils.alloca_once_value(builder, ir.IntType(32)(0))
            addresses = list(map(address_of, arguments, cgutils.unpack_tuple(builder, values[0])))
            addresses += [info] if library == "lapack" else []
            kind = ir.FunctionType(ir.VoidType(), [_POINTER] * len(addresses))
            function = cgutils.get_or_insert_function(builder.module, kind, symbols[dtype])
            builder.call(function, [builder.bitcast(each, _POINTER) for each in addresses])
            return builder.load(info)

        return types.int32(arguments), generate

    return call


getrf = _routine("lapack", "getrf")
getri = _routine("lapack", "getri")
potrf = _routine("lapack", "potrf")
gemm = _routine("blas", "gemm")
gemv = _routine("blas", "gemv")
trsm = _routine("blas", "trsm")
trsv = _routine("blas", "trsv")
