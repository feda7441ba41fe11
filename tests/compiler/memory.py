"""Memory between guard pages, so that an access just outside an array kills the process."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from pytensor_bcast.compiler.runtime import support
from pytensor_bcast.compiler.runtime.executable import Executable

LAYOUTS = ("C", "F", "strided", "reversed", "broadcast", "unaligned")
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded_bytes(size, at_end):
    """Return bytes with a guard page just after or just before them. They hold no useful number."""
    page = mmap.PAGESIZE
    room = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), "uint8")
    memory[page : page + room] = 0x7B
    for start in (0, page + room):
        assert _mprotect(memory.ctypes.data + start, page, 0) == 0
    start = page + (room - size) * at_end
    return memory[start : start + size]


def guarded(x, layout="C", at_end=True):
    """Return a read-only copy of an array next to a guard page, in one of `LAYOUTS`."""
    x = np.asarray(x)
    step, skipped = 1 + (layout == "strided"), int(layout == "unaligned")
    memory = guarded_bytes(max(step * (x.size - 1) + 1, 0) * x.itemsize + skipped, at_end)
    flat = memory[: len(memory) - skipped] if at_end else memory[skipped:]
    flat = flat.view(x.dtype)[:: -1 if layout == "reversed" else step]
    copy = flat.reshape(x.shape, order="F" if layout == "F" else "C")
    copy[...] = x
    if layout == "broadcast" and x.ndim and (x == x[:1]).all():
        copy = np.broadcast_to(copy[-1:], x.shape)
    copy.flags.writeable = False
    return copy


@contextmanager
def guarded_workspace(at_end=True):
    """Give each buffer of the functions that are compiled and run inside its own guard page.

    A slot's memory is unmapped when the slot is reused, so a lifetime that is too short shows too.
    """
    slots, build = {}, Executable.__init__

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    def reserve(slot, size):
        if size > 2**30:
            return None
        slots[slot] = guarded_bytes(size, at_end)
        return slots[slot].ctypes.data

    def build_guarded(executable, *args, **kwargs):
        build(executable, *args, **kwargs)
        executable.record[support.RESERVE] = ctypes.cast(reserve, ctypes.c_void_p).value

    with mock.patch.object(Executable, "__init__", build_guarded):
        yield slots
