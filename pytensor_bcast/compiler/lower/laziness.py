"""Find the nodes that only one side of an `IfElse` needs, so that the other side skips them."""

from collections.abc import Sequence
from itertools import takewhile
from typing import TypeAlias

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.compat import IfElse

#: An `IfElse` with an outcome of its condition. None stands for the graph around them all.
Side: TypeAlias = tuple[Apply, bool] | None


def nodes_by_side(order: list[Apply], outputs: Sequence[Variable]) -> dict[Side, list[Apply]]:
    """Give each node to the innermost side that holds all its readers. The order is kept."""
    if not any(isinstance(node.op, IfElse) for node in order):
        return {None: order}
    paths: dict[Apply | None, tuple[Side, ...]] = {x.owner: (None,) for x in outputs}
    for node in reversed(order):
        own = paths.setdefault(node, (None,))
        for position, x in enumerate(node.inputs):
            is_lazy = position > 0 and isinstance(node.op, IfElse)
            path = (*own, (node, position <= len(node.outputs))) if is_lazy else own
            pairs = zip(path, paths.get(x.owner, path), strict=False)
            paths[x.owner] = tuple(side for side, _ in takewhile(lambda p: p[0] == p[1], pairs))
    sides: dict[Side, list[Apply]] = {}
    for node in order:
        sides.setdefault(paths[node][-1], []).append(node)
    return sides
