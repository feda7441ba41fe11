"""Route compilation and rewriting through our first pass."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.link.vm import VMLinker
from pytensor.tensor.basic import infer_shape_db

from pytensor_bcast import compat, state
from pytensor_bcast.graphs import package_of
from pytensor_bcast.rewrites.database import OurPass, Unmark


def function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> Any:
    """Return the maker of a function that broadcasts. Its code loads on first use."""
    from pytensor_bcast.specialize.maker import function_maker as make

    return make(inputs, outputs, mode, **options)


def clone_with_inner_graph(stock: Callable, op: OpFromGraph, fgraph: FunctionGraph) -> Op:
    """Clone an Op, and drop the output shapes that were cached for its old inner graph.

    Those shapes are not simplified, and make Numba run a Blockwise in object mode. Stock rarely
    meets this, because it infers shapes later than we do.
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


def python_vm(stock: Callable, linker: Any, *args: Any, **kwargs: Any) -> object:
    """Make a VM that loops in Python, without the import that has a C compiler build the C loop."""
    name = "pytensor.link.c.cvm"
    if linker.use_cloop or not state.switches.accelerate or name in sys.modules:
        return stock(linker, *args, **kwargs)
    sys.modules[name] = None  # type: ignore[assignment]  # Stock expects that the import may fail.
    try:
        return stock(linker, *args, **kwargs)
    finally:
        sys.modules.pop(name, None)


def inner_mode(stock: Callable, op: Op, impl: str | None) -> Mode:
    """Link the inner graph of a node that runs in Python. Stock would compile its nodes in C."""
    mode = stock(op, impl)
    if impl != "py" or not state.switches.accelerate:
        return mode
    return Mode(VMLinker(use_cloop=False, c_thunks=False), mode.provided_optimizer)


def run_explicitly(
    stock: Callable[..., object],
    rewriter: GraphRewriter,
    fgraph: FunctionGraph,
    *args: Any,
    **kw: Any,
) -> object:
    """Apply a rewriter so that it drops no broadcast; see `rewrites/stock_rewriters.py`."""
    # Static shape inference and PyMC's log-density rewrites have protections of their own.
    if rewriter is infer_shape_db._cached_default_query:
        vars(fgraph)["is_static_shape"] = True
    is_protected = not {"is_static_shape", "has_explicit_parameters"}.isdisjoint(vars(fgraph))
    if is_protected or state.is_explicit() or isinstance(rewriter, OurPass | Unmark):
        return stock(rewriter, fgraph, *args, **kw)

    from pytensor_bcast.rewrites.stock_rewriters import run_soundly

    return run_soundly(partial(stock, **kw), rewriter, fgraph, *args)


def is_stock_rewriter(cls: type) -> bool:
    """Whether a class of rewriter is PyTensor's, and has an `apply` of its own."""
    return package_of(cls) == "pytensor" and "apply" in vars(cls)
