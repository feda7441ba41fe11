"""Measure the vector maths' error and speed: ``python -m benchmarks.accuracy [function ...]``.

The tests check the same errors on fewer points.
"""

import argparse
import ctypes
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from mpmath import mp, mpf
from scipy import special

from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.code import Code, Module
from pytensor_bcast.compiler.runtime.target import Library, current_target

DTYPES = ("float64", "float32")
#: Lengths of arrays are multiples of this, the widest vector.
BLOCK = 32


@dataclass
class Case:
    """A function's exact form, its form in NumPy or SciPy, and where to look for errors."""

    exact: Callable
    scipy: Callable
    #: The first interval is the typical range, which is also used for timing.
    intervals: list[tuple[float, float]]


def _erfcx(x):
    if x > 1e9:
        return (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))
    return mp.exp(x * x) * mp.erfc(x) if x > -30 else mp.inf


def _softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-min(abs(x), 2000)))


def _log1mexp(x):
    return mp.log1p(-mp.exp(max(x, -2000))) if x < -1 else mp.log(-mp.expm1(x))


def _clipped(function, limit=2000):
    """Clip arguments beyond which the result is constant, since mpmath is slow on them."""
    return lambda x: function(max(min(x, limit), -limit))


def _numpy_log1mexp(x):
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _scipy_gammaln(x):
    """SciPy's own overflows at subnormal arguments, where the function is about 720."""
    return np.where(abs(x) < 1e-300, -np.log(abs(x)), special.gammaln(x))


_EXP = [(-10, 10), (-1.1, 1.1), (-40, 40), (-105, -85), (85, 91), (-750, -700), (700, 712)]
_LOG = [(0.01, 100), (0.3, 3.1), (0.7, 1.6), (0.999, 1.001)]
_CIRCLE = [(-10, 10), (-1.6, 1.6), (-2e6, 2e6)]
_ERF = [(-3, 3), (-1.1, 1.1), (0, 11), (-28, 28), (26, 28)]
_GAMMA = [(0.1, 20), (0, 1), (0.4, 3), (1.46, 1.463), (3, 9), (8, 5000), (-5, 0), (-200, 0)]
CASES = {
    "exp": Case(_clipped(mp.exp), np.exp, _EXP),
    "exp2": Case(_clipped(lambda x: 2**x), np.exp2, [*_EXP, (-152, 130), (-1080, 1030)]),
    "expm1": Case(_clipped(mp.expm1), np.expm1, _EXP),
    "sinh": Case(_clipped(mp.sinh), np.sinh, [*_EXP, (0.9, 2)]),
    "cosh": Case(_clipped(mp.cosh), np.cosh, _EXP),
    "tanh": Case(_clipped(mp.tanh), np.tanh, [(-4, 4), (-0.3, 0.3), (0, 0.6), (-25, 25)]),
    "sigmoid": Case(_clipped(lambda x: 1 / (1 + mp.exp(-x))), special.expit, _EXP),
    "softplus": Case(_softplus, lambda x: np.logaddexp(0, x), _EXP),
    "log": Case(mp.log, np.log, _LOG),
    "log2": Case(lambda x: mp.log(x, 2), np.log2, _LOG),
    "log10": Case(mp.log10, np.log10, _LOG),
    "log1p": Case(mp.log1p, np.log1p, [(-0.9, 10), (-1, -0.99), (-0.7, 1.1), (-0.01, 0.01)]),
    "log1mexp": Case(_log1mexp, _numpy_log1mexp, [(-5, 0), (-1.5, 0), (-105, 0), (-750, -700)]),
    "pow": Case(mp.power, np.power, _LOG),
    "sin": Case(mp.sin, np.sin, _CIRCLE),
    "cos": Case(mp.cos, np.cos, _CIRCLE),
    "erf": Case(_clipped(mp.erf, 40), special.erf, _ERF),
    "erfc": Case(_clipped(mp.erfc, 40), special.erfc, _ERF),
    "erfcx": Case(_erfcx, special.erfcx, _ERF),
    "gammaln": Case(lambda x: mp.loggamma(x).real, _scipy_gammaln, _GAMMA),
    "digamma": Case(mp.digamma, special.digamma, _GAMMA),
}


def loop(module, name, dtype, width):
    """Define ``void name_dtype(length, out, x, y)``, which applies a function to whole vectors."""
    code = Code(module)
    length, out, *inputs = map(code.parameter, ["int64", *["pointer"] * 3])
    with code.range(length, step=width) as i:
        args = [x.moved(i, dtype).load(dtype, width) for x in inputs[: 2 if name == "pow" else 1]]
        out.moved(i, dtype).store(functions.apply(name, args, dtype, is_hot=True))
    code.emit("ret void")
    return module.define(code, name=f"{name}_{dtype}")


@cache
def compiled(name, dtype, width, target=None):
    """Compile `loop`, by default for this processor. The width 1 gives the scalar form."""
    module = Module(target or current_target())
    symbol = loop(module, name, dtype, width)
    library = Library(module)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)
    function = prototype(library.address(symbol))
    function.library = library
    return function


