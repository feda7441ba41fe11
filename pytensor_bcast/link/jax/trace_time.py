"""Lengths computed with NumPy, which therefore do not become tracers."""

from collections.abc import Callable

import numpy as np
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.link.jax.errors import concrete
from pytensor_bcast.ops.trace_time import TraceTime


@jax_funcify.register(TraceTime)
def jax_funcify_trace_time(op: TraceTime, **kwargs: object) -> Callable:
    function = op.function()

    def trace_time(*lengths: int) -> np.ndarray | int:
        [result] = function(*concrete(op, lengths))
        return np.array(result) if np.ndim(result) else int(result)

    return trace_time
