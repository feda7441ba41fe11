"""Route compilation and rewriting through our first pass."""

import sys
from collections.abc import Callable
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode, optdb

from pytensor_bcast import compat, state
from pytensor_bcast.patches.base import Patches
from pytensor_bcast.rewrites.database import ExplicitSequence


def _function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> Any:
    from pytensor_bcast.specialize.maker import function_maker

    return function_maker(inputs, outputs, mode, **options)


def _clone_with_inner_graph(stock: Callable, op: OpFromGraph, fgraph: Any) -> OpFromGraph:
    """Stock's copy keeps the shapes inferred for the old graph, which may be less simple.

    Numba then runs a Blockwise in object mode. That is rare on stock, which asks for shapes later.
    """
    return compat.forget_shapes(stock(op, fgraph))


def _debug_maker(
    stock: Callable, maker: Any, inputs: Any, outputs: Any, *args: Any, **options: Any
) -> None:
    """DebugMode also runs the graph that it was given, so that one must be explicit too."""
    from pytensor_bcast.specialize.source import Source

    if options.get("fgraph") is not None:
        return stock(maker, inputs, outputs, *args, **options)
    source = Source.of(inputs, outputs)
    inputs, specs = source.general(protect_inputs=False, first=True)
    maker.check_unused_inputs(source.inputs, source.outputs, options.get("on_unused_input"))
    options["on_unused_input"] = "ignore"
    with state.explicit_graph():
        return stock(maker, inputs, source.as_given(specs), *args, **options)


def apply(patches: Patches) -> None:
    debugmode = f"{compat.DEBUG_PACKAGE}.debugmode"
    patches.when_imported(
        debugmode, lambda: patches.method(sys.modules[debugmode]._Maker, "__init__", _debug_maker)
    )
    if hasattr(OpFromGraph, "clone_with_inner_graph"):
        patches.method(OpFromGraph, "clone_with_inner_graph", _clone_with_inner_graph)
    patches.set(Mode, "function_maker", staticmethod(_function_maker))
    patches.set(optdb, "seq_rewriter_type", ExplicitSequence)
