"""Find the addresses of functions that extension modules export."""

import ctypes


def capsule_address(capsule: object) -> int:
    """Return the pointer that a `PyCapsule` holds."""
    api, void, text = ctypes.pythonapi, ctypes.c_void_p, ctypes.c_char_p
    name = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    return ctypes.PYFUNCTYPE(void, ctypes.py_object, text)(("PyCapsule_GetPointer", api))(
        capsule, name
    )
