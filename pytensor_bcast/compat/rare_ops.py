"""Scalar Ops that only some of the supported PyTensor releases have. A tuple may be empty."""

from importlib import import_module
from importlib.util import find_spec

from pytensor.scalar import basic, math

from pytensor_bcast.compat import _present

DEG_TO_RAD, RAD_TO_DEG, ANGLE = (_present(basic, name) for name in ("Deg2Rad", "Rad2Deg", "Angle"))
GAMMA_UPPER, GAMMA_LOWER = _present(math, "GammaU"), _present(math, "GammaL")
X_LOG_Y = (
    _present(import_module("pytensor.tensor.xlogx"), "XlogX", "XlogY0")
    if find_spec("pytensor.tensor.xlogx")
    else ()
)
