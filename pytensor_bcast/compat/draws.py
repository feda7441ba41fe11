"""How the random variables of Numba's back end differ between PyTensor releases."""

import sys

from pytensor.graph.op import Op

from pytensor_bcast import releases

#: Whether a covariance without a Cholesky factor raises. On later releases the draws are NaN.
REFUSES_INDEFINITE_COVARIANCE = releases.is_between("pytensor", None, "3.3.1")


def has_own_numba_draw(op: Op) -> bool:
    """Whether another library has told Numba's back end how to draw from an Op."""
    # Whoever did so has imported the module, which takes too long to do here.
    if (module := sys.modules.get("pytensor.link.numba.dispatch.random")) is None:
        return False
    return bool(module.numba_core_rv_funcify.dispatch(type(op)).__module__ != module.__name__)
