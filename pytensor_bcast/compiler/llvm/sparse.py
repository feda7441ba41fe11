"""Loops over compressed sparse matrices.

A matrix is given as `values`, `indices` and `starts`, as if it were stored by rows. Every loop
checks the indices that it follows, since nothing keeps a user from changing them.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Value
from pytensor_bcast.compiler.llvm.lanes import Lanes

_BAD_STARTS = Failure(
    ValueError, "A sparse matrix has the index pointers {} and {} for {} entries."
)
_BAD_INDEX = Failure(ValueError, "A sparse matrix has the index {} on an axis of length {}.")
_UNREADABLE = Failure(TypeError, "A sparse input is not a valid SciPy matrix in CSR or CSC format.")
#: The words of a `Py_buffer`, and the positions of its address and its size in bytes.
_BUFFER_WORDS, _ADDRESS, _BYTES = 10, 0, 2


@contextmanager
def _entries(
    callee: Callee, indices: Memory, starts: Memory, row: Value, width: Any
) -> Iterator[tuple[Value, Value]]:
    """Repeat the code that is emitted inside, for the position and column of a row's entries."""
    code, count = callee.code, indices.shape[0]
    start, stop = starts[row].to("int64"), starts[row + 1].to("int64")
    callee.fail_if((start < 0) | (stop > count), _BAD_STARTS, start, stop, count)
    with code.range(stop, start) as k:
        column = indices[k].to("int64")
        is_outside = column.to("uint64") >= code.number(width).to("uint64")
        callee.fail_if(is_outside, _BAD_INDEX, column, width)
        yield k, column


def _add_product(total: Value, x: Value, y: Value) -> Value:
    term = functions.apply("mul", [x, y], total.dtype)
    return functions.apply("add", [total, term], total.dtype)


def multiply(
    callee: Callee, values: Memory, indices: Memory, starts: Memory, x: Memory, out: Memory
) -> None:
    """Emit ``out = matrix @ x``. The rows of `x` and `out` are contiguous."""
    code, dtype = callee.code, out.dtype
    with code.range(out.shape[0]) as i, _columns(callee, out) as (lanes, j):
        total = code.variable(code.number(0, dtype).splat(lanes.width))
        with _entries(callee, indices, starts, i, x.shape[0]) as (k, column):
            row = lanes.load(x.address(column, j), dtype)
            total.value = _add_product(total.value, values[k], row)
        lanes.store(out.address(i, j), total.value)


def multiply_transposed(
    callee: Callee, values: Memory, indices: Memory, starts: Memory, x: Memory, out: Memory
) -> None:
    """Emit ``out += matrix.T @ x``. The rows of `x` and `out` are contiguous."""
    with callee.code.range(x.shape[0]) as i, _columns(callee, out) as (lanes, j):
        row = lanes.load(x.address(i, j), out.dtype)
        with _entries(callee, indices, starts, i, out.shape[0]) as (k, column):
            place = out.address(column, j)
            lanes.store(place, _add_product(lanes.load(place, out.dtype), values[k], row))


@contextmanager
def _columns(callee: Callee, x: Memory) -> Iterator[tuple[Lanes, Any]]:
    code, count = callee.code, x.shape[1]
    if x.array.shape[1] == 1:
        yield Lanes(code, 1, 1), 0
        return
    width = code.target.vector_bytes // ITEMSIZE[x.dtype]
    with code.range(count, step=width) as j:
        yield Lanes(code, width, count - j), j


def add_to_dense(
    callee: Callee, values: Memory, indices: Memory, starts: Memory, out: Memory
) -> None:
    """Emit ``out += matrix``."""
    rows, width = out.shape
    with callee.code.range(rows) as i, _entries(callee, indices, starts, i, width) as (k, j):
        out[i, j] = functions.apply("add", [out[i, j], values[k]], out.dtype)


def sample_product(
    callee: Callee, indices: Memory, starts: Memory, x: Memory, y: Memory, out: Memory
) -> None:
    """Emit the elements of ``(x * y).sum(-1)`` at the entries. Both operands have three axes."""
    code, (rows, width, depth) = callee.code, x.shape
    with code.range(rows) as i, _entries(callee, indices, starts, i, width) as (k, j):
        total = code.variable(0, out.dtype)
        with code.range(depth) as d:
            total.value = _add_product(total.value, x[i, j, d], y[i, j, d])
        out[k] = total.value


def sample_sparse(callee: Callee, values: Memory, *others: Any) -> None:
    """Emit the elements of one matrix at the entries of another of the same shape."""
    *own, indices, starts, rows, row, out = others
    code, [width] = callee.code, row.shape
    with code.range(rows) as i:
        with _entries(callee, own[0], own[1], i, width) as (k, j):
            row[j] = functions.apply("add", [row[j], values[k]], row.dtype)
        with _entries(callee, indices, starts, i, width) as (k, j):
            out[k] = row[j]
        with _entries(callee, own[0], own[1], i, width) as (k, j):
            row[j] = 0


def compress(callee: Callee, x: Memory, values: Memory, indices: Memory, starts: Memory) -> None:
    """List the elements of a dense matrix that are not zero."""
    code = callee.code
    count, starts[0] = code.variable(0), 0
    with code.range(x.shape[0]) as i:
        with code.range(x.shape[1]) as j, code.when((item := x[i, j]).to("bool")):
            values[count.value], indices[count.value] = item, j
            count.value += 1
        starts[i + 1] = count.value


def copy_from_python(callee: Callee, read: Value, matrix: Value, out: Memory) -> None:
    """Fill a vector with the contiguous array that the Python function `read` finds in a matrix."""
    code = callee.code

    def api(name: str, *args: Any, result: str = "pointer") -> Value:
        def find() -> int:
            return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0

        return code.call(code.module.external(name, find), args, result)

    lock, is_done = api("PyGILState_Ensure", result="int32"), code.variable(False)
    with code.when((array := api("PyObject_CallOneArg", read, matrix)).differs(0)):
        view, size = code.stack("int64", _BUFFER_WORDS), out.shape[0] * ITEMSIZE[out.dtype]
        status = api("PyObject_GetBuffer", array, view, code.number(0, "int32"), result="int32")
        with code.when(status.equals(0)):
            with code.when(view.moved(_BYTES).load().equals(size)):
                source = view.moved(_ADDRESS).load("pointer")
                code.call("memcpy", [out.pointer, source, size], "pointer")
                is_done.value = True
            api("PyBuffer_Release", view)
        api("Py_DecRef", array)
    api("PyErr_Clear")
    api("PyGILState_Release", lock)
    callee.fail_if(~is_done.value, _UNREADABLE)
