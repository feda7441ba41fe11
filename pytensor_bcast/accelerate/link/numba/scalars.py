"""Each scalar function of a program, on LLVM vectors."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from pytensor_bcast.accelerate import functions, maths
from pytensor_bcast.accelerate.link.numba.builder import I32, shuffled

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Lanes(NamedTuple):
    """A vector, with the NumPy type of its elements. Booleans are single bits."""

    vector: ir.Value
    dtype: str


def stored_type(dtype: str) -> ir.Type:
    """Return the type of an element in memory."""
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    return floats.get(dtype) or ir.IntType(8 * np.dtype(dtype).itemsize)


def _kind(dtype: str) -> str:
    return np.dtype(dtype).kind


class Scalars:
    """Emits arithmetic on vectors of one width."""

    def __init__(self, builder: ir.IRBuilder, width: int, is_fast: bool) -> None:
        self.builder, self.width = builder, width
        # Two of stock's flags. The others would let LLVM reorder sums, and the steps of `maths`.
        self.flags = ("contract", "arcp") if is_fast else ()

    def type(self, dtype: str) -> ir.VectorType:
        return ir.VectorType(ir.IntType(1) if dtype == "bool" else stored_type(dtype), self.width)

    def constant(self, number: object, dtype: str) -> Lanes:
        item = np.dtype(dtype).type(number).item()
        item = item if isinstance(item, float) else int(item)
        return Lanes(ir.Constant(self.type(dtype), [item] * self.width), dtype)

    def identity(self, name: str, dtype: str) -> Lanes:
        """Return the number that a reduction starts from."""
        lowest: float
        highest: float
        if _kind(dtype) in "iu":
            lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
        else:
            lowest, highest = (-np.inf, np.inf) if _kind(dtype) == "f" else (False, True)
        ones = -1 if _kind(dtype) == "i" else highest
        starts = {"mul": 1, "max": lowest, "min": highest, "and": ones}
        return self.constant(starts.get(name, 0), dtype)

    def splat(self, scalar: ir.Value) -> ir.Value:
        blank = ir.Constant(ir.VectorType(scalar.type, self.width), ir.Undefined)
        first = self.builder.insert_element(blank, scalar, I32(0))
        return shuffled(self.builder, first, first, [0] * self.width)

    def loaded(self, vector: ir.Value, dtype: str) -> Lanes:
        """Return a vector of stored elements as lanes."""
        if dtype == "bool":
            vector = self.builder.icmp_unsigned("!=", vector, vector.type(None))
        return Lanes(vector, dtype)

    def stored(self, x: Lanes) -> ir.Value:
        return self.cast(x, "uint8").vector if x.dtype == "bool" else x.vector

    def any(self, bits: ir.Value) -> ir.Value:
        packed = self.builder.bitcast(bits, ir.IntType(self.width))
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def across(self, name: str, x: Lanes) -> Lanes:
        """Reduce the lanes in pairs. Every lane of the result holds the whole."""
        distance = self.width
        while distance := distance // 2:
            other = shuffled(
                self.builder, x.vector, x.vector, [lane ^ distance for lane in range(self.width)]
            )
            x = self.apply(name, [x, Lanes(other, x.dtype)], x.dtype)
        return x

    def cast(self, x: Lanes, dtype: str) -> Lanes:
        builder, old, new = self.builder, _kind(x.dtype), _kind(dtype)
        if x.dtype == dtype:
            return x
        if new == "b":
            return self._compare("!=", x, self.constant(0, x.dtype))
        grows = old == "b" or np.dtype(dtype).itemsize > np.dtype(x.dtype).itemsize
        if old == "f":
            floats = builder.fpext if grows else builder.fptrunc
            convert = {"f": floats, "i": builder.fptosi, "u": builder.fptoui}[new]
        elif new == "f":
            convert = builder.sitofp if old == "i" else builder.uitofp
        else:
            convert = (builder.sext if old == "i" else builder.zext) if grows else builder.trunc
        return Lanes(convert(x.vector, self.type(dtype)), dtype)

    def select(self, condition: Lanes, x: Lanes, y: Lanes) -> Lanes:
        bits = self.cast(condition, "bool").vector
        return Lanes(self.builder.select(bits, x.vector, y.vector), x.dtype)

    def apply(self, name: str, operands: Sequence[Lanes], dtype: str) -> Lanes:
        """Return a function of some lanes, as `dtype`."""
        if name in _COMPARISONS:
            return self._compare(name, *operands)
        if name in ("isnan", "isinf"):
            [x] = operands
            if _kind(x.dtype) != "f":
                return self.constant(False, "bool")
            if name == "isnan":
                return self._compare("!=", x, x)
            return self._compare(
                "==", self.apply("abs", [x], x.dtype), self.constant(np.inf, x.dtype)
            )
        converted = [self.cast(x, dtype) for x in operands[name == "switch" :]]
        if name == "switch":
            return self.select(operands[0], *converted)
        if name in ("add", "mul", "and", "or", "xor", "max", "min"):
            return reduce(lambda x, y: self._binary(name, x, y), converted)
        return self._other(name, converted)

    def _compare(self, name: str, x: Lanes, y: Lanes) -> Lanes:
        dtype, builder = np.promote_types(x.dtype, y.dtype).name, self.builder
        if _kind(dtype) == "f":
            compare = builder.fcmp_unordered if name == "!=" else builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if _kind(dtype) == "i" else builder.icmp_unsigned
        return Lanes(compare(name, self.cast(x, dtype).vector, self.cast(y, dtype).vector), "bool")

    def _binary(self, name: str, x: Lanes, y: Lanes) -> Lanes:
        builder, kind = self.builder, _kind(x.dtype)
        if name in ("max", "min"):
            result = self.select(self._compare(">" if name == "max" else "<", x, y), x, y)
            return self.select(self._compare("!=", x, x), x, result) if kind == "f" else result
        if kind == "f":
            return Lanes(
                getattr(builder, f"f{name}")(x.vector, y.vector, flags=self.flags), x.dtype
            )
        name = "or" if (name, kind) == ("add", "b") else name
        instruction = getattr(builder, {"and": "and_", "or": "or_"}.get(name, name))
        return Lanes(instruction(x.vector, y.vector), x.dtype)

    def _other(self, name: str, operands: Sequence[Lanes]) -> Lanes:
        x, dtype, builder = operands[0], operands[0].dtype, self.builder
        zero, one, is_float = self.constant(0, dtype), self.constant(1, dtype), _kind(dtype) == "f"
        match name:
            case "identity" | "second":
                return operands[-1]
            case "sub" | "div":
                return self._binary(name, *operands)
            case "sqr":
                return self._binary("mul", x, x)
            case "reciprocal":
                return self._binary("div", one, x)
            case "not":
                return self._binary("xor", x, self.identity("and", dtype))
            case "neg":
                return (
                    Lanes(builder.fneg(x.vector), dtype)
                    if is_float
                    else self._binary("sub", zero, x)
                )
            case "abs" if not is_float:
                return self.select(self._compare("<", x, zero), self._other("neg", [x]), x)
            case "sign":
                rest = self.select(self._compare("<", x, zero), self._other("neg", [one]), x)
                return self.select(self._compare(">", x, zero), one, rest)
            case "clip":
                _, low, high = operands
                rest = self.select(self._compare(">", x, high), high, x)
                return self.select(self._compare("<", x, low), low, rest)
        return Lanes(self._call(name, [each.vector for each in operands], dtype), dtype)

    def _call(self, name: str, vectors: Sequence[ir.Value], dtype: str) -> ir.Value:
        builder, kind = self.builder, self.type(dtype)
        if name in maths.FUNCTIONS:
            return maths.call(builder, name, *vectors)
        if name not in functions.ONE_BY_ONE.values():
            symbol = f"llvm.{'fabs' if name == 'abs' else name}.v{self.width}f{dtype[-2:]}"
            signature = ir.FunctionType(kind, [kind])
            return builder.call(
                cgutils.get_or_insert_function(builder.module, signature, symbol), vectors
            )
        signature = ir.FunctionType(kind.element, [kind.element] * len(vectors))
        symbol = name + "f" * (dtype == "float32")
        function = cgutils.get_or_insert_function(builder.module, signature, symbol)
        result = kind(ir.Undefined)
        for lane in map(I32, range(self.width)):
            item = builder.call(function, [builder.extract_element(v, lane) for v in vectors])
            result = builder.insert_element(result, item, lane)
        return result
