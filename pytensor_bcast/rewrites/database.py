"""Our rewrites in PyTensor's database. Each imports its code when a graph needs it."""

from collections.abc import Callable
from copy import copy
from types import UnionType
from typing import TypeVar

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import GraphRewriter, SequentialGraphRewriter
from pytensor.scan.op import Scan

from pytensor_bcast import state
from pytensor_bcast.graphs import holds
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, EqualLengths, LengthCheck, UnequalLengths

Result = TypeVar("Result")


Pass = Callable[[FunctionGraph], None]
_FAST_RUN, _ANY_SPEED = ("fast_run", "bcast"), ("fast_run", "fast_compile", "bcast")


class _Entry(GraphRewriter):
    """Runs a pass on the graphs that hold one of some Ops, or on all."""

    def __init__(self, run: Pass, on: type | UnionType) -> None:
        self.run, self.on = run, on

    def apply(self, fgraph: FunctionGraph) -> None:
        if self.on is Op or any(isinstance(node.op, self.on) for node in fgraph.apply_nodes):
            self.run(fgraph)


_entries: list[tuple[str, _Entry, tuple[str, ...], float]] = []


def entry(
    name: str, *tags: str, position: float, on: type | UnionType = Op
) -> Callable[[Pass], Pass]:
    """Return a decorator that lists a pass for `register`."""

    def add(run: Pass) -> Pass:
        _entries.append((f"bcast_{name}", _Entry(run, on), tags, position))
        return run

    return add


def register() -> None:
    """Add our rewrites to the database. They stay after `disable()`, for graphs with our Ops."""
    for name, rewriter, tags, position in _entries:
        if name not in optdb:
            optdb.register(name, rewriter, *tags, position=position)


# Stock's first passes are at -1. Every linker requires the tag "minimum_compile".
@entry("make_explicit", "bcast", "minimum_compile", position=-2)
def _make_explicit(fgraph: FunctionGraph) -> None:
    if not state.is_explicit():
        if state.switches.enabled or holds(fgraph.apply_nodes, Resize | Checked | LengthCheck):
            from pytensor_bcast.rewrites.explicit import make_fgraph_explicit

            make_fgraph_explicit(fgraph)


# JAX and MLX read a traced array's length for free, but cannot use one that was computed.
@entry("mark_traced", "jax", "mlx", position=-1.9)
def _mark_traced(fgraph: FunctionGraph) -> None:
    vars(fgraph)["is_traced"] = True


# Between stabilize and specialize: shapes are simplified, and there is time to clean up.
@entry("remove_proved", *_ANY_SPEED, position=1.55, on=Resize)
def _remove_proved(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.proofs import remove_proved

    remove_proved(fgraph)


# Before shape inference, and again once inlined inner graphs have brought more lengths.
@entry("lift_first", *_ANY_SPEED, "minimum_compile", position=-1.8, on=AxisLength)
@entry("lift_lengths", *_ANY_SPEED, position=1.9, on=AxisLength)
def _lift_lengths(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.proofs import lift_lengths

    if not getattr(fgraph, "is_traced", False):
        lift_lengths(fgraph)


# After stock's rewrites of Scan, and before its body is rewritten.
@entry("hoist_scan_lengths", *_FAST_RUN, position=45.5, on=Scan)
def _hoist_scan_lengths(fgraph: FunctionGraph) -> None:
    scans = (node for node in fgraph.apply_nodes if isinstance(node.op, Scan))
    if not getattr(fgraph, "is_traced", False) and holds(scans, LengthCheck):
        from pytensor_bcast.rewrites.scan_lengths import hoist_scan_lengths

        hoist_scan_lengths(fgraph)


# After the stabilisations of specialize and uncanonicalize, and before fusion.
@entry("hoist_costly", *_FAST_RUN, position=46, on=BroadcastTo)
def _hoist_costly(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.hoisting import hoist_costly

    hoist_costly(fgraph)


@entry("fold_sums", *_FAST_RUN, position=46.5, on=SumToShape)
def _fold_sums(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.fusion import fold_filled_sums

    fold_filled_sums(fgraph)


# From fusion on, no rewrite drops a node.
@entry("release_checks", *_ANY_SPEED, position=47, on=Checked)
def _release_checks(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.proofs import release_checks

    release_checks(fgraph)


# After stock's elementwise fusion, and before anything works in place.
@entry("fuse_stretched", "numba", position=49.2, on=Resize)
def _fuse_stretched(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.fusion import fuse_stretched

    fuse_stretched(fgraph)


@entry("fuse_stretched_for_c", *_FAST_RUN, "fusion", "cxx_only", position=49.2, on=Resize)
def _fuse_stretched_for_c(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.fusion import fuse_stretched_for_c

    fuse_stretched_for_c(fgraph)


def _is_ours(fgraph: FunctionGraph) -> bool:
    """Whether the rewrites for JAX apply. After `disable()`, they still serve our graphs."""
    modules = (type(node.op).__module__ for node in fgraph.apply_nodes)
    is_on = state.switches.enabled or state.is_explicit()
    return is_on or any(module.startswith("pytensor_bcast.") for module in modules)


@entry("moving_slices", "jax", position=-1.85)
def _moving_slices(fgraph: FunctionGraph) -> None:
    if _is_ours(fgraph):
        from pytensor_bcast.rewrites.moving_slices import index_moving_slices

        index_moving_slices(fgraph)


# Between stock's rewrite that shortens buffers, and the one that drops those of one step.
@entry("shorten_states", "jax", "numba", position=1.615, on=Scan)
def _shorten_states(fgraph: FunctionGraph) -> None:
    is_wanted = state.is_accelerated() or (getattr(fgraph, "is_traced", False) and _is_ours(fgraph))
    if is_wanted and "scan_sit_sot_to_untraced" in optdb:
        from pytensor_bcast.rewrites.scan_states import shorten_states

        shorten_states(fgraph)


# After stock's rewrites for JAX, at 100 and 110, have removed what needs they can.
@entry("concrete_lengths", "jax", position=120)
def _concrete_lengths(fgraph: FunctionGraph) -> None:
    if _is_ours(fgraph):
        from pytensor_bcast.rewrites.trace_time import make_lengths_concrete

        make_lengths_concrete(fgraph)


# Last, because it makes every later sort of the graph slower.
@entry(
    "assumptions_first",
    *_ANY_SPEED,
    "minimum_compile",
    position=121,
    on=EqualLengths | UnequalLengths,
)
def _assumptions_first(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.ordering import assumptions_first

    assumptions_first(fgraph)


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
    if any(rewriter.name == "bcast_make_explicit" for rewriter in sequence):
        _make_explicit(fgraph)
        with state.explicit_graph():
            return stock(sequence, fgraph)

    from pytensor_bcast.rewrites.implicit import explicit_meanwhile

    theirs = copy(sequence)
    theirs.data = [rewriter for rewriter in sequence if not rewriter.name.startswith("bcast_")]
    with explicit_meanwhile(fgraph), state.explicit_graph():
        _lift_lengths(fgraph)
        return stock(theirs, fgraph)
