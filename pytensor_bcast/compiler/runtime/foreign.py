"""Run the nodes that the compiler has no code for, through their Numba or their Python form."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from pytensor.compile.io import In
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat, state
from pytensor_bcast.compat.draws import has_own_numba_draw
from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.specialize.recipe import ExplicitMaker

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
_RESERVE = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
_raised = threading.local()
_PYTHON = Mode("py", RewriteDatabaseQuery(include=["random_make_inplace"]))


def take_exception() -> BaseException:
    """Return what a foreign node last raised in this thread."""
    return vars(_raised).pop("error")


def has_numba_form(node: Apply) -> bool:
    if isinstance(node.op, RandomVariable):
        return has_own_numba_draw(node.op)
    from pytensor.link.numba.dispatch.basic import numba_funcify

    return numba_funcify.dispatch(type(node.op)) is not numba_funcify.dispatch(object)


class Runner:
    """Runs one node for native code. See `_Main._foreign` for the words that it is called with."""

    def __init__(self, node: Apply, owned: Sequence[Variable] = ()) -> None:
        self.node = node
        #: The inputs that native code passes. The others are constants.
        self.inputs = list(dict.fromkeys(x for x in node.inputs if not isinstance(x, Constant)))
        #: Those of them that the node may overwrite.
        self._owned = owned
        #: For each workspace, the number of its call and the objects that this call has made.
        self._objects: dict[int, tuple[int, dict[int, object]]] = {}

    @cached_property
    def form(self) -> str:
        return "Numba" if has_numba_form(self.node) else "Python"

    @cached_property
    def _function(self) -> Callable[..., Sequence[Any]]:
        variables = [x.type(x.name) for x in self.inputs]
        outputs = compat.clone_graph(self.inputs, self.node.outputs, variables)
        specs = [
            In(new, mutable=is_native(old.type) or old in self._owned)
            for old, new in zip(self.inputs, variables, strict=True)
        ]
        mode = get_mode("NUMBA") if self.form == "Numba" else _PYTHON
        with state.accelerated(False):
            return ExplicitMaker(
                specs, outputs, mode, accept_inplace=True, trust_input=True
            ).create()

    @cached_property
    def _callback(self) -> Any:
        self._function  # noqa: B018 (compile it now, under this thread's flags)
        return _CALLBACK(self._call)

    @property
    def address(self) -> int:
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _call(self, workspace: int, words: Any) -> int:
        try:
            return self._run(workspace, words)
        except BaseException as error:  # It cannot pass through native code, so it goes around.
            _raised.error = error
            return abi.FOREIGN_STATUS

    def _run(self, workspace: int, words: Any) -> int:
        arguments, position = [], 0
        for x in self.inputs:
            if is_native(x.type):
                # A copy, since the node may keep it or write to it.
                ndim = getattr(x.type, "ndim", 0)
                array = np.empty(words[position + 1 : position + 1 + ndim], x.type.dtype)
                ctypes.memmove(array.ctypes.data, words[position], array.nbytes)
                arguments.append(array if hasattr(x.type, "broadcastable") else array[()])
                position += ndim
            else:
                arguments.append(ctypes.cast(words[position], ctypes.py_object).value)
            position += 1
        fields = (ctypes.c_int64 * abi.SLOTS).from_address(workspace)
        if self._objects.get(workspace, [None])[0] != fields[abi.CALLS]:
            self._objects[workspace] = fields[abi.CALLS], {}
        for out, result in zip(self.node.outputs, self._function(*arguments), strict=True):
            if not is_native(out.type):
                words[position] = id(result)
                self._objects[workspace][1][id(result)] = result
                position += 1
                continue
            array = np.asarray(result, out.type.dtype, order="C")
            _check_shape(out, array.shape)
            memory = _RESERVE(fields[abi.RESERVE])(words[position], array.nbytes)
            if not memory:
                return abi.NO_MEMORY_STATUS
            ctypes.memmove(memory, array.ctypes.data, prod(array.shape) * array.itemsize)
            for word in (memory, *array.shape):
                words[position] = word
                position += 1
        return 0


def _check_shape(out: Variable, shape: tuple[int, ...]) -> None:
    declared = getattr(out.type, "shape", ())
    if len(shape) != len(declared) or any(
        static not in (None, n) for static, n in zip(declared, shape, strict=True)
    ):
        raise ValueError(
            f"{out.owner.op} returned an array of shape {shape}, but its type is {out.type}. "
            "Correct the output type in its make_node."
        )
