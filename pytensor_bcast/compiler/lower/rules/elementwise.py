"""Elementwise functions, and scalar Ops."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pytensor.scalar.math as psm
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import basic as ps
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast import compat
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.ir.scalars import COMPARISONS, Length, constant, is_constant
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, entry_for, lowers
from pytensor_bcast.compiler.lower.types import is_native

#: For each scalar Op, the name of its function in the IR, or else a rule
#: ``rule(builder, scalar_op, arrays, dtypes)`` that returns the list of its outputs.
FUNCTIONS: dict[type, str | Callable[..., list[Array]]] = {
    **{ps.Add: "add", ps.Sub: "sub", ps.Mul: "mul", ps.TrueDiv: "div", ps.Pow: "pow"},
    **{ps.IntDiv: "floordiv", ps.Mod: "mod", ps.Neg: "neg", ps.Abs: "abs", ps.Sqr: "sqr"},
    **{type(ps.maximum): "max", type(ps.minimum): "min", ps.Sign: "sign", ps.Clip: "clip"},
    **{ps.AND: "and", ps.OR: "or", ps.XOR: "xor", ps.Invert: "not", ps.Switch: "switch"},
    **{ps.LT: "<", ps.LE: "<=", ps.GT: ">", ps.GE: ">=", ps.EQ: "==", ps.NEQ: "!="},
    **{ps.IsNan: "isnan", ps.IsInf: "isinf", ps.Cast: "identity", ps.Identity: "identity"},
    **{ps.Floor: "floor", ps.Ceil: "ceil", ps.Trunc: "trunc", ps.Sqrt: "sqrt"},
    **{ps.RoundHalfToEven: "rint", ps.RoundHalfAwayFromZero: "round"},
    **{ps.Exp: "exp", ps.Exp2: "exp2", ps.Expm1: "expm1"},
    **{ps.Log: "log", ps.Log2: "log2", ps.Log10: "log10", ps.Log1p: "log1p"},
    **{ps.Sin: "sin", ps.Cos: "cos", ps.Tan: "tan", ps.ArcTan2: "atan2"},
    **{ps.ArcSin: "asin", ps.ArcCos: "acos", ps.ArcTan: "atan"},
    **{ps.Sinh: "sinh", ps.Cosh: "cosh", ps.Tanh: "tanh"},
    **{ps.ArcSinh: "asinh", ps.ArcCosh: "acosh", ps.ArcTanh: "atanh"},
    **{psm.Sigmoid: "sigmoid", psm.Softplus: "softplus", psm.Log1mexp: "log1mexp"},
    **{psm.Erf: "erf", psm.Erfc: "erfc", psm.Erfcx: "erfcx"},
    **{psm.GammaLn: "gammaln", psm.Psi: "digamma"},
}
#: Functions whose result jumps, so that the last bit of an operand matters.
_DISCONTINUOUS = (*COMPARISONS, "floor", "ceil", "trunc", "rint", "round", "identity", "mod")


def broadcast_shape(
    b: GraphBuilder, shapes: Sequence[Sequence[tuple[Any, Length]]]
) -> list[Length]:
    """Check and return the common shape. Each axis is a static length and a length.

    Only an axis that is statically 1 stretches, since the graph is explicit.
    """
    shape = []
    for axis in zip(*shapes, strict=True):
        lengths = [n for static, n in axis if static != 1]
        for _, n in (pair for pair in axis if pair[0] == 1):
            b.same(n, 1)
        shape.append(reduce(b.same, lengths) if lengths else 1)
    return list(map(b.length, shape))


@lowers(Elemwise)
def _elemwise(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    pairs = zip(node.inputs, inputs, strict=True)
    shape = broadcast_shape(b, [list(zip(v.type.shape, x.shape, strict=True)) for v, x in pairs])
    arrays = [b.resolved(x).broadcast(shape) for x in inputs]
    return scalar_op(b, node.op.scalar_op, arrays, [out.type.dtype for out in node.outputs])


@lowers(ps.ScalarOp)
def _scalar(b: GraphBuilder, node: Apply, *inputs: Array) -> list[Array]:
    return scalar_op(b, node.op, inputs, [out.type.dtype for out in node.outputs])


def scalar_op(b: GraphBuilder, op: Any, arrays: Sequence[Array], dtypes: list[str]) -> list[Array]:
    """Apply a scalar Op to arrays of one shape."""
    # The rule for any other Op, in `special`, goes by the SciPy function that the Op names.
    function = entry_for(op, FUNCTIONS) or FUNCTIONS[ps.ScalarOp]
    if callable(function):
        return function(b, op, arrays, dtypes)
    [dtype] = dtypes
    if function in ("add", "mul", "and", "or", "xor", "max", "min"):
        if b.context.is_fast:  # Combine the smaller operands first, outside the loop.
            arrays = sorted(arrays, key=lambda x: len(x.used_axes))
        return [b.cast(reduce(lambda *xy: b.map(function, xy, dtype), arrays), dtype)]
    if function == "div" and _may_multiply(b, *arrays):
        return [b.map("mul", [arrays[0], _reciprocal(b, arrays[1], dtype)], dtype)]
    if function == "pow" and (power := _half_power(b, arrays[0], arrays[1], dtype)) is not None:
        return [power]
    return [b.cast(arrays[0], dtype) if function == "identity" else b.map(function, arrays, dtype)]


def _may_multiply(b: GraphBuilder, x: Array, divisor: Array) -> bool:
    """Whether to multiply by a reciprocal, as fast-math allows, that other quotients share."""
    if not b.context.is_fast or b.are_small(x) or b.node is None:
        return False
    if any(_function_of(node) in _DISCONTINUOUS for node in b.clients.get(b.node.outputs[0], [])):
        return False
    if divisor.used_axes < x.used_axes or ("reciprocal", divisor) in b.memo:
        return True
    variable = b.node.inputs[-1]
    quotients = (node for node in b.clients.get(variable, []) if _function_of(node) == "div")
    return sum(node is not None and node.inputs[1] is variable for node in quotients) > 1


def _function_of(node: Apply | None) -> Any:
    return FUNCTIONS.get(type(getattr(node and node.op, "scalar_op", None)))


def _reciprocal(b: GraphBuilder, x: Array, dtype: str) -> Array:
    inverse = b.map("div", [constant(1, dtype), x], dtype)
    b.memo["reciprocal", x] = True
    return inverse


def _half_power(b: GraphBuilder, x: Array, y: Array, dtype: str) -> Array | None:
    """Return ``x ** 1.5`` or ``x ** -1.5``, which the derivatives of square roots are full of."""
    if dtype[0] != "f" or y.used_axes or y.tensor.cells is None or y.size == 0:
        return None
    if not (is_constant(exponent := b.element(y)) and abs(exponent.value) == 1.5):
        return None
    infinity = constant(np.inf, dtype)
    x = b.map("switch", [b.map("isinf", [x], "bool"), infinity, x], dtype)
    power = b.map("mul", [x, b.map("sqrt", [x], dtype)], dtype)
    return power if exponent.value > 0 else _reciprocal(b, power, dtype)


def _composite(b: GraphBuilder, op: Any, arrays: Sequence[Array], dtypes: list[str]) -> list[Array]:
    inputs, outputs = compat.inner_variables(op)
    return scalar_graph(b, inputs, outputs, arrays)


def scalar_graph(
    b: GraphBuilder,
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    arrays: Sequence[Array],
) -> list[Array]:
    """Apply a graph of scalar Ops to arrays of one shape."""
    values = {v: b.cast(x, v.type.dtype) for v, x in zip(inputs, arrays, strict=True)}

    def value(x: Variable) -> Array:
        if not is_native(x.type):
            raise Unsupported
        if isinstance(x, Constant):
            return b.filled(np.asarray(x.data, x.type.dtype), arrays[0].shape)
        return values[x]

    for node in toposort(outputs, inputs):
        if not all(is_native(out.type) for out in node.outputs):
            raise Unsupported
        dtypes = [out.type.dtype for out in node.outputs]
        results = scalar_op(b, node.op, list(map(value, node.inputs)), dtypes)
        values.update(zip(node.outputs, results, strict=True))
    return list(map(value, outputs))


FUNCTIONS[ps.Composite] = _composite
FUNCTIONS[ps.Second] = lambda b, op, arrays, dtypes: [b.cast(arrays[1], *dtypes)]
FUNCTIONS[ps.Reciprocal] = lambda b, op, arrays, dtypes: [_reciprocal(b, arrays[0], *dtypes)]
