"""Put the original nodes back into a graph after our passes have copied them.

Stock's rewrites change a node's inputs in place, so a caller can still look up or replace a
variable that it held before. Our passes copy nodes, which would lose that.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pytensor_bcast.analysis.inner import has_inner_graph
from pytensor_bcast.graphs import rebuild
from pytensor_bcast.rewrites.static import remake


def _signature(node: Apply, inputs: Sequence[Variable]) -> Hashable | None:
    """Return a key for an elementwise node, of which the first pass may have made two copies."""
    if not isinstance(node.op, Elemwise | DimShuffle) or node.op.destroy_map:
        return None
    return node.op, *(v.merge_signature() if isinstance(v, Constant) else v for v in inputs)


def _is_same(old: Op, new: Op) -> bool:
    """Whether two Ops are equal, ignoring the broadcasts in their inner graphs."""
    if type(old) is not type(new):
        return False
    if isinstance(old, Blockwise) and isinstance(new, Blockwise):
        return _is_same(old.core_op, new.core_op)
    return old is new or has_inner_graph(old) or old == new


class Originals:
    """The nodes of a graph before the first pass, and the copies that have their values now."""

    def __init__(
        self, nodes: Iterable[Apply] = (), copies: Mapping[Variable, Variable] | None = None
    ) -> None:
        self.nodes = list(nodes)
        self._originals: dict[Apply, Apply] = {}
        self.follow(copies or {})

    def follow(self, copies: Mapping[Variable, Variable]) -> None:
        """Record which new node is a copy of which original, from a pass's replacements."""
        for old, new in copies.items():
            node, copy = old.owner, new.owner
            if node is None or copy is None or copy is node or not _is_same(node.op, copy.op):
                continue
            types = ([v.type for v in each.outputs] for each in (node, copy))
            if len(node.inputs) == len(copy.inputs) and next(types) == next(types):
                self._originals.setdefault(copy, self._originals.get(node, node))

    def restored(self, fgraph: FunctionGraph, outputs: Sequence[Variable]) -> list[Variable]:
        """Return new outputs for `fgraph`, with the original nodes in place of their copies."""
        if list(outputs) == fgraph.outputs and not self._originals:
            return list(outputs)
        unused = set(self.nodes) - fgraph.apply_nodes
        spare = {_signature(n, n.inputs): n for n in self.nodes[::-1] if n in unused}
        placed: dict[Hashable, Apply] = {}

        def visit(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
            signature = _signature(node, inputs) or node
            original = self._originals.get(node)
            if original not in unused:
                original = spare.get(signature)
            if signature not in placed:
                if original is not None and original in unused:
                    unused.remove(original)
                    original.inputs[:] = inputs
                    placed[signature] = original
                else:
                    placed[signature] = remake(node, inputs)[0].owner
            return placed[signature].outputs

        return rebuild(outputs, {v: v for v in fgraph.inputs}, visit).of(outputs)
