"""Batching rules for random draws. Each example makes its own, from one generator."""

from collections import Counter

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import PermutationRV
from pytensor.tensor.random.op import RandomVariable, RNGConsumerOp
from pytensor.tensor.type_other import NoneTypeT

from pytensor_bcast.batching.batch_axis import batched_flags, is_batched
from pytensor_bcast.batching.ops.draws import Draws
from pytensor_bcast.batching.rules import (
    Variables,
    batch_node,
    has_stock_rule,
    vectorize,
)
from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.compat import inner_variables


@batch_node.register(RandomVariable)
def _draw(
    op: RandomVariable,
    node: Apply,
    size: TensorVariable,
    rng: Variable,
    shape: TensorVariable,
    *params: TensorVariable,
) -> Variables:
    if not isinstance(shape.type, NoneTypeT):
        return op.make_node(rng, (size, *shape), *params).outputs
    if any(map(is_batched, params, op.dist_params(node))):
        return op.make_node(rng, shape, *params).outputs
    own = op._infer_shape(shape, params)[: op.batch_ndim(node)]
    return op.make_node(rng, (size, *own), *params).outputs


@batch_node.register(PermutationRV)
def _permutation(
    op: PermutationRV, node: Apply, size: TensorVariable, *inputs: TensorVariable
) -> Variables:
    rng, shape, x = inputs
    if op.ndims_params[0] == 0:
        # PyTensor cannot make several permutations of a number, only of an array.
        x = pt.arange(x.ravel()[0], dtype=op.dtype)
        op = PermutationRV(signature="(x)->(x)", dtype=op.dtype)
        node = op.make_node(node.inputs[0], node.inputs[1], x)
        x = pt.as_tensor(node.inputs[2])
    return _draw(op, node, size, rng, shape, x)


def _reuses_a_generator(op: OpFromGraph) -> bool:
    """Whether two inner nodes read one generator, as when a draw is used only for its shape."""
    nodes = toposort(inner_variables(op)[1])
    uses = Counter(variable for node in nodes for variable in node.inputs if is_rng(variable))
    return any(count > 1 for count in uses.values())


@batch_node.register(RNGConsumerOp)
def _symbolic_draw(op: RNGConsumerOp, node: Apply, size: Variable, *inputs: Variable) -> Variables:
    """Batch a draw that is made of others, such as PyMC's `Truncated`, and keep its updates."""
    if not isinstance(op, OpFromGraph):
        if has_stock_rule(op) and any(batched_flags(inputs, node)):
            return vectorize(op, node, size, *inputs)
        raise NotImplementedError
    inline = batch_node.dispatch(OpFromGraph)
    if not _reuses_a_generator(op):
        return inline(op, node, size, *inputs)

    updates = op.update(node)
    generators = [inputs[node.inputs.index(rng)] for rng in updates]
    own = {x: x.type() for x in [*generators, size, *inputs] if not isinstance(x, Constant)}
    inner = inline(op, node, own.get(size, size), *(own.get(x, x) for x in inputs))
    order = list(dict.fromkeys([*updates.values(), *node.outputs]))
    outputs = [inner[node.outputs.index(variable)] for variable in order]
    draws = Draws(list(own.values()), outputs, inline=True, on_unused_input="ignore")
    results = dict(zip(order, draws.make_node(*own).outputs, strict=True))
    return [results[variable] for variable in node.outputs]
