"""Our rewrites in PyTensor's database. The code behind them loads when a graph needs it."""

from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import Any, TypeVar

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter, SequentialGraphRewriter
from pytensor.scan.op import Scan

from pytensor_bcast import state
from pytensor_bcast.graphs import holds
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, EqualLengths, LengthCheck, UnequalLengths

Result = TypeVar("Result")


def _call(function: str, fgraph: FunctionGraph) -> None:
    module, _, name = function.partition(".")
    getattr(import_module(f"{__package__}.{module}"), name)(fgraph)


class OnOurOps(GraphRewriter):
    """Runs `function`, named as `module.name`, on graphs that hold one of `op_classes`."""

    def __init__(self, function: str, op_classes: Any) -> None:
        self.function, self.op_classes = function, op_classes

    def apply(self, fgraph: FunctionGraph) -> None:
        if any(isinstance(node.op, self.op_classes) for node in fgraph.apply_nodes):
            _call(self.function, fgraph)


class MakeExplicit(GraphRewriter):
    """The first pass. After `disable()`, it still serves graphs that hold our Ops."""

    def apply(self, fgraph: FunctionGraph) -> None:
        if not state.is_explicit() and (
            state.switches.enabled or holds(fgraph.apply_nodes, (Resize, Checked, LengthCheck))
        ):
            _call("explicit.make_fgraph_explicit", fgraph)


def _is_query(sequence: SequentialGraphRewriter) -> bool:
    """Whether a sequence came from `optdb`. Libraries store some before we are imported."""
    names = [getattr(rewriter, "name", None) or "" for rewriter in sequence]
    # A query names each of its extra rewrites after its class.
    return bool(names) and all(name in optdb or name.startswith("<class") for name in names)


def run_explicitly(
    stock: Callable[[SequentialGraphRewriter, FunctionGraph], Result],
    sequence: SequentialGraphRewriter,
    fgraph: FunctionGraph,
) -> Result:
    """Run a query of `optdb` on the explicit form of a graph, for which its rewrites are sound.

    A mode's query prepares the graph for a linker, and leaves it explicit. After any other, the
    graph is made implicit again. A tag could not do this, since `rewrite_graph` asks for single
    databases such as "canonicalize".
    """
    is_ready = state.is_explicit() or getattr(fgraph, "has_explicit_parameters", False)
    if is_ready or not _is_query(sequence):
        return stock(sequence, fgraph)
    if any(isinstance(rewriter, MakeExplicit) for rewriter in sequence):
        MakeExplicit().apply(fgraph)
        with state.explicit_graph():
            return stock(sequence, fgraph)

    from pytensor_bcast.rewrites.implicit import explicit_meanwhile

    theirs = copy(sequence)
    theirs.data = [rewriter for rewriter in sequence if not rewriter.name.startswith("bcast_")]
    with explicit_meanwhile(fgraph), state.explicit_graph():
        _LiftLengths().apply(fgraph)
        return stock(theirs, fgraph)


class _LiftLengths(OnOurOps):
    def __init__(self) -> None:
        super().__init__("proofs.lift_lengths", AxisLength)

    def apply(self, fgraph: FunctionGraph) -> None:
        if not getattr(fgraph, "is_traced", False):
            super().apply(fgraph)


class _InScans(OnOurOps):
    def apply(self, fgraph: FunctionGraph) -> None:
        scans = (node for node in fgraph.apply_nodes if isinstance(node.op, Scan))
        if not getattr(fgraph, "is_traced", False) and holds(scans, self.op_classes):
            _call(self.function, fgraph)


class _MarkTraced(GraphRewriter):
    def apply(self, fgraph: FunctionGraph) -> None:
        fgraph.is_traced = True


class _ConcreteLengths(GraphRewriter):
    def apply(self, fgraph: FunctionGraph) -> None:
        modules = (type(node.op).__module__ for node in fgraph.apply_nodes)
        if (
            state.switches.enabled
            or state.is_explicit()
            or any(module.startswith("pytensor_bcast.") for module in modules)
        ):
            _call("trace_time.make_lengths_concrete", fgraph)


def register() -> None:
    """Add our rewrites to the database. Those on our own Ops stay after `disable()`."""
    if "bcast_make_explicit" in optdb:
        return
    fast = ("fast_run", "fast_compile", "bcast")
    # Stock's first passes are at -1. Every linker requires the tag "minimum_compile".
    optdb.register("bcast_make_explicit", MakeExplicit(), "bcast", "minimum_compile", position=-2)
    # JAX and MLX read a traced array's length for free, but cannot use one that was computed.
    optdb.register("bcast_mark_traced", _MarkTraced(), "jax", "mlx", position=-1.9)
    optdb.register("bcast_lift_first", _LiftLengths(), *fast, "minimum_compile", position=-1.8)
    # Between stabilize and specialize: shapes are simplified, and there is time to clean up.
    proofs = OnOurOps("proofs.remove_proved", Resize)
    optdb.register("bcast_remove_proved", proofs, *fast, position=1.55)
    # Inlined inner graphs have brought more lengths by now.
    optdb.register("bcast_lift_lengths", _LiftLengths(), *fast, position=1.9)
    # After stock's rewrites of Scan, and before its body is rewritten.
    lengths = _InScans("scan_lengths.hoist_scan_lengths", LengthCheck)
    optdb.register("bcast_hoist_scan_lengths", lengths, "fast_run", "bcast", position=45.5)
    # After the stabilisations of specialize and uncanonicalize, and before fusion.
    hoist = OnOurOps("hoisting.hoist_costly", BroadcastTo)
    optdb.register("bcast_hoist_costly", hoist, "fast_run", "bcast", position=46)
    fold = OnOurOps("fusion.fold_filled_sums", SumToShape)
    optdb.register("bcast_fold_sums", fold, "fast_run", "bcast", position=46.5)
    # From fusion on, no rewrite drops a node.
    release = OnOurOps("proofs.release_checks", Checked)
    optdb.register("bcast_release_checks", release, *fast, position=47)
    # After stock's elementwise fusion, and before anything works in place.
    fuse = OnOurOps("fusion.fuse_stretched", Resize)
    optdb.register("bcast_fuse_stretched", fuse, "numba", position=49.2)
    fuse = OnOurOps("fusion.fuse_stretched_for_c", Resize)
    tags = ("fast_run", "fusion", "cxx_only", "bcast")
    optdb.register("bcast_fuse_stretched_for_c", fuse, *tags, position=49.2)
    # After stock's rewrites for JAX, at 100, have turned what shapes they can into tuples.
    optdb.register("bcast_concrete_lengths", _ConcreteLengths(), "jax", position=100.5)
    # Last, because it makes every later sort of the graph slower.
    order = OnOurOps("ordering.assumptions_first", (EqualLengths, UnequalLengths))
    optdb.register("bcast_assumptions_first", order, *fast, "minimum_compile", position=101)
