"""Scalar expressions, which are lengths, offsets, and the elements of tiny arrays.

They are pure and interned: equal expressions are one object, and are computed once, when a
statement first needs them. An integer that is known at compile time is a plain `int`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import count
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

#: The dtypes that native code computes in. A Python object is a scalar of dtype "pointer".
DTYPES = frozenset(
    ["bool", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
#: Functions that convert no operand to the result's dtype.
PREDICATES = (*COMPARISONS, "isnan", "isinf")
#: Functions that take about one instruction.
CHEAP = {"add", "sub", "mul", "div", "neg", "sqr", "abs", "identity", "switch", "max", "min"}
CHEAP |= {"and", "or", "not", *PREDICATES}

#: No array is longer. Sums of some thousands of lengths therefore do not wrap.
MAX_LENGTH = 2**50

_EMPTY: frozenset[Any] = frozenset()
_serials = count()
_interned: WeakValueDictionary[tuple[Any, ...], Scalar] = WeakValueDictionary()


def _operator(function: str, reflected: bool = False) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        return compute(function, *((other, self) if reflected else (self, other)))

    return method


class Scalar:
    """A function of other scalars, or a leaf: "constant", "symbol", "load" or "object".

    Operators build expressions, and give an `int` or a `bool` where they fold to one. ``==`` is
    identity; `equal` compares values.
    """

    __slots__ = (
        "__weakref__",
        "buffers",
        "dtype",
        "function",
        "hint",
        "most",
        "needs",
        "operands",
        "serial",
        "value",
    )

    def __init__(
        self, function: str, dtype: str, operands: tuple[Scalar, ...] = (), value: Any = None
    ) -> None:
        self.function, self.dtype, self.operands = function, dtype, operands
        #: A constant's number, a load's buffer, or the Python object.
        self.value = value
        #: The likely value of an integer. It steers choices, and never decides a result.
        self.hint: int | None = None
        #: For an integer that is never negative, a number that it never exceeds.
        self.most: int | None = None
        #: The statements that must run first, and the buffers that the expression loads from.
        self.needs: frozenset[Any] = union(x.needs for x in operands)
        self.buffers: frozenset[Any] = union(x.buffers for x in operands)
        self.serial = next(_serials)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))

    def __neg__(self) -> Any:
        return compute("neg", self)

    def __abs__(self) -> Any:
        return compute("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("A scalar has no value at compile time.")

    def __repr__(self) -> str:
        if self.function == "constant":
            return repr(self.value.item())
        if self.function == "symbol":
            return f"s{self.serial}"
        return f"{self.function}({', '.join(map(repr, self.operands))})"


#: An integer, known at compile time or not. A condition is a `bool` or a boolean `Scalar`.
Length: TypeAlias = int | Scalar


def union(sets: Iterable[frozenset[Any]]) -> frozenset[Any]:
    result = _EMPTY
    for each in sets:
        if each and each is not result:
            result = result | each if result else each
    return result


def constant(number: Any, dtype: str) -> Scalar:
    with np.errstate(all="ignore"):
        value = np.asarray(number).astype(dtype)[()]
    key = dtype, value.tobytes()
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Scalar("constant", dtype, value=value)
        found.hint = None if dtype[0] == "f" else int(value)
        found.most = found.hint if dtype == "int64" and value >= 0 else None
    return found


def symbol(dtype: str = "int64", source: object = None, hint: int | None = None) -> Scalar:
    """Return a new unknown, which the statement `source` defines, or else the function's entry."""
    new = Scalar("symbol", dtype)
    new.hint, new.needs = hint, _EMPTY if source is None else frozenset([source])
    return new


def length_symbol(source: object = None, hint: int | None = None) -> Scalar:
    """Return the unknown length of an array that exists."""
    new = symbol("int64", source, hint)
    new.most = MAX_LENGTH
    return new


