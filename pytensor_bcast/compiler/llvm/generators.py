"""Draw from a NumPy `Generator` in native code, through the C functions that NumPy exports."""

import ctypes
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.callee import Callee
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.symbols import capsule_address

_NOT_A_GENERATOR = Failure(TypeError, "A random generator must be a numpy.random.Generator.")
#: The words in a `bitgen_t`, and more than enough for a `binomial_t`.
_BITGEN_WORDS, _BINOMIAL_WORDS = 5, 32


@cache
def _numpy() -> ctypes.CDLL:
    return ctypes.CDLL(import_module(np.random.Generator.__module__).__file__)


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


@cache
def bitgen_position() -> int | None:
    """Return the word at which a `Generator` holds its `bitgen_t`, or None if we cannot draw.

    The position is not public, so it is found by looking for the fields that the capsule has.
    """
    rng = np.random.default_rng(0)
    if not hasattr(_numpy(), "random_standard_normal"):
        return None
    fields = ctypes.string_at(capsule_address(rng.bit_generator.capsule), 8 * _BITGEN_WORDS)
    offset = ctypes.string_at(id(rng), type(rng).__basicsize__).find(fields)
    return offset // 8 if offset > 0 else None


class Generator:
    """A `Generator` object as a routine sees it. Using it needs no GIL, and takes no lock."""

    def __init__(self, callee: Callee, instance: Value, cls: Value) -> None:
        code = self.code = callee.code
        name = "PyType_IsSubtype"
        is_subtype = code.module.external(name, lambda: _address(ctypes.pythonapi, name))
        own_class = instance.moved(object.__basicsize__ // 8 - 1).load("pointer")
        callee.fail_if(code.call(is_subtype, [own_class, cls], "int32").equals(0), _NOT_A_GENERATOR)
        self._bitgen = instance.moved(bitgen_position())
        # NumPy keeps the set-up for the last `n` and `p` here. The first word says if there is one.
        self._binomial = code.stack("int64", _BINOMIAL_WORDS)
        self._binomial.store(0)

    def __call__(self, name: str, *args: Any, dtype: str = "float64") -> Value:
        """Call NumPy's ``random_<name>``."""
        name = f"random_{name}"
        symbol = self.code.module.external(name, lambda: _address(_numpy(), name))
        return self.code.call(symbol, [self._bitgen, *args], dtype)

    def binomial(self, n: Value, p: Value) -> Value:
        return self("binomial", p.to("float64"), n.to("int64"), self._binomial, dtype="int64")

    def integer(self, low: Value, high: Value) -> Value:
        """Draw from `low` up to, but not including, `high`."""
        is_masked = self.code.number(0, "int32")
        return self("bounded_uint64", low, high - low - 1, 0, is_masked, dtype="int64")
