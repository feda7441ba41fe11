"""Call SciPy's BLAS and LAPACK. A routine is looked up by name whenever code is loaded."""

import ctypes
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.symbols import capsule_address


def _address(library: str, name: str) -> int:
    return capsule_address(import_module(f"scipy.linalg.cython_{library}").__pyx_capi__[name])


@cache
def integer_dtype() -> str:
    """Return the dtype of the libraries' integers, from how many bytes LAPACK's version fills."""
    cells = np.full((3, 8), 0xFF, "uint8")
    write_version = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(_address("lapack", "ilaver"))
    write_version(*(cell.ctypes.data for cell in cells))
    return f"int{8 * np.count_nonzero(cells[0] != 0xFF)}"


def check_sizes(b: Any, *lengths: Any) -> None:
    failure = b.failure(ValueError, "A length of {} is too large for BLAS.")
    for n in lengths:
        b.check(n <= int(np.iinfo(integer_dtype()).max), failure, n)


def call(code: Code, dtype: str, name: str, *args: Any, library: str = "blas") -> None:
    """Call a routine for `dtype`. Letters, floats and integers are passed by their addresses."""
    name = {"float32": "s", "float64": "d"}[dtype] + name

    def address(x: Any) -> Value:
        if isinstance(x, Value) and x.dtype == "pointer":
            return x
        x = code.number(ord(x), "uint8") if isinstance(x, str) else x
        x = code.number(x, dtype if isinstance(x, float) else None)
        x = x.to(integer_dtype()) if x.dtype[0] == "i" else x
        (place := code.stack(x.dtype, 1)).store(x)
        return place

    symbol = code.module.external(name, partial(_address, library, name))
    code.call_void(symbol, list(map(address, args)))


def call_lapack(code: Code, dtype: str, name: str, *args: Any) -> Value:
    """Call a routine whose last argument, which `args` leaves out, is a status, and return that."""
    status = code.stack(integer_dtype(), 1)
    call(code, dtype, name, *args, status, library="lapack")
    return status.load(integer_dtype())
