"""Shapes of random variables that do not need the variables to be drawn."""

from collections.abc import Callable, Sequence

from pymc import pytensorf
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import applys_between, toposort
from pytensor.tensor.basic import infer_shape_db
from pytensor.tensor.rewriting.shape import ShapeFeature

from pytensor_bcast.ops.lengths import AxisLength
from pytensor_bcast.patches.base import Patches
from pytensor_bcast.rewrites.proofs import lift_lengths


def _lifted(shapes: Sequence[Variable]) -> list[Variable]:
    """Return a copy in which shape inference can see through every length."""
    if not any(isinstance(node.op, AxisLength) for node in applys_between([], shapes)):
        return list(shapes)
    fgraph = FunctionGraph(outputs=list(shapes), clone=True, copy_inputs=False)
    lift_lengths(fgraph)
    return fgraph.outputs


def without_draws(length: Variable, blockers: Sequence[Variable] = ()) -> Variable:
    """Express a length by the sizes and parameters of the random variables behind it."""
    stand_ins = [variable.type() for variable in blockers]
    copy = _on_inputs(length, blockers, stand_ins)
    fgraph = FunctionGraph(outputs=[copy], clone=False)
    lift_lengths(fgraph)
    fgraph.attach_feature(ShapeFeature())
    infer_shape_db.default_query.rewrite(fgraph)
    return _on_inputs(fgraph.outputs[0], stand_ins, blockers)


def _on_inputs(output: Variable, old: Sequence[Variable], new: Sequence[Variable]) -> Variable:
    copies = dict(zip(old, new, strict=True))
    for node in toposort([output], blockers=old):
        twin = node.clone_with_new_inputs([copies.get(v, v) for v in node.inputs])
        copies.update(zip(node.outputs, twin.outputs, strict=True))
    return copies.get(output, output)


def _resolve_shapes(stock: Callable, shapes: Sequence[Variable]) -> tuple[Variable, ...]:
    return stock(_lifted(list(shapes)))


def apply(patches: Patches) -> None:
    if hasattr(pytensorf, "resolve_shapes"):
        patches.function(pytensorf.resolve_shapes, _resolve_shapes)
