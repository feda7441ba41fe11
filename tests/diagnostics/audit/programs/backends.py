"""A wrong gradient on each compiled back end."""

import pytensor.tensor as pt
from pytensor import function, grad
from pytensor.compile.mode import Mode

x, y = pt.vectors("x", "y")
for mode, cost in [
    (Mode("cvm", "fast_run"), (x * y).sum()),  # c
    ("NUMBA", (x * y).sum()),  # numba
    ("JAX", (x * y).sum()),  # jax
]:
    print(function([x, y], grad(cost, x), mode=mode)([2.0], [3.0, 5.0, 7.0]))
