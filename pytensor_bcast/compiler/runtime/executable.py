"""A program that is compiled and loaded, with its constants and its workspaces."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pytensor_bcast.compiler.ir.statements import Failure, Program
from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.llvm.code import Target
from pytensor_bcast.compiler.llvm.function import Object, emit_program
from pytensor_bcast.compiler.runtime import foreign, support
from pytensor_bcast.compiler.runtime.errors import exception_for
from pytensor_bcast.compiler.runtime.target import Library

#: The calls that can run at once. Any more wait. A workspace that is never used takes no memory.
_POOL_SIZE = 1 << (2 * max(os.cpu_count() or 1, 16) - 1).bit_length()


class Executable:
    """Whoever holds the address of `record` must keep this object alive."""

    def __init__(self, program: Program, target: Target) -> None:
        emitted = emit_program(program, target)
        self.library, self.failures = Library(emitted.module), emitted.failures
        self._kept = emitted.literals
        self._literals = np.array([*map(_word, emitted.literals), 0], "uint64")
        # Two cache lines apart, so that threads do not slow each other down.
        size = -(-(abi.SLOTS + 2 * emitted.slots + 16) // 16) * 16
        self._pool = np.zeros((_POOL_SIZE, size), "uint64")
        free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
        free_slots = free(support.library().address("free_slots"))
        #: Gives back the memory of the workspaces that no call is using.
        self.free_workspaces = partial(_free, free_slots, self._pool, emitted.slots)
        finalizer = weakref.finalize(self, self.free_workspaces)
        finalizer.atexit = False  # A sampler's threads may still run.
        fields = [self.library.address("run"), self._literals.ctypes.data, self._pool.ctypes.data]
        fields += [_POOL_SIZE, size, support.library().address("reserve")]
        #: See `support`.
        self.record = np.array(fields, "uint64")

    @property
    def workspace_bytes(self) -> int:
        """The memory that the workspaces hold now."""
        return int(self._pool[:, abi.SLOTS + 1 :: 2].sum())

    def exception(self, status: int, numbers: Sequence[int]) -> BaseException:
        """Return the error that a status stands for."""
        failure: Failure | None = self.failures[status]
        return foreign.take_exception() if failure is None else exception_for(failure, numbers)


def _word(literal: Any) -> int:
    if isinstance(literal, np.generic):
        return int(np.frombuffer(literal.tobytes().ljust(8, b"\0"), "uint64")[0])
    if isinstance(literal, Object):
        return id(literal.value)
    return literal.ctypes.data if isinstance(literal, np.ndarray) else literal.address


def _free(free_slots: Any, pool: np.ndarray, count: int) -> None:
    for index in np.flatnonzero(pool[:, abi.CALLS]):
        free_slots(pool[index].ctypes.data, count)
