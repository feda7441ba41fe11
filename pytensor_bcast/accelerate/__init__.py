"""Vector loops for Numba, under `enable(accelerate=True)`. Their code loads on first use."""

from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import state
from pytensor_bcast.rewrites.database import entry


# After the last rewrite of single Ops and of `ifelse`, and before stock fuses what is left.
@entry("vector_loops", "numba", position=48.95)
def _vector_loops(fgraph: FunctionGraph) -> None:
    if state.is_accelerated():
        from pytensor_bcast.accelerate.rewrite import accelerate

        accelerate(fgraph)


# After stock's elementwise Ops have chosen theirs.
@entry("reuse_inputs", "fast_run", "inplace", position=50.6)
def _reuse_inputs(fgraph: FunctionGraph) -> None:
    if state.is_accelerated():
        from pytensor_bcast.accelerate.inplace import reuse_inputs

        reuse_inputs(fgraph)


# After stock's last rewrites, which know only its own Op.
@entry("known_shapes", "numba", position=101, on=SpecifyShape)
def _known_shapes(fgraph: FunctionGraph) -> None:
    if state.is_accelerated():
        from pytensor_bcast.accelerate.shape_checks import simplify_shape_checks

        simplify_shape_checks(fgraph)
