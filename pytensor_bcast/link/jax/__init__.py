"""All that JAX needs: code for our Ops, and the rewrites that keep lengths concrete.

This module only registers those rewrites. The others load with PyTensor's JAX back end.
"""

from importlib import import_module

from pytensor.graph.fg import FunctionGraph

from pytensor_bcast.rewrites.database import entry, serves


def _load_backend() -> None:
    """Import PyTensor's JAX dispatch, which in turn loads this package's modules."""
    import_module("pytensor.link.jax.dispatch")


@entry("moving_slices", "jax", position=-1.85)
def _moving_slices(fgraph: FunctionGraph) -> None:
    if serves(fgraph):
        _load_backend()
        from pytensor_bcast.link.jax.moving_slices import index_moving_slices

        index_moving_slices(fgraph)


# After stock's rewrites for JAX, at 100 and 110, have made concrete what they can.
@entry("concrete_lengths", "jax", position=120)
def _concrete_lengths(fgraph: FunctionGraph) -> None:
    if serves(fgraph):
        _load_backend()
        from pytensor_bcast.link.jax.concrete_lengths import make_lengths_concrete

        make_lengths_concrete(fgraph)
