"""Call native code from Python, through one builtin function that a table drives."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NoReturn

import numpy as np

from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.statements import MAX_NUMBERS, Program
from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.llvm.code import Code, Module, Value
from pytensor_bcast.compiler.llvm.symbols import capsule_address
from pytensor_bcast.compiler.runtime import support
from pytensor_bcast.compiler.runtime.executable import Executable
from pytensor_bcast.compiler.runtime.target import Library, current_target

#: The first fields of an array, in words after the object's header. NumPy keeps them stable.
_DATA, _NDIM, _SHAPE, _STRIDES, _, _DTYPE, _FLAGS = range(7)
_HEADER = object.__basicsize__ // 8
_ALIGNED = 0x100
#: Positions in NumPy's C interface.
_NUMPY = {"PyArray_NewFromDescr": 94, "PyArray_EquivTypes": 182}
#: The table: the function's record, the class of arrays, and the numbers of inputs and outputs.
#: Then come the dtype and the rank of each of those. An object has no dtype.
_RECORD, _ARRAY_TYPE, _INPUTS, _OUTPUTS, _TYPES = range(5)
#: The builtin is bound to a list: the table, and the functions to call on a misfit and a failure.
_TABLE, _ON_MISFIT, _ON_FAILURE = range(3)
_FASTCALL = 0x80


def _address(name: str) -> int:
    if name not in _NUMPY:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    table = capsule_address(import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return ctypes.c_uint64.from_address(table + 8 * _NUMPY[name]).value


def _api(code: Code, name: str, *args: Any, result: str = "pointer") -> Value:
    return code.call(code.module.external(name, lambda: _address(name)), args, result)


def _field(array: Value, index: int, dtype: str = "pointer") -> Value:
    return array.moved(_HEADER + index).load(dtype)


def _new_output(code: Code) -> Value:
    call, position, shape = code.parameter("pointer"), code.parameter(), code.parameter("pointer")
    results, table = (call.moved(abi.CALLERS_OWN + i).load("pointer") for i in range(2))
    kind = table.moved(_TYPES + 2 * (table.moved(_INPUTS).load() + position))
    dtype, null = kind.load("pointer"), code.number(0, "pointer")
    with code.when(dtype.equals(0)):
        _api(code, "Py_IncRef", shape)
        _api(code, "PyList_SetItem", results, position, shape, result="int32")
        code.leave(shape)
    _api(code, "Py_IncRef", dtype)
    ndim, no_flags = kind.moved(1).load().to("int32"), code.number(0, "int32")
    args = [table.moved(_ARRAY_TYPE).load("pointer"), dtype, ndim, shape, null, null, no_flags]
    array = _api(code, "PyArray_NewFromDescr", *args, null)
    with code.when(array.equals(0), is_rare=True):
        _api(code, "PyErr_Clear")
        code.leave(null)
    _api(code, "PyList_SetItem", results, position, array, result="int32")
    return _field(array, _DATA)


def _read_input(code: Code, table: Value, i: Value, given: Value, fields: Value, miss: str) -> None:
    kind = table.moved(_TYPES + 2 * i)
    fields.store(given)
    with code.when((dtype := kind.load("pointer")).differs(0)):
        cls = given.moved(_HEADER - 1).load("pointer")
        with code.when(cls.differs(table.moved(_ARRAY_TYPE).load("pointer")), is_rare=True):
            code.jump(miss)
        with code.when(_field(given, _DTYPE).differs(dtype), is_rare=True):
            same = _api(code, "PyArray_EquivTypes", _field(given, _DTYPE), dtype, result="uint8")
            with code.when(same.equals(0)):
                code.jump(miss)
        has_rank = _field(given, _NDIM, "int32").to("int64").equals(kind.moved(1).load())
        is_aligned = (_field(given, _FLAGS, "int32") & _ALIGNED).differs(0)
        with code.when(~(has_rank & is_aligned), is_rare=True):
            code.jump(miss)
        for position, index in enumerate([_DATA, _SHAPE, _STRIDES]):
            fields.moved(position).store(_field(given, index))


def _define_entry(module: Module) -> None:
    code = Code(module)
    bound, args, count = code.parameter("pointer"), code.parameter("pointer"), code.parameter()
    table, miss = _field(_api(code, "PyList_GetItem", bound, _TABLE), _DATA), code.label()
    null = code.number(0, "pointer")

    def forward(position: int, args: Value, count: Any) -> Value:
        function = _api(code, "PyList_GetItem", bound, position)
        return _api(code, "PyObject_Vectorcall", function, args, count, null)

    with code.scope():
        with code.when(count.differs(table.moved(_INPUTS).load()), is_rare=True):
            code.jump(miss)
        inputs = code.result("pointer", 1, f"alloca i64, {3 * count}")
        with code.range(count) as i:
            _read_input(code, table, i, args.moved(i).load("pointer"), inputs.moved(3 * i), miss)
        with code.when(
            (results := _api(code, "PyList_New", table.moved(_OUTPUTS).load())).equals(0)
        ):
            code.leave(null)
        call = code.stack("int64", abi.CALL_SIZE)
        new_output = Value(code, f"@{module.shared('new output', _new_output)}", "pointer")
        for position, word in enumerate([new_output, results, table], abi.NEW_OUTPUT):
            call.moved(position).store(word)
        record = table.moved(_RECORD).load("pointer")
        status = support.run(code, record, inputs, call, is_threaded=False)
        with code.when(status.equals(0)):
            code.leave(results)
        _api(code, "Py_DecRef", results)
        with code.when(status.equals(abi.MISFIT_STATUS)):
            code.jump(miss)
        (words := call.moved(abi.NUMBERS - 1)).store(status)
        report = _api(code, "PyBytes_FromStringAndSize", words, 8 * (1 + MAX_NUMBERS))
        with code.when(report.equals(0)):
            code.leave(null)
        call.store(report)
        raised = forward(_ON_FAILURE, call, 1)
        _api(code, "Py_DecRef", report)
        code.emit(f"ret {raised}")
    code.begin(miss)
    code.emit(f"ret {forward(_ON_MISFIT, args, count)}")
    module.define(code, "ptr", "entry")


@cache
def _method() -> tuple[Any, ...]:
    """Return a `PyMethodDef` for the entry, and what it points to."""
    _define_entry(module := Module(current_target()._replace(is_fast=False)))
    library, name = Library(module), np.frombuffer(b"native_function\0", "uint8")
    fields = [name.ctypes.data, library.address("entry"), _FASTCALL, 0]
    return np.array(fields, "uint64"), library, name


def _kind(x: Operand | None) -> Sequence[int]:
    return [id(np.dtype(x.dtype)), x.ndim] if isinstance(x, Array) else [0, 0]


def python_entry(
    program: Program, executable: Executable, on_misfit: Callable[..., list[Any]]
) -> Callable[..., list[Any]]:
    """Return a function from the inputs to a list of the outputs.

    It passes to `on_misfit` any inputs that the code was not compiled for: aligned arrays of the
    program's dtypes, with the lengths and layouts that the program assumes.
    """

    def on_failure(report: bytes) -> NoReturn:
        status, *numbers = np.frombuffer(report, "int64").tolist()
        raise executable.exception(status, numbers)

    values = [*(argument.value for argument in program.arguments), *program.outputs]
    table = [executable.record.ctypes.data, id(np.ndarray)]
    table += [len(program.arguments), len(program.outputs), *(n for x in values for n in _kind(x))]
    kinds: list[Any] = [ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p]
    new = ctypes.PYFUNCTYPE(*kinds)(("PyCFunction_NewEx", ctypes.pythonapi))
    method = _method()
    bound = [np.array(table, "uint64"), on_misfit, on_failure, method]
    return new(method[0].ctypes.data, bound, None)
