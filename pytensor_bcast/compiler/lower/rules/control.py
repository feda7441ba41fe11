"""Inner graphs and branches."""

from collections.abc import Sequence
from functools import partial

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers


@lowers(OpFromGraph, takes_objects=True)
def _op_from_graph(b: GraphBuilder, node: Apply, *inputs: Operand) -> list[Operand]:
    return b.inline(node.op, inputs)


@lowers(compat.IfElse, takes_objects=True)
def _if_else(b: GraphBuilder, node: Apply, condition: Array, *sides: Operand) -> Sequence[Operand]:
    half = len(sides) // 2
    return b.choose(b.element(condition), [lambda: sides[:half], lambda: sides[half:]])


@lowers(*compat.LAZY_IF_ELSE, takes_objects=True)
def _lazy_if_else(
    b: GraphBuilder, node: Apply, condition: Array, *inputs: Operand
) -> Sequence[Operand]:
    branches = [partial(b.inline, branch, inputs) for branch in compat.branches_of(node.op)]
    return b.choose(b.element(condition), branches)
