"""Read the length of a random variable without drawing it."""

from collections.abc import Iterable, Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import applys_between, toposort
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Shape

from pytensor_bcast import compat, state
from pytensor_bcast.graphs import call
from pytensor_bcast.ops.lengths import AxisLength

#: Inferring shapes through an inner graph exposes its lengths, which may read further draws. This
#: limits the rounds, and so the depth of nested distributions that is resolved.
MAX_NESTING = 8


def is_draw(node: Apply) -> bool:
    """Whether a node takes a random generator."""
    return any(isinstance(v.type, RandomType) for v in node.inputs)


def random_variables(
    outputs: Iterable[Variable], blockers: Sequence[Variable] = ()
) -> set[Variable]:
    """Return the variables of a graph that depend on a draw, short of `blockers`."""
    found: set[Variable] = set()
    for node in toposort(list(outputs), blockers=blockers):
        if is_draw(node) or not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found.difference(blockers)


def expose_lengths(fgraph: FunctionGraph, blockers: Sequence[Variable] = ()) -> bool:
    """Turn each ``AxisLength(draw)`` into ``draw.shape[axis]``, and say whether there was one.

    Shape inference can compute the second form without drawing.
    """
    reads = [node for node in fgraph.toposort() if isinstance(node.op, AxisLength)]
    random = random_variables((node.inputs[0] for node in reads), blockers)
    reads = [node for node in reads if node.inputs[0] in random]
    for node in reads:
        length = call(Shape(), node.inputs[0])[node.op.axis]
        fgraph.replace(node.outputs[0], length, reason="bcast_expose_lengths")
    return bool(reads)


def without_draws(lengths: Sequence[Variable], blockers: Sequence[Variable] = ()) -> list[Variable]:
    """Express lengths by the sizes and parameters of the random variables behind them.

    A length that does depend on what is drawn is returned as it is.
    """
    random = random_variables(lengths, blockers)
    if not (drawn := [length for length in lengths if length in random]):
        return list(lengths)
    inputs = (v for node in applys_between(blockers, drawn) for v in node.inputs)
    used = {v for out in random for v in out.owner.inputs} - random
    fixed = [v for v in dict.fromkeys(inputs) if v in used and not isinstance(v, Constant)]
    stand_ins = [variable.type() for variable in fixed]
    copies = compat.clone_graph(fixed, drawn, stand_ins)
    with state.explicit_graph(False):
        fgraph = FunctionGraph(stand_ins, copies, clone=False, features=[ShapeFeature()])
        for round_ in range(MAX_NESTING):
            if expose_lengths(fgraph) or not round_:
                infer_shape_db.default_query.rewrite(fgraph)
    found = compat.clone_graph(stand_ins, fgraph.outputs, fixed)
    still_random = random_variables(found, blockers)
    new = {old: n for old, n in zip(drawn, found, strict=True) if n not in still_random}
    return [new.get(length, length) for length in lengths]
