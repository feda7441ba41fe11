"""Write LLVM functions as text.

`llvmlite.ir` takes as long to build a module as LLVM takes to compile it. Text is ten times
quicker, and is its own cache key. The writer also numbers values and hoists invariants, so LLVM
needs few passes.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

_TYPES = {"bool": "i1", "float32": "float", "float64": "double", "pointer": "ptr"}
_TYPES |= {f"{u}int{n}": f"i{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
ITEMSIZE = {dtype: 8 if dtype == "pointer" else np.dtype(dtype).itemsize for dtype in _TYPES}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


class Target(NamedTuple):
    """The processor that code is compiled for, and PyTensor's `numba__fastmath` flag."""

    triple: str
    cpu: str
    features: str
    is_fast: bool = True

    def has(self, feature: str) -> bool:
        return self.triple.startswith("x86_64") and f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16


def type_of(dtype: str, width: int = 1) -> str:
    return _TYPES[dtype] if width == 1 else f"<{width} x {_TYPES[dtype]}>"


def stored(dtype: str) -> str:
    """Return the dtype of an element in memory. Booleans are bytes there, and bits in registers."""
    return "uint8" if dtype == "bool" else dtype


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if type(other) is int and self.dtype[0] != "f":  # Keep index arithmetic short.
            if (name, other) in (("add", 0), ("mul", 1)):
                return self
            if (name, other) == ("mul", 0):
                return 0
        return self.code.binary(name, *((other, self) if reflected else (self, other)))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.code.compare(symbol, self, other)