def evaluate(name, *args, width=8, target=None):
    """Apply a function to arrays of one dtype and length."""
    length = len(args[0])
    padded = [np.resize(arg, length + -length % BLOCK) for arg in args]
    out = np.empty_like(padded[0])
    pointers = [each.ctypes.data for each in (out, padded[0], padded[-1])]
    compiled(name, out.dtype.name, width, target)(len(out), *pointers)
    return out[:length]


def _any_magnitude(rng, dtype, size):
    info = np.finfo(dtype)
    return 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, size)


def arguments(name, dtype, size):
    """Draw `size` points from each interval, and from all magnitudes, inside the domain."""
    rng = np.random.default_rng(0)
    draws = [rng.uniform(*interval, size) for interval in CASES[name].intervals]
    for magnitudes in (_any_magnitude(rng, dtype, size), 2.0 ** rng.uniform(-60, 60, size)):
        draws += [magnitudes, -magnitudes]
    if name in ("sin", "cos"):
        draws.append(rng.integers(0, 2**20, size) * (np.pi / 2))
    x = np.concatenate(draws).astype(dtype)
    if name == "pow":
        # Exponents that spread the results over the whole range, and ordinary ones.
        info, x = np.finfo(dtype), x[(x != 0) & (abs(x) != 1)]
        y = rng.uniform(info.minexp - info.nmant, info.maxexp, len(x)) / np.log2(abs(x))
        y[::2] = rng.uniform(-4, 4, len(y[::2]))
        return x, np.where(x < 0, np.round(y), y).astype(dtype)
    with np.errstate(all="ignore"):
        inside = ~np.isnan(CASES[name].scipy(x))
    if name in ("gammaln", "digamma"):
        inside = (x > 0) | (x != np.round(x))
    return (x[inside & (x != 0) & (x != -1)],)


def exact_values(name, *args):
    with mp.workprec(160):
        return list(map(CASES[name].exact, *(map(mpf, arg.tolist()) for arg in args)))


def error_floor(name, x):
    """Return a floor on the magnitude at which an ulp of error is measured.

    It is 0 except for negative arguments of `gammaln` and `digamma`, which have roots there.
    """
    if name == "gammaln":
        return np.where(x < 0, 1.0, 0.0)
    if name == "digamma":
        return np.where(x < 0, 2 * np.log(2 + abs(x.astype(float))), 0.0)
    return np.zeros(len(x))


def ulps(results, exact, floors):
    """Return the errors of results, in units in the last place of the exact values."""
    info, errors = np.finfo(results.dtype), []
    overflow = mpf(2) ** info.maxexp
    for result, value, floor in zip(results.tolist(), exact, floors.tolist(), strict=True):
        result, value = (max(min(v, overflow), -overflow) for v in (mpf(result), value))
        exponent = mp.frexp(max(abs(value), floor, float(info.tiny)))[1]
        errors.append(float(mp.ldexp(abs(result - value), info.nmant + 1 - exponent)))
    return np.nan_to_num(errors, nan=np.inf)


def worst_error(name, dtype, size):
    """Return the largest error in ulp, and the arguments that give it."""
    args = arguments(name, dtype, size)
    errors = ulps(evaluate(name, *args), exact_values(name, *args), error_floor(name, args[0]))
    return errors.max(), [arg[errors.argmax()].item() for arg in args]


def _nanoseconds(run, length):
    times = []
    for _ in range(200):
        start = time.perf_counter_ns()
        run()
        times.append(time.perf_counter_ns() - start)
    return min(times) / length


def _timed_arguments(name, dtype):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(*CASES[name].intervals[0], 16384), rng.uniform(-4, 4, 16384)
    return x.astype(dtype), y.astype(dtype)


def vector_time(name, dtype, vector_bytes):
    """Return the nanoseconds per element of the vector function."""
    x, y = _timed_arguments(name, dtype)
    out = np.empty_like(x)
    function = compiled(name, dtype, vector_bytes // x.itemsize)
    pointers = [each.ctypes.data for each in (out, x, y)]
    return _nanoseconds(lambda: function(len(x), *pointers), len(x))


def stock_time(name, dtype):
    """Return the nanoseconds per element of stock PyTensor's Numba loop."""
    import pytensor
    import pytensor.tensor as pt

    args = _timed_arguments(name, dtype)[: 2 if name == "pow" else 1]
    inputs = [pt.vector(dtype=dtype) for _ in args]
    function = pytensor.function(inputs, getattr(pt, name)(*inputs), mode="NUMBA").vm.jit_fn
    return _nanoseconds(lambda: function(*args), len(args[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(CASES))
    parser.add_argument("--points", type=int, default=2000, help="in each interval")
    parser.add_argument("--vector-bytes", type=int, default=128)
    options = parser.parse_args()
    columns = [f"{what}, {dtype}" for dtype in DTYPES for what in ("ulp", "ns", "Stock's ns")]
    print("| Function |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name in options.functions:
        cells = []
        for dtype in DTYPES:
            cells.append(f"{worst_error(name, dtype, options.points)[0]:.1f}")
            cells.append(f"{vector_time(name, dtype, options.vector_bytes):.2f}")
            cells.append(f"{stock_time(name, dtype):.1f}")
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
