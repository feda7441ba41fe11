"""Gradients by finite differences, each with a bound on its own error."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

#: How many elements of one input are perturbed. Those of a larger input are sampled.
MAX_ELEMENTS = 64


class Estimate(NamedTuple):
    """A gradient, which is NaN where it was not measured, and a bound on its error."""

    value: np.ndarray
    error: np.ndarray


def finite_differences(
    terms: Callable[[Sequence[np.ndarray]], np.ndarray],
    arrays: Sequence[np.ndarray],
    position: int,
    epsilon: float,
    rng: np.random.Generator,
) -> Estimate:
    """Differentiate `terms(arrays).sum()` by `arrays[position]`, at machine precision `epsilon`."""
    x, centre = arrays[position], terms(arrays)
    value, error = np.full(x.shape, np.nan), np.zeros(x.shape)

    def slope(index: int, step: float) -> tuple[float, float]:
        moved = np.array(x)
        moved.flat[index] += step
        step = float(moved.flat[index]) - float(x.flat[index])
        try:
            change = terms([*arrays[:position], moved, *arrays[position + 1 :]]) - centre
        except Exception:  # A step out of the domain, or to another shape, may raise anything.
            return np.nan, np.nan
        rounding = 4 * epsilon * abs(centre[change != 0]).sum()
        return change.sum() / step, rounding / abs(step)

    for index in rng.permutation(x.size)[:MAX_ELEMENTS]:
        step = epsilon ** (1 / 3) * max(abs(float(x.flat[index])), 0.1)
        (ahead, rounding), (behind, _) = slope(index, step), slope(index, -step)
        value.flat[index] = (ahead + behind) / 2
        # The two sides disagree at a kink, where any slope between them is right.
        error.flat[index] = abs(ahead - behind) + rounding
    return Estimate(value, error)
