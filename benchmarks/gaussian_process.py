"""A dense Gaussian process's marginal likelihood with its gradient, over stock Numba."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import pymc as pm

from benchmarks.sides import Side, best_seconds, warm_up


class MarginalLikelihood(NamedTuple):
    """PyMC's `gp.Marginal` with a Matérn kernel on two features, compiled as a `Workload` is."""

    points: int
    name: str = "marginal likelihood"

    def compile(self, mode: str, twin: bool) -> tuple[Callable, list]:
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 10, (self.points, 2))
        y = np.sin(x).sum(1) + 0.3 * rng.normal(size=self.points)
        with pm.Model() as model:
            scales = pm.Gamma("scales", 2, 1, shape=2)
            kernel = pm.HalfNormal("amplitude") ** 2 * pm.gp.cov.Matern52(2, scales)
            noise = pm.HalfNormal("noise")
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, sigma=noise)
        function = model.logp_dlogp_function(ravel_inputs=True, mode=mode)
        function.set_extra_values({})
        return function._pytensor_function, [np.array([0.3, 0.1, 0.2, -1.0])]


def main(only: str = "") -> None:
    warm_up("numba")
    print("| Points | Stock, ms | Accelerated, ms | Run | Compile |\n|---|---|---|---|---|")
    ratios = []
    for points in map(int, (only or "100,300,1000").split(",")):
        workload = MarginalLikelihood(points)
        sides = {side: Side(workload, "numba", side) for side in ("twin", "accelerated")}  # type: ignore[arg-type]
        stock, ours = sides.values()
        for result, expected in zip(ours.results, stock.results, strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-7)
        slow, quick = best_seconds(sides, rounds=5 if points > 500 else 20).values()
        ratios.append(quick / slow)
        compiling = ours.compile_seconds / stock.compile_seconds
        times = f"{slow * 1e3:.3g} | {quick * 1e3:.3g}"
        print(f"| {points} | {times} | {ratios[-1]:.2f} | {compiling:.2f} |")
        for side in sides.values():
            side.close()
    print(f"| Geometric mean | | | {geometric_mean(ratios):.2f} | |")
