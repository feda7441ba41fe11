"""Elementary and special functions of LLVM vectors of ``double`` or ``float``.

Each is within 4 ulp, and a lane's result does not depend on the other lanes.
``docs/reference/vector_maths.md`` has the measured errors.
"""

from llvmlite import ir

from pytensor_bcast.accelerate.maths import erf, exponential, gamma, logarithm, power, trigonometric
from pytensor_bcast.accelerate.maths.vector import Vector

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


def call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Emit a call of one of `FUNCTIONS`, and define it in the builder's module if it is new.

    The arguments and the result are of one vector type, whose width is a power of two. The
    builder stays in its block.
    """
    return FUNCTIONS[name](*(Vector.of(builder, arg) for arg in args)).value
