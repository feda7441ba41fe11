"""Print the CPU time of one call with unchanged shapes. Run it with and without the audit."""

import time
import timeit
from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as pt

if __name__ == "__main__":
    x, y = pt.vectors("x", "y")
    f = pytensor.function([x, y], pt.grad(pt.tanh(x * y).sum(), x))
    for n in (10, 10_000):
        call = partial(f, np.ones(n), np.ones(n))
        best = min(timeit.repeat(call, timer=time.process_time, number=2000, repeat=10))
        print(f"{n} elements: {best / 2000 * 1e6:.1f} µs")
