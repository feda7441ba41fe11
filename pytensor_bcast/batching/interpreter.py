"""Batch a graph node by node, and loop over the examples where no rule can serve."""

from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise

from pytensor_bcast.batching.lengths import Lengths
from pytensor_bcast.batching.rules import batch_node, is_batched
from pytensor_bcast.batching.tracing import is_rng
from pytensor_bcast.static_size.table import static_size_alternative


def batch_graph(outputs, replace, size, is_own=lambda v: True):
    env = dict(replace)
    for node in list(toposort(outputs, blockers=replace)):
        inputs = [env.get(v, v) for v in node.inputs]
        varying = {old for new, old in zip(inputs, node.inputs) if is_batched(new, old)}
        if varying or (any(map(is_rng, inputs)) and is_own(node.outputs[0])):
            lengths = Lengths(node.inputs)
            if not isinstance(node.op, Elemwise | DimShuffle | CAReduce):
                causes = {
                    c
                    for o in node.outputs
                    for n in lengths.of(o)
                    for c in lengths.causes(n, varying)
                }
                if None in causes or (causes and static_size_alternative(node.op)):
                    raise ValueError(
                        f"vmap: the result of {node.op} is ragged. {static_size_alternative(node.op)}"
                    )
            results = batch_node(node.op, node, size, *inputs)
        elif inputs != node.inputs:
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        else:
            continue
        env.update(zip(node.outputs, results))
    return [env.get(v, v) for v in outputs]
