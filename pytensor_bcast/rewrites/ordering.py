"""Run assumptions before the operations that rely on them.

The first pass ties a check to an output only. An operation that ran earlier on lengths that break
the assumption would raise PyTensor's error, which gives the wrong advice, in place of ours.
"""

from itertools import pairwise

from pytensor.graph.basic import Apply
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import toposort

from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.ops.lengths import EqualLengths, UnequalLengths


class AssumptionsFirst(Feature):
    """Schedules the unconditional assumptions, with all that they need, ahead of the rest."""

    def orderings(self, fgraph: FunctionGraph, ordered: bool = True) -> dict[Apply, list[Apply]]:
        regions = find_regions(fgraph.inputs, fgraph.outputs)
        nodes = list(toposort(fgraph.outputs, blockers=fgraph.inputs))
        # A node that overwrites an input must wait for its readers, so it cannot move ahead.
        bound: set[Apply] = set()
        for node in nodes:
            if node.op.destroy_map or any(v.owner in bound for v in node.inputs):
                bound.add(node)
        checks = [
            node
            for node in nodes
            if isinstance(node.op, EqualLengths | UnequalLengths) and node not in bound
            if node in regions and regions[node].branch_of is None
        ]
        if not checks:
            return {}
        early = {None, *toposort([check.outputs[0] for check in checks], blockers=fgraph.inputs)}
        first = [n for n in nodes if n not in early and all(v.owner in early for v in n.inputs)]
        chain = {later: [earlier] for earlier, later in pairwise(checks)}
        return chain | {node: [checks[-1]] for node in first}


def assumptions_first(fgraph: FunctionGraph) -> None:
    if not any(isinstance(feature, AssumptionsFirst) for feature in fgraph._features):
        fgraph.attach_feature(AssumptionsFirst())
