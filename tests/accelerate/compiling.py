"""Compile with vector loops, and find them in the result."""

import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

import pytensor_bcast
from pytensor_bcast.accelerate.op import VectorLoop

#: Runs stock's nodes in Python and compiles only the vector loops, which is ten times faster.
LOOPS_ONLY = Mode(
    "py",
    RewriteDatabaseQuery(
        include=["fast_run", "bcast_vector_loops", "bcast_accelerate"],
        exclude=["cxx_only", "BlasOpt", "fusion"],
    ),
)


def accelerated(inputs, outputs, mode=LOOPS_ONLY, specialize=True, **options):
    with pytensor_bcast.enabled(specialize=specialize, accelerate=True):
        return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore", **options)


def nodes(function):
    """Return the nodes of the graph that was built last."""
    variants = getattr(function.vm, "variants", [function])
    return variants[-1].maker.fgraph.toposort()


def loops(function):
    return [node for node in nodes(function) if isinstance(node.op, VectorLoop)]
