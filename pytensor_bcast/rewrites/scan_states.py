"""Keep no history of a Scan's state when only its last value is read."""

from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.scan.op import Scan
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.subtensor import Subtensor

from pytensor_bcast.indexing import Indexing


def shorten_states(fgraph: FunctionGraph) -> None:
    """``Scan(n, buffer)[-1]`` becomes ``Scan(n, buffer[0][None])[-1]``.

    Stock has cut such a buffer to ``minimum(1, n + 1)`` steps. Unless `n` is a constant it does not
    see that this is 1, and so copies the state in and out at each step. The accumulators of a
    gradient are such states.
    """
    for node in fgraph.toposort():
        if not isinstance(op := node.op, Scan) or op.info.as_while:
            continue
        inputs, positions = list(node.inputs), op.outer_sitsot(list(range(len(node.inputs))))
        for position, out in zip(positions, op.outer_sitsot_outs(node.outputs), strict=True):
            clients = fgraph.clients[out]
            if inputs[position].type.shape[0] != 1 and all(_reads_last(c) for c, _ in clients):
                inputs[position] = as_tensor_variable(inputs[position])[0][None]
        if inputs != node.inputs:
            pairs = zip(node.outputs, op.make_node(*inputs).outputs, strict=True)
            fgraph.replace_all(pairs, reason="bcast_shorten_states")


def _reads_last(node: Apply) -> bool:
    if type(node.op) is not Subtensor:
        return False
    keys = Indexing.of(node).keys
    return bool(keys) and getattr(keys[0], "data", None) == -1