def load(buffer: Any, dtype: str, offset: Length, after: frozenset[Any]) -> Scalar:
    """Return an element of a buffer, as it is once the statements in `after` have run."""
    key = "load", buffer, offset, after
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Scalar("load", dtype, (as_scalar(offset),), buffer)
        found.needs, found.buffers = found.needs | after, found.buffers | {buffer}
    return found


def as_scalar(x: Any, dtype: str | None = None) -> Scalar:
    """Convert a number or a scalar to a `Scalar`, by default of its own dtype."""
    if isinstance(x, Scalar):
        return x if dtype in (None, x.dtype) else apply("identity", [x], dtype)
    return constant(x, dtype or np.asarray(x).dtype.name)


def is_constant(x: object) -> bool:
    return isinstance(x, Scalar) and x.function == "constant"


def unwrapped(x: Scalar) -> Any:
    """Return an integer or boolean constant as a Python number, and any other scalar as it is."""
    return x.value.item() if x.function == "constant" and x.dtype[0] != "f" else x


def hint_of(length: Length) -> int | None:
    return length.hint if isinstance(length, Scalar) else length


#: The functions that are folded when all operands are constants. Each is exact in NumPy.
_FOLDED: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "mod", "abs", "isnan", "isinf", "sqrt")},
    **{"sub": np.subtract, "mul": np.multiply, "div": np.divide, "floordiv": np.floor_divide},
    **{"neg": np.negative, "max": np.maximum, "min": np.minimum, "sqr": np.square},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert, "identity": lambda x: x},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal},
}
_HINTED: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{"floordiv": lambda x, y: y and x // y, "mod": lambda x, y: y and x % y},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "and": operator.and_, "or": operator.or_},
    **{"max": max, "min": min, "identity": int, "switch": lambda c, x, y: x if c else y},
}


_BOUNDS: dict[str, Callable[[int, int], int]] = {
    **{"add": operator.add, "mul": operator.mul, "max": max, "min": min, "switch": max},
    "floordiv": lambda x, y: x,
}


def _is(x: object, number: int) -> bool:
    return isinstance(x, Scalar) and x.function == "constant" and bool(x.value == number)


def chosen_operand(function: str, operands: Sequence[Any], dtype: str) -> Any:
    """Return the operand that a function equals once it is cast, as for ``x * 1``, or None.

    The operands may be arrays too.
    """
    if function == "switch":
        condition, x, y = operands
        if is_constant(condition):
            return x if condition.value else y
        return x if x is y else None
    if len(operands) != 2:
        return None
    if dtype == "bool":
        function = {"add": "or", "mul": "and"}.get(function, function)
    for x, other in (operands, operands[::-1]):
        if dtype == "bool" and function in ("and", "or") and is_constant(other):
            return x if bool(other.value) == (function == "and") else other
        if function == "mul" and dtype[0] != "f" and _is(other, 0):
            return other
        if (function == "add" and _is(other, 0)) or (function == "mul" and _is(other, 1)):
            return x
    x, y = operands
    if (function == "sub" and _is(y, 0)) or (function == "div" and _is(y, 1)):
        return x
    if function == "floordiv" and dtype[0] != "f" and _is(y, 1):
        return x
    return x if function in ("max", "min") and x is y else None


def apply(function: str, operands: Sequence[Scalar], dtype: str) -> Scalar:
    """Return a function of scalars. Its operands are converted to `dtype` first."""
    if (chosen := chosen_operand(function, operands, dtype)) is not None:
        return as_scalar(chosen, dtype)
    first = operands[0]
    if function == "identity" and first.dtype == dtype:
        return first
    if function in _FOLDED and all(x.function == "constant" for x in operands):
        values = [x.value for x in operands]
        with np.errstate(all="ignore"):
            values = values if function in PREDICATES else [x.astype(dtype) for x in values]
            return constant(_FOLDED[function](*values), dtype)
    if first.dtype == "int64" and len(operands) == 2:
        if (simpler := _simplified_integers(function, first, operands[1], dtype)) is not None:
            return simpler
    key = function, dtype, *operands
    if (found := _interned.get(key)) is None:
        found = _interned[key] = Scalar(function, dtype, tuple(operands))
        hints = [x.hint for x in operands]
        if function in _HINTED and dtype[0] != "f" and None not in hints:
            found.hint = int(_HINTED[function](*hints))
        if dtype == "int64":
            found.most = _most(function, operands)
    return found


