"""Derive the constants of the vector maths, and write them to ``maths/coefficients.py``.

Run ``python scripts/coefficients.py``. Each approximation gets the lowest degree that meets its
format's tolerance. The degrees and errors are printed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

mp.dps = 100
TARGET = Path(__file__).parents[1] / "pytensor_bcast/compiler/llvm/maths/coefficients.py"
NODES = 80
#: The relative error in the final function that an approximation may cause.
TOLERANCES = {"DOUBLE": 2.0**-55, "SINGLE": 2.0**-25, "WIDENED": 2.0**-27}
DIGAMMA_ZERO = mp.findroot(mp.digamma, 1.46)


@dataclass
class Fit:
    """A function to approximate. `weight` converts its error to that of the final function."""

    function: Callable
    weight: Callable
    interval: tuple
    #: The denominator's degree minus the numerator's, or None for a polynomial.
    excess: int | None = None
    #: Maps the Chebyshev nodes in `interval` to the function's argument.
    spread: Callable = mpf

    def nodes(self):
        a, b = map(mpf, self.interval)
        cosines = [mp.cospi((i + mpf(0.5)) / NODES) for i in range(NODES)]
        return [self.spread((a + b) / 2 + (b - a) / 2 * c) for c in cosines]


def evaluate(coefficients, x):
    return mp.fsum(c * x**i for i, c in enumerate(coefficients))


def solve(points, degree, lower_degree, rounds):
    """Fit ``P / Q`` by least squares, reweighted towards the minimax fit (Lawson's method)."""
    denominator, emphasis = [1], [mpf(1)] * len(points)
    terms = [
        [x**i for i in range(degree + 1)] + [-y * x**i for i in range(1, lower_degree + 1)] + [y]
        for x, y, _ in points
    ]
    for step in range(rounds):
        scales = [
            w * mp.sqrt(e) / evaluate(denominator, x)
            for (x, _, w), e in zip(points, emphasis, strict=True)
        ]
        rows = [[s * t for t in row] for s, row in zip(scales, terms, strict=True)]
        *columns, values = zip(*rows, strict=True)
        normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
        solution = list(mp.lu_solve(normal, [mp.fdot(a, values) for a in columns]))
        numerator, denominator = solution[: degree + 1], [1, *solution[degree + 1 :]]
        errors = [
            abs(w * (evaluate(numerator, x) / evaluate(denominator, x) - y)) for x, y, w in points
        ]
        if step >= 3 or not lower_degree:  # The denominator must converge first.
            emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    return numerator, denominator, max(errors)


def approximate(name, fit, tolerance):
    points = [(x, fit.function(x), fit.weight(x)) for x in fit.nodes()]
    for degree in count(1):
        degrees = degree, 0 if fit.excess is None else degree + fit.excess
        if solve(points, *degrees, rounds=4 if degrees[1] else 1)[2] > 4 * tolerance:
            continue
        numerator, denominator, error = solve(points, *degrees, rounds=10)
        if error <= tolerance:
            break
    print(f"{name:16} degrees {degrees}, error 2**{float(mp.log(error, 2)):.1f}")
    if fit.excess is None:
        return {name: numerator}
    return {f"{name}_numerator": numerator, f"{name}_denominator": denominator}


def parts(value, *steps):
    """Split a number into multiples of each ``2**-step``, and a remainder."""
    result = []
    for step in steps:
        result.append(mp.floor(value * 2**step) / 2**step)
        value -= result[-1]
    return [*result, value]


def of_root(function):
    return lambda z: function(mp.sqrt(z))


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def stirling(x):
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_factor(x):
    return x * mp.digamma(x) / (x - DIGAMMA_ZERO)


def gammaln_divisor(x):
    return (x - 1) * (x - 2) / mp.loggamma(x)


EXP = Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r * r / mp.expm1(r), (-0.3467, 0.3467))
LOG = Fit(of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, (0, 0.04))
SOFTPLUS = Fit(LOG.function, LOG.weight, (0, 1 / 9))
LONG_LOG = Fit(
    of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), lambda z: 745 * z * z / 2, (0, 0.04)
)
SINH = Fit(of_root(lambda x: (mp.sinh(x) - x) / x**3), lambda z: z, (0, 1))
SPECIAL = {
    "sin": Fit(of_root(lambda r: (mp.sin(r) - r) / r**3), lambda z: z, (0, 0.617)),
    "cos": Fit(of_root(lambda r: (mp.cos(r) - 1) / r**2), lambda z: 1.4 * z, (0, 0.617)),
    "erf": Fit(of_root(lambda x: mp.erf(x) / x - 1), lambda z: 1, (0, 1)),
    "erfcx": Fit(
        lambda x: (mp.sqrt(mp.pi) - (1 / erfcx(x) - 1) / x) / 2,
        lambda x: 2 * x * erfcx(x),
        (0, 1),
        excess=1,
        spread=lambda t: 3 * t / (1 - t),
    ),
    "gammaln": Fit(
        lambda x: gammaln_divisor(x) - 1 - x / 2,
        lambda x: 1 / gammaln_divisor(x),
        (mp.log(0.5), mp.log(8)),
        excess=-1,
        spread=mp.exp,
    ),
    "stirling": Fit(of_root(lambda w: stirling(1 / w)), lambda z: mp.sqrt(z) / 8, (0, 1 / 64)),
    "digamma": Fit(
        lambda x: (digamma_factor(x) - 1 / DIGAMMA_ZERO) / x - 0.25,
        lambda x: x / digamma_factor(x),
        (0, mp.log(9)),
        excess=0,
        spread=mp.expm1,
    ),
    "digamma_series": Fit(
        of_root(lambda w: (-mp.log(w) - w / 2 - mp.digamma(1 / w)) / w**2),
        lambda z: z / 2,
        (0, 1 / 64),
    ),
    "cotangent": Fit(
        of_root(lambda r: (mp.pi * mp.cot(mp.pi * r) - 1 / r) / r + 4), mp.sqrt, (0, 0.25), excess=0
    ),
}


