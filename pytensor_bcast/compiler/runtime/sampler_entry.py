"""The C functions through which nutpie calls compiled code, with neither Python nor Numba between.

``status = logp(dim, point, gradient, density, user_data)``
``status = expand(dim, count, point, values, user_data)``

Both are the same code for every model. `user_data` starts with the addresses of two tables, one for
each, which `Binding` fills. All chains share those, so a call writes to them only when it fails.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.llvm.code import Code, Module, Value
from pytensor_bcast.compiler.runtime import support
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.compiler.runtime.target import Library, current_target

#: A table: the function's record; the lengths of the point and of the vector that it returns; the
#: status of the first call that failed, and room for its point; the number of words that describe
#: the inputs, and those words.
_RECORD, _DIM, _COUNT, _STATUS, _POINT, _WORDS, _INPUTS = range(7)
#: nutpie takes a positive status as a divergence, and stops at a negative one.
_WRONG_LENGTH, _FAILED_TO_EXPAND, _FAILED, _GRADIENT_NOT_FINITE, _NOT_FINITE = -1, -2, 1, 3, 4
_ARGUMENTS = {
    "logp": [ctypes.c_uint64, *[ctypes.c_void_p] * 4],
    "expand": [*[ctypes.c_uint64] * 2, *[ctypes.c_void_p] * 3],
}


def _new_output(code: Code) -> Value:
    """Return the sampler's own memory: for the vector, which comes first, or for the density."""
    call, position, shape = code.parameter("pointer"), code.parameter(), code.parameter("pointer")
    count = call.moved(abi.CALLERS_OWN + 2).load()
    with code.when(position.equals(0)), code.when(shape.load().differs(count), is_rare=True):
        code.leave(code.number(0, "pointer"))
    return call.moved(abi.CALLERS_OWN + position).load("pointer")


def _run(code: Code, table: Value, point: Value, outputs: Sequence[Value], failed: int) -> None:
    """Emit a call of a table's function, which returns `failed` unless it succeeds."""
    words = table.moved(_WORDS).load()
    inputs = code.result("pointer", 1, f"alloca i64, {words}")
    inputs.store(point)
    with code.range(words, 1) as i:
        inputs.moved(i).store(table.moved(_INPUTS + i).load())
    call = code.stack("int64", abi.CALL_SIZE)
    new_output = Value(code, f"@{code.module.shared('new output', _new_output)}", "pointer")
    for position, word in enumerate([new_output, *outputs], abi.NEW_OUTPUT):
        call.moved(position).store(word)
    call.moved(abi.CALLERS_OWN + 2).store(table.moved(_COUNT).load())
    status = support.run(code, table.moved(_RECORD).load("pointer"), inputs, call)
    with code.when(status.differs(0), is_rare=True):
        before = code.result("int64", 1, f"atomicrmw xchg {table.moved(_STATUS)}, {status} acq_rel")
        with code.when(before.equals(0)), code.range(table.moved(_DIM).load()) as i:
            table.moved(_POINT).load("pointer").moved(i).store(point.moved(i).load())
        code.leave(failed)


def _require_length(code: Code, given: Value, field: Value) -> None:
    with code.when(given.differs(field.load()), is_rare=True):
        code.leave(_WRONG_LENGTH)


def _any_not_finite(code: Code, vector: Value, length: Value) -> Value:
    width = code.target.vector_bytes // 8
    whole, found = length & -width, []
    for lanes, start, stop in ((width, 0, whole), (1, whole, length)):
        seen = code.variable(code.number(False).splat(lanes))
        with code.range(stop, start, lanes) as i:
            x = vector.moved(i).load("float64", lanes)
            seen.value = seen.value | (x - x).differs(0)
        found.append(seen.value.any())
    return found[0] | found[1]


def _define_logp(module: Module) -> None:
    code = Code(module)
    dim = code.parameter()
    point, gradient, density, user_data = (code.parameter("pointer") for _ in range(4))
    table = user_data.load("pointer")
    _require_length(code, dim, table.moved(_DIM))
    _run(code, table, point, [gradient, density], _FAILED)
    x = density.load("float64")
    status = code.select((x - x).differs(0), _NOT_FINITE, 0)
    code.leave(code.select(_any_not_finite(code, gradient, dim), _GRADIENT_NOT_FINITE, status))
    code.emit("unreachable")
    module.define(code, "i64", "logp")


def _define_expand(module: Module) -> None:
    code = Code(module)
    dim, count = code.parameter(), code.parameter()
    point, values, user_data = (code.parameter("pointer") for _ in range(3))
    table = user_data.moved(1).load("pointer")
    _require_length(code, dim, table.moved(_DIM))
    _require_length(code, count, table.moved(_COUNT))
    _run(code, table, point, [values], _FAILED_TO_EXPAND)
    code.emit("ret i64 0")
    module.define(code, "i64", "expand")


@cache
def _library() -> Library:
    module = Module(current_target()._replace(is_fast=False))
    _define_logp(module)
    _define_expand(module)
    return Library(module)


class Entry(NamedTuple):
    """The function "logp" or "expand", with the attributes of a Numba `cfunc` that callers read."""

    name: str

    @property
    def address(self) -> int:
        return _library().address(self.name)

    @property
    def ctypes(self) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_int64, *_ARGUMENTS[self.name])(self.address)


class Binding:
    """A function of a point, with its other inputs. Whoever holds `address` must keep it alive.

    The function returns a vector of `count` doubles, and for "logp" then the density.
    """

    def __init__(self, native: NativeFunction, data: Sequence[np.ndarray], dim: int, count: int):
        self.native, self._point = native, np.zeros(dim)
        self._inputs = [self._point, *data]
        self._lengths = [np.array([x.shape, x.strides], "int64") for x in self._inputs]
        table = [0, dim, count, 0, self._point.ctypes.data, 3 * len(self._inputs)]
        for x, lengths in zip(self._inputs, self._lengths, strict=True):
            table += [x.ctypes.data, lengths.ctypes.data, lengths.ctypes.data + 8 * x.ndim]
        self._table = np.array(table, "uint64")
        self.address = self._table.ctypes.data
        position = 0
        while self._status_of(native.version(position, self._inputs)) == abi.MISFIT_STATUS:
            position += 1

    def _status_of(self, version: Any) -> int:
        """Bind a version and call it once, since only its code knows whether the data fit it."""
        self._table[_RECORD] = version.executable.record.ctypes.data
        dim, count = self._table[[_DIM, _COUNT]].tolist()
        arrays = [self._point, np.empty(count), np.empty(1), np.full(2, self.address, "uint64")]
        point, vector, density, user_data = (x.ctypes.data for x in arrays)
        if len(self.native.fgraph.outputs) == 2:
            Entry("logp").ctypes(dim, point, vector, density, user_data)
        else:
            Entry("expand").ctypes(dim, count, point, vector, user_data)
        status = int(self._table[_STATUS])
        self.forget_failure()
        return status

    def forget_failure(self) -> None:
        self._table[_STATUS] = 0

    def raise_failure(self) -> None:
        """Repeat the first call that failed, if any did, from Python, where it raises its error."""
        if self._table[_STATUS]:
            found, count = len(self.native.run(*self._inputs)[0]), self._table[_COUNT]
            if found != count:
                raise ValueError(
                    f"A draw has {found} values with these data, but the model was compiled for "
                    f"{count}. Compile it again, or leave the variables whose shapes change out of "
                    "var_names."
                )
