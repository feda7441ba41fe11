"""JAX code for `ReportStretch`. Lengths are known, and reported, while JAX traces the graph."""

from collections.abc import Callable

import jax
from pytensor.link.jax.dispatch import jax_funcify

from pytensor_bcast.diagnostics.ops import ReportStretch
from pytensor_bcast.link.jax.errors import is_traced


@jax_funcify.register(ReportStretch)
def _report_stretch(op: ReportStretch, **kwargs: object) -> Callable:
    def report_stretch(*lengths: jax.Array) -> int:
        if any(map(is_traced, lengths)):
            jax.debug.callback(op.evaluate, *lengths)
        else:
            op.evaluate(*lengths)
        return 0

    return report_stretch
