"""Decide which nodes share a loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pytensor.graph.basic import Apply

from pytensor_bcast.accelerate.nest import Nest
from pytensor_bcast.accelerate.program import Element, Index, Step

#: LLVM takes more than linear time over one loop, and Numba passes at most 1,000 arguments.
MAX_NODES = 300


def is_aligned(nest: Nest, step: Step, operand: Element, source: Nest) -> bool:
    """Whether two plain nodes run over the same axes, in the same order."""
    count = len(nest.lengths)
    indices = [index for index in operand.indices if index.axis is not None]
    return (
        nest.is_plain
        and source.is_plain
        and not source.steps[-1].reduce
        and len(source.lengths) == count
        and indices == list(map(Index, range(count)))
    )


def _is_in_step(nest: Nest, step: Step, operand: Element, source: Nest) -> bool:
    """Whether each pass of a loop computes all of an operand that the same pass reads."""
    if operand is step.table() or operand.stretched:
        return False
    if nest.lane is None and source.lane is None:
        return is_aligned(nest, step, operand, source)
    axis = source.lane_of_result()
    return axis is not None and axis == operand.axis_of(nest.lane)


@dataclass(eq=False)
class _Group:
    """Some nodes. Sets of nodes are bit masks over their positions in the graph."""

    nodes: list[Apply]
    members: int
    #: The nodes that the members depend on, and those of them that must end before they start.
    ancestors: int = 0
    finished: int = 0
    #: The groups that the members read from, by any one of their nodes.
    sources: set[Apply] = field(default_factory=set)
    #: The nodes whose loops the members have put off joining.
    postponed: list[Apply] = field(default_factory=list)


def groups(order: Sequence[Apply], nests: Mapping[Apply, Nest]) -> list[list[Nest]]:
    """Return the nodes of each loop, in the order in which they run.

    A node joins the loops that compute its operands, unless it waits for one of them to end: for a
    sum over the lanes, or for a node that keeps stock's code.
    """
    near: dict[Apply, list[Apply]] = {}  # The sources that may share a node's loop.
    far: dict[Apply, list[Apply]] = {}
    depth: dict[Apply, int] = {}
    for node in order:
        near[node], far[node] = _sources(node, nests)
        waits = [depth[source] + (source in nests) for source in far[node]]
        depth[node] = max([0, *waits, *(depth[source] for source in near[node])])

    # Nodes that wait for fewer loops go first, so that a later loop takes nothing of theirs.
    order = sorted(order, key=depth.__getitem__)
    bit = {node: 1 << position for position, node in enumerate(order)}
    group_of: dict[Apply, _Group] = {}
    live: set[_Group] = set()
    late = _better_late(order, nests, near, far)
    for node in order:
        group = group_of[node] = _Group([node], bit[node], sources={*near[node], *far[node]})
        for source in group.sources:
            group.ancestors |= group_of[source].members | group_of[source].ancestors
        group.finished = sum(bit[source] for source in set(far[node]))
        live.add(group)
        if node in late:
            group.postponed = [source for source in near[node] if source not in late]
        sources = (source for source in near[node] if source not in group.postponed)
        candidates = list(dict.fromkeys(map(group_of.__getitem__, sources)))
        while candidates and not _can_merge([group, *candidates], group_of):
            # One that another depends on would have to end first.
            earlier = [g for g in candidates if any(g.members & h.ancestors for h in candidates)]
            waited = [g for g in candidates if not _can_merge([group, g], group_of)]
            candidates.remove([*waited, *earlier, *candidates][0])
        if candidates:
            _merge([*candidates, group], group_of, live)
        while node not in late and (group := group_of[node]).postponed:
            other = group_of[group.postponed.pop()]
            if other is not group and _can_merge([other, group], group_of):
                _merge([other, group], group_of, live)
    found = [sorted(group.nodes, key=bit.__getitem__) for group in live if group.nodes[0] in nests]
    return [[nests[node] for node in nodes] for nodes in sorted(found, key=lambda g: bit[g[0]])]


def _better_late(
    order: Sequence[Apply],
    nests: Mapping[Apply, Nest],
    near: Mapping[Apply, list[Apply]],
    far: Mapping[Apply, list[Apply]],
) -> set[Apply]:
    """Return the cheap nodes whose operands are stored anyway, like ``1 - tanh(x)**2`` beside a
    matrix product. In their clients' loop they need no array of their own."""
    stored = {source for sources in far.values() for source in sources}
    fused = {source for sources in near.values() for source in sources}
    late: set[Apply] = set()
    for node in order:
        if node in fused and node not in stored and nests[node].is_cheap():
            if all(source in stored or source in late for source in near[node]):
                late.add(node)
    return late


def _sources(node: Apply, nests: Mapping[Apply, Nest]) -> tuple[list[Apply], list[Apply]]:
    """Return the nodes that one reads from: those that may share its loop, and the others."""
    if (nest := nests.get(node)) is None:
        return [], [x.owner for x in node.inputs if x.owner is not None]
    near: list[Apply] = []
    far = [scalar.owner for scalar, _ in nest.stated]
    for step, operand in nest.operands():
        source = nests.get(operand.value.owner)
        is_near = source is not None and _is_in_step(nest, step, operand, source)
        (near if is_near else far).append(operand.value.owner)
    return near, [source for source in far if source is not None]


def _can_merge(parts: Sequence[_Group], group_of: Mapping[Apply, _Group]) -> bool:
    if sum(len(part.nodes) for part in parts) > MAX_NODES:
        return False
    members = sum(part.members for part in parts)
    for part in parts:
        outside = (group_of[source] for source in part.sources)
        if part.finished & members or any(
            other.ancestors & members for other in outside if other not in parts
        ):
            return False
    return True


def _merge(parts: list[_Group], group_of: dict[Apply, _Group], live: set[_Group]) -> None:
    whole, *others = sorted(parts, key=lambda part: -len(part.nodes))
    for part in others:
        whole.nodes += part.nodes
        whole.members |= part.members
        whole.ancestors |= part.ancestors
        whole.finished |= part.finished
        whole.sources |= part.sources
        whole.postponed += part.postponed
        group_of.update(dict.fromkeys(part.nodes, whole))
        live.remove(part)
    whole.ancestors &= ~whole.members
    whole.sources = {source for source in whole.sources if group_of[source] is not whole}
    for group in live:
        if group.ancestors & whole.members:
            group.ancestors |= whole.members | whole.ancestors
