"""Make a graph explicit whenever PyTensor's rewriters run on it, also outside a compilation.

Those rewriters assume that an unknown length never stretches. A rewriter counts as PyTensor's if
it, or one that it contains at any depth, is in `optdb`. So it does not matter how or when a user
combined them.
"""

from collections.abc import Callable, Iterator, KeysView, Sequence
from copy import copy
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

from pytensor.compile.mode import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import (
    GraphRewriter,
    MergeOptimizer,
    Rewriter,
    SequentialGraphRewriter,
)
from pytensor.graph.rewriting.db import RewriteDatabase
from pytensor.tensor.rewriting.basic import topo_constant_folding

from pytensor_bcast import state
from pytensor_bcast.rewrites.database import OurPass
from pytensor_bcast.rewrites.implicit import explicit_meanwhile
from pytensor_bcast.rewrites.proofs import lift_lengths


def _members(holder: object) -> Iterator[object]:
    """Yield the rewriters and databases directly inside a rewriter or a database."""
    if isinstance(holder, RewriteDatabase):
        yield from (holder[name] for name in getattr(holder, "_names", ()))
    if hasattr(holder, "get_node_rewriters"):
        yield from holder.get_node_rewriters()
    for value in vars(holder).values():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, Rewriter | RewriteDatabase):
                yield each


def _contents(root: object) -> dict[int, object]:
    """Return a rewriter or a database with all that it holds, by identity."""
    found, stack = {}, [root]
    while stack:
        if id(each := stack.pop()) not in found:
            found[id(each)] = each
            stack += _members(each)
    return found


@cache
def _databases() -> list[RewriteDatabase]:
    return [each for each in _contents(optdb).values() if isinstance(each, RewriteDatabase)]


@lru_cache(maxsize=1)
def _unsound_among(n_registered: int) -> dict[int, object]:
    _databases.cache_clear()
    harmless = _contents(topo_constant_folding)
    return {
        key: each
        for key, each in _contents(optdb).items()
        if key not in harmless and not isinstance(each, MergeOptimizer)
    }


def _unsound() -> KeysView[int]:
    """Return the identities of the rewriters in `optdb` that may drop a broadcast."""
    return _unsound_among(sum(len(getattr(each, "_names", ())) for each in _databases())).keys()


def run_soundly(
    stock: Callable[..., object], rewriter: GraphRewriter, fgraph: FunctionGraph, *args: Any
) -> object:
    """Call ``stock(rewriter, fgraph)``, with the graph explicit while PyTensor's rewrites run.

    A mode's query prepares the graph for a linker, and leaves it explicit. After any other
    rewriter, the graph is made implicit again.
    """
    contents, registered = _contents(rewriter), _unsound()
    if id(first_pass := optdb["bcast_make_explicit"]) in contents:
        first_pass.apply(fgraph)
        with state.explicit_graph():
            return stock(rewriter, fgraph, *args)
    if registered.isdisjoint(contents):
        return stock(rewriter, fgraph, *args)
    if isinstance(rewriter, SequentialGraphRewriter):
        members = [each for each in rewriter if not isinstance(each, OurPass)]
        runs = [
            (is_theirs, list(run))
            for is_theirs, run in groupby(
                members, lambda r: not registered.isdisjoint(_contents(r))
            )
        ]
        if len(runs) > 1:
            # The caller's own rewriters match patterns, so they get the graph as stock has it.
            steps = [_sequence(rewriter, run) for _, run in runs]
            return stock(_sequence(rewriter, steps), fgraph, *args)
        rewriter = _sequence(rewriter, members)
    with explicit_meanwhile(fgraph), state.explicit_graph():
        lift_lengths(fgraph)
        return stock(rewriter, fgraph, *args)


def _sequence(
    like: SequentialGraphRewriter, members: Sequence[Rewriter]
) -> SequentialGraphRewriter:
    sequence = copy(like)
    sequence.data = list(members)
    return sequence
