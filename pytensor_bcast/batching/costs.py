"""Estimate whether running a branch on all rows is cheaper than gathering its own rows first."""

from collections.abc import Iterator, Sequence
from math import inf, prod

import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import basic
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor

from pytensor_bcast import state
from pytensor_bcast.batching.ops.examplewise import Cond, RowCond
from pytensor_bcast.compat import inner_variables
from pytensor_bcast.graphs import scalar_op_of, substitute
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck

#: The assumed value of a length that is not static.
_GUESS = 16
# The unit of cost is one addition in a vector loop.
_COST_OF_A_DIVISION, _COST_OF_A_FUNCTION, _COST_OF_A_VECTOR_FUNCTION = 4, 40, 12
_COST_OF_FINDING_A_ROW, _COST_OF_MOVING_A_NUMBER = 16, 12

_ARITHMETIC = (
    *(ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Abs, ps.Sign, ps.Sqr, ps.Maximum, ps.Minimum, ps.Clip),
    *(ps.LogicalComparison, ps.FixedLogicalComparison, ps.UnaryBitOp, ps.BinaryBitOp),
    *(ps.Switch, ps.Second, ps.Identity, ps.Cast, ps.Floor, ps.Ceil, ps.Trunc, ps.RoundHalfToEven),
)
_DIVISIONS = (ps.TrueDiv, ps.Reciprocal, ps.Sqrt, ps.IntDiv, ps.Mod)
#: Functions that take a bounded time, whatever their argument.
_FUNCTIONS = (
    *(ps.Exp, ps.Exp2, ps.Expm1, ps.Log, ps.Log2, ps.Log10, ps.Log1p, ps.Log1mexp, ps.Pow),
    *(ps.Sin, ps.Cos, ps.Tan, ps.ArcSin, ps.ArcCos, ps.ArcTan, ps.ArcTan2, ps.Sinh, ps.Cosh),
    *(ps.Tanh, ps.ArcSinh, ps.ArcCosh, ps.ArcTanh, ps.Sigmoid, ps.Softplus, ps.Erf, ps.Erfc),
)
#: Ops that compute nothing, or that are fused into the Ops that read them.
_FREE = (
    *(DimShuffle, ViewOp, Shape, Shape_i, AxisLength, SpecifyShape, Subtensor, Checked),
    *(LengthCheck, basic.Alloc, basic.MakeVector, basic.ScalarFromTensor, basic.TensorFromScalar),
)


def constant_value(variable: Variable) -> float | None:
    """Return the value that all entries of a variable are known to have, if there is one."""
    value = basic.get_underlying_scalar_constant_value(variable, raise_not_constant=False)
    return None if isinstance(value, Variable) else value.item()


def flat_nodes(outputs: Sequence[Variable], inputs: Sequence[Variable]) -> Iterator[Apply]:
    """Yield a graph's nodes in order. An `OpFromGraph` or `cond` comes after its inner nodes."""
    for node in toposort(outputs, blockers=inputs):
        if isinstance(node.op, OpFromGraph):
            own, results = inner_variables(node.op)
            called = substitute(results, dict(zip(own, node.inputs, strict=True)))
            yield from flat_nodes(called, node.inputs)
        elif isinstance(node.op, Cond | RowCond):
            for graph in node.op.graphs:
                yield from flat_nodes(graph(*node.op.split(node.inputs)[1]), node.inputs)
        yield node


def _cost_per_number(node: Apply) -> float:
    op = scalar_op_of(node)
    if isinstance(node.op, (*_FREE, OpFromGraph)):
        return 0
    if isinstance(node.op, Cond | RowCond | IncSubtensor | basic.Join):
        return 1
    if not isinstance(node.op, Elemwise | CAReduce):
        return inf
    if isinstance(op, ps.Identity | ps.Second):
        return 0
    if isinstance(op, _ARITHMETIC):
        return 1
    if isinstance(op, _DIVISIONS):
        return _COST_OF_A_DIVISION
    if isinstance(op, ps.Pow) and constant_value(node.inputs[1]) in (0.5, *range(-2, 9)):
        return _COST_OF_A_DIVISION
    if isinstance(op, _FUNCTIONS):
        return _COST_OF_A_VECTOR_FUNCTION if state.is_accelerated() else _COST_OF_A_FUNCTION
    return inf


def _numbers(variable: Variable, has_rows: bool) -> float:
    """Estimate how many elements a variable has for one example."""
    shape = getattr(variable.type, "shape", ())
    size = prod(_GUESS if n is None else n for n in shape)
    return size / _GUESS if has_rows and None in shape else size


def relative_cost(op: Cond | RowCond, index: int, results: Sequence[int]) -> float:
    """Return the cost of some results of a branch for one row, relative to gathering that row.

    It is infinite if the branch holds an Op that is not known to be fast.
    """
    graph = op.graphs[index]
    outputs = [graph.outputs[i] for i in results]
    rows = {v for v, mapped in zip(graph.inputs, op.mapped, strict=True) if mapped}
    moved = sum(_numbers(v, True) for v in graph_inputs(outputs) if v in rows)
    moved += sum(_numbers(graph.outputs[i], True) for i in results if op.results[i].kind == "rows")
    work = 0.0
    for node in flat_nodes(outputs, graph.inputs):
        if rows.intersection(node.inputs):
            rows.update(node.outputs)
        if (cost := _cost_per_number(node)) == inf:
            return inf
        work += cost * max(_numbers(v, v in rows) for v in [*node.inputs, *node.outputs])
    return work / (_COST_OF_FINDING_A_ROW + _COST_OF_MOVING_A_NUMBER * moved)