def _most(function: str, operands: Sequence[Scalar]) -> int | None:
    """Return a bound on an integer function, if it is certain not to be negative or to wrap."""
    known = [x.most for x in operands[function == "switch" :] if x.most is not None]
    if function == "max" and len(known) == 1:
        return 2**63 - 1
    if len(known) < 2 or function not in _BOUNDS:
        return None
    return most if (most := _BOUNDS[function](*known)) < 2**63 else None


def _simplified_integers(function: str, x: Scalar, y: Scalar, dtype: str) -> Scalar | None:
    """Bring sums with constants into the one form ``x + c``, so that equal lengths are equal."""
    if x is y and function in COMPARISONS:
        return constant("=" in function and function != "!=", "bool")
    if x.most is not None and _is(y, 0) and function in ("<", ">="):
        return constant(function == ">=", "bool")
    if x.most is not None and _is(y, 0) and (function, dtype) == ("max", "int64"):
        return x
    if not dtype == y.dtype == "int64":
        return None
    if function == "sub" and (x is y or is_constant(y)):
        return constant(0, dtype) if x is y else apply("add", [x, apply("neg", [y], dtype)], dtype)
    if function in ("add", "mul") and is_constant(x):
        return apply(function, [y, x], dtype)
    if function == "add" == x.function and is_constant(y) and is_constant(x.operands[1]):
        return apply("add", [x.operands[0], apply("add", [x.operands[1], y], dtype)], dtype)
    return None


def compute(function: str, *operands: Any) -> Any:
    """Apply a function to scalars and Python numbers, which take the scalars' dtype."""
    if function in _HINTED and all(isinstance(x, int) for x in operands):
        return _HINTED[function](*operands)
    values = operands[function == "switch" :]
    dtypes = {x.dtype for x in values if isinstance(x, Scalar)}
    if dtypes == {"pointer"}:
        return apply(function, operands, "pointer")
    dtype = np.result_type(*dtypes, *(x for x in values if not isinstance(x, Scalar))).name
    scalars = [x if isinstance(x, Scalar) else constant(x, dtype) for x in operands]
    return unwrapped(apply(function, scalars, "bool" if function in PREDICATES else dtype))


def equal(x: Any, y: Any) -> Any:
    return compute("==", x, y)


def minimum(x: Any, y: Any) -> Any:
    return compute("min", x, y)


def maximum(x: Any, y: Any) -> Any:
    return compute("max", x, y)


def select(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(condition, int):
        return x if condition else y
    return compute("switch", condition, x, y)


def product(lengths: Iterable[Length]) -> Length:
    return reduce(operator.mul, lengths, 1)


def substituted(x: Scalar, replacements: Mapping[Scalar, Length]) -> Length:
    """Rebuild an integer expression from its leaves up, with some of its parts replaced."""
    done: dict[Scalar, Scalar] = {}
    stack = [x]
    while stack:
        top = stack[-1]
        parts = () if top.function == "load" else top.operands
        if waiting := [part for part in parts if part not in done]:
            stack += waiting
            continue
        new = apply(top.function, [done[part] for part in parts], top.dtype) if parts else top
        while new in replacements:
            new = as_scalar(replacements[new])
        done[stack.pop()] = new
    return unwrapped(done[x])


def identity_of(name: str, dtype: str) -> Any:
    """Return the number that a reduction starts from."""
    if dtype[0] in "iu":
        lowest, highest = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        starts = {"max": lowest, "min": highest, "and": -1 if lowest else highest}
        return {"mul": 1, **starts}.get(name, 0)
    if dtype == "bool":
        return name in ("mul", "min", "and")
    return {"mul": 1.0, "max": -np.inf, "min": np.inf}.get(name, 0.0)
