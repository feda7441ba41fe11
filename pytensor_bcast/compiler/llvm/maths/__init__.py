"""Elementary and special functions of LLVM vectors of ``double`` or ``float``.

Each is within 4 ulp, and a lane's result does not depend on the other lanes.
``docs/reference/vector_maths.md`` has the measured errors.
"""

from collections.abc import Sequence

from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.maths import (
    erf,
    exponential,
    gamma,
    logarithm,
    power,
    trigonometric,
)
from pytensor_bcast.compiler.llvm.maths.control import outlined
from pytensor_bcast.compiler.llvm.maths.vector import Vector

__all__ = ["FUNCTIONS", "call"]

FUNCTIONS = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "log1mexp": logarithm.log1mexp,
    "softplus": logarithm.softplus,
    "pow": power.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "erf": erf.erf,
    "erfc": erf.erfc,
    "erfcx": erf.erfcx,
    "gammaln": gamma.gammaln,
    "digamma": gamma.digamma,
}


def call(name: str, args: Sequence[Value], is_hot: bool) -> Value:
    """Emit one of `FUNCTIONS`, for arguments of one type.

    In a hot loop, short formulas are inlined, and share their common steps. Elsewhere all are
    calls, so that each is compiled once.
    """
    formula = FUNCTIONS[name]
    return (formula if is_hot else outlined(formula))(*map(Vector.of, args)).value
