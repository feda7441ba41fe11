"""Special functions of scalar doubles: SciPy's, and the polygamma function, which it lacks in C."""

import ctypes
import re
from functools import cache
from math import inf, nan

from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.code import Code, Value
from pytensor_bcast.compiler.llvm.symbols import capsule_address

#: The Bernoulli numbers B(2), B(4) and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)


@cache
def scipy_address(name: str, count: int) -> int:
    """Return the address of a function of `scipy.special` for so many doubles, or else 0."""
    from scipy.special import cython_special

    kind = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    signature_of = kind(("PyCapsule_GetName", ctypes.pythonapi))
    wanted = f"double ({'double, ' * count}int __pyx_skip_dispatch)".encode()
    # A function with several signatures has a decorated name for each.
    pattern = re.compile(rf"(__pyx_fuse_[\d_]+)?{re.escape(name)}(\[.*\])?")
    for key, capsule in cython_special.__pyx_capi__.items():
        if pattern.fullmatch(key) and signature_of(capsule) == wanted:
            return capsule_address(capsule)
    return 0


def from_scipy(name: str, *args: Value) -> Value:
    """Call a function that `scipy_address` has found."""
    code, count = args[0].code, len(args)
    symbol = code.module.external(f"special.{name}", lambda: scipy_address(name, count))
    return code.call(symbol, [*args, code.number(0, "int32")], "float64")


def _positive_zeta(code: Code) -> Value:
    """Emit the sum of ``(x + k) ** -s`` over all k, by the Euler-Maclaurin formula."""
    s, x = code.parameter("float64"), code.parameter("float64")
    total, start = code.variable(0.0), code.variable(x)
    with code.loop() as break_if:
        break_if(~(start.value < code.minimum(s, 200) + 12))
        total.value += code.call("pow", [start.value, -s], "float64")
        start.value += 1
    y, series = start.value, code.number(0.0)
    for k, number in reversed(list(enumerate(_BERNOULLI, 1))):
        ratio = (s + (2 * k - 1)) * (s + 2 * k) / (y * y * ((2 * k + 1) * (2 * k + 2)))
        series = series * ratio + number
    tail = 1 / (s - 1) + (series * s / y + 1) / (2 * y)
    return total.value + code.call("pow", [y, 1 - s], "float64") * tail


def polygamma(n: Value, x: Value) -> Value:
    """Return the n-th derivative of the digamma function."""
    code, s = x.code, n + 1
    name = code.module.shared("Hurwitz zeta", _positive_zeta)

    def zeta(at: Value) -> Value:
        return code.call(name, [s, at], "float64")

    sign = code.select((n.to("int64") & 1).equals(0), -1.0, 1.0)
    total = code.variable(inf)
    with code.when(~(x <= 0)):
        total.value = zeta(x)
    with code.when((x < 0) & x.differs(below := code.overloaded("floor", x))):
        # The terms with a negative base mirror a run of positive ones.
        total.value = zeta(x - below) + sign * zeta(below + 1 - x) - sign * zeta(1 - x)
    result = code.variable(sign * code.call("tgamma", [s], "float64") * total.value)
    with code.when(n.equals(0)):
        result.value = functions.apply("digamma", [x], "float64")
    return code.select(n < 0, nan, result.value)
