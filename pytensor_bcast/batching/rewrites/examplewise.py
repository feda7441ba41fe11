"""Remove unused results and operands from branches and from loops over examples."""

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from pytensor_bcast.batching.ops.examplewise import Examplewise
from pytensor_bcast.ops.subgraph import Subgraph


@register_canonicalize("fast_compile")
@register_specialize
@node_rewriter([Examplewise])
def prune_examplewise(fgraph: FunctionGraph, node: Apply) -> dict[Variable, Variable] | None:
    """Drop the results that nothing reads, and the operands that the rest do not need.

    A gradient has a result for every operand, closed-over weights included::

        RowCond(pred, x, w, g) -> gx, gw    becomes    RowCond(pred, x, w, g) -> gx

    Generators stay, because a gradient relies on repeating all the draws of the forward pass.
    """
    op = node.op
    kept = [
        index
        for index, (result, output) in enumerate(zip(op.results, node.outputs, strict=True))
        if result.kind == "rng" or fgraph.clients[output]
    ]
    needed = set(graph_inputs([graph.outputs[i] for graph in op.graphs for i in kept]))
    used = [i for i in range(len(op.mapped)) if any(g.inputs[i] in needed for g in op.graphs)]
    if not kept or (len(kept) == len(op.results) and len(used) == len(op.mapped)):
        return None
    results = [op.results[index] for index in kept]
    pruned = type(op)(
        (Subgraph([g.inputs[i] for i in used], [g.outputs[i] for i in kept]) for g in op.graphs),
        (op.mapped[i] for i in used),
        (r._replace(operand=used.index(r.operand)) if r.kind == "rng" else r for r in results),
    )
    selector, operands, expected = op.split(node.inputs)
    outputs = pruned.apply(selector, [operands[i] for i in used], [expected[i] for i in kept])
    return {
        node.outputs[i]: new
        for i, new in zip(kept, outputs, strict=True)
        if fgraph.clients[node.outputs[i]]
    }