def tables(name):
    """Return the approximations and the split constants for one floating-point format."""
    tolerance = TOLERANCES[name]
    fits = {"exp": (EXP, tolerance), "log": (LOG, tolerance)}
    # Keep the leading part short, so that its product with an integer exponent is exact.
    step = 15 if name == "SINGLE" else 41
    result = {"ln2": parts(mp.log(2), step)}
    if name != "WIDENED":
        fits |= {"sinh": (SINH, tolerance), "softplus": (SOFTPLUS, 2 * tolerance)}
        result["log10_2"] = parts(mp.log10(2), step)
    if name != "SINGLE":
        fits |= {key: (fit, tolerance) for key, fit in SPECIAL.items()}
        result["digamma_zero"] = parts(DIGAMMA_ZERO, 50)
    if name == "DOUBLE":
        fits["long_log"] = LONG_LOG, tolerance
        result["two_thirds"] = parts(mpf(2) / 3, 53)
        result["half_pi"] = parts(mp.pi / 2, 32, 65, 98)
    if name == "WIDENED":
        # A float32 power magnifies the logarithm's error up to 104 times.
        fits["log"] = LOG, tolerance / 104
        result["half_pi"] = parts(mp.pi / 2, 32)
    for key, (fit, allowed) in fits.items():
        result |= approximate(key, fit, allowed)
    return result


def main():
    lines = ['"""Written by ``scripts/coefficients.py``, which defines each table."""']
    for name in TOLERANCES:
        print(name)
        number = np.float32 if name == "SINGLE" else float
        lines += ["", f"{name}: dict[str, tuple[float, ...]] = {{"]
        for key, values in sorted(tables(name).items()):
            texts = [f"{float(number(value))!r}," for value in values]
            lines.append(f'    "{key}": (')
            lines += [" " * 8 + " ".join(texts[i : i + 3]) for i in range(0, len(texts), 3)]
            lines.append("    ),")
        lines.append("}  # fmt: skip")
    TARGET.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
