"""Compile for older processors than this one, as Numba's environment variables ask."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest

from pytensor_bcast.compiler.runtime import target

#: Registers hold two doubles with SSE2, which has no masked moves, and four with AVX2.
PROCESSORS = {"host": None, "haswell": "+avx,+avx2,+fma", "generic": ""}


@contextmanager
def compiling_for(processor):
    if processor == "haswell" and not target.current_target().has("avx2"):
        pytest.skip("This processor cannot run AVX2.")
    features = PROCESSORS[processor]
    variables = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}
    with mock.patch.dict(os.environ, {} if features is None else variables):
        chosen = target._host.__wrapped__()
    with mock.patch.object(target, "_host", lambda: chosen):
        yield
