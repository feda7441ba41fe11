"""Load the code that shares large kernels among threads."""

import ctypes
import os
from functools import partial

import numpy as np

from pytensor_bcast import state
from pytensor_bcast.compiler.llvm import workers
from pytensor_bcast.compiler.llvm.code import Module
from pytensor_bcast.compiler.runtime.target import Library, current_target

_workers = np.zeros((workers.CHUNKS - 1, workers.WORKER_SIZE), "int64")
if hasattr(os, "register_at_fork"):  # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=partial(_workers.fill, 0))


def _python_function(name: str) -> int:
    return ctypes.cast(ctypes.pythonapi[f"PyThread_{name}"], ctypes.c_void_p).value or 0


def _library() -> Library:
    module = Module(current_target()._replace(is_fast=False))
    module.external("workers", lambda: _workers.ctypes.data)
    module.external("threads", lambda: ctypes.addressof(state.threads))
    for name in workers.PYTHON_FUNCTIONS:
        module.external(name, partial(_python_function, name))
    workers.define_run_chunks(module)
    return Library(module)


_libraries: list[Library] = []


def run_chunks_address() -> int:
    if not _libraries:  # If two threads get here, both libraries work, and both are kept.
        _libraries.append(_library())
    return _libraries[0].address("run_chunks")