class Value:
    """A scalar or a vector in a register. Operators emit instructions, and take Python numbers."""

    __slots__ = ("code", "dtype", "is_fixed", "name", "width")

    def __init__(
        self, code: Code, name: str, dtype: str, width: int = 1, is_fixed: bool = False
    ) -> None:
        self.code, self.name, self.dtype, self.width = code, name, dtype, width
        #: Whether it depends on the function's parameters alone.
        self.is_fixed = is_fixed

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.width)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _operator("add"), _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        if self.dtype[0] != "f":
            return self.code.binary("sub", 0, self)
        return self.code.pure(self.dtype, self.width, f"fneg {self}", self)

    def __invert__(self) -> Value:
        return self.code.binary("xor", self, -1)

    def __bool__(self) -> bool:
        raise TypeError("A register has no value at compile time.")

    def to(self, dtype: str) -> Value:
        """Convert as NumPy's `astype` does."""
        old, new = self.dtype[0], dtype[0]
        if self.dtype == dtype:
            return self
        if new == "b":
            return self.differs(0)
        grows = old == "b" or ITEMSIZE[dtype] > ITEMSIZE[self.dtype]
        if "p" in (old, new):
            name = "ptrtoint" if old == "p" else "inttoptr"
        elif old == "f" and new != "f":
            # Out of range the result is poison, which `freeze` makes an arbitrary number.
            name, wide = ("fptoui", dtype) if dtype == "uint64" else ("fptosi", "int64")
            x = self._converted(name, wide)
            return self.code.pure(wide, self.width, f"freeze {x}", x).to(dtype)
        elif new == "f":
            name = {"f": "fpext" if grows else "fptrunc", "i": "sitofp"}.get(old, "uitofp")
        elif old != "b" and ITEMSIZE[dtype] == ITEMSIZE[self.dtype]:
            return Value(self.code, self.name, dtype, self.width, self.is_fixed)
        else:
            name = ("sext" if old == "i" else "zext") if grows else "trunc"
        return self._converted(name, dtype)

    def as_bits(self, dtype: str) -> Value:
        """Return the same bits as another dtype of the same size."""
        return self._converted("bitcast", dtype)

    def _converted(self, name: str, dtype: str) -> Value:
        text = f"{name} {self} to {type_of(dtype, self.width)}"
        return self.code.pure(dtype, self.width, text, self)

    def splat(self, width: int) -> Value:
        """Repeat a scalar in every lane. A vector of that width stays as it is."""
        if self.width == width:
            return self
        if self.name[0] != "%":
            return Value(self.code, f"splat ({self})", self.dtype, width, is_fixed=True)
        return self.code.vector([self], width).shuffled([0] * width)

    def lane(self, index: Any) -> Value:
        if self.width == 1:
            return self
        index = self.code.number(index)
        return self.code.pure(self.dtype, 1, f"extractelement {self}, {index}", self, index)

    def shuffled(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Return some lanes of this vector and `other`, which are numbered one after the other."""
        other = self if other is None else other
        if list(lanes) == list(range(self.width)):
            return self
        if len(lanes) == 1:
            return (self if lanes[0] < self.width else other).lane(lanes[0] % self.width)
        if self.width == 1:
            return self.code.vector([other if lane else self for lane in lanes])
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        text = f"shufflevector {self}, {other}, {mask}"
        return self.code.pure(self.dtype, len(lanes), text, self, other)

    def any(self) -> Value:
        """Whether any of these booleans is true."""
        if self.width == 1:
            return self
        return self.code.intrinsic(f"vector.reduce.or.v{self.width}i1", "bool", 1, self)

    def moved(self, count: Any, dtype: str = "int64") -> Value:
        """Return this pointer, so many elements further on."""
        if type(count) is int and count == 0:
            return self
        count = self.code.number(count)
        text = f"getelementptr {_TYPES[stored(dtype)]}, {self}, {count}"
        return self.code.pure("pointer", 1, text, self, count)

    def load(self, dtype: str = "int64", width: int = 1) -> Value:
        kind = type_of(stored(dtype), width)
        text = f"load {kind}, {self}, align {ITEMSIZE[dtype]}"
        return self.code.result(stored(dtype), width, text).to(dtype)

    def store(self, x: Any) -> None:
        x = self.code.number(x)
        self.code.emit(f"store {x.to(stored(x.dtype))}, {self}, align {ITEMSIZE[x.dtype]}")


class Variable:
    """A mutable value, which LLVM keeps in a register."""

    def __init__(self, code: Code, dtype: str, width: int = 1) -> None:
        self.code, self.dtype, self.width = code, dtype, width
        self._place = code.reserved(type_of(dtype, width))

    @property
    def value(self) -> Value:
        text = f"load {type_of(self.dtype, self.width)}, {self._place}"
        return self.code.result(self.dtype, self.width, text)

    @value.setter
    def value(self, x: Any) -> None:
        x = self.code.number(x, self.dtype).to(self.dtype).splat(self.width)
        self.code.emit(f"store {x}, {self._place}")


class Module:
    """The functions of one object file."""

    def __init__(self, target: Target) -> None:
        self.target = target
        #: For each symbol that is not in the C library, a function that finds its address.
        self.externals: dict[str, Callable[[], int]] = {}
        self._definitions: dict[str, str] = {}
        self._shared: dict[Any, str] = {}
        self._declarations: dict[str, str] = {}

    def define(self, code: Code, result: str = "void", name: str | None = None) -> str:
        """Add a function and return its name. It is exported if named; equal ones are shared."""
        text = f"({', '.join(map(str, code.parameters))}) #0 {{\n{code.text()}\n}}"
        head = f"define {'' if name else 'internal '}{result} @{{}}"
        return self._definitions.setdefault(head + text, name or f"f{len(self._definitions)}")

    def shared(self, key: Any, build: Callable[[Code], Value | None]) -> str:
        """Return the name of a helper, which `build` emits once for each key."""
        if key not in self._shared:
            result = build(code := Code(self))
            code.emit(f"ret {'void' if result is None else result}")
            self._shared[key] = self.define(code, "void" if result is None else result.type)
        return self._shared[key]

    def external(self, name: str, find: Callable[[], int]) -> str:
        """Return the symbol of a function that is looked up whenever the code is loaded."""
        self.externals[symbol := f"pytensor_bcast.{name}"] = find
        return symbol

    def declare(self, name: str, result: str, args: Sequence[Value]) -> None:
        if name not in self._declarations and not (name[0] == "f" and name[1:].isdigit()):
            self._declarations[name] = (
                f"declare {result} @{name}({', '.join(x.type for x in args)})"
            )

    def declare_data(self, name: str) -> None:
        self._declarations[name] = f"@{name} = external global i64"

    def text(self) -> str:
        functions = (text.replace("{}", name, 1) for text, name in self._definitions.items())
        attributes = "attributes #0 = { noinline nounwind }"
        return "\n".join([*self._declarations.values(), *functions, attributes])


class Code:
    """The body of one function."""

    def __init__(self, module: Module) -> None:
        self.module, self.target = module, module.target
        self.parameters: list[Value] = []
        # Two of stock's flags would let LLVM reorder sums, and the steps of `maths`.
        self._flags = "contract " if self.target.is_fast else ""
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._hoists = False
        self._block = "%entry"
        self._fixed: dict[str, str] = {}
        #: Whatever has been computed on every path to this point. `scope` forgets new entries.
        self.known: dict[Any, Any] = {}

    def text(self) -> str:
        return "\n".join(["entry:", *self._entry, *self._lines])

    def emit(self, text: str) -> None:
        self._lines.append(text)

    def _name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def parameter(self, dtype: str = "int64", width: int = 1) -> Value:
        self.parameters.append(Value(self, self._name(), dtype, width, is_fixed=True))
        return self.parameters[-1]

    def result(self, dtype: str, width: int, text: str) -> Value:
        """Emit an instruction that has a result."""
        self._lines.append(f"{(name := self._name())} = {text}")
        return Value(self, name, dtype, width)

    def pure(self, dtype: str, width: int, text: str, *operands: Value) -> Value:
        """Emit an instruction that cannot trap, unless it has been emitted already."""
        is_fixed = self._hoists and all(x.is_fixed for x in operands)
        known, lines = (self._fixed, self._entry) if is_fixed else (self.known, self._lines)
        if (name := known.get(text)) is None:
            name = known[text] = self._name()
            lines.append(f"{name} = {text}")
        return Value(self, name, dtype, width, is_fixed)

    def reserved(self, kind: str, alignment: str = "") -> Value:
        self._entry.append(f"{(name := self._name())} = alloca {kind}{alignment}")
        return Value(self, name, "pointer", is_fixed=True)

    def stack(self, dtype: str, count: int) -> Value:
        """Return room on the stack for so many elements."""
        return self.reserved(f"[{count} x {_TYPES[stored(dtype)]}]", ", align 64")

    def variable(self, start: Any, dtype: str | None = None) -> Variable:
        start = self.number(start, dtype)
        new = Variable(self, dtype or start.dtype, start.width)
        new.value = start
        return new

    def number(self, x: Any, dtype: str | None = None) -> Value:
        """Return a Python or NumPy number as a constant. A `Value` stays as it is."""
        if isinstance(x, Value):
            return x
        dtype = dtype or ("int64" if type(x) is int else np.asarray(x).dtype.name)
        if dtype[0] == "f":
            x = float(np.float32(x)) if dtype == "float32" else float(x)
            name = f"0x{struct.pack('>d', x).hex()}"
        else:
            name = "null" if dtype == "pointer" else str(int(bool(x) if dtype == "bool" else x))
        return Value(self, name, dtype, is_fixed=True)

    def function(self, name: str) -> Value:
        """Return the address of one of the module's functions."""
        return Value(self, f"@{name}", "pointer", is_fixed=True)

    def symbol(self, name: str) -> Value:
        """Return the address of data outside the module; see `Module.external`."""
        self.module.declare_data(symbol := f"pytensor_bcast.{name}")
        return self.function(symbol)

    def numbers(self, items: Sequence[Any], dtype: str = "int64") -> Value:
        """Return a constant vector."""
        lanes = [self.number(x, dtype) for x in items]
        name = f"<{', '.join(map(str, lanes))}>" if len(lanes) > 1 else lanes[0].name
        return Value(self, name, dtype, len(lanes), is_fixed=True)

    def vector(self, items: Sequence[Value], width: int | None = None) -> Value:
        """Put scalars into the first lanes of a vector."""
        if (width := width or len(items)) == 1:
            return items[0]
        result = Value(self, "poison", items[0].dtype, width, is_fixed=True)
        for lane, x in enumerate(items):
            text = f"insertelement {result}, {x}, i32 {lane}"
            result = self.pure(x.dtype, width, text, result, x)
        return result

    def alike(self, *operands: Any) -> list[Value]:
        """Give numbers the dtype of the first `Value`, and everything the width of the widest."""
        values = [x for x in operands if isinstance(x, Value)] or [self.number(operands[0])]
        dtype, width = values[0].dtype, max(x.width for x in values)
        return [self.number(x, dtype).splat(width) for x in operands]

    def binary(self, name: str, left: Any, right: Any, is_exact: bool = False) -> Value:
        """Emit arithmetic on operands of one dtype. If exact, it is never contracted to an FMA."""
        x, y = self.alike(left, right)
        if x.dtype[0] == "f":
            name = f"f{name} {'' if is_exact else self._flags}"
        elif name == "shr":
            name = "ashr" if x.dtype[0] == "i" else "lshr"
        return self.pure(x.dtype, x.width, f"{name} {x}, {y.name}", x, y)

    def compare(self, symbol: str, left: Any, right: Any) -> Value:
        x, y = self.alike(left, right)
        name = _PREDICATES[symbol]
        if x.dtype[0] == "f":
            name = f"fcmp {'u' if name == 'ne' else 'o'}{name}"
        else:
            sign = "" if name in ("eq", "ne") else "s" if x.dtype[0] == "i" else "u"
            name = f"icmp {sign}{name}"
        return self.pure("bool", x.width, f"{name} {x}, {y.name}", x, y)

    def select(self, condition: Value, left: Any, right: Any) -> Value:
        x, y = self.alike(left, right)
        x, y = (each.splat(max(each.width, condition.width)) for each in (x, y))
        return self.pure(x.dtype, x.width, f"select {condition}, {x}, {y}", condition, x, y)

    def minimum(self, x: Any, y: Any) -> Value:
        return self.select(self.compare("<", x, y), x, y)

    def maximum(self, x: Any, y: Any) -> Value:
        return self.select(self.compare(">", x, y), x, y)

    def _call(self, function: str | Value, result: str, args: Sequence[Any]) -> str:
        values = list(map(self.number, args))
        if isinstance(function, str):
            self.module.declare(function, result, values)
        name = f"@{function}" if isinstance(function, str) else function.name
        return f"call {result} {name}({', '.join(map(str, values))})"

    def call(self, function: str | Value, args: Sequence[Any], dtype: str, width: int = 1) -> Value:
        """Call a function, by name or through a pointer, and return its result."""
        return self.result(dtype, width, self._call(function, type_of(dtype, width), args))

    def call_void(self, function: str | Value, args: Sequence[Any]) -> None:
        self.emit(self._call(function, "void", args))

    def call_pure(self, name: str, args: Sequence[Value], dtype: str, width: int = 1) -> Value:
        return self.pure(dtype, width, self._call(name, type_of(dtype, width), args), *args)

    def intrinsic(self, name: str, dtype: str, width: int, *args: Value) -> Value:
        return self.call_pure(f"llvm.{name}", args, dtype, width)

    def overloaded(self, name: str, *operands: Any) -> Value:
        """Call an intrinsic whose operands and result have one type, such as "sqrt"."""
        args = self.alike(*operands)
        return self.intrinsic(f"{name}.{suffix(args[0])}", args[0].dtype, args[0].width, *args)

    def by_lane(self, name: str, args: Sequence[Value], dtype: str | None = None) -> Value:
        """Call a function of scalars for each lane."""
        dtype, width = dtype or args[0].dtype, max(x.width for x in args)
        if width == 1:
            return self.call_pure(name, args, dtype)
        results = self.stack(dtype, width)
        with self.range(width) as lane:
            results.moved(lane, dtype).store(self.call(name, [x.lane(lane) for x in args], dtype))
        return results.load(dtype, width)

    @contextmanager
    def hoisting(self) -> Iterator[None]:
        """Move what depends on the parameters alone to the function's entry."""
        before, self._hoists = self._hoists, True
        yield
        self._hoists = before

    def label(self) -> str:
        return self._name()

    def begin(self, label: str) -> None:
        self._block = label
        self.emit(f"{label[1:]}:")

    def jump(self, label: str) -> None:
        """Leave for a label. Code that follows is unreachable."""
        self.emit(f"br label {label}")
        self.begin(self.label())

    def leave(self, result: Any = None) -> None:
        """Return from the function. Code that follows is unreachable."""
        self.emit(f"ret {'void' if result is None else self.number(result)}")
        self.begin(self.label())

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget what was computed inside, since not every later path passes through it."""
        count = len(self.known)
        yield
        for _ in range(len(self.known) - count):
            self.known.popitem()

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        """Run the code that is emitted inside if a condition holds."""
        inside, after = self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 2000}' if is_rare else ""
        self.emit(f"br {condition}, label {inside}, label {after}{weights}")
        self.begin(inside)
        with self.scope():
            yield
        self.emit(f"br label {after}")
        self.begin(after)

    def branches(self, condition: Value) -> Iterator[bool]:
        """Enter the branch for each outcome of a condition in turn, and yield that outcome."""
        labels, after = [self.label(), self.label()], self.label()
        self.emit(f"br {condition}, label {labels[0]}, label {labels[1]}")
        for outcome, label in zip((True, False), labels, strict=True):
            self.begin(label)
            with self.scope():
                yield outcome
            self.emit(f"br label {after}")
        self.begin(after)

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat the code that is emitted inside. It yields ``break_if(condition)``."""
        start, after = self.label(), self.label()

        def break_if(condition: Value) -> None:
            self.emit(f"br {condition}, label {after}, label {(rest := self.label())}")
            self.begin(rest)

        self.emit(f"br label {start}")
        self.begin(start)
        with self.scope():
            yield break_if
        self.emit(f"br label {start}")
        self.begin(after)

    @contextmanager
    def range(self, stop: Any, start: Any = 0, step: int = 1) -> Iterator[Value]:
        """Repeat the code that is emitted inside, for a counter that runs as Python's `range`."""
        symbol, start = "<" if step > 0 else ">", self.number(start)
        body, latch, after, following = (self._name() for _ in range(4))
        self.emit(f"br {self.compare(symbol, start, stop)}, label {body}, label {after}")
        before = self._block
        self.begin(body)
        with self.scope():
            text = f"phi i64 [{start.name}, {before}], [{following}, {latch}]"
            yield (counter := self.result("int64", 1, text))
            self.emit(f"br label {latch}")
            self.begin(latch)
            self.emit(f"{following} = add nsw {counter}, {step}")
            again = self.compare(symbol, Value(self, following, "int64"), stop)
            self.emit(f"br {again}, label {body}, label {after}")
        self.begin(after)

    @contextmanager
    def nest(self, shape: Sequence[Any]) -> Iterator[tuple[Value, ...]]:
        """Repeat the code that is emitted inside, for every index into a shape."""
        with ExitStack() as loops:
            yield tuple(loops.enter_context(self.range(n)) for n in shape)


def suffix(x: Value) -> str:
    """Return the name of a value's type in the names of intrinsics."""
    element = f"f{x.dtype[-2:]}" if x.dtype[0] == "f" else _TYPES[x.dtype]
    return element if x.width == 1 else f"v{x.width}{element}"
