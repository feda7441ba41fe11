"""Summarise a posterior in one process, and compare it with another's by Monte Carlo error."""

from collections.abc import Mapping
from typing import Any

import numpy as np

#: The most elements of one variable that are compared.
ELEMENTS = 50

#: For each element, its posterior mean, the standard error of that, and its effective sample size.
Summary = dict[str, list[float]]


def summary(draws: Mapping[str, Any]) -> Summary:
    """Summarise some variables, whose first two axes are the chain and the draw."""
    from arviz import ess

    found = {}
    for name, values in draws.items():
        columns = np.asarray(values, float).reshape(*values.shape[:2], -1)
        for i in range(0, columns.shape[2], -(-columns.shape[2] // ELEMENTS) or 1):
            if (x := columns[..., i]).std() > 1e-9 * abs(x.mean()):
                size = float(ess(x, method="mean"))
                found[f"{name}[{i}]"] = [x.mean(), x.std() / size**0.5, size]
    return found


def distances(first: Summary, second: Summary) -> list[float]:
    """Return each difference between two means, in units of its standard error."""
    pairs = [(first[name], second[name]) for name in first if name in second]
    return [abs(x[0] - y[0]) / float(np.hypot(x[1], y[1])) for x, y in pairs]


def least_ess(found: Summary) -> float:
    return min(size for *_, size in found.values())
