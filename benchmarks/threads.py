"""Time one gradient with a million rows on two threads, relative to one."""

import os
from statistics import geometric_mean

import numpy as np

import pytensor_bcast
from benchmarks.accelerate import Density
from benchmarks.models import MODELS
from benchmarks.sides import seconds_per_call

ROWS, ROUNDS = 10**6, 15


def main() -> None:
    if hasattr(os, "sched_setaffinity"):  # The other suites want one core.
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    print(f"{'':24}{'one, ms':>10}{'two, ms':>10}{'ratio':>8}")
    ratios = []
    for name, (_, rows) in MODELS.items():
        with pytensor_bcast.enabled(accelerate=True):
            function, arguments = Density(name, False, ROWS // rows).compile("NUMBA", twin=False)
        best, results = {1: np.inf, 2: np.inf}, {}
        for threads in [1, 2] * ROUNDS:
            with pytensor_bcast.enabled(threads=threads):
                results[threads] = np.hstack(function(*arguments))
                best[threads] = min(best[threads], seconds_per_call(function, arguments, 1))
        np.testing.assert_array_equal(results[2], results[1])
        ratios.append(best[2] / best[1])
        print(f"{name:24}{best[1] * 1e3:10.2f}{best[2] * 1e3:10.2f}{ratios[-1]:8.2f}", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
