"""Route compilation and rewriting through our first pass."""

from collections.abc import Callable
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from pytensor_bcast import compat, state


def function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> Any:
    """Return the maker of a function that broadcasts. Its code loads on first use."""
    from pytensor_bcast.specialize.maker import function_maker as make

    return make(inputs, outputs, mode, **options)


def clone_with_inner_graph(stock: Callable, op: OpFromGraph, fgraph: FunctionGraph) -> Op:
    """Copy an Op without the shapes inferred for its old graph, which may be less simple.

    With them, Numba runs a Blockwise in object mode. That is rare on stock, which asks later.
    """
    return compat.forget_shapes(stock(op, fgraph))


def debug_maker(
    stock: Callable,
    maker: compat.FunctionMaker,
    inputs: Any,
    outputs: Any,
    *args: Any,
    **options: Any,
) -> None:
    """Give DebugMode an explicit graph, since it also runs the graph as it was given."""
    from pytensor_bcast.specialize.source import Source

    if options.get("fgraph") is not None:
        return stock(maker, inputs, outputs, *args, **options)
    source = Source.of(inputs, outputs)
    inputs, specs = source.general(first=True)
    maker.check_unused_inputs(source.inputs, source.outputs, options.get("on_unused_input"))
    options["on_unused_input"] = "ignore"
    with state.explicit_graph():
        return stock(maker, inputs, source.as_given(specs), *args, **options)
