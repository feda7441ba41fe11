"""Register our rewrites in `optdb`. Each imports its code only when a graph needs it."""

from collections.abc import Callable
from types import UnionType

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.scan.op import Scan

from pytensor_bcast import state
from pytensor_bcast.compat import IfElse
from pytensor_bcast.compat.linalg import Cholesky
from pytensor_bcast.graphs import holds, is_our_op
from pytensor_bcast.marks import set_marks
from pytensor_bcast.ops.broadcast import BroadcastTo, Resize, SumToShape
from pytensor_bcast.ops.checked import Checked, checked
from pytensor_bcast.ops.lengths import (
    AxisLength,
    EqualLengths,
    LengthCheck,
    UnequalLengths,
    axis_length,
)

Pass = Callable[[FunctionGraph], None]
_FAST_RUN, _ANY_SPEED = ("fast_run", "bcast"), ("fast_run", "fast_compile", "bcast")


class OurPass(GraphRewriter):
    """Runs a pass if the graph has an Op of the class `on`."""

    def __init__(self, run: Pass, on: type | UnionType) -> None:
        self.run, self.on = run, on

    def apply(self, fgraph: FunctionGraph) -> None:
        if self.on is Op or any(isinstance(node.op, self.on) for node in fgraph.apply_nodes):
            self.run(fgraph)


class Unmark(GraphRewriter):
    """Makes a graph strict when stock rewrites it after `disable()`.

    Stock changes nodes in place, and may reduce its gradient to nodes of the forward graph.
    """

    def apply(self, fgraph: FunctionGraph) -> None:
        if not (state.switches.enabled or state.is_explicit()):
            set_marks(fgraph.apply_nodes, False)


_entries: list[tuple[str, OurPass, tuple[str, ...], float]] = []


def entry(
    name: str, *tags: str, position: float, on: type | UnionType = Op
) -> Callable[[Pass], Pass]:
    """Return a decorator that queues a pass for `register`."""

    def add(run: Pass) -> Pass:
        _entries.append((f"bcast_{name}", OurPass(run, on), tags, position))
        return run

    return add


def register() -> None:
    """Add our rewrites to the database. They stay after `disable()`, for graphs with our Ops."""
    for name, rewriter, tags, position in _entries:
        if name not in optdb:
            optdb.register(name, rewriter, *tags, position=position)
    if "bcast_unmark" not in (canonicalize := optdb["canonicalize"]):
        canonicalize.register("bcast_unmark", Unmark(), "fast_run", "fast_compile", "bcast")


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


@entry("equal_branches", "mlx", position=-1.85, on=IfElse)
def _equal_branches(fgraph: FunctionGraph) -> None:
    """Check that an `ifelse`'s branches have one shape. MLX would broadcast them to each other."""
    message = "On MLX, the branches of ifelse need one shape, but have the lengths {0} and {1}."
    for node in (n for n in fgraph.toposort() if isinstance(n.op, IfElse) and serves(fgraph)):
        for i, other in enumerate(node.inputs[1 + len(node.outputs) :], 1):
            own = node.inputs[i]
            pairs = ((axis_length(own, a), axis_length(other, a)) for a in range(own.type.ndim))
            checks = [EqualLengths(message)(*pair) for pair in pairs]
            fgraph.change_node_input(node, i, checked(own, checks), reason="bcast_equal_branches")


# Between stabilize and specialize: shapes are simplified by then, and later passes clean up.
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
    from pytensor_bcast.rewrites.constant_sums import fold_filled_sums

    fold_filled_sums(fgraph)


# From fusion on, no rewrite drops a node.
@entry("release_checks", *_ANY_SPEED, position=47, on=Checked)
def _release_checks(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.proofs import release_checks

    release_checks(fgraph)


def serves(fgraph: FunctionGraph) -> bool:
    """Whether our rewrites for JAX apply. After `disable()`, they do if a graph has our Ops."""
    is_on = state.switches.enabled or state.is_explicit()
    return is_on or any(is_our_op(node.op) for node in fgraph.apply_nodes)


# Between stock's rewrite that shortens buffers, and the one that drops those of one step.
@entry("shorten_states", "jax", "numba", position=1.615, on=Scan)
def _shorten_states(fgraph: FunctionGraph) -> None:
    is_wanted = state.is_accelerated() or (getattr(fgraph, "is_traced", False) and serves(fgraph))
    if is_wanted and "scan_sit_sot_to_untraced" in optdb:
        from pytensor_bcast.rewrites.scan_states import shorten_states

        shorten_states(fgraph)


# After stock has turned each `Blockwise` without a batch into its core Op.
@entry("cholesky_gradients", "bcast_accelerate", position=90, on=Cholesky)
def _cholesky_gradients(fgraph: FunctionGraph) -> None:
    from pytensor_bcast.rewrites.cholesky_gradients import simplify_cholesky_gradients

    simplify_cholesky_gradients(fgraph)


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
