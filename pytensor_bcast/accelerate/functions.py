"""The scalar Ops that a vector loop can compute, and their names in a program."""

from pytensor.graph.basic import Apply
from pytensor.scalar import basic as ps
from pytensor.scalar.math import Erf, Erfc, Erfcx, GammaLn, Log1mexp, Psi, Sigmoid, Softplus

#: Functions of floats that have a vector form in `maths`.
COSTLY = {
    ps.Exp: "exp",
    ps.Expm1: "expm1",
    ps.Log: "log",
    ps.Log1p: "log1p",
    ps.Exp2: "exp2",
    ps.Log2: "log2",
    ps.Log10: "log10",
    ps.Sinh: "sinh",
    ps.Cosh: "cosh",
    ps.Tanh: "tanh",
    ps.Pow: "pow",
    ps.Sin: "sin",
    ps.Cos: "cos",
    Log1mexp: "log1mexp",
    Sigmoid: "sigmoid",
    Softplus: "softplus",
    Erf: "erf",
    Erfc: "erfc",
    Erfcx: "erfcx",
    GammaLn: "gammaln",
    Psi: "digamma",
}
#: Functions of the C library. A loop calls them for each element, as stock's does.
ONE_BY_ONE = {
    ps.Tan: "tan",
    ps.ArcSin: "asin",
    ps.ArcCos: "acos",
    ps.ArcTan: "atan",
    ps.ArcTan2: "atan2",
    ps.ArcSinh: "asinh",
    ps.ArcCosh: "acosh",
    ps.ArcTanh: "atanh",
}
_OF_FLOATS = {
    **COSTLY,
    **ONE_BY_ONE,
    ps.TrueDiv: "div",
    ps.Reciprocal: "reciprocal",
    ps.Sqrt: "sqrt",
    ps.Floor: "floor",
    ps.Ceil: "ceil",
    ps.Trunc: "trunc",
    ps.RoundHalfToEven: "rint",
}
_OF_NUMBERS = {ps.Sub: "sub", ps.Neg: "neg", ps.Abs: "abs", ps.Sqr: "sqr", ps.Sign: "sign"}
_OF_BITS = {ps.AND: "and", ps.OR: "or", ps.XOR: "xor", ps.Invert: "not"}
_OF_ANY = {
    ps.Add: "add",
    ps.Mul: "mul",
    type(ps.maximum): "max",
    type(ps.minimum): "min",
    ps.LT: "<",
    ps.LE: "<=",
    ps.GT: ">",
    ps.GE: ">=",
    ps.EQ: "==",
    ps.NEQ: "!=",
    ps.IsNan: "isnan",
    ps.IsInf: "isinf",
    ps.Switch: "switch",
    ps.Clip: "clip",
    ps.Cast: "identity",
    ps.Identity: "identity",
    ps.Second: "second",
}
_BY_KIND = {
    "float": _OF_ANY | _OF_NUMBERS | _OF_FLOATS,
    "int": _OF_ANY | _OF_NUMBERS | _OF_BITS,
    "uint": _OF_ANY | _OF_NUMBERS | _OF_BITS,
    "bool": _OF_ANY | _OF_BITS,
}


def name_of(scalar_op: object, dtype: str) -> str | None:
    """Return the name of a scalar Op that gives `dtype`, or None if no loop can compute it."""
    return _BY_KIND.get(dtype.rstrip("0123456789"), {}).get(type(scalar_op))


def has_plain_types(node: Apply) -> bool:
    """Whether a node is free of the types that have no vector instructions."""
    dtypes = (getattr(v.type, "dtype", "") for v in (*node.inputs, *node.outputs))
    return not any(dtype.startswith(("float16", "complex")) for dtype in dtypes)
