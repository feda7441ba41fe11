"""Replace the loops of a graph that gain from it with `VectorLoop`s."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor import TensorType, as_tensor_variable
from pytensor.tensor.basic import Join
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot

from pytensor_bcast import compat
from pytensor_bcast.accelerate import arithmetic, functions, indexing, views
from pytensor_bcast.accelerate.assembly import Assembly
from pytensor_bcast.accelerate.expansion import expand, separate_scatters
from pytensor_bcast.accelerate.gain import is_better_alone, pays
from pytensor_bcast.accelerate.grouping import groups
from pytensor_bcast.accelerate.lengths import Contradiction, Lengths
from pytensor_bcast.accelerate.matrices import tiny_matrices
from pytensor_bcast.accelerate.nest import Nest, Unsupported
from pytensor_bcast.accelerate.op import VectorLoop
from pytensor_bcast.graphs import Replacements
from pytensor_bcast.ops.broadcast import SumToShape

Writer = Callable[[Nest], None]
_WRITERS: dict[type, Writer] = {
    Elemwise: arithmetic.elemwise,
    SumToShape: arithmetic.sum_to_shape,
    Join: indexing.join,
}


def accelerate(fgraph: FunctionGraph) -> None:
    """``sum(exp(a[group] + x @ b))`` and its gradient become one loop over the rows."""
    expand(fgraph)
    separate_scatters(fgraph)
    order = fgraph.toposort()
    try:
        nests = _nests(order)
    except Contradiction:  # Stock's code has the better message.
        return
    new = Replacements()
    for group in groups(order, nests):
        members = {nest.node for nest in group}
        outputs = [
            out for nest in group for out in nest.node.outputs if _escapes(fgraph, out, members)
        ]
        if outputs and pays(group):
            assembly = Assembly(group, outputs)
            loop = VectorLoop(assembly.program, tuple(out.type.shape for out in outputs))
            results = loop.make_node(*new.of(assembly.inputs)).outputs
            for old, result in zip(outputs, results, strict=True):
                new[old] = as_tensor_variable(result).astype(old.type.dtype)
            fgraph.replace_all([(old, new[old]) for old in outputs], reason="bcast_accelerate")
    in2out(tiny_matrices).rewrite(fgraph)


def _writer(node: Apply) -> Writer | None:
    """Return the function that writes a node as steps, if there is one."""
    op = node.op
    is_dense = all(type(v.type) is TensorType for v in (*node.inputs[-1:], *node.outputs))
    if op.destroy_map or type(node.outputs[0].type) is not TensorType:
        return None
    if type(op) in compat.INDEX_READS:
        return indexing.read
    if type(op) in compat.INDEX_WRITES:
        return indexing.write
    if not is_dense:
        return None
    if type(op.core_op if type(op) is Blockwise else op) in (Dot, BatchedDot):
        return arithmetic.product
    if isinstance(op, CAReduce) and type(op).__module__.startswith("pytensor."):
        return arithmetic.reduction
    return _WRITERS.get(type(op))


def _nests(order: Sequence[Apply]) -> dict[Apply, Nest]:
    """Write as steps each node that a loop can hold, and choose the axis for its lanes."""
    known, nests = Lengths(), {}
    for node in order:
        if views.is_view(node):
            views.relate(node, known)
    found = ((node, _writer(node)) for node in order if functions.has_plain_types(node))
    writers = [(node, writer) for node, writer in found if writer is not None]
    # What an index means depends on lengths that the arithmetic tells, so that goes first.
    for node, writer in sorted(writers, key=lambda pair: pair[1].__module__ == indexing.__name__):
        with suppress(Unsupported):
            writer(nest := Nest(node, known))
            nests[node] = nest
    for node in filter(nests.__contains__, order):
        nest = nests[node]
        nest.choose_lane()
        has_lanes = nest.lane is not None or (nest.is_plain and nest.lengths)
        if not has_lanes or is_better_alone(nest, nests):
            del nests[node]
    return nests


def _escapes(fgraph: FunctionGraph, variable: Variable, members: set[Apply]) -> bool:
    """Whether a node outside a loop needs a variable, or a view of it."""
    for client, position in fgraph.clients.get(variable, ()):
        if position == 0 and views.is_view(client):
            if _escapes(fgraph, client.outputs[0], members):
                return True
        elif client not in members:
            return True
    return False
