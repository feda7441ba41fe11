"""Inner graphs, branches, and the loops of scalar Ops."""

from collections.abc import Sequence
from functools import partial

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.scalar.loop import ScalarLoop

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import as_scalar
from pytensor_bcast.compiler.lower.blocks import OpenLoop
from pytensor_bcast.compiler.lower.graph import GraphBuilder, lowers
from pytensor_bcast.compiler.lower.rules.blockwise import mapped
from pytensor_bcast.compiler.lower.rules.elementwise import FUNCTIONS, scalar_graph

_ENDLESS = "ScalarLoop does not have a termination condition, but is to take {} steps."


@lowers(OpFromGraph, takes_objects=True)
def _op_from_graph(b: GraphBuilder, node: Apply, *inputs: Operand) -> list[Operand]:
    return b.inline(node.op, inputs, b.taken_objects(node.inputs))


@lowers(*compat.LAZY_IF_ELSE, takes_objects=True)
def _lazy_if_else(
    b: GraphBuilder, node: Apply, condition: Array, *inputs: Operand
) -> Sequence[Operand]:
    owned = b.taken_objects(node.inputs[1:])
    branches = [partial(b.inline, side, inputs, owned) for side in compat.branches_of(node.op)]
    return b.branch(b.element(condition), branches)


def _scalar_loop(
    b: GraphBuilder, op: ScalarLoop, arrays: Sequence[Array], dtypes: list[str]
) -> list[Array]:
    """Run the loop for each element in turn, since each takes its own number of steps."""
    inputs, outputs = compat.inner_variables(op)
    size = len(outputs) - op.is_while

    def run(items: Sequence[Array]) -> list[Array]:
        loop = OpenLoop(b, count := b.integer(items[0]))
        if not op.is_while:
            b.check(count >= 0, b.failure(ValueError, _ENDLESS), count)
        values = [
            as_scalar(b.element(x), v.type.dtype) for x, v in zip(items[1:], inputs, strict=True)
        ]
        carried = [loop.carry(x) for x in values[:size] + [as_scalar(False)] * op.is_while]
        with loop.body():
            values[:size] = [x.value for x in carried[:size]]
            results = scalar_graph(b, inputs, outputs, [b.filled(x, ()) for x in values])
            for x, result in zip(carried, results, strict=True):
                x.following = b.element(result)
            loop.stop = op.is_while and carried[-1].following
        return [b.filled(x.final, (), dtype) for x, dtype in zip(carried, dtypes, strict=True)]

    return list(mapped(b, run, arrays, arrays[0].ndim, [()] * len(dtypes)))


FUNCTIONS[ScalarLoop] = _scalar_loop
