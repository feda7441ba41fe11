"""Route compilation and rewriting through our first pass."""

from collections.abc import Callable
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode, optdb

from pytensor_bcast import compat
from pytensor_bcast.patches.base import Patches
from pytensor_bcast.rewrites.database import ExplicitSequence


def _function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> Any:
    from pytensor_bcast.specialize.maker import function_maker

    return function_maker(inputs, outputs, mode, **options)


def _clone_with_inner_graph(stock: Callable, op: OpFromGraph, fgraph: Any) -> OpFromGraph:
    """Stock's copy keeps the shapes inferred for the old graph, which may be less simple.

    We ask for shapes earlier than stock, and Numba would then run a Blockwise in object mode.
    """
    return compat.forget_shapes(stock(op, fgraph))


def apply(patches: Patches) -> None:
    if hasattr(OpFromGraph, "clone_with_inner_graph"):
        patches.method(OpFromGraph, "clone_with_inner_graph", _clone_with_inner_graph)
    patches.set(Mode, "function_maker", staticmethod(_function_maker))
    patches.set(optdb, "seq_rewriter_type", ExplicitSequence)
