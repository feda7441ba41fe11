"""Run the nodes that the compiler has no code for.

A node starts in its Python form, which needs no compile. It moves to its Numba form once that
would have paid for itself. Work is counted and not timed, so that a seeded run repeats.
"""

import ctypes
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.utils import MethodNotDefined
from pytensor.scalar import ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast import state
from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.runtime import forms
from pytensor_bcast.specialize.flags import current_flags, own_flags

#: So many calls from native code into Python take about as long as Numba takes to compile a node.
HOT_CALLS = 200_000
#: A Python form that loops over elements does so many in the time of one such call.
_ELEMENTS_PER_CALL = 4

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 3)
_RESERVE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
#: All memory from the address 8 on, as bytes and as words. A view of it costs a fraction of what
#: ctypes takes to wrap a pointer.
_BYTES = memoryview((ctypes.c_char * 2**62).from_address(8)).cast("B")
_WORDS = _BYTES.cast("q")
_raised = threading.local()


def take_exception() -> BaseException:
    """Return what a foreign node last raised in this thread."""
    return vars(_raised).pop("error")


class Runner:
    """Runs one node for native code, which calls ``cell[0](workspace, words, cell)``.

    See `_Main._foreign` for the words. ``cell[1]`` always leads to Python.

    Parameters
    ----------
    owned : sequence of Variable
        The objects among the node's inputs that it may overwrite.
    is_hot : bool
        Whether to use the Numba form from the start, which runs without the GIL.
    """

    def __init__(self, node: Apply, owned: Sequence[Variable] = (), is_hot: bool = False) -> None:
        self.node = node
        #: The inputs that native code passes. The others are constants.
        self.inputs = list(dict.fromkeys(x for x in node.inputs if not isinstance(x, Constant)))
        self._owned, self._flags = owned, current_flags()
        #: For each workspace, the number of its call and the objects that this call has made.
        self._objects: dict[int, tuple[int, dict[int, object]]] = {}
        self._operands = [_kind(x) for x in self.inputs]
        self._results = [_kind(x) for x in node.outputs]
        self._has_objects = any(kind[0] is None for kind in (*self._operands, *self._results))
        #: The time that its compiled form took to compile.
        self.seconds = 0.0
        self._is_hot, self._loops = is_hot, _loops_in_python(node)
        # Only Python passes objects. A generator's draws must not depend on the form, either.
        self._calls_left: float = np.inf if self._has_objects else HOT_CALLS

    @cached_property
    def form(self) -> str:
        """How the node runs now: "Python", "Numba" or "C"."""
        op = forms.core_op(self.node)
        return "Python" if forms.has_python_form(op) else forms.compiled_form(op) or "Python"

    @cached_property
    def _cell(self) -> np.ndarray:
        self._callback = _CALLBACK(self._call)
        cell = np.full(2, ctypes.cast(self._callback, ctypes.c_void_p).value, "uint64")
        if self.form != "Python":
            self._compile(self.form, cell)
        else:
            self._function = forms.python_form(self.node, self.inputs, self._owned)
            if self._is_hot and not self._has_objects:
                self._speed_up(cell)
        return cell

    @property
    def address(self) -> int:
        """The address of the cell. The first read compiles what must be compiled."""
        return self._cell.ctypes.data

    def _compile(self, form: str, cell: np.ndarray) -> None:
        self._calls_left, start = np.inf, time.perf_counter()
        with own_flags(self._flags), state.explicit_graph(), state.watched_by(None):
            if form == "C":
                function = forms.c_form(self.node, self.inputs)
            else:
                from pytensor_bcast.compiler.runtime.numba_callback import numba_callback

                outputs = self.node.outputs
                function, inner, key = forms.numba_form(self.inputs, outputs, self._owned)
                if not self._has_objects:
                    self._cfunc = numba_callback(inner, key, self.inputs, outputs)
                    cell[0] = self._cfunc.address
        self._function, self.form, self.seconds = function, form, time.perf_counter() - start

    def _speed_up(self, cell: np.ndarray) -> None:
        """Move to the Numba form, if there is one that compiles and does not call Python."""
        self._calls_left = np.inf
        if (form := forms.compiled_form(forms.core_op(self.node))) == "Numba":
            from numba.core.errors import NumbaError

            python = self._function
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "Numba will use object mode", UserWarning)
                try:
                    self._compile(form, cell)
                except (NumbaError, NotImplementedError, UserWarning):
                    return
            self._function = python  # It repeats a call that fails, and raises the error.

    def _call(self, workspace: int, words: int, cell: int) -> int:
        try:
            return self._run(workspace, words // 8 - 1)
        except BaseException as error:  # It cannot pass through native code, so it goes around.
            _raised.error = error
            return abi.FOREIGN_STATUS

    def _run(self, workspace: int, at: int) -> int:
        arguments = []
        for dtype, ndim, is_scalar in self._operands:
            if dtype is None:
                arguments.append(ctypes.cast(_WORDS[at], ctypes.py_object).value)
            else:  # A copy, since the node may keep it or write to it.
                shape = _WORDS[at + 1 : at + 1 + ndim].tolist()
                array = np.ndarray(shape, dtype, _BYTES, _WORDS[at] - 8 if all(shape) else 0)
                arguments.append(array[()] if is_scalar else array.copy())
            at += 1 + ndim
        try:
            results = self._function(*arguments)
        except (NotImplementedError, MethodNotDefined):
            form = forms.compiled_form(forms.core_op(self.node))
            if form is None or self.form != "Python":
                raise
            self._compile(form, self._cell)
            results = self._function(*arguments)
        for out, (dtype, ndim, _), result in zip(
            self.node.outputs, self._results, results, strict=True
        ):
            if dtype is None:
                _WORDS[at] = self._kept(workspace, result)
            elif not _store(workspace, at, _as_array(out, dtype, ndim, result)):
                return abi.NO_MEMORY_STATUS
            at += 1 + ndim
        self._calls_left -= 1 + (self._loops and np.size(results[0]) // _ELEMENTS_PER_CALL)
        if self._calls_left <= 0:
            self._speed_up(self._cell)
        return 0

    def _kept(self, workspace: int, result: object) -> int:
        """Keep an object alive until the workspace's next call, and return its address."""
        call = _WORDS[workspace // 8 - 1 + abi.CALLS]
        if self._objects.get(workspace, [None])[0] != call:
            self._objects[workspace] = call, {}
        self._objects[workspace][1][id(result)] = result
        return id(result)


def _kind(x: Variable) -> tuple[np.dtype | None, int, bool]:
    """Return a variable's dtype, which is None for an object, its rank, and if it is a scalar."""
    if not is_native(x.type):
        return None, 0, False
    return np.dtype(x.type.dtype), getattr(x.type, "ndim", 0), isinstance(x.type, ScalarType)


def _loops_in_python(node: Apply) -> bool:
    if isinstance(node.op, Elemwise):
        return getattr(node.op, "nfunc_spec", None) is None
    return isinstance(node.op, Blockwise)


def _as_array(out: Variable, dtype: np.dtype, ndim: int, result: Any) -> np.ndarray:
    if result is None:
        raise TypeError(f"{out.owner.op} left its output {out.index} unset. Set it in its perform.")
    array = np.asarray(result, dtype)
    declared = getattr(out.type, "shape", ())
    if array.shape != declared and (
        array.ndim != ndim
        or any(static == 1 != n for static, n in zip(declared, array.shape, strict=True))
    ):
        raise ValueError(
            f"{out.owner.op} returned an array of shape {array.shape}, but its type is {out.type}. "
            "Correct the output type in its make_node."
        )
    return array


def _store(workspace: int, at: int, array: np.ndarray) -> bool:
    """Copy a result into the slot that a word names, and put its address and its shape there."""
    slot = _WORDS[at] // 8 - 1
    memory = _WORDS[slot]
    if array.nbytes >= _WORDS[slot + 1]:
        reserve: Callable = _RESERVE(_WORDS[workspace // 8 - 1 + abi.RESERVE])
        if not (memory := reserve(_WORDS[at], array.nbytes)):
            return False
    np.ndarray(array.shape, array.dtype, _BYTES, memory - 8)[...] = array
    for position, word in enumerate((memory, *array.shape), at):
        _WORDS[position] = word
    return True
