"""Compiled code that calls `fn.vm.jit_fn`, as samplers do, can catch each of our errors."""

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_bcast
from pytensor_bcast import BroadcastError, cond, watch
from tests.modes import NUMBA

V, FITS, CLASHES = np.array([1.0, -1.0, 2.0]), np.array([3.0, 5.0]), np.array([3.0, 5.0, 7.0])


def catching(function):
    jit_fn = function.vm.jit_fn

    @numba.njit
    def caller(v, y):
        try:
            return jit_fn(v, y)[0].item()
        except Exception:
            return -1.0

    return caller


GRAPHS = {
    "mask": lambda v, y: (v[v > 0] * y).sum(),
    "broadcast_to": lambda v, y: (pytensor_bcast.broadcast_to(y, v[v > 0].shape) * v[::2]).sum(),
    "branch": lambda v, y: cond(v[0] > 0, lambda: (v[v > 0] * y).sum(), lambda: v[0]),
}


@pytest.mark.parametrize(
    "name, accelerate", [*((name, False) for name in GRAPHS), ("mask", True)], ids=str
)
def test_mismatch_is_caught_in_compiled_code(name, accelerate):
    pytensor_bcast.enable(accelerate=accelerate)
    v, y = pt.vectors("v", "y")
    function = pytensor.function([v, y], GRAPHS[name](v, y), mode=NUMBA)
    caller = catching(function)
    assert [caller(V, CLASHES), caller(V, FITS)] == [-1, 13]
    with pytest.raises(BroadcastError, match=r"(?s)length 2.*length 3|length 3.*length 2"):
        function(V, CLASHES)


def test_watched_stretch_is_caught_in_compiled_code():
    v, y = pt.vectors("v", "y")
    with watch("raise"):
        function = pytensor.function([v, y], (v[v > 1] * y).sum(), mode=NUMBA)
    caller = catching(function)
    assert [caller(V, FITS), caller(V + 1, FITS)] == [-1, 21]
    with pytest.raises(BroadcastError, match="stretched from length 1 to 2"):
        function(V, FITS)
