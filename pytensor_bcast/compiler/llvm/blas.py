"""Call SciPy's BLAS and LAPACK. A routine is looked up by name whenever code is loaded."""

from importlib import import_module
from typing import Any

from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.symbols import capsule_address


def check_sizes(b: Any, *lengths: Any) -> None:
    for n in lengths:
        b.check(n < 2**31, b.failure(ValueError, "A length of {} is too large for BLAS."), n)


def call(code: Code, dtype: str, name: str, *args: Any, library: str = "blas") -> None:
    """Call a routine for `dtype`. Letters, floats and integers are passed by their addresses."""
    name = {"float32": "s", "float64": "d"}[dtype] + name
    module = f"scipy.linalg.cython_{library}"

    def address(x: Any) -> Value:
        if isinstance(x, Value) and x.dtype == "pointer":
            return x
        x = code.number(ord(x), "uint8") if isinstance(x, str) else x
        x = code.number(x, dtype if isinstance(x, float) else None)
        (place := code.stack(x.dtype, 1)).store(x)
        return place

    symbol = code.module.external(
        name, lambda: capsule_address(import_module(module).__pyx_capi__[name])
    )
    code.call_void(symbol, list(map(address, args)))
